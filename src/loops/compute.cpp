// The definitions that users write, and what they must satisfy.

#include <algorithm>
#include <limits>

#include "core/fail.h"
#include "core/identifier.h"
#include "loops/definition.h"

namespace tenfuse {
namespace {

Expr extreme_value(DType dtype, bool highest) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return cast(dtype, highest ? kInfinity : -kInfinity);
  if (dtype == DType::boolean || dtype == DType::uint8) return cast(dtype, highest ? 255 : 0);
  const std::int64_t largest = std::numeric_limits<std::int64_t>::max() >> (64 - 8 * size_of(dtype));
  return cast(dtype, highest ? largest : -largest - 1);
}

/// `value` as a `dtype`, which only a C++ number may lack.
Expr expect_dtype(DType dtype, const Expr& value, const char* what, const std::string& name) {
  if (value.dtype() != dtype && (!value->is_literal || (is_float(value.dtype()) && !is_float(dtype))))
    fail("{} of {} is {}, and must be {}; cast it", what, name, name_of(value.dtype()), name_of(dtype));
  return cast(dtype, value);
}

Combiner combiner_for(const std::string& name, Reducer reducer, DType term) {
  if (!reducer.identity.defined() || !reducer.combine)
    fail("the reducer of {} lacks its identity or its function", name);
  if (reducer.identity->is_literal) reducer.identity = cast(term, reducer.identity);
  Combiner combiner(reducer, term);
  if (const DType combined = combiner.formula.dtype(); combined != reducer.identity.dtype())
    fail("the reducer of {} starts as {} but gives {}", name, name_of(reducer.identity.dtype()), name_of(combined));
  return combiner;
}

/// A C++ number takes the accumulator's dtype.
Expr term_for(const Reducer& reducer, const Expr& term) {
  const bool is_number = term.defined() && term->is_literal && reducer.identity.defined();
  return is_number && !reducer.identity->is_literal ? cast(reducer.identity.dtype(), term) : term;
}

}  // namespace

Reducer Reducer::sum(DType dtype) {
  return {cast(dtype, 0), [](const Expr& a, const Expr& b) { return a.dtype() == DType::boolean ? a | b : a + b; }};
}

Reducer Reducer::product(DType dtype) {
  return {cast(dtype, 1), [](const Expr& a, const Expr& b) { return a.dtype() == DType::boolean ? a & b : a * b; }};
}

Reducer Reducer::maximum(DType dtype) { return {extreme_value(dtype, false), tenfuse::maximum}; }
Reducer Reducer::minimum(DType dtype) { return {extreme_value(dtype, true), tenfuse::minimum}; }

Buffer compute(std::string name, Sizes sizes, const std::function<Expr(const Sizes&)>& element) {
  const Sizes axes = make_axes(sizes, "i");
  const Expr value = element(axes);
  return define(std::move(name), value.dtype(), {axes, Pointwise{value}});
}

Buffer reduce(std::string name, Sizes sizes, const Sizes& extents, Reducer reducer,
              const std::function<Expr(const Sizes&, const Sizes&)>& term) {
  const Sizes axes = make_axes(sizes, "i");
  Reduction reduction{make_axes(extents, "r")};
  reduction.term = term_for(reducer, term(axes, reduction.inner_axes));
  reduction.reducer = combiner_for(name, std::move(reducer), reduction.term.dtype());
  const DType dtype = reduction.reducer.identity.dtype();
  return define(std::move(name), dtype, {axes, std::move(reduction)});
}

Buffer reduce_in_lanes(std::string name, Sizes sizes, const Size& extent, const Reducer& reducer,
                       const std::function<Expr(const Sizes&, const Size&)>& term) {
  const Buffer in_order =
      reduce(name, std::move(sizes), {extent}, reducer, [&](const Sizes& i, const Sizes& r) { return term(i, r[0]); });
  Definition definition = *in_order->definition;
  Reduction& reduction = std::get<Reduction>(definition.form);
  const std::optional<Reducer> ours = reduction.reducer.associative();
  if (!ours || !same(ours->identity, reduction.reducer.identity))
    fail("the reducer of {} is not a sum, a product, a maximum or a minimum, so its terms must keep their order", name);
  reduction.order = ReductionOrder::lanes;
  return define(std::move(name), in_order.dtype(), std::move(definition));
}

