// Fusion around a GEMM: the groups before and after it take turns with it on one block of its rows. What passes between
// them, such as Winograd's transforms, then stays in the core's cache.
//
//   for m, k: a[m, k] = f(x[m, k])                =>    parallel for block:
//   for m, n: b[m, n] = sum(k: a[m, k] * w[n, k])         for m < 48, k: a[m, k] = f(x[48 * block + m, k])
//   for m: y[m] = max(n: b[m, n])                         for m < 48, n: b[m, n] = sum(k: a[m, k] * w[n, k])
//                                                         for m < 48: y[48 * block + m] = max(n: b[m, n])

#include <algorithm>
#include <cmath>
#include <set>

#include "core/fail.h"
#include "core/layout.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// Less than this between the stages stays in the caches by itself.
constexpr double kCachedBytes = 4 << 20;
/// Each block reads the whole weight, which must wait in the last-level cache, and which so many rows pay for.
constexpr double kMostWeightBytes = 4 << 20;
constexpr std::int64_t kFewestBlockRows = 4 * kTileRows;
constexpr std::int64_t kMostBlockRows = 11 * kTileRows;
/// The blocks are all that threads can share.
constexpr std::int64_t kFewestBlocks = 28;

/// A variable of a neighbour's that goes along one of the GEMM's row axes, with `scale` steps for each of that one's.
struct Tie {
  Size var;
  std::int64_t scale = 1;
};

bool can_take_blocks(const Group& group) {
  if ((group.kind != Group::Kind::flat && group.kind != Group::Kind::rows) || group.first().constant) return false;
  // A check must name its element, and a pad or a cat is better off with its operands computed in place.
  return std::ranges::none_of(group.members, [](const Member& member) {
    return may_fail(*member.nest) || count_ops(*member.nest, Op::cases) > 0;
  });
}

/// Whether each point of `reader` reads only those results of `writer` that have `written` at `index`.
bool reads_at(const Group& reader, const Size& index, const Group& writer, const Size& written) {
  bool holds = true;
  for_each_read(reader, writer, [&](const Member& source, const Sizes& read) {
    const auto axis = std::ranges::find(source.indices, written) - source.indices.begin();
    holds &= axis < std::ssize(source.indices) && read[axis] == index;
  });
  return holds;
}

/// One tie for each of the GEMM's row axes, or none at all.
std::vector<Tie> tie(const Group& gemm, const Group& neighbour, bool is_producer) {
  std::vector<Tie> ties;
  for (const Size& row : gemm.first().gemm->row_axes) {
    const auto scale_of = [&](const Size& var) {
      return is_producer || !row.end().is_constant() ? 1 : ceil_div(var.end(), row.end()).as_constant().value_or(0);
    };
    const auto found = std::ranges::find_if(neighbour.vars, [&](const Size& var) {
      const std::int64_t scale = scale_of(var);
      return scale > 0 && ceil_div(var.end(), scale) == row.end() && std::ranges::count(ties, var, &Tie::var) == 0 &&
             (is_producer ? reads_at(gemm, row, neighbour, var) : reads_at(neighbour, var / scale, gemm, row));
    });
    if (found == neighbour.vars.end()) return {};
    ties.push_back({*found, scale_of(*found)});
  }
  return ties;
}

/// A block's extent along each row axis, for the least work.
std::optional<Shape> choose_block(const Gemm& gemm) {
  // A symbolic extent may be 1.
  Shape whole;
  for (const Size& axis : gemm.row_axes) whole.push_back(axis.end().as_constant().value_or(1));
  std::optional<Shape> best;
  double least = HUGE_VAL;
  const auto consider = [&](const Shape& block, std::int64_t rows) {
    double blocks = 1;
    for (std::size_t k = 0; k < block.size(); ++k) blocks *= estimate(ceil_div(Size(whole[k]), block[k]));
    if (rows < kFewestBlockRows || blocks < kFewestBlocks) return;
    // The last block and the last tile repeat rows. The weight costs as much as one more, and so does each stretch of
    // memory that the prefetcher must find.
    const std::int64_t stretches = rows / block.back();
    const double cost = blocks * estimate(ceil_div(Size(rows), kTileRows) * kTileRows + 1 + stretches);
    if (cost < least) std::tie(best, least) = std::pair(block, cost);
  };
  Shape block(whole.size(), 1);
  const std::function<void(std::size_t, std::int64_t)> extend = [&](std::size_t axes, std::int64_t rows) {
    if (axes == 0) return consider(block, rows);
    for (std::int64_t count = std::min(whole[axes - 1], kMostBlockRows / rows); count > 0; --count) {
      block[axes - 1] = count;
      extend(axes - 1, rows * count);
    }
  };
  extend(whole.size(), 1);
  return best;
}

