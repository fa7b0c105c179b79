// Fusion across windows: a producer that is read at several offsets joins its consumer as a stage, a few rows ahead.
//
//   for i, j: a[i, j] = x[i, j] + x[i, j + 1]    =>    for i:
//   for i, j: y[i, j] = a[i, j] + a[i + 1, j]            for j: a[(i + 1) % 2, j] = x[i + 1, j] + x[i + 1, j + 1]
//                                                        for j: y[i, j] = a[i % 2, j] + a[(i + 1) % 2, j]

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "lower/cost.h"
#include "lower/fuse/group.h"

namespace tenfuse {
namespace {

/// Bounds a kernel's code, and the time that the choice takes.
constexpr std::size_t kMaxStages = 12;
constexpr std::int64_t kMaxOffset = 1 << 20;
/// A smaller buffer stays in the second-level cache by itself.
constexpr std::int64_t kFewestBytes = 128 * 1024;
/// What the stages keep. Less would stay in the first-level cache, but narrow strips defeat the prefetcher.
constexpr double kKeptBytes = 48 * 1024;
/// A shorter step spends its time on entering loops.
constexpr double kFewestStepElements = 48;
/// How often a stage may compute each element, with the overlaps of strips and bands.
constexpr double kMostEvaluations = 1.5;
/// A band has so many rows for each step of its warm-up.
constexpr std::int64_t kRowsPerWarmUp = 16;

bool can_be_stage(const Group& group) {
  if (group.kind != Group::Kind::flat || group.vars.empty() || group.first().gemm || group.first().constant)
    return false;
  // A check must see every element, and a read that data steers has no window.
  bool is_plain = true;
  for (const Member& member : group.members) {
    is_plain &=
        !may_fail(*member.nest) && std::ranges::none_of(extents_of(inner_axes_of(member.nest->definition)), has_opaque);
    for_each_load(*member.nest, [&](const Expr& load) { is_plain &= std::ranges::none_of(load->indices, has_opaque); });
  }
  return is_plain;
}

/// What reading at `index`, for each point that `reader` computes, needs.
Reach reach_of(const Size& index, const Group& reader) {
  const auto is_mentioned = [&](const Size& var) { return mentions(index, var); };
  if (std::ranges::count_if(reader.vars, is_mentioned) != 1) return {};
  const auto var = std::ranges::find_if(reader.vars, is_mentioned);
  const Reach& outer = reader.reaches[var - reader.vars.begin()];
  const std::int64_t stride = stride_of(index, *var).value_or(0).as_constant().value_or(0);
  if (outer.root == 0 || stride <= 0 || stride > kMaxOffset / outer.scale) return {};
  const auto [low, high] = interval_of(index - *var * stride);
  if (std::min(low, outer.low) < -kMaxOffset || std::max(high, outer.high) > kMaxOffset) return {};
  return {outer.root, stride * outer.scale, stride * outer.low + low, stride * outer.high + high,
          stride * outer.first_new() + low};
}

Reach hull(const Reach& a, const Reach& b) {
  if (a.root != b.root || a.scale != b.scale) return {};
  return {a.root, a.scale, std::min(a.low, b.low), std::max(a.high, b.high), std::min(a.oldest, b.oldest)};
}

/// The stages of a group of strips while it grows, from the last to the first.
class Chain {
 public:
  Chain(const NestProgram& program, Group last) : program_(program) {
    for (const Size& var : last.vars) last.reaches.push_back({var});
    order_ = last.vars;
    const Size address = program.address_of(last.first().buffer, last.members[0].indices);
    std::ranges::stable_sort(order_, std::greater(),
                             [&](const Size& var) { return estimate(stride_of(address, var).value_or(0)); });
    stages_.push_back(std::move(last));
  }

  /// Adds a group that only the stages read, if that pays.
  bool add(Group producer) {
    if (!find_reaches(producer)) return false;
    stages_.push_back(std::move(producer));
    if (!has_window() || pays(choose_strips())) return true;
    stages_.pop_back();
    return false;
  }

  /// Nothing unless a window is left.
  std::optional<Group> finish() {
    while (stages_.size() > 1 && needs_no_copy(stages_.back())) stages_.pop_back();
    if (!has_window()) return std::nullopt;
    Group group{.kind = Group::Kind::strips, .stages = {stages_.rbegin(), stages_.rend()}, .strips = choose_strips()};
    for (const Group& stage : group.stages) std::ranges::copy(stage.members, std::back_inserter(group.members));
    return group;
  }

