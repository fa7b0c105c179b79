#include "loops/nest/in_bounds.h"

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_set>

#include "core/fail.h"
#include "loops/nest/bounds.h"

namespace tenfuse {
namespace {

template <typename... Args>
void add_guard(std::vector<Guard>& guards, const Size& margin, fmt::format_string<Args...> format, Args&&... args) {
  if (provably_le(0, margin)) return;
  std::string message = fmt::format(format, std::forward<Args>(args)...);
  if (provably_lt(margin, 0)) throw Error(message);
  guards.push_back({margin, std::move(message)});
}

/// Finds the indices that neither their ranges nor the `cases` around them keep in bounds.
class OpenIndices {
 public:
  enum class Verdict : std::uint8_t { proved, always_read, read_in_some_cases };

  explicit OpenIndices(const Definition& definition) {
    for (const Expr& root : expressions_of(definition)) {
      for_each_expr(root, [this](const Expr& expr) { note(expr); });
      for (const auto& [claim, is_under_cases] : open_.at(root.node().get())) all_.emplace(claim, is_under_cases);
    }
  }

  Verdict verdict_on(const Buffer& buffer, int axis, const Size& index) const {
    Verdict verdict = Verdict::proved;
    for (const auto& [number, is_under_cases] : all_) {
      const Claim& claim = claims_[number];
      if (claim.buffer == buffer && claim.axis == axis && claim.index == index)
        verdict = std::max(verdict, is_under_cases ? Verdict::read_in_some_cases : Verdict::always_read);
    }
    return verdict;
  }

 private:
  /// One side of an index is in bounds where `margin` is not negative.
  struct Claim {
    Buffer buffer;
    int axis = 0;
    Size index;
    Size margin;
  };
  /// Numbers of claims, each with whether a `cases` stands around it.
  using Claims = std::set<std::pair<std::size_t, bool>>;

  void note(const Expr& expr) {
    const auto [entry, is_new] = open_.try_emplace(expr.node().get());
    if (!is_new) return;
    Claims& open = entry->second;
    for (const Size& index : expr->indices) {
      for_each_leaf(index, [&](const Size& leaf) {
        if (!leaf.is_symbol()) open.merge(Claims(open_.at(expr_of(*atom_of(leaf)).node().get())));
      });
    }
    for (std::size_t k = 0; k < expr->operands.size(); ++k) {
      for (const auto& [number, is_under_cases] : open_.at(expr->operands[k].node().get())) {
        if (expr->op != Op::cases || !follows_from_case(claims_[number].margin, expr->indices, k))
          open.emplace(number, is_under_cases || expr->op == Op::cases);
      }
    }
    for (int axis = 0; expr->op == Op::load && axis < expr->buffer.rank(); ++axis) {
      const Size& index = expr->indices[axis];
      for (const Size& margin : {index, expr->buffer.sizes()[axis] - 1 - index}) {
        if (provably_le(0, margin)) continue;
        open.emplace(claims_.size(), false);
        claims_.push_back({expr->buffer, axis, index, margin});
      }
    }
  }

  /// `indices` are the position and the bounds.
  static bool follows_from_case(const Size& margin, const Sizes& indices, std::size_t k) {
    return (k > 0 && provably_le(indices[0] - indices[k], margin)) ||
           (k + 1 < indices.size() && provably_le(indices[k + 1] - 1 - indices[0], margin));
  }

  std::deque<Claim> claims_;
  std::unordered_map<const ExprNode*, Claims> open_;
  Claims all_;
};

/// A contraction may pack an operand first, and a reduction takes its initial value even for no terms.
bool reads_before_its_loops(const Definition& definition) {
  std::vector<Expr> initial;
  if (const auto* reduction = definition.as<Reduction>()) initial = {reduction->reducer.identity};
  if (const auto* scan = definition.as<Scan>()) initial = {scan->reducer.identity};
  if (const auto* fold = definition.as<Fold>()) initial = fold->initial;
  return definition.is<Contraction>() ||
         std::ranges::any_of(initial, [](const Expr& x) { return x->op != Op::constant; });
}

class AccessChecker {
 public:
  using Verdict = OpenIndices::Verdict;

  AccessChecker(const Buffer& owner, const Definition& definition, std::vector<Guard>& guards,
                const std::string& prefix)
      : owner_(owner),
        guards_(guards),
        prefix_(prefix),
        vars_(inner_axes_of(definition)),
        reads_early_(reads_before_its_loops(definition)) {
    if (!definition.is<Update>()) vars_.insert(vars_.end(), definition.axes.begin(), definition.axes.end());
  }

