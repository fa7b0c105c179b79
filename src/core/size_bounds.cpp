// What the symbols' ranges imply: intervals, proofs of inequalities, min and max.

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/atoms.h"
#include "core/proof_cache.h"
#include "tenfuse/error.h"

namespace tenfuse {
namespace {

constexpr std::int64_t kInfinity = Size::kUnbounded;
__extension__ using Wide = __int128;

bool is_infinite(std::int64_t value) { return value >= kInfinity || value <= -kInfinity; }
std::int64_t saturate(Wide value) { return static_cast<std::int64_t>(std::clamp<Wide>(value, -kInfinity, kInfinity)); }

Interval operator+(Interval a, Interval b) {
  return {a.low <= -kInfinity || b.low <= -kInfinity ? -kInfinity : saturate(Wide{a.low} + b.low),
          a.high == kInfinity || b.high == kInfinity ? kInfinity : saturate(Wide{a.high} + b.high)};
}

Interval operator*(Interval a, Interval b) {
  const auto times = [](std::int64_t x, std::int64_t y) { return saturate(Wide{x} * y); };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval quotient_interval(Interval a, Interval b) {
  const auto divide = [](std::int64_t x, std::int64_t y) {
    return is_infinite(x) ? x : detail::floor_divide(x, std::max<std::int64_t>(y, 1));
  };
  return {divide(a.low, a.low < 0 ? b.low : b.high), divide(a.high, a.high < 0 ? b.high : b.low)};
}

/// Proves `size >= 0` by replacing the deepest atom with its bound, again and again.
class Prover {
 public:
  bool non_negative(const Size& size) {
    const Interval interval = interval_of(size);
    if (interval.low >= 0) return true;
    if (interval.high < 0 || --budget_ < 0) return false;

    const Size atom = deepest_factor(size);
    const auto [multiplier, rest] = detail::factor_out(size, atom);
    const bool grows = non_negative(multiplier);
    if (!grows && !non_negative(-multiplier)) return false;

    const Size& a = atom_of(atom)->operands[0];
    const Size& b = atom_of(atom)->operands[1];
    const auto holds_at = [&, &multiplier = multiplier, &rest = rest](const Size& value) {
      return non_negative(multiplier * value + rest);
    };
    switch (atom_of(atom)->kind) {
      case Atom::Kind::minimum: return grows ? holds_at(a) && holds_at(b) : holds_at(a) || holds_at(b);
      case Atom::Kind::maximum: return grows ? holds_at(a) || holds_at(b) : holds_at(a) && holds_at(b);
      case Atom::Kind::quotient: {
        // b * (a / b) lies from a - b + 1 to a.
        const Size scaled_bound = grows ? a - b + 1 : a;
        if (!b.is_constant() && !multiplier.is_constant() && multiplier % b == 0) {
          return non_negative(multiplier / b * scaled_bound + rest);
        }
        if (non_negative(multiplier * scaled_bound + rest * b + b - 1)) return true;
        const Interval own = atom_of(atom)->interval;
        const std::int64_t bound = grows ? own.low : own.high;
        return !is_infinite(bound) && holds_at(bound);
      }
      default: {
        const Size& limit = grows ? a : b;
        if (limit.is_constant() && is_infinite(limit.constant())) return false;
        return holds_at(grows ? a : b - 1);
      }
    }
  }

 private:
  static Size deepest_factor(const Size& size) {
    const Term* deepest = nullptr;
    const auto consider = [&](const Term& term) {
      if (!deepest || term.atom->depth > deepest->atom->depth) deepest = &term;
    };
    for (const Term& term : terms_of(size)) {
      if (term.atom->kind != Atom::Kind::product) {
        consider(term);
        continue;
      }
      for (const Size& factor : term.atom->operands) consider(terms_of(factor)[0]);
    }
    return deepest->unit();
  }

  int budget_ = 48;
};

thread_local ProofCache* current_proofs = nullptr;

Size extreme(Atom::Kind kind, const Size& a, const Size& b) {
  const bool least = kind == Atom::Kind::minimum;
  if (provably_le(a, b)) return least ? a : b;
  if (provably_le(b, a)) return least ? b : a;
  // A common factor comes out, so that the result is known to be a multiple of it.
  std::uint64_t common = 0;
  const auto include = [&](std::int64_t value) {
    common = std::gcd(common, value < 0 ? 0 - static_cast<std::uint64_t>(value) : value);
  };
  for (const Size* size : {&a, &b}) {
    include(offset_of(*size));
    for (const Term& term : terms_of(*size)) include(term.coefficient);
  }
  if (common > 1 && common < kInfinity) return extreme(kind, a / common, b / common) * common;
  const bool swap = a.is_constant() || (!b.is_constant() && b.hash() < a.hash());
  return detail::make_atom(kind, swap ? b : a, swap ? a : b);
}

}  // namespace

Interval detail::interval_of(const Atom& atom) {
  if (atom.kind == Atom::Kind::product) {
    Interval result{1, 1};
    for (const Size& factor : atom.operands) result = result * interval_of(factor);
    return result;
  }
  const Interval a = interval_of(atom.operands[0]);
  const Interval b = interval_of(atom.operands[1]);
  switch (atom.kind) {
    case Atom::Kind::quotient: return quotient_interval(a, b);
    case Atom::Kind::minimum: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Atom::Kind::maximum: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default: return {a.low, std::max(a.low, is_infinite(b.high) ? b.high : b.high - 1)};
  }
}

Interval interval_of(const Size& size) {
  Interval result{offset_of(size), offset_of(size)};
  for (const Term& term : terms_of(size)) {
    result = result + term.atom->interval * Interval{term.coefficient, term.coefficient};
  }
  return result;
}

ProofCache::ProofCache() : outer_(std::exchange(current_proofs, this)) {}
ProofCache::~ProofCache() { current_proofs = outer_; }

bool ProofCache::non_negative(const Size& size) {
  constexpr std::size_t kMostVerdicts = 1U << 14U;
  const Interval interval = interval_of(size);
  if (interval.low >= 0 || interval.high < 0) return interval.low >= 0;
  if (current_proofs == nullptr) return Prover().non_negative(size);
  auto& verdicts = current_proofs->verdicts_;
  if (const auto known = verdicts.find(size); known != verdicts.end()) return known->second;
  const bool verdict = Prover().non_negative(size);
  if (verdicts.size() >= kMostVerdicts) verdicts.clear();
  return verdicts[size] = verdict;
}

bool provably_le(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return offset_of(a) <= offset_of(b);
  if (b == kInfinity || (a.is_constant() && offset_of(a) <= -kInfinity)) return true;
  try {
    return ProofCache::non_negative(b - a);
  } catch (const Error&) {
    return false;  // The bounds overflow, so they prove nothing.
  }
}

bool provably_lt(const Size& a, const Size& b) { return offset_of(a) < kInfinity && provably_le(a + 1, b); }

bool provably_equal(const Size& a, const Size& b) { return a == b || (provably_le(a, b) && provably_le(b, a)); }

Size min(const Size& a, const Size& b) { return extreme(Atom::Kind::minimum, a, b); }
Size max(const Size& a, const Size& b) { return extreme(Atom::Kind::maximum, a, b); }

}  // namespace tenfuse
