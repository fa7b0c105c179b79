// Substitutes pointwise nests into their consumers, and lays out the buffers that remain.
//
//   a[i, j] = x[j, i] * 2    =>    y[i, j] = x[j, i] * 2 + 1
//   y[i, j] = a[i, j] + 1

#include <algorithm>
#include <numeric>

#include "core/layout.h"
#include "lower/cost.h"
#include "lower/fuse/materialization.h"

namespace tenfuse {
namespace {

/// Bounds the depth of recursion over an expression, and the size of a kernel.
constexpr int kMaxNodes = 400;
/// Each further `cases` may multiply the pieces that a loop is cut into.
constexpr std::size_t kMaxChoices = 3;
/// A cat of more unlike operands is not copied into each consumer's loop.
constexpr std::size_t kMaxUnlikeOperands = 4;

struct Inlined {
  Sizes axes;
  Sizes own_indices;
  Expr value;
  /// At least the nodes in `value`.
  int nodes = 0;
  bool has_cases = false;
  std::vector<std::pair<Sizes, Expr>> instances;

  Expr at(const Sizes& indices) {
    if (indices == own_indices) return value;
    const auto known = std::ranges::find(instances, indices, &std::pair<Sizes, Expr>::first);
    if (known != instances.end()) return known->second;
    return instances.emplace_back(indices, substitute(value, zip(axes, indices))).second;
  }
};

bool multiplies_code(const Expr& value) {
  std::vector<Sizes> choices;
  bool unlike = false;
  for_each_expr(value, [&](const Expr& expr) {
    if (expr->op != Op::cases) return;
    if (std::ranges::find(choices, expr->indices) == choices.end()) choices.push_back(expr->indices);
    const auto is_plain = [](const Expr& x) { return without_cast(x)->op == Op::load; };
    const auto is_constant = [](const Size& bound) { return bound.is_constant(); };
    unlike |= expr->operands.size() > kMaxUnlikeOperands &&
              !(std::ranges::all_of(expr->operands, is_plain) &&
                std::all_of(expr->indices.begin() + 1, expr->indices.end(), is_constant));
  });
  return unlike || choices.size() > kMaxChoices;
}

/// The stride of `axis`. Where a reshape has merged axes into it, that of the innermost, if it is contiguous.
std::optional<Size> first_step_of(const Size& address, const Size& axis, const Sizes& axes) {
  if (auto stride = stride_of(address, axis)) return stride;
  if (has_opaque(address)) return std::nullopt;
  const Substitution corner = zip(axes, Sizes(axes.size()));
  const Size step = substitute(substitute(address, {{axis, 1}}), corner) - substitute(address, corner);
  return step == 1 ? std::optional(step) : std::nullopt;
}

class Inliner {
 public:
  explicit Inliner(NestProgram& program) : program_(program) {}

  void run(bool fuse) {
    const std::vector<Demand> demands = choose_materialization(program_, fuse);
    std::deque<Nest> kept;
    for (std::size_t k = 0; k < demands.size(); ++k) {
      Nest& nest = program_.nests[k];
      if (!demands[k].live) continue;
      Inlined body = substitute_producers(nest);
      nest.why_not_inlined = demands[k].materialized ? demands[k].materialized : why_not_inline(nest, demands[k], body);
      if (nest.why_not_inlined == nullptr) {
        inlined_.emplace(nest.buffer, std::move(body));
        continue;
      }
      if (const Nest* twin = find_twin(nest, kept)) {
        inlined_.emplace(nest.buffer, Inlined{body.axes, body.own_indices, twin->buffer.at(body.own_indices), 1});
        continue;
      }
      if (fuse) drop_repeats(nest);
      place(nest, demands[k]);
      kept.push_back(nest);
    }
    inlined_.clear();
    while (!program_.nests.empty()) program_.nests.pop_back();
    program_.nests = std::move(kept);
  }

 private:
  Inlined substitute_producers(Nest& nest) {
    Inlined body{nest.definition.axes, indices_of(nest.definition.axes)};
    Rewriter rewriter([&](const Expr& expr) {
      ++body.nodes;
      body.has_cases |= expr->op == Op::cases;
      const auto found = expr->op == Op::load ? inlined_.find(expr->buffer) : inlined_.end();
      if (found == inlined_.end()) return expr;
      body.nodes += found->second.nodes;
      body.has_cases |= found->second.has_cases;
      return found->second.at(expr->indices);
    });
    rewrite(nest.definition, rewriter);
    body.value = term_of(nest.definition);
    return body;
  }

  /// Keeps one element along each axis that the value does not depend on, such as the queries of a padding mask.
  void drop_repeats(Nest& nest) {
    if (nest.required || !nest.is_pointwise() || !program_.placements[nest.buffer].strides.empty()) return;
    const Sizes axes = nest.definition.axes;
    Sizes kept = axes;
    for (Size& axis : kept) {
      if (provably_le(1, axis.end()) && !mentions(nest.value(), axis)) axis = Size::symbol(axis.name(), 0, 1);
    }
    if (kept == axes) return;
    nest.definition.axes = kept;
    const Buffer whole = std::exchange(nest.buffer, define(nest.buffer.name(), nest.buffer.dtype(), nest.definition));
    inlined_.emplace(whole, Inlined{axes, indices_of(axes), nest.buffer.at(indices_of(kept)), 1});
  }

