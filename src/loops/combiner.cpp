#include "loops/combiner.h"

namespace tenfuse {
namespace {

Expr parameter(DType dtype, int number) {
  ExprNode node;
  node.op = Op::parameter;
  node.dtype = dtype;
  node.value = Scalar::of_integer(number);
  return make_expr(std::move(node));
}

}  // namespace

Combiner::Combiner(const Reducer& reducer, DType term) : identity(reducer.identity) {
  if (reducer.combine)
    formula = reducer.combine(parameter(identity.defined() ? identity.dtype() : term, 0), parameter(term, 1));
}

Expr Combiner::combine(const Expr& accumulator, const Expr& term) const {
  if (!defined()) return term;
  return Rewriter([&](const Expr& x) {
    if (x->op != Op::parameter) return x;
    return x->value.as_integer() == 0 ? accumulator : term;
  })(formula);
}

}  // namespace tenfuse