 private:
  bool find_reaches(Group& producer) const {
    std::vector<std::optional<Reach>> found(producer.vars.size());
    bool is_regular = true;
    const auto note = [&](const Sizes& read, const Group& reader, const Member& source) {
      for (std::size_t axis = 0; axis < read.size(); ++axis) {
        const auto var = std::ranges::find(producer.vars, source.indices[axis]);
        is_regular &= var != producer.vars.end() || source.indices[axis] == 0;
        if (var == producer.vars.end()) continue;
        std::optional<Reach>& known = found[var - producer.vars.begin()];
        const Reach reach = reach_of(read[axis], reader);
        known = hull(known.value_or(reach), reach);
      }
    };
    for (const Group& reader : stages_)
      for_each_read(reader, producer, [&](const Member& source, const Sizes& read) { note(read, reader, source); });
    for (const std::optional<Reach>& each : found) {
      const Reach reach = each.value_or(Reach{});
      // Along a diagonal, a step needs more than the new rows of both variables.
      is_regular &= reach.root == 0 || std::ranges::count(producer.reaches, reach.root, &Reach::root) == 0;
      producer.reaches.push_back(reach);
    }
    return is_regular;
  }

  bool is_windowed(const Size& var) const {
    return std::ranges::any_of(stages_, [&](const Group& stage) {
      return std::ranges::any_of(stage.reaches, [&](const Reach& x) { return x.root == var && x.low < x.high; });
    });
  }
  bool has_window() const {
    return std::ranges::any_of(order_, [this](const Size& var) { return is_windowed(var); });
  }

  /// Whether it is a pad or a cat whose operands can be computed in place.
  bool needs_no_copy(const Group& group) const {
    bool only_moves = group.members.size() == 1 && group.first().is_pointwise();
    for_each_expr(group.first().definition, [&](const Expr& x) {
      only_moves &= x->op == Op::cases || x->op == Op::constant ||
                    (x->op == Op::load &&
                     program_.allocations[program_.allocation_of(x->buffer)].slot.kind == Slot::Kind::workspace);
    });
    return only_moves;
  }

  Size kept_bytes(const Strips& strips) const {
    Size total;
    for (const Group& stage : std::span(stages_).subspan(1)) {
      Size elements = 1;
      for (std::size_t k = 0; k < stage.vars.size(); ++k)
        elements = elements * strips.kept(stage.vars[k], stage.reaches[k]);
      for (const Member& member : stage.members)
        total = total + (member.escapes ? elements * size_of(member.nest->buffer.dtype()) : 0);
    }
    return total;
  }

  /// The length that cuts `extent` into equal parts of at most `most`.
  static std::int64_t equal_part(const Size& extent, std::int64_t most) {
    return extent.is_constant() && extent != 0 ? ceil_div(extent, ceil_div(extent, most)).constant() : most;
  }

  Strips choose_strips() const {
    auto var = std::ranges::find_if(order_, [this](const Size& each) { return is_windowed(each); });
    Strips strips{.outer = {order_.begin(), var}};
    if (var + 1 != order_.end()) strips.row = *var++;
    strips.column = *var;
    const double narrowest = estimate(kept_bytes(strips));
    strips.width = 2;
    const double per_column = std::max(estimate(kept_bytes(strips)) - narrowest, 1.0);
    strips.width = equal_part(var->end(), 1 + std::lround(std::max(kKeptBytes - narrowest, 0.0) / per_column));
    if (strips.row == 0) return strips;
    for (const Group& stage : stages_) {
      for (const Reach& reach : stage.reaches) {
        if (reach.root == strips.row)
          strips.warm_up =
              std::max(strips.warm_up, ceil_div(Size(reach.first_new() - reach.low), reach.scale).constant());
      }
    }
    strips.band = equal_part(strips.row.end(), kRowsPerWarmUp * std::max<std::int64_t>(strips.warm_up, 1));
    return strips;
  }