/// Makes `var` run over `count` values from `first`, and returns the variable that counts those.
Size narrow(Group& group, const Size& var, const Size& first, const Size& count) {
  const Size inner = count == 1 ? Size() : Size::symbol(var.name(), 0, count);
  for (Member& member : group.members) {
    for (Size& index : member.indices) index = substitute(index, {{var, first + inner}});
  }
  std::ranges::replace(group.vars, var, inner);
  std::erase(group.vars, Size());
  return inner;
}

class BlockFuser {
 public:
  BlockFuser(NestProgram& program, std::vector<Group>& groups, const Target& target)
      : program_(program), groups_(groups), target_(target), is_absorbed_(groups.size()), flow_(groups) {
    for (Nest& nest : program.nests) nests_[nest.buffer] = &nest;
  }

  void run() {
    for (int k = 0; k < std::ssize(groups_); ++k) {
      if (groups_[k].first().gemm && can_take_blocks(groups_[k])) fuse_around(k);
    }
    std::size_t position = 0;
    std::erase_if(groups_, [&](const Group&) { return is_absorbed_[position++]; });
  }

 private:
  struct Neighbour {
    int position = 0;
    std::vector<Tie> ties;
  };

  /// The one other group that needs any of this one's results.
  std::optional<int> sole_reader_of(int k) const {
    std::set<int> readers;
    for (const Member& member : groups_[k].members) {
      if (!member.escapes) continue;
      if (allocation_of(member).slot.kind != Slot::Kind::workspace) return std::nullopt;
      readers.insert(flow_.readers.at(member.nest->buffer).begin(), flow_.readers.at(member.nest->buffer).end());
    }
    readers.erase(k);
    return readers.size() == 1 ? std::optional(*readers.begin()) : std::nullopt;
  }

  Allocation& allocation_of(const Member& member) const {
    return program_.allocations[program_.allocation_of(member.nest->buffer)];
  }

  double bytes_of_results(int k) const {
    double bytes = 0;
    for (const Member& member : groups_[k].members) bytes += member.escapes ? estimate(allocation_of(member).bytes) : 0;
    return bytes;
  }

  std::optional<Neighbour> neighbour_at(std::optional<int> position, int gemm) const {
    if (!position || is_absorbed_[*position] || groups_[*position].first().gemm || !can_take_blocks(groups_[*position]))
      return std::nullopt;
    std::vector<Tie> ties = tie(groups_[gemm], groups_[*position], *position < gemm);
    return ties.empty() ? std::nullopt : std::optional(Neighbour{*position, std::move(ties)});
  }

  /// The group that computes the left operand for this GEMM alone.
  std::optional<int> producer_of(int k) const {
    const Expr& left = groups_[k].first().definition.as<Contraction>()->left;
    const auto writer = left->op == Op::load ? flow_.writers.find(left->buffer) : flow_.writers.end();
    if (writer == flow_.writers.end() || is_absorbed_[writer->second] || !can_take_blocks(groups_[writer->second]))
      return {};
    return sole_reader_of(writer->second) == k ? std::optional(writer->second) : std::nullopt;
  }

  void fuse_around(int k) {
    const Gemm& gemm = *groups_[k].first().gemm;
    const GemmShape& shape = gemm.shape;
    const double weight = estimate(shape.batches * shape.columns * shape.depth) * size_of(shape.dtype);
    if (!shape.is_constant || shape.has_bytes || shape.rows == 0 || weight > kMostWeightBytes) return;
    const auto producer = neighbour_at(producer_of(k), k);
    const auto consumer = neighbour_at(sole_reader_of(k), k);
    const double bytes = (producer ? bytes_of_results(producer->position) : 0) + (consumer ? bytes_of_results(k) : 0);
    if (bytes < std::max(kCachedBytes, 2 * weight)) return;
    if (const auto block = choose_block(gemm)) fuse(producer, k, consumer, *block);
  }

