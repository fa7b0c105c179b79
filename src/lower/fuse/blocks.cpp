// Fusion around a GEMM: the groups before and after it take turns with it on one block of its rows. What passes between
// them, such as Winograd's transforms, then stays in the core's cache.
//
//   for m, k: a[m, k] = f(x[m, k])                =>    parallel for block:
//   for m, n: b[m, n] = sum(k: a[m, k] * w[n, k])         for m < 48, k: a[m, k] = f(x[48 * block + m, k])
//   for m: y[m] = max(n: b[m, n])                         for m < 48, n: b[m, n] = sum(k: a[m, k] * w[n, k])
//                                                         for m < 48: y[48 * block + m] = max(n: b[m, n])
//
// Where the group after it reads through a window, the GEMM's blocks overlap. bands.h has their geometry.

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "core/fail.h"
#include "core/layout.h"
#include "lower/fuse/bands.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// Less than this between the stages stays in the caches by itself.
constexpr double kCachedBytes = 4 << 20;
/// Each block reads the whole weight, which must wait in the last-level cache, and which so many rows pay for.
constexpr double kMostWeightBytes = 4 << 20;
constexpr std::int64_t kMostBlockRows = 11 * kTileRows;

/// A variable of a neighbour's that goes along one of the GEMM's row axes, with `scale` steps for each of that one's.
struct Tie {
  Size var;
  std::int64_t scale = 1;
};

double weight_bytes(const GemmShape& shape) {
  return estimate(shape.batches * shape.columns * shape.depth) * size_of(shape.dtype);
}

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
      if (is_producer) return std::int64_t{1};
      const Size ratio = ceil_div(var.end(), row.end());
      return ratio.as_constant().value_or(std::llround(estimate(var.end()) / std::max(estimate(row.end()), 1.0)));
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

/// Where the innermost row axis is symbolic, each call cuts it evenly, or takes several of it. `bytes` would pass
/// between the neighbours. The formulas stay short, since every index of the kernel has them.
std::optional<Sizes> choose_symbolic_block(const Gemm& gemm, double bytes) {
  // Few rows make small blocks, so the weight must be light beside what a row keeps out of memory.
  constexpr double kLightWeightBytes = 2 << 20;
  constexpr double kHeavyRowBytes = 4 << 10;
  constexpr std::int64_t kShares = 12;
  const Sizes whole = extents_of(gemm.row_axes);
  if (whole.size() < 2 || whole.back().is_constant() || weight_bytes(gemm.shape) > kLightWeightBytes ||
      bytes < kHeavyRowBytes * estimate(gemm.shape.rows))
    return std::nullopt;
  const Size width = max(whole.back(), 1);
  Sizes block(whole.size() - 2, 1);
  block.push_back(max(min(kMostBlockRows / width, ceil_div(whole[whole.size() - 2], kShares)), 1));
  block.push_back(min((width - 1) / ceil_div(width, kMostBlockRows) + 1, kMostBlockRows));
  return block;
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

/// Gives `fused` a variable for the blocks along each of `vars`, and returns where those begin.
Sizes add_block_vars(Group& fused, const Sizes& vars, const Sizes& block) {
  Sizes firsts;
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    const Size& end = vars[axis].end();
    const Size& var =
        fused.vars.emplace_back(Size::symbol(fmt::format("block{}", axis), 0, ceil_div(end, block[axis])));
    // The last block moves inward, so that the GEMM's rows are a constant.
    firsts.push_back(block[axis] == 1 ? var : min(var * block[axis], end - block[axis]));
  }
  return firsts;
}

class BlockFuser {
 public:
  BlockFuser(NestProgram& program, std::vector<Group>& groups, const Target& target)
      : program_(program), groups_(groups), target_(target), is_absorbed_(groups.size()), flow_(groups) {
    for (Nest& nest : program.nests) nests_[nest.buffer] = &nest;
  }

