#include "loops/combiner.h"

namespace tenfuse {

Expr make_parameter(DType dtype, int number) {
  ExprNode node;
  node.op = Op::parameter;
  node.dtype = dtype;
  node.value = Scalar::of_integer(number);
  return make_expr(std::move(node));
}

Expr with_parameters(const Expr& formula, const std::vector<Expr>& values) {
  return Rewriter([&](const Expr& x) { return x->op == Op::parameter ? values[x->value.as_integer()] : x; })(formula);
}

Combiner::Combiner(const Reducer& reducer, DType term) : identity(reducer.identity) {
  if (reducer.combine)
    formula = reducer.combine(make_parameter(identity.defined() ? identity.dtype() : term, 0), make_parameter(term, 1));
}

Expr Combiner::combine(const Expr& accumulator, const Expr& term) const {
  return defined() ? with_parameters(formula, {accumulator, term}) : term;
}

std::optional<Reducer> Combiner::associative() const {
  for (const auto make : {Reducer::sum, Reducer::product, Reducer::maximum, Reducer::minimum}) {
    Reducer reducer = make(identity.dtype());
    if (same(Combiner(reducer).formula, formula)) return reducer;
  }
  return std::nullopt;
}

}  // namespace tenfuse