  void fuse(const std::optional<Neighbour>& producer, int k, const std::optional<Neighbour>& consumer,
            const Shape& block) {
    Gemm& gemm = *nests_.at(groups_[k].first().buffer)->gemm;
    Group fused{.kind = Group::Kind::blocks};
    Sizes firsts;
    for (std::size_t axis = 0; axis < block.size(); ++axis) {
      const Size& end = gemm.row_axes[axis].end();
      const Size& var =
          fused.vars.emplace_back(Size::symbol(fmt::format("block{}", axis), 0, ceil_div(end, block[axis])));
      // The last block moves inward, so that the GEMM's rows are a constant.
      firsts.push_back(block[axis] == 1 ? var : min(var * block[axis], end - block[axis]));
    }
    const auto add_stage = [&](int position, const Sizes& vars, bool keeps_results) {
      Group& stage = fused.stages.emplace_back(groups_[position]);
      if (keeps_results) keep_one_block(stage, vars, firsts, block, most_shares(product(extents_of(fused.vars))));
      Sizes narrowed;
      for (std::size_t axis = 0; axis < block.size(); ++axis)
        narrowed.push_back(narrow(stage, vars[axis], firsts[axis], block[axis]));
      std::erase(narrowed, Size());
      is_absorbed_[position] = true;
      return narrowed;
    };
    if (producer) {
      Sizes vars;
      for (const Tie& each : producer->ties) vars.push_back(each.var);
      add_stage(producer->position, vars, true);
    }
    gemm.row_axes = add_stage(k, gemm.row_axes, consumer.has_value());
    gemm.shape.rows = product(extents_of(gemm.row_axes));
    gemm.choice = choose_gemm_for_block(gemm.shape, target_);
    gemm.few_rows.reset();
    if (consumer) {
      // It repeats nothing, since it may keep partial results in memory that other threads write too.
      Group& stage = fused.stages.emplace_back(groups_[consumer->position]);
      for (std::size_t axis = 0; axis < block.size(); ++axis) {
        const auto& [var, scale] = consumer->ties[axis];
        const std::int64_t count = block[axis] * scale;
        const Size first = fused.vars[axis] * count;
        narrow(stage, var, first, var.end() % count == 0 ? count : min(var.end() - first, count));
      }
    }
    for (const Group& stage : fused.stages) std::ranges::copy(stage.members, std::back_inserter(fused.members));
    const int last = consumer ? consumer->position : k;
    groups_[last] = std::move(fused);
    is_absorbed_[last] = false;
  }

  /// Gives the stage's results one block's memory for each call of the kernel, which all of its blocks use in turn.
  void keep_one_block(const Group& stage, const Sizes& vars, const Sizes& firsts, const Shape& block,
                      const Size& tasks) {
    for (const Member& member : stage.members) {
      if (!member.escapes) continue;
      const Buffer& buffer = member.nest->buffer;
      Sizes sizes = buffer.sizes();
      Sizes origin(sizes.size());
      for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
        const auto tied = std::ranges::find(vars, member.indices[axis]) - vars.begin();
        if (tied < std::ssize(vars)) std::tie(sizes[axis], origin[axis]) = std::pair(block[tied], firsts[tied]);
      }
      Placement& placement = program_.placements.at(buffer);
      placement.strides = dense_strides(sizes, memory_order(buffer.sizes(), placement.strides));
      const Size elements = ceil_div(product(sizes), kLineSteps) * kLineSteps;
      placement.offset = first_task() * elements - program_.address_of(buffer, origin);
      allocation_of(member).bytes = tasks * elements * size_of(buffer.dtype());
    }
  }

  NestProgram& program_;
  std::vector<Group>& groups_;
  const Target& target_;
  std::vector<bool> is_absorbed_;
  Dataflow flow_;
  std::unordered_map<Buffer, Nest*, BufferHash> nests_;
};

}  // namespace

void fuse_blocks(NestProgram& program, std::vector<Group>& groups, const Target& target) {
  BlockFuser(program, groups, target).run();
}

}  // namespace tenfuse
