// The schedule of a chain of stencils. Each stage but the last keeps a few rows of a strip on the stack, in a ring.
//
//   a[i, j] = x[i, j] * 2              =>    parallel for band, strip:  for step:
//   y[i, j] = a[i, j] + a[i + 1, j]            vector for j: ring[(i + 1) % 2, j] = x[i + 1, j] * 2
//                                              vector for j: y[i, j] = ring[i % 2, j] + ring[(i + 1) % 2, j]

#include <algorithm>
#include <ranges>

#include "core/layout.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// The loops of the tasks and of their steps, and what each stage computes and keeps in one step.
class StripWalk {
 public:
  explicit StripWalk(const Strips& strips) : strips_(strips) {
    for (const Size& var : strips.outer) outer_.push_back(Size::symbol(var.name() + ".outer", 0, var.end()));
  }

  Sizes tasks() const {
    Sizes vars = outer_;
    vars.insert(vars.end(), {band_, strip_});
    return vars;
  }
  const Size& step() const { return step_; }

  /// `body`, which is in the stage's variables, for the points of this step.
  IterationDomain domain_of(const Group& stage, const Stmt& body) const {
    IterationDomain domain;
    Substitution positions;
    for (std::size_t k = 0; k < stage.vars.size(); ++k) {
      const auto [begin, count] = range_of(stage.vars[k], stage.reaches[k]);
      domain.vars.push_back(Size::symbol(stage.vars[k].name(), 0, count));
      positions.emplace_back(stage.vars[k], begin + domain.vars.back());
    }
    domain.body = substitute(body, positions);
    return domain;
  }

  /// Where the element at `index` is kept, along a variable with this reach.
  Size position_of(const Size& index, const Reach& reach, const Size& kept) const {
    if (is_row(reach)) return index % kept;
    const auto origin = origin_of(reach);
    return origin ? index - *origin : index;
  }

 private:
  bool is_row(const Reach& reach) const { return reach.root != 0 && reach.root == strips_.row; }

  /// The first index that the task needs, unless it takes them all.
  std::optional<Size> origin_of(const Reach& reach) const {
    if (is_row(reach)) return first_row_ * reach.scale + reach.low;
    if (reach.root == strips_.column) return first_column_ * reach.scale + reach.low;
    const auto found = std::ranges::find(strips_.outer, reach.root);
    if (found == strips_.outer.end()) return std::nullopt;
    return outer_[found - strips_.outer.begin()] * reach.scale + reach.low;
  }

  /// The first index that this step computes, and their number.
  std::pair<Size, Size> range_of(const Size& var, const Reach& reach) const {
    const auto origin = origin_of(reach);
    if (!origin) return {0, var.end()};
    Size begin = *origin;
    Size end = begin + reach.span(reach.root == strips_.column ? width_ : 1);
    if (is_row(reach)) {
      const Size at = (first_row_ + step_ - strips_.warm_up) * reach.scale;
      begin = max(begin, at + reach.first_new());
      end = at + reach.high + 1;
    }
    // A pad's window reaches past its operand.
    if (reach.low < 0) begin = max(begin, 0);
    if (!provably_le(reach.low + reach.span(reach.root.end()), var.end())) end = min(end, var.end());
    return {begin, max(end - begin, 0)};
  }

  const Strips& strips_;
  Sizes outer_;
  Size rows_ = strips_.row == 0 ? 1 : strips_.row.end();
  Size band_ = Size::symbol("band", 0, ceil_div(rows_, strips_.band));
  Size first_row_ = band_ * strips_.band;
  Size step_ = Size::symbol("step", 0, min(rows_ - first_row_, strips_.band) + strips_.warm_up);
  /// With a constant count the last strip moves inward, and otherwise it is narrower.
  Size columns_ = strips_.column.end();
  Size strip_ = Size::symbol("strip", 0, ceil_div(columns_, strips_.width));
  Size first_column_ =
      columns_.is_constant() ? min(strip_ * strips_.width, columns_ - strips_.width) : strip_ * strips_.width;
  Size width_ = columns_.is_constant() ? Size(strips_.width) : min(columns_ - first_column_, strips_.width);
};