  bool pays(const Strips& strips) const {
    const Size bytes = kept_bytes(strips);
    if (!bytes.is_constant() || bytes.constant() > kStackBytes) return false;
    const double columns = std::max(estimate(strips.column.end()), 1.0);
    const double width = std::min(static_cast<double>(strips.width), columns);
    const Sizes inner(std::ranges::find(order_, strips.column) + 1, order_.end());
    if (width * iterations_of(inner) < kFewestStepElements) return false;
    const double steps = iterations_of(order_) / iterations_of(inner) / width;
    return std::ranges::all_of(std::span(stages_).subspan(1), [&](const Group& stage) {
      double evaluations = steps;
      for (std::size_t k = 0; k < stage.vars.size(); ++k) {
        const Reach& reach = stage.reaches[k];
        const double along = reach.root == strips.column ? estimate(reach.span(std::lround(width)))
                             : reach.root != 0 && reach.root == strips.row
                                 ? static_cast<double>(reach.high - reach.first_new() + 1)
                                 : estimate(strips.kept(stage.vars[k], reach));
        evaluations *= along;
      }
      return evaluations <= kMostEvaluations * iterations_of(stage.vars);
    });
  }

  const NestProgram& program_;
  std::vector<Group> stages_;
  /// The last stage's variables, from the outermost in memory.
  Sizes order_;
};

class WindowFuser {
 public:
  WindowFuser(const NestProgram& program, std::vector<Group>& groups)
      : program_(program), groups_(groups), is_absorbed_(groups.size()), flow_(groups) {}

  void run() {
    for (int k = static_cast<int>(groups_.size()); k-- > 0;) {
      if (!is_absorbed_[k]) grow_from(k);
    }
    std::size_t position = 0;
    std::erase_if(groups_, [&](const Group&) { return is_absorbed_[position++]; });
  }

 private:
  /// Whether the group's results are large, and none but the groups `taken` need them.
  bool serves_only(int k, const std::vector<int>& taken) const {
    return std::ranges::all_of(groups_[k].members, [&](const Member& member) {
      const Buffer& buffer = member.nest->buffer;
      const Allocation& memory = program_.allocations[program_.allocation_of(buffer)];
      const auto is_inside = [&](int reader) { return reader == k || std::ranges::count(taken, reader) != 0; };
      return !member.escapes ||
             (memory.slot.kind == Slot::Kind::workspace && !provably_lt(memory.bytes, kFewestBytes) &&
              std::ranges::all_of(flow_.readers.at(buffer), is_inside));
    });
  }

  void grow_from(int last) {
    std::optional<Chain> chain;
    std::vector<int> taken;
    // The latest first, so that all of a group's readers have had their turn.
    std::set<int, std::greater<>> candidates;
    const auto take = [&](int k) {
      taken.push_back(k);
      for (const Member& member : groups_[k].members) {
        for (const Buffer& read : reads_of(member.nest->definition)) {
          if (const auto writer = flow_.writers.find(read); writer != flow_.writers.end() && writer->second != k)
            candidates.insert(writer->second);
        }
      }
    };
    if (!can_be_stage(groups_[last])) return;
    take(last);
    while (!candidates.empty() && taken.size() < kMaxStages) {
      const int k = candidates.extract(candidates.begin()).value();
      if (!serves_only(k, taken) || !can_be_stage(groups_[k])) continue;
      if (!chain) chain.emplace(program_, groups_[last]);
      if (chain->add(groups_[k])) take(k);
    }
    std::optional<Group> fused = chain ? chain->finish() : std::nullopt;
    if (!fused) return;
    for (std::size_t k = 1; k < fused->stages.size(); ++k) is_absorbed_[taken[k]] = true;
    groups_[last] = *std::move(fused);
  }

  const NestProgram& program_;
  std::vector<Group>& groups_;
  std::vector<bool> is_absorbed_;
  Dataflow flow_;
};

}  // namespace

Size Strips::kept(const Size& var, const Reach& reach) const {
  if (reach.root == 0) return var.end();
  if (reach.root == column) {
    // Long rows each begin a line of the cache.
    const Size span = reach.span(width);
    return provably_lt(span, 4 * kLineSteps) ? span : ceil_div(span, kLineSteps) * kLineSteps;
  }
  // A power of two, so that finding a row takes no division.
  if (reach.root == row)
    return std::bit_ceil(static_cast<std::uint64_t>(reach.high - std::min(reach.oldest, reach.first_new()) + 1));
  return std::ranges::count(outer, reach.root) != 0 ? reach.span(1) : var.end();
}

void fuse_windows(const NestProgram& program, std::vector<Group>& groups) { WindowFuser(program, groups).run(); }

}  // namespace tenfuse
