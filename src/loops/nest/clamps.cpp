// x[max(i - 1, 0)]  =>  cases(i - 1 < 0: x[0], x[i - 1])

#include "loops/nest/clamps.h"

#include <array>

namespace tenfuse {
namespace {

/// One for each side of a buffer.
constexpr int kMostClamps = 2;

/// What an index is where `position`, which grows with the variable, is negative, and where it is not.
struct Sides {
  Size position;
  std::array<Size, 2> indices;
};

/// For the innermost `min` or `max` that `var` moves.
std::optional<Sides> sides_of(const Size& index, const Size& var) {
  for (const Term& term : terms_of(index)) {
    const bool is_minimum = term.atom->kind == Atom::Kind::minimum;
    if (!is_minimum && term.atom->kind != Atom::Kind::maximum) continue;
    for (const int k : {0, 1}) {
      const Size& moved = term.atom->operands[k];
      const Size& other = term.atom->operands[1 - k];
      std::optional<Sides> sides = sides_of(moved, var);
      if (sides) {
        for (Size& side : sides->indices) side = is_minimum ? min(side, other) : max(side, other);
      } else if (stride_of(moved - other, var) == Size(1)) {
        sides = {moved - other, {is_minimum ? moved : other, is_minimum ? other : moved}};
      } else {
        continue;
      }
      for (Size& side : sides->indices) side = index + (side - term.unit()) * term.coefficient;
      return sides;
    }
  }
  return std::nullopt;
}

Expr unclamped(const Buffer& buffer, Sizes indices, const Size& var, int clamps) {
  const std::optional<Sides> sides = clamps > 0 ? sides_of(indices.back(), var) : std::nullopt;
  if (!sides) return buffer.at(indices);
  std::vector<Expr> values;
  for (const Size& side : sides->indices) {
    indices.back() = side;
    values.push_back(unclamped(buffer, indices, var, clamps - 1));
  }
  return cases(sides->position, {0}, std::move(values));
}

}  // namespace

Expr clamps_as_cases(const Expr& load, const Size& var) {
  if (load->op != Op::load || load->indices.empty() || has_opaque(load->indices.back()) ||
      !sides_of(load->indices.back(), var))
    return load;
  return unclamped(load->buffer, load->indices, var, kMostClamps);
}

}  // namespace tenfuse
