#include "loops/nest/bounds.h"

#include <algorithm>

namespace tenfuse {
namespace {

Extreme opposite(Extreme extreme) { return extreme == Extreme::lowest ? Extreme::highest : Extreme::lowest; }

bool varies(const Size& size, const Sizes& vars) {
  return has_opaque(size) || std::ranges::any_of(vars, [&](const Size& var) { return mentions(size, var); });
}

std::optional<Size> bound_of_product(const Sizes& factors, const Sizes& vars, Extreme extreme) {
  Size result = 1;
  for (const Size& factor : factors) {
    const std::optional<Size> bound = bound_of(factor, vars, extreme);
    if (!bound || !provably_le(0, factor)) return std::nullopt;
    result = result * (extreme == Extreme::lowest ? max(*bound, 0) : *bound);
  }
  return result;
}

std::optional<Size> bound_of_atom(const Atom& atom, const Sizes& vars, Extreme extreme) {
  if (atom.kind == Atom::Kind::product) return bound_of_product(atom.operands, vars, extreme);
  const Size& first = atom.operands[0];
  const Size& second = atom.operands[1];
  if (atom.kind == Atom::Kind::symbol || atom.kind == Atom::Kind::opaque) {
    if (extreme == Extreme::lowest) return first == -Size::kUnbounded ? std::nullopt : bound_of(first, vars, extreme);
    return second == Size::kUnbounded ? std::nullopt : bound_of(second - 1, vars, extreme);
  }
  const std::optional<Size> a = bound_of(first, vars, extreme);
  if (atom.kind == Atom::Kind::quotient) return a && !varies(second, vars) ? std::optional(*a / second) : std::nullopt;

  const std::optional<Size> b = bound_of(second, vars, extreme);
  const bool is_minimum = atom.kind == Atom::Kind::minimum;
  if (a && b) return is_minimum ? min(*a, *b) : max(*a, *b);
  if (is_minimum == (extreme == Extreme::highest)) return a ? a : b;
  return std::nullopt;
}

/// The lowest or highest index along an axis, which may lie outside the buffer.
std::optional<Size> reach_of(const MemoryAccesses& accesses, int axis, Extreme extreme) {
  std::optional<Size> reach;
  for (const MemoryAccess& access : accesses) {
    const std::optional<Size> bound = bound_of((*access.indices)[axis], access.loops, extreme);
    if (!bound) return std::nullopt;
    if (!reach) reach = bound;
    reach = extreme == Extreme::lowest ? min(*reach, *bound) : max(*reach, *bound);
  }
  return reach;
}

}  // namespace

std::optional<Size> bound_of(const Size& size, const Sizes& vars, Extreme extreme) {
  Size sum = offset_of(size);
  for (const Term& term : terms_of(size)) {
    std::optional<Size> bound = term.unit();
    if (varies(*bound, vars))
      bound = bound_of_atom(*term.atom, vars, term.coefficient > 0 ? extreme : opposite(extreme));
    if (!bound) return std::nullopt;
    sum = sum + *bound * term.coefficient;
  }
  return sum;
}

std::optional<Size> capacity_for(const Size& count, const Sizes& vars) {
  constexpr std::int64_t kSmall = 4096;
  if (!provably_le(count, kSmall)) {
    const std::optional<Size> bound = bound_of(count, vars, Extreme::highest);
    return bound ? std::optional(max(*bound, 0)) : bound;
  }
  // The prover sees through sums such as `min(i + 2, n) - i`, where bounding each term does not.
  std::int64_t enough = kSmall;
  for (std::int64_t step = kSmall / 2; step > 0; step /= 2) {
    if (provably_le(count, enough - step)) enough -= step;
  }
  return enough;
}

Region region_of(const MemoryAccesses& accesses, const Sizes& outer_loops) {
  const Buffer& buffer = accesses.front().buffer;
  Region region;
  for (int axis = 0; axis < buffer.rank(); ++axis) {
    const Size& size = buffer.sizes()[axis];
    const Size begin = max(reach_of(accesses, axis, Extreme::lowest).value_or(0), 0);
    const Size end = min(reach_of(accesses, axis, Extreme::highest).value_or(size - 1) + 1, size);
    const Size capacity = capacity_for(end - begin, outer_loops).value_or(size);
    region.begins.push_back(begin);
    region.ends.push_back(end);
    region.capacities.push_back(provably_le(size, capacity) ? size : capacity);
  }
  return region;
}

}  // namespace tenfuse
