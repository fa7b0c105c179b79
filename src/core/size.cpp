// The canonical form of sizes: atoms, sums and products.

#include <algorithm>
#include <utility>

#include "core/atoms.h"
#include "core/fail.h"
#include "core/hash.h"

namespace tenfuse {
namespace detail {

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("size arithmetic overflows 64 bits: {} + {}", a, b);
  return sum;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail("size arithmetic overflows 64 bits: {} * {}", a, b);
  return result;
}

Size SizeAccess::make(std::vector<Term> terms, std::int64_t offset) {
  Size size = offset;
  if (terms.empty()) return size;
  Polynomial polynomial{std::move(terms)};
  for (const Term& term : polynomial.terms) {
    polynomial.hash = mix(mix(polynomial.hash, term.atom->hash), term.coefficient);
    polynomial.symbol_mask |= term.atom->symbol_mask;
  }
  size.terms_ = std::make_shared<const Polynomial>(std::move(polynomial));
  return size;
}

Size make_atom(Atom atom) {
  atom.hash = mix(static_cast<std::uint64_t>(atom.kind) + 1, atom.name);
  if (atom.kind == Atom::Kind::symbol) atom.symbol_mask = 1ULL << (atom.hash % 64);
  if (atom.value) {
    atom.hash = mix(atom.hash, atom.value->hash);
    atom.symbol_mask = atom.value->symbol_mask;
    atom.has_opaque = true;
  }
  for (const Size& operand : atom.operands) {
    atom.hash = mix(atom.hash, operand.hash());
    for (const Term& term : terms_of(operand)) {
      atom.symbol_mask |= term.atom->symbol_mask;
      atom.depth = std::max(atom.depth, term.atom->depth + 1);
      atom.has_opaque |= term.atom->has_opaque;
    }
  }
  atom.interval = interval_of(atom);
  return SizeAccess::make({Term{1, std::make_shared<const Atom>(std::move(atom))}}, 0);
}

Size make_atom(Atom::Kind kind, const Size& a, const Size& b) { return make_atom({.kind = kind, .operands = {a, b}}); }

bool same_atom(const Atom& a, const Atom& b) {
  if (&a == &b) return true;
  if (a.hash != b.hash || a.kind != b.kind || a.name != b.name) return false;
  // Distinct buffers may hash alike. Without them the hash covers everything, and saves a walk over a shared DAG.
  if (!a.has_opaque) return true;
  return a.operands == b.operands && (a.value == b.value || a.value->equals(*b.value));
}

Sizes factors_of(const Term& term) {
  return term.atom->kind == Atom::Kind::product ? term.atom->operands : Sizes{term.unit()};
}

namespace {

Size scaled(const Size& size, std::int64_t factor) {
  if (factor == 0) return 0;
  if (factor == 1) return size;
  std::vector<Term> terms(terms_of(size).begin(), terms_of(size).end());
  for (Term& term : terms) term.coefficient = checked_multiply(term.coefficient, factor);
  return SizeAccess::make(std::move(terms), checked_multiply(offset_of(size), factor));
}

Size monomial(std::int64_t coefficient, Sizes factors) {
  if (factors.empty()) return coefficient;
  if (factors.size() == 1) return scaled(factors[0], coefficient);
  std::ranges::stable_sort(factors, {}, &Size::hash);
  return scaled(make_atom({.kind = Atom::Kind::product, .operands = std::move(factors)}), coefficient);
}

Size add_scaled(const Size& a, const Size& b, std::int64_t factor) {
  const std::int64_t offset = checked_add(offset_of(a), checked_multiply(offset_of(b), factor));
  if (b.is_constant()) return SizeAccess::with_offset(a, offset);
  if (a.is_constant() && factor == 1) return SizeAccess::with_offset(b, offset);
  const auto left = terms_of(a);
  std::vector<Term> terms;
  terms.reserve(left.size() + terms_of(b).size());
  auto next = left.begin();
  for (const Term& term : terms_of(b)) {
    std::int64_t coefficient = checked_multiply(term.coefficient, factor);
    for (; next != left.end() && next->atom->hash <= term.atom->hash; ++next) {
      if (same_atom(*next->atom, *term.atom)) {
        coefficient = checked_add(coefficient, (next++)->coefficient);
        break;
      }
      terms.push_back(*next);
    }
    if (coefficient != 0) terms.push_back({coefficient, term.atom});
  }
  terms.insert(terms.end(), next, left.end());
  return SizeAccess::make(std::move(terms), offset);
}

const Atom& symbol_atom(const Size& size) {
  if (!size.is_symbol()) fail("expected a symbol, found the size {}", size.str());
  return *atom_of(size);
}

}  // namespace

std::optional<Size> divide_term(const Term& term, const Term& divisor) {
  if (divisor.coefficient != -1 && term.coefficient % divisor.coefficient != 0) return std::nullopt;
  if ((divisor.atom->symbol_mask & ~term.atom->symbol_mask) != 0) return std::nullopt;
  Sizes factors = factors_of(term);
  for (const Size& factor : factors_of(divisor)) {
    const auto found = std::ranges::find(factors, factor);
    if (found == factors.end()) return std::nullopt;
    factors.erase(found);
  }
  return monomial(
      divisor.coefficient == -1 ? checked_multiply(term.coefficient, -1) : term.coefficient / divisor.coefficient,
      std::move(factors));
}

Factored factor_out(const Size& size, const Size& atom) {
  const Term& divisor = terms_of(atom)[0];
  Size multiplier;
  std::vector<Term> rest;
  for (const Term& term : terms_of(size)) {
    if (same_atom(*term.atom, *divisor.atom)) {
      multiplier = multiplier + term.coefficient;
    } else if (const auto part = term.atom->kind == Atom::Kind::product ? divide_term(term, divisor) : std::nullopt) {
      multiplier = multiplier + *part;
    } else {
      rest.push_back(term);
    }
  }
  return {multiplier, SizeAccess::make(std::move(rest), offset_of(size))};
}

}  // namespace detail