  /// An earlier nest with the same elements in the same layout: layers pack one weight, or scan one mask.
  const Nest* find_twin(const Nest& nest, const std::deque<Nest>& kept) {
    const Placement& wanted = program_.placements[nest.buffer];
    const Definition& definition = nest.definition;
    const bool is_shared = nest.is_pointwise() ? !wanted.strides.empty() : definition.is<Reduction>();
    if (!is_shared || nest.role != Nest::Role::ordinary || wanted.allocation >= 0) return nullptr;
    const auto [entry, added] = shared_.try_emplace(term_of(definition)->hash, kept.size());
    if (added) return nullptr;
    const Nest& twin = kept[entry->second];
    const auto order_of = [](const Definition& x) {
      return x.is<Reduction>() ? std::optional(x.as<Reduction>()->order) : std::nullopt;
    };
    const bool equal = twin.definition.axes == definition.axes && order_of(twin.definition) == order_of(definition) &&
                       inner_axes_of(twin.definition) == inner_axes_of(definition) &&
                       (wanted.strides.empty() || program_.strides_of(twin.buffer) == wanted.strides) &&
                       std::ranges::equal(expressions_of(twin.definition), expressions_of(definition), same);
    if (!equal) entry->second = kept.size();
    return equal ? &twin : nullptr;
  }

  Reason why_not_inline(const Nest& nest, const Demand& demand, Inlined& body) const {
    if (body.nodes > kMaxNodes) body.nodes = cost_of(body.value).nodes;
    if (body.nodes > kMaxNodes) return "its expression is too large";
    if (body.has_cases && multiplies_code(body.value)) return "its pieces would multiply its readers' code";
    const bool may_divide = !demand.swept_axes.empty() || body.value->op == Op::load;
    bool regular = true;
    if (may_divide) {
      for_each_load(nest, [&](const Expr& load) {
        regular &= !is_tangled(load->indices);
        if (demand.swept_axes.empty() || std::ranges::any_of(load->indices, has_opaque)) return;
        const Size address = program_.address_of(load->buffer, load->indices);
        for (const int axis : demand.swept_axes) regular &= stride_of(address, body.axes[axis]).has_value();
      });
    }
    return regular ? nullptr : "it would leave a division in its reader's addresses";
  }

  /// The order in which the nest's largest operand lies, so that both are walked alike.
  std::vector<int> inherited_order(const Nest& nest) const {
    const Sizes& axes = nest.definition.axes;
    std::vector<int> order = memory_order(nest.buffer.sizes(), nest.buffer.strides());
    if (std::ranges::count_if(axes, [](const Size& axis) { return axis.end() != 1; }) < 2) return order;
    // Strides say nothing of the chunks of a symbolic row, of which there is mostly one.
    if (std::ranges::any_of(axes,
                            [](const Size& axis) { return !axis.end().is_constant() && estimate(axis.end()) <= 1; }))
      return order;
    double largest = 0;
    for_each_load(nest, [&](const Expr& load) {
      const double size = estimate(product(load->buffer.sizes()));
      if (size <= largest) return;
      const Size address = program_.address_of(load->buffer, load->indices);
      Sizes strides;
      for (const Size& axis : axes) {
        const auto stride = first_step_of(address, axis, axes);
        if (!stride || (*stride == 0 && axis.end() != 1)) return;
        strides.push_back(estimate(*stride) < 0 ? -*stride : *stride);
      }
      largest = size;
      order = memory_order(nest.buffer.sizes(), strides);
    });
    return order;
  }

  std::vector<int> choose_order(const Nest& nest, const Demand& demand) const {
    const int innermost = nest.gemm ? nest.gemm->column_axis : demand.inner_axis;
    std::vector<int> order(nest.definition.axes.size());
    std::iota(order.begin(), order.end(), 0);
    if (nest.definition.is<Attention>()) {
      // Heads inside queries is what the projection that follows reads.
      if (order.size() > 3) std::rotate(order.begin() + 1, order.end() - 2, order.end() - 1);
      return order;
    }
    // A flattened axis that is swept must stay whole, which any order gives; but it is best kept last.
    if (!nest.gemm && (demand.swept_axes.empty() || demand.materialized)) order = inherited_order(nest);
    if (innermost >= 0) {
      std::erase(order, innermost);
      order.push_back(innermost);
    }
    return order;
  }

  void place(const Nest& nest, const Demand& demand) {
    if (const auto* update = nest.definition.as<Update>()) {
      program_.placements[nest.buffer] = program_.placements.at(update->base);
      return;
    }
    const Placement fixed = program_.placements[nest.buffer];
    if (fixed.allocation >= 0) return;
    program_.place(
        nest.buffer, {nest.constant ? Slot::Kind::prepared : Slot::Kind::workspace},
        fixed.strides.empty() ? dense_strides(nest.buffer.sizes(), choose_order(nest, demand)) : fixed.strides);
  }

  NestProgram& program_;
  std::unordered_map<Buffer, Inlined, BufferHash> inlined_;
  /// The nests that may have twins, by their term's hash.
  std::unordered_map<std::uint64_t, std::size_t> shared_;
};

}  // namespace

void inline_nests(NestProgram& program, bool fuse) { Inliner(program).run(fuse); }

}  // namespace tenfuse