  /// Clamps the indices that need it, and returns `value` of them with a check that no clamp has acted.
  Expr check(const char* verb, const Buffer& buffer, Sizes& indices, const std::function<Verdict(int axis)>& verdict_on,
             const std::function<Expr()>& value) {
    const Sizes given = indices;
    Expr ok = cast(DType::boolean, 1);
    for (int axis = 0; axis < buffer.rank(); ++axis) {
      Size& index = indices[axis];
      const Size& size = buffer.sizes()[axis];
      guard_arithmetic(index);
      if (provably_le(0, index) && provably_lt(index, size)) continue;
      const Verdict verdict = has_opaque(index) ? Verdict::read_in_some_cases : verdict_on(axis);
      if (verdict == Verdict::proved) continue;
      const auto lowest = bound_of(index, vars_, Extreme::lowest);
      const auto highest = bound_of(index, vars_, Extreme::highest);
      if (lowest && highest && provably_le(0, *lowest) && provably_lt(*highest, size)) continue;
      if (lowest && highest && verdict == Verdict::always_read && reaches_its_bounds(index)) {
        add_guard(guards_, unless_empty(min(*lowest, size - 1 - *highest), given),
                  "{} {} {}{} from {} to {} along axis {}, whose size is {}", owner_.name(), verb, buffer.name(),
                  to_string(given), lowest->str(), highest->str(), axis, size.str());
        continue;
      }
      add_guard(guards_, unless_empty(size - 1, given), "{} {} {}, which is empty", owner_.name(), verb, buffer.name());
      const Size clamped = max(min(index, size - 1), 0);
      ok = ok & eq(Expr(index - clamped), 0);
      index = clamped;
    }
    return checked(value(), ok, fmt::format("{}{} {} outside {}", prefix_, owner_.name(), verb, buffer.name()));
  }

 private:
  bool is_fixed(const Size& var) const { return bound_of(var.end(), vars_, Extreme::highest) == var.end(); }

  /// What the prover takes for granted: that nothing is divided by 0, and that nothing overflows.
  void guard_arithmetic(const Size& size) {
    constexpr std::int64_t kSmallFactor = std::int64_t{1} << 20;
    constexpr std::int64_t kLargest = std::int64_t{1} << 62;
    for (const Term& term : terms_of(size)) {
      const Atom& atom = *term.atom;
      if (atom.kind == Atom::Kind::symbol || atom.kind == Atom::Kind::opaque || !guarded_.insert(term.unit()).second)
        continue;
      for (const Size& operand : atom.operands) {
        guard_arithmetic(operand);
        const bool may_overflow = std::ranges::any_of(terms_of(operand), [](const Term& x) {
          return std::abs(x.coefficient) > kSmallFactor || x.atom->kind == Atom::Kind::product;
        });
        const auto highest = may_overflow ? bound_of(operand, vars_, Extreme::highest) : std::nullopt;
        if (highest) add_guard(guards_, kLargest - max(*highest, 0), "an index in {} overflows", owner_.name());
      }
      if (atom.kind != Atom::Kind::quotient) continue;
      const Size least = bound_of(atom.operands[1], vars_, Extreme::lowest).value_or(0);
      add_guard(guards_, unless_empty(least - 1, {term.unit()}), "an index in {} may be divided by 0: {}",
                owner_.name(), term.unit().str());
    }
  }

  /// Bounding each part on its own is exact where no two parts share a variable.
  bool reaches_its_bounds(const Size& index) const {
    Sizes seen;
    bool is_exact = std::ranges::all_of(vars_, [&](const Size& var) { return is_fixed(var); });
    for_each_leaf(index, [&](const Size& leaf) {
      if (std::ranges::count(vars_, leaf) == 0) return;
      is_exact &= std::ranges::count(seen, leaf) == 0;
      seen.push_back(leaf);
    });
    return is_exact;
  }

  /// Not negative where `margin` is not, or where nothing is accessed.
  Size unless_empty(Size margin, const Sizes& indices) const {
    for (const Size& var : vars_) {
      const bool is_own = std::ranges::any_of(indices, [&](const Size& index) { return mentions(index, var); });
      if ((is_own || !reads_early_) && is_fixed(var)) margin = max(margin, -var.end());
    }
    return margin;
  }

  const Buffer& owner_;
  std::vector<Guard>& guards_;
  const std::string& prefix_;
  Sizes vars_;
  bool reads_early_;
  std::unordered_set<Size, SizeHash> guarded_;
};

}  // namespace

void guard_sizes(const Buffer& buffer, std::vector<Guard>& guards) {
  for (const auto& [what, sizes] : {std::pair("sizes", buffer.sizes()), std::pair("strides", buffer.strides())}) {
    for (const Size& size : sizes) {
      if (has_opaque(size)) fail("the {} of {} depend on data, and must follow from other sizes", what, buffer.name());
      add_guard(guards, size, "{} would have the {} {}", buffer.name(), what, to_string(sizes));
    }
  }
}

Definition in_bounds(const Buffer& buffer, Definition definition, std::vector<Guard>& guards,
                     const std::string& prefix) {
  guard_sizes(buffer, guards);
  if (const auto* contraction = definition.as<Contraction>()) {
    for (const Size& axis : contraction->inner_axes)
      add_guard(guards, axis.end(), "{} would sum {} terms", buffer.name(), axis.end().str());
  }
  const OpenIndices open(definition);
  AccessChecker checker(buffer, definition, guards, prefix);
  Rewriter rewriter([&](const Expr& x) {
    if (x->op != Op::load) return x;
    Sizes indices = x->indices;
    const auto verdict_on = [&](int axis) { return open.verdict_on(x->buffer, axis, x->indices[axis]); };
    return checker.check("reads", x->buffer, indices, verdict_on,
                         [&] { return indices == x->indices ? x : x->buffer.at(indices); });
  });
  rewrite(definition, rewriter);
  if (auto* update = std::get_if<Update>(&definition.form)) {
    const auto always = [](int /*axis*/) { return OpenIndices::Verdict::always_read; };
    update->value = checker.check("writes", buffer, update->target, always, [&] { return update->value; });
  }
  return definition;
}

}  // namespace tenfuse