using detail::SizeAccess;

Size Term::unit() const { return SizeAccess::make({Term{1, atom}}, 0); }

std::span<const Term> terms_of(const Size& size) {
  const auto* polynomial = SizeAccess::polynomial(size);
  return polynomial ? std::span(polynomial->terms) : std::span<const Term>();
}

std::int64_t offset_of(const Size& size) { return SizeAccess::offset(size); }

const Atom* atom_of(const Size& size) {
  const auto terms = terms_of(size);
  return offset_of(size) == 0 && terms.size() == 1 && terms[0].coefficient == 1 ? terms[0].atom.get() : nullptr;
}

std::uint64_t symbol_mask_of(const Size& size) {
  return size.is_constant() ? 0 : SizeAccess::polynomial(size)->symbol_mask;
}

bool has_opaque(const Size& size) {
  return std::ranges::any_of(terms_of(size), [](const Term& term) { return term.atom->has_opaque; });
}

Size opaque_size(std::shared_ptr<const OpaqueValue> value, const Size& begin, const Size& end) {
  return detail::make_atom({.kind = Atom::Kind::opaque, .operands = {begin, end}, .value = std::move(value)});
}

Size Size::symbol(std::string name, const Size& begin, const Size& end) {
  return detail::make_atom({.kind = Atom::Kind::symbol, .operands = {begin, end}, .name = std::move(name)});
}

std::int64_t Size::constant() const {
  if (terms_) fail_on_symbol("expected a constant size, found " + str());
  return offset_;
}

bool Size::is_symbol() const {
  const Atom* atom = atom_of(*this);
  return atom != nullptr && atom->kind == Atom::Kind::symbol;
}

const std::string& Size::name() const { return detail::symbol_atom(*this).name; }
const Size& Size::begin() const { return detail::symbol_atom(*this).operands[0]; }
const Size& Size::end() const { return detail::symbol_atom(*this).operands[1]; }

std::uint64_t Size::hash() const { return mix(terms_ ? terms_->hash : 0, offset_); }

bool operator==(const Size& a, const Size& b) {
  if (a.offset_ != b.offset_) return false;
  if (a.terms_ == b.terms_) return true;
  return a.terms_ && b.terms_ && a.terms_->hash == b.terms_->hash &&
         std::ranges::equal(a.terms_->terms, b.terms_->terms, [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && detail::same_atom(*x.atom, *y.atom);
         });
}

Size operator+(const Size& a, const Size& b) { return detail::add_scaled(a, b, 1); }
Size operator-(const Size& a, const Size& b) { return detail::add_scaled(a, b, -1); }
Size operator-(const Size& a) { return detail::scaled(a, -1); }

Size operator*(const Size& a, const Size& b) {
  if (b.is_constant()) return detail::scaled(a, offset_of(b));
  if (a.is_constant()) return detail::scaled(b, offset_of(a));
  constexpr std::size_t kMaxTerms = 4096;
  if (terms_of(a).size() * terms_of(b).size() > kMaxTerms)
    fail_on_symbol(fmt::format("a size has more than {} terms", kMaxTerms));
  Size result = a * offset_of(b) + SizeAccess::with_offset(b, 0) * offset_of(a);
  for (const Term& x : terms_of(a)) {
    for (const Term& y : terms_of(b)) {
      Sizes factors = detail::factors_of(x);
      for (Size& factor : detail::factors_of(y)) factors.push_back(std::move(factor));
      constexpr std::size_t kMaxDegree = 64;
      if (factors.size() > kMaxDegree)
        fail_on_symbol(fmt::format("a size multiplies more than {} symbols", kMaxDegree));
      result = result + detail::monomial(detail::checked_multiply(x.coefficient, y.coefficient), std::move(factors));
    }
  }
  return result;
}

Size product(const Sizes& sizes) {
  Size result = 1;
  for (const Size& size : sizes) result = result * size;
  return result;
}

}  // namespace tenfuse
