#pragma once

#include "loops/walk.h"

namespace tenfuse {

/// A `Reducer` as data, so that what it reads is visited and rewritten like any other expression.
struct Combiner {
  /// Not defined for an update, which starts from what is there.
  Expr identity;
  /// In two parameters: the accumulator and the term. Not defined for an update that overwrites.
  Expr formula;

  Combiner() = default;
  Combiner(const Reducer& reducer, DType term);
  /// For terms of the identity's dtype.
  Combiner(const Reducer& reducer) : Combiner(reducer, reducer.identity.dtype()) {}

  bool defined() const { return formula.defined(); }
  /// With no formula, the term.
  Expr combine(const Expr& accumulator, const Expr& term) const;
  /// The one of `Reducer`'s four that combines as this does. A user's own need not be associative.
  std::optional<Reducer> associative() const;
};

Expr make_parameter(DType dtype, int number);
Expr with_parameters(const Expr& formula, const std::vector<Expr>& values);

}  // namespace tenfuse