Buffer contract(std::string name, Sizes sizes, const Sizes& extents,
                const std::function<std::pair<Expr, Expr>(const Sizes&, const Sizes&)>& factors) {
  if (extents.empty() || std::ranges::any_of(extents, has_opaque))
    fail("{} needs an axis to sum over, and extents that do not depend on data", name);
  const Sizes axes = make_axes(sizes, "i");
  const Sizes inner_axes = make_axes(extents, "r");
  const auto [left, right] = factors(axes, inner_axes);
  const DType dtype = (left * right).dtype();
  const DType summed = promote(dtype, is_float(dtype) ? DType::float32 : DType::int32);
  return define(std::move(name), summed, {axes, Contraction{inner_axes, cast(summed, left), cast(summed, right)}});
}

std::vector<Buffer> fold(const std::vector<std::string>& names, const Sizes& sizes, const Sizes& extents,
                         std::vector<Expr> initial, const FoldStep& step) {
  if (names.empty() || initial.size() != names.size())
    fail("a fold has {} names and {} initial values; it needs one of each for every result", names.size(),
         initial.size());
  const Sizes axes = make_axes(sizes, "i");
  Fold form{make_axes(extents, "r"), std::move(initial)};
  std::vector<Expr> so_far;
  for (Expr& first : form.initial) {
    first = cast(first.dtype(), first);
    so_far.push_back(make_parameter(first.dtype(), static_cast<int>(so_far.size())));
  }
  form.next = step(axes, form.inner_axes, so_far);
  if (form.next.size() != names.size())
    fail("the step of {} gives {} values, and the fold has {} results", names[0], form.next.size(), names.size());
  for (std::size_t k = 0; k < names.size(); ++k)
    form.next[k] = expect_dtype(so_far[k].dtype(), form.next[k], "the next value", names[k]);
  std::vector<Buffer> results;
  for (; form.result < std::ssize(names); ++form.result)
    results.push_back(define(names[form.result], so_far[form.result].dtype(), {axes, form}));
  return results;
}

Buffer scan(std::string name, Sizes sizes, int axis, Reducer reducer, const std::function<Expr(const Sizes&)>& term) {
  const int rank = static_cast<int>(sizes.size());
  if (axis < -rank || axis >= rank) fail("{} has {} axes, and cannot be scanned along axis {}", name, rank, axis);
  const Sizes axes = make_axes(sizes, "i");
  Scan form{axis < 0 ? axis + rank : axis, term_for(reducer, term(axes))};
  form.reducer = combiner_for(name, std::move(reducer), form.term.dtype());
  const DType dtype = form.reducer.identity.dtype();
  form.term = expect_dtype(dtype, form.term, "the term", name);
  return define(std::move(name), dtype, {axes, std::move(form)});
}

Buffer update(std::string name, const Buffer& base, const Sizes& extents,
              const std::function<Sizes(const Sizes&)>& target, const std::function<Expr(const Sizes&)>& value,
              const std::optional<Reducer>& reducer) {
  Update form{base, make_axes(extents, "r")};
  form.target = target(form.inner_axes);
  if (std::ssize(form.target) != base.rank())
    fail("{} has {} axes, but its target has {} indices", name, base.rank(), form.target.size());
  form.value = expect_dtype(base.dtype(), value(form.inner_axes), "the value", name);
  if (reducer) {
    form.reducer = combiner_for(name, *reducer, base.dtype());
    expect_dtype(base.dtype(), std::exchange(form.reducer.identity, {}), "the reducer", name);
  }
  return define(std::move(name), base.dtype(), {make_axes(base.sizes(), "i"), std::move(form)});
}

Buffer external_call(const Buffer& result, ExternalRoutine routine, std::vector<Buffer> operands, Sizes sizes) {
  if (routine == ExternalRoutine()) fail("the external call for {} has no function", result.name());
  if (!routine.symbol.empty() && !is_c_identifier(routine.symbol))
    fail("the symbol of the external call for {} must be a C identifier, not '{}'", result.name(), routine.symbol);
  if (std::ranges::any_of(sizes, has_opaque))
    fail("a size of the external call for {} depends on data; pass that as an operand", result.name());
  return define(result.name(), result.dtype(),
                {make_axes(result.sizes(), "i"), Routine{std::move(routine), std::move(operands), std::move(sizes)}},
                result.strides());
}

Buffer external_call(const Buffer& result, ExternalFunction function, std::vector<Buffer> operands, Sizes sizes) {
  return external_call(result, ExternalRoutine{function}, std::move(operands), std::move(sizes));
}

}  // namespace tenfuse