  void run() {
    for (int k = 0; k < std::ssize(groups_); ++k) {
      if (groups_[k].first().gemm && can_take_blocks(groups_[k]) && takes_blocks(k) && !fuse_through_window(k))
        fuse_around(k);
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

  bool can_join(std::optional<int> position) const {
    return position && !is_absorbed_[*position] && !groups_[*position].first().gemm &&
           can_take_blocks(groups_[*position]);
  }

  std::optional<Neighbour> neighbour_at(std::optional<int> position, int gemm) const {
    if (!can_join(position)) return std::nullopt;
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

  bool takes_blocks(int k) const {
    const GemmShape& shape = groups_[k].first().gemm->shape;
    return shape.is_constant && !shape.has_bytes && shape.rows != 0 && groups_[k].first().gemm->group_width == 0 &&
           weight_bytes(shape) <= kMostWeightBytes;
  }

  /// A GEMM, a pad if there is one, and a group that reads that through a window.
  bool fuse_through_window(int k) {
    const std::vector<Member>& members = groups_[k].members;
    if (std::ranges::count(members, true, &Member::escapes) != 1) return false;
    const Member& result = *std::ranges::find(members, true, &Member::escapes);
    const Buffer& buffer = result.nest->buffer;
    std::optional<int> reader = sole_reader_of(k);
    std::optional<int> pad;
    if (reader && is_pad_of(groups_[*reader], buffer)) pad = std::exchange(reader, sole_reader_of(*reader));
    if (!can_join(reader) || groups_[*reader].kind != Group::Kind::flat) return false;
    // The tiles are written into the pad, whose vectors must be theirs.
    const Nest& product = groups_[k].first();
    const auto column =
        std::ranges::find(result.indices, product.definition.axes[product.gemm->column_axis]) - result.indices.begin();
    if (column == buffer.rank() || program_.strides_of(pad ? groups_[*pad].first().buffer : buffer)[column] != 1)
      return false;
    const std::vector<Halo> halos = find_halos(groups_[k], result, pad ? &groups_[*pad] : nullptr, groups_[*reader]);
    if (std::ranges::all_of(halos, [](const Halo& halo) { return halo.high == halo.low; })) return false;
    const auto block = choose_band(*product.gemm, buffer, halos, target_);
    if (block) fuse_bands(k, buffer, pad, *reader, halos, *block);
    return block.has_value();
  }

  void fuse_bands(int k, const Buffer& result, std::optional<int> pad, int reader, const std::vector<Halo>& halos,
                  const Shape& block) {
    Sizes vars;
    for (const Halo& halo : halos) vars.push_back(halo.var);
    Group fused{.kind = Group::Kind::blocks, .stages = {absorb(k)}};
    if (pad) fused.stages.push_back(absorb(*pad));
    const Buffer padded = pad ? groups_[*pad].first().buffer : result;
    const Sizes firsts = add_block_vars(fused, vars, to_sizes(block));
    Sizes sizes = padded.sizes();
    Sizes origin(sizes.size());
    Sizes corner(sizes.size());
    Sizes rows;
    for (std::size_t axis = 0; axis < halos.size(); ++axis) {
      const Halo& halo = halos[axis];
      const std::int64_t span = halo.span(block[axis]);
      const std::int64_t count = halo.rows(block[axis]);
      const Size first = firsts[axis] * halo.scale + halo.low;
      // At the edges the GEMM's rows move inward, and so reach past the window.
      rows.push_back(
          narrow(fused.stages[0], halo.row, min(max(first - halo.before, 0), halo.row.end() - count), count));
      if (pad) narrow(fused.stages[1], groups_[*pad].first().definition.axes[halo.axis], first, span);
      sizes[halo.axis] = halo.before + span + halo.after;
      origin[halo.axis] = first - halo.after;
      corner[halo.axis] = halo.before;
    }
    keep_one_block(fused, padded, sizes, origin);
    program_.placements.at(result) = {program_.allocation_of(padded), program_.strides_of(padded),
                                      program_.address_of(padded, corner)};
    set_rows(fused.stages[0], rows);
    add_stage(fused, reader, vars, firsts, to_sizes(block), false);
    put(std::move(fused), reader);
  }

  void fuse_around(int k) {
    const Gemm& gemm = *groups_[k].first().gemm;
    const auto producer = neighbour_at(producer_of(k), k);
    const auto consumer = neighbour_at(sole_reader_of(k), k);
    const double bytes = (producer ? bytes_of_results(producer->position) : 0) + (consumer ? bytes_of_results(k) : 0);
    if (bytes < 2 * weight_bytes(gemm.shape)) return;
    if (const auto block = bytes < kCachedBytes ? std::nullopt : choose_block(gemm)) {
      fuse(producer, k, consumer, to_sizes(*block));
    } else if (const auto open = choose_symbolic_block(gemm, bytes); open && producer && consumer) {
      fuse(producer, k, consumer, *open);
    }
  }

  void fuse(const std::optional<Neighbour>& producer, int k, const std::optional<Neighbour>& consumer,
            const Sizes& block) {
    const Sizes row_axes = groups_[k].first().gemm->row_axes;
    Group fused{.kind = Group::Kind::blocks};
    const Sizes firsts = add_block_vars(fused, row_axes, block);
    if (producer) {
      Sizes vars;
      for (const Tie& each : producer->ties) vars.push_back(each.var);
      add_stage(fused, producer->position, vars, firsts, block, true);
    }
    const Sizes rows = add_stage(fused, k, row_axes, firsts, block, consumer.has_value());
    set_rows(fused.stages.back(), rows);
    if (consumer) {
      // It repeats nothing, since it may keep partial results in memory that other threads write too.
      Group& stage = fused.stages.emplace_back(groups_[consumer->position]);
      for (std::size_t axis = 0; axis < block.size(); ++axis) {
        const auto& [var, scale] = consumer->ties[axis];
        const Size count = block[axis] * scale;
        const Size first = fused.vars[axis] * count;
        narrow(stage, var, first, var.end() % count == 0 ? count : min(var.end() - first, count));
      }
    }
    put(std::move(fused), consumer ? consumer->position : k);
  }

  const Group& absorb(int position) {
    is_absorbed_[position] = true;
    return groups_[position];
  }

  void put(Group fused, int position) {
    for (const Group& stage : fused.stages) std::ranges::copy(stage.members, std::back_inserter(fused.members));
    groups_[position] = std::move(fused);
    is_absorbed_[position] = false;
  }

  /// Runs a group on one block of `vars`, and returns the variables that count within that.
  Sizes add_stage(Group& fused, int position, const Sizes& vars, const Sizes& firsts, const Sizes& block,
                  bool keeps_results) {
    Group& stage = fused.stages.emplace_back(absorb(position));
    for (const Member& member : stage.members) {
      if (!keeps_results || !member.escapes) continue;
      Sizes sizes = member.nest->buffer.sizes();
      Sizes origin(sizes.size());
      for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
        const auto tied = std::ranges::find(vars, member.indices[axis]) - vars.begin();
        if (tied < std::ssize(vars)) std::tie(sizes[axis], origin[axis]) = std::pair(block[tied], firsts[tied]);
      }
      keep_one_block(fused, member.nest->buffer, sizes, origin);
    }
    Sizes narrowed;
    for (std::size_t axis = 0; axis < block.size(); ++axis)
      narrowed.push_back(narrow(stage, vars[axis], firsts[axis], block[axis]));
    return narrowed;
  }

  void set_rows(const Group& stage, Sizes rows) {
    Gemm& gemm = *nests_.at(stage.first().buffer)->gemm;
    std::erase(rows, Size());
    gemm.shape.rows = product(extents_of(rows));
    gemm.row_axes = std::move(rows);
    gemm.choice = choose_gemm_for_block(gemm.shape, target_);
    gemm.few_rows.reset();
  }

  /// Gives the buffer memory for `sizes` from `origin` in each call of the kernel, which all of its blocks use in turn.
  void keep_one_block(const Group& fused, const Buffer& buffer, const Sizes& sizes, const Sizes& origin) {
    const Size tasks = most_shares(product(extents_of(fused.vars)));
    Placement& placement = program_.placements.at(buffer);
    placement.strides = dense_strides(sizes, memory_order(buffer.sizes(), placement.strides));
    const Size elements = ceil_div(product(sizes), kLineSteps) * kLineSteps;
    placement.offset = first_task() * elements - program_.address_of(buffer, origin);
    program_.allocations[program_.allocation_of(buffer)].bytes = tasks * elements * size_of(buffer.dtype());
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