/// Sends a member's loads and stores to a new local, and returns that.
Buffer keep_on_stack(Arguments& arguments, const Strips& strips, const StripWalk& walk, const Group& stage,
                     const Member& member) {
  const Buffer& buffer = member.nest->buffer;
  std::vector<std::pair<int, Reach>> axes;
  Sizes sizes;
  for (const int axis : memory_order(buffer.sizes(), arguments.program().strides_of(buffer))) {
    const auto var = std::ranges::find(stage.vars, member.indices[axis]);
    if (var == stage.vars.end()) continue;
    axes.emplace_back(axis, stage.reaches[var - stage.vars.begin()]);
    sizes.push_back(strips.kept(*var, axes.back().second));
  }
  Buffer ring = arguments.local("ring", buffer.dtype(), {product(sizes)});
  arguments.redirect(buffer, [=, &walk](const Sizes& indices) {
    Sizes place;
    for (const auto& [axis, reach] : axes) place.push_back(walk.position_of(indices[axis], reach, sizes[place.size()]));
    return Access{ring, {ravel(place, sizes)}};
  });
  return ring;
}

/// Fetches, in the last stage's variables, the rows that the other stages will read from memory at the next step.
/// Without that, reading and writing memory would take turns.
Stmt fetch_next_step(Arguments& arguments, const Group& group) {
  const Sizes& last = group.stages.back().vars;
  std::vector<Prefetch> fetches;
  for (const Group& stage : std::span(group.stages).first(group.stages.size() - 1)) {
    if (!stage.first().is_pointwise() || std::ranges::count(stage.reaches, Size(0), &Reach::root) != 0) continue;
    Substitution ahead;
    for (std::size_t k = 0; k < stage.vars.size(); ++k) {
      const Reach& reach = stage.reaches[k];
      const std::int64_t offset = reach.root == group.strips.row ? reach.high + reach.scale : reach.low;
      ahead.emplace_back(stage.vars[k], reach.root * reach.scale + offset);
    }
    for_each_expr(arguments.bind(stage.members[0]).definition, [&](const Expr& load) {
      if (load->op != Op::load || !arguments.is_argument(load->buffer)) return;
      const Size address = substitute(load->indices[0], ahead);
      const auto is_affine = [&](const Size& var) { return stride_of(address, var).has_value(); };
      const auto is_contiguous = [&](const Size& var) { return stride_of(address, var) == Size(1); };
      if (!mentions(address, group.strips.row) || !std::ranges::all_of(last, is_affine) ||
          std::ranges::none_of(last, is_contiguous))
        return;
      const auto known = std::ranges::find(fetches, load->buffer, &Prefetch::buffer);
      if (known == fetches.end()) return fetches.push_back({load->buffer, address, true});
      if (provably_lt(known->index, address)) known->index = address;
    });
  }
  std::vector<Stmt> stmts;
  for (const Prefetch& fetch : fetches) stmts.push_back(make_stmt({fetch}));
  return make_block(std::move(stmts));
}

}  // namespace

Scheduled Scheduler::schedule_strips(const Group& group) {
  const StripWalk walk(group.strips);
  std::vector<Buffer> rings;
  for (const Group& stage : std::span(group.stages).first(group.stages.size() - 1)) {
    for (const Member& member : stage.members) {
      if (member.escapes) rings.push_back(keep_on_stack(arguments_, group.strips, walk, stage, member));
    }
  }
  const Stmt fetch = group.strips.row == 0 ? make_block({}) : fetch_next_step(arguments_, group);
  // Readers first, since a stage's own body takes over the loads of its members.
  std::vector<Stmt> stages;
  Size work;
  for (const Group& stage : std::views::reverse(group.stages)) {
    const Scheduled point = flat_point(stage);
    const Stmt body = stages.empty() ? make_block({fetch, point.body}) : point.body;
    stages.insert(stages.begin(), loops_for(walk.domain_of(stage, body)));
    work = work + point.work;
  }
  Stmt task = make_for(walk.step(), make_block(std::move(stages)));
  for (const Buffer& ring : rings) task = make_allocate(ring, task);
  return {.body = may_use_threads(work) ? make_parallel(walk.tasks(), task, 1) : make_loops(walk.tasks(), task),
          .work = work,
          .leaves_memory_idle = true};
}

}  // namespace tenfuse
