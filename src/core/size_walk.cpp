// Substituting into, searching and evaluating sizes.

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/atoms.h"

namespace tenfuse {
namespace {

bool is_leaf(const Atom& atom) { return atom.kind == Atom::Kind::symbol || atom.kind == Atom::Kind::opaque; }

class LeafMapper {
 public:
  LeafMapper(const std::function<Size(const Size&)>& leaf, std::uint64_t mask) : leaf_(leaf), mask_(mask) {}

  Size map(const Size& size) {
    if (const Atom* atom = atom_of(size); atom && is_leaf(*atom)) return affected(*atom) ? leaf_(size) : size;
    Size replaced;
    std::vector<Term> kept;
    bool changed = false;
    for (const Term& term : terms_of(size)) {
      if (affected(*term.atom)) {
        const Size value = map(term);
        if (atom_of(value) != term.atom.get()) {
          replaced = replaced + value * term.coefficient;
          changed = true;
          continue;
        }
      }
      kept.push_back(term);
    }
    return changed ? detail::SizeAccess::make(std::move(kept), offset_of(size)) + replaced : size;
  }

 private:
  bool affected(const Atom& atom) const {
    return (atom.symbol_mask & mask_) != 0 || (atom.has_opaque && mask_ == ~0ULL);
  }

  Size map(const Term& term) {
    const Atom& atom = *term.atom;
    if (is_leaf(atom)) return leaf_(term.unit());
    if (const auto found = done_.find(&atom); found != done_.end()) return found->second;
    Sizes operands;
    for (const Size& operand : atom.operands) operands.push_back(map(operand));
    return done_[&atom] = operands == atom.operands ? term.unit() : rebuild(atom.kind, operands);
  }

  static Size rebuild(Atom::Kind kind, const Sizes& operands) {
    switch (kind) {
      case Atom::Kind::product: return product(operands);
      case Atom::Kind::minimum: return min(operands[0], operands[1]);
      case Atom::Kind::maximum: return max(operands[0], operands[1]);
      default: return operands[0] / (provably_le(operands[1], 0) ? Size(1) : operands[1]);
    }
  }

  const std::function<Size(const Size&)>& leaf_;
  std::uint64_t mask_;
  std::unordered_map<const Atom*, Size> done_;
};

bool atom_mentions(const Atom& atom, const Size& symbol) {
  const Atom& wanted = *atom_of(symbol);
  if ((wanted.symbol_mask & ~atom.symbol_mask) != 0) return false;
  if (atom.kind == Atom::Kind::symbol) return detail::same_atom(atom, wanted);
  if (atom.kind == Atom::Kind::opaque) return atom.value->mentions(symbol);
  return std::ranges::any_of(atom.operands, [&](const Size& operand) { return mentions(operand, symbol); });
}

double estimate_atom(const Atom& atom) {
  if (is_leaf(atom)) {
    return std::clamp(kMiddlingSize, static_cast<double>(atom.interval.low), static_cast<double>(atom.interval.high));
  }
  double result = estimate(atom.operands[0]);
  for (const Size& operand : std::span(atom.operands).subspan(1)) {
    const double next = estimate(operand);
    switch (atom.kind) {
      case Atom::Kind::product: result *= next; break;
      case Atom::Kind::quotient: result = std::floor(result / std::max(next, 1.0)); break;
      case Atom::Kind::maximum: result = std::max(result, next); break;
      // The extent of a block is min(size, what is left), and most blocks are whole.
      default: result = std::min(result, next) > 0 ? std::min(result, next) : std::max(result, next);
    }
  }
  return result;
}

}  // namespace

Size map_leaves(const Size& size, const std::function<Size(const Size&)>& leaf, std::uint64_t mask) {
  if (size.is_constant() || (mask != ~0ULL && (symbol_mask_of(size) & mask) == 0)) return size;
  return LeafMapper(leaf, mask).map(size);
}

Size substitute(const Size& size, const Substitution& substitution) {
  if (size.is_constant()) return size;
  std::uint64_t mask = 0;
  for (const auto& [symbol, value] : substitution) mask |= symbol_mask_of(symbol);
  return map_leaves(
      size,
      [&](const Size& leaf) {
        for (const auto& [symbol, value] : substitution) {
          if (symbol == leaf) return value;
        }
        const Atom& atom = *atom_of(leaf);
        const Size begin = substitute(atom.operands[0], substitution);
        const Size end = substitute(atom.operands[1], substitution);
        if (atom.value) return atom.value->substituted(substitution, begin, end);
        return begin == atom.operands[0] && end == atom.operands[1] ? leaf : Size::symbol(atom.name, begin, end);
      },
      mask);
}

void for_each_leaf(const Size& size, const std::function<void(const Size&)>& visit) {
  for (const Term& term : terms_of(size)) {
    if (is_leaf(*term.atom)) {
      visit(term.unit());
      continue;
    }
    for (const Size& operand : term.atom->operands) for_each_leaf(operand, visit);
  }
}

bool mentions(const Size& size, const Size& symbol) {
  return std::ranges::any_of(terms_of(size), [&](const Term& term) { return atom_mentions(*term.atom, symbol); });
}

std::optional<Size> stride_of(const Size& size, const Size& symbol) {
  Size stride;
  for (const Term& term : terms_of(size)) {
    if (!atom_mentions(*term.atom, symbol)) continue;
    const auto part = term.atom->kind == Atom::Kind::symbol ? std::optional<Size>(term.coefficient)
                                                            : detail::divide_term(term, terms_of(symbol)[0]);
    if (!part || mentions(*part, symbol)) return std::nullopt;
    stride = stride + *part;
  }
  return stride;
}

std::int64_t evaluate(const Size& size, const std::function<std::int64_t(const Atom&)>& leaf) {
  std::int64_t sum = offset_of(size);
  for (const Term& term : terms_of(size)) {
    const Atom& atom = *term.atom;
    std::int64_t value = is_leaf(atom) ? leaf(atom) : evaluate(atom.operands[0], leaf);
    for (std::size_t k = 1; !is_leaf(atom) && k < atom.operands.size(); ++k) {
      const std::int64_t next = evaluate(atom.operands[k], leaf);
      switch (atom.kind) {
        case Atom::Kind::product: value = detail::checked_multiply(value, next); break;
        case Atom::Kind::minimum: value = std::min(value, next); break;
        case Atom::Kind::maximum: value = std::max(value, next); break;
        default: value = detail::floor_divide(value, std::max<std::int64_t>(next, 1));
      }
    }
    sum = detail::checked_add(sum, detail::checked_multiply(value, term.coefficient));
  }
  return sum;
}

double estimate(const Size& size) {
  auto sum = static_cast<double>(offset_of(size));
  for (const Term& term : terms_of(size)) sum += static_cast<double>(term.coefficient) * estimate_atom(*term.atom);
  return sum;
}

}  // namespace tenfuse
