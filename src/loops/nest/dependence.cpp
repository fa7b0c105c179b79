#include "loops/nest/dependence.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "core/atoms.h"
#include "core/fail.h"
#include "core/layout.h"
#include "loops/nest/constraints.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

void collect(const Stmt& stmt, Sizes& loops, MemoryAccesses& accesses) {
  const auto add_own = [&](const Stmt& childless) {
    const bool is_call = as<Call>(childless) != nullptr;
    for_each_access(childless, [&](const Access& access, bool is_write) {
      accesses.push_back({access.buffer, is_call ? std::nullopt : std::optional(access.indices), is_write, loops});
    });
  };
  if (const auto* loop = as<For>(stmt)) {
    add_own(make_for(loop->var, make_block({})));
    loops.push_back(loop->var);
    collect(loop->body, loops, accesses);
    loops.pop_back();
  } else if (const auto* block = as<Block>(stmt)) {
    for (const Stmt& child : block->stmts) collect(child, loops, accesses);
  } else if (const auto* branch = as<If>(stmt)) {
    add_own(make_if(branch->condition, make_block({})));
    collect(branch->body, loops, accesses);
  } else if (const auto* allocation = as<Allocate>(stmt)) {
    collect(allocation->body, loops, accesses);
    std::erase_if(accesses, [&](const MemoryAccess& access) { return access.buffer == allocation->buffer; });
  } else {
    add_own(stmt);
  }
}

/// `a + scale * b`.
LinearForm combine(LinearForm a, const LinearForm& b, std::int64_t scale) {
  const auto add = [&](std::int64_t x, std::int64_t y) {
    return detail::checked_add(x, detail::checked_multiply(y, scale));
  };
  a.constant = add(a.constant, b.constant);
  a.coefficients.resize(std::max(a.coefficients.size(), b.coefficients.size()));
  for (std::size_t k = 0; k < b.coefficients.size(); ++k) a.coefficients[k] = add(a.coefficients[k], b.coefficients[k]);
  return a;
}

/// What is known when two accesses run, as inequalities with a variable for each atom. An atom that depends on a side's
/// own loops has a variable for each side.
class Facts {
 public:
  explicit Facts(std::array<Sizes, 2> own_loops) : own_loops_(std::move(own_loops)) {
    for (const int side : {0, 1}) {
      for (const Size& var : own_loops_[side]) form(var, side);
    }
  }

  LinearForm form(const Size& size, int side) {
    LinearForm sum{offset_of(size)};
    for (const Term& term : terms_of(size)) sum = combine(sum, variable(term.unit(), side), term.coefficient);
    return sum;
  }

  /// States `a + gap <= b`.
  void order(const LinearForm& a, const LinearForm& b, std::int64_t gap = 0) { forms_.push_back(margin(a, b, gap)); }

  void equate(const LinearForm& a, const LinearForm& b) {
    order(a, b);
    order(b, a);
  }

  bool may_hold() {
    if (!may_be_satisfied(forms_)) return false;
    // Products of equal factors are equal, which is what shows that a flattened loop meets each element once.
    const std::size_t known = forms_.size();
    for (auto a = products_.begin(); a != products_.end(); ++a) {
      for (auto b = products_.begin(); b != a; ++b) {
        const auto equal = [&](const LinearForm& x, const LinearForm& y) {
          return !may_be_less(x, y) && !may_be_less(y, x);
        };
        if (std::ranges::equal(a->factors, b->factors, equal)) equate(a->value, b->value);
      }
    }
    return forms_.size() == known || may_be_satisfied(forms_);
  }

 private:
  struct Product {
    LinearForm value;
    std::vector<LinearForm> factors;
  };

  static LinearForm margin(const LinearForm& a, const LinearForm& b, std::int64_t gap) {
    return combine(combine(b, a, -1), {gap}, -1);
  }

  bool may_be_less(const LinearForm& a, const LinearForm& b) const {
    if (a == b) return false;
    std::vector<LinearForm> forms = forms_;
    forms.push_back(margin(a, b, 1));
    return may_be_satisfied(std::move(forms));
  }

  LinearForm variable(const Size& unit, int side) {
    const bool is_own = std::ranges::any_of(own_loops_[side], [&](const Size& var) { return mentions(unit, var); });
    auto& known = variables_[is_own ? side : 2];
    if (const auto found = known.find(unit); found != known.end()) return found->second;
    LinearForm value;
    value.coefficients.resize(++variable_count_);
    value.coefficients.back() = 1;
    // The same load may give another value each time.
    if (unit.is_symbol() || !has_opaque(unit)) known.emplace(unit, value);
    describe(*atom_of(unit), value, side);
    return value;
  }

  void describe(const Atom& atom, const LinearForm& value, int side) {
    if (atom.interval.low > -Size::kUnbounded) order({atom.interval.low}, value);
    if (atom.interval.high < Size::kUnbounded) order(value, {atom.interval.high});
    std::vector<LinearForm> operands;
    for (const Size& operand : atom.operands) operands.push_back(form(operand, side));
    switch (atom.kind) {
      case Atom::Kind::product: products_.push_back({value, operands}); break;
      case Atom::Kind::minimum:
        for (const LinearForm& operand : operands) order(value, operand);
        break;
      case Atom::Kind::maximum:
        for (const LinearForm& operand : operands) order(operand, value);
        break;
      case Atom::Kind::quotient:
        if (const auto divisor = atom.operands[1].as_constant()) {
          const LinearForm multiple = combine({}, value, *divisor);
          order(multiple, operands[0]);
          order(operands[0], multiple, 1 - *divisor);
        }
        break;
      default:
        if (atom.operands[0] != -Size::kUnbounded) order(operands[0], value);
        if (atom.operands[1] != Size::kUnbounded) order(value, operands[1], 1);
    }
  }

  std::array<Sizes, 2> own_loops_;
  /// Those of each side, and the shared ones.
  std::array<std::unordered_map<Size, LinearForm, SizeHash>, 3> variables_;
  std::size_t variable_count_ = 0;
  std::vector<LinearForm> forms_;
  std::vector<Product> products_;
};

bool may_meet(const MemoryAccess& first, const MemoryAccess& second, const std::vector<Direction>& directions) try {
  std::array own_loops = {first.loops, second.loops};
  for (const Direction& direction : directions) {
    for (Sizes& loops : own_loops) loops.push_back(direction.var);
  }
  Facts facts(own_loops);
  for (const auto& [var, order] : directions) {
    const LinearForm a = facts.form(var, 0);
    const LinearForm b = facts.form(var, 1);
    if (order == Direction::Order::same) facts.equate(a, b);
    if (order == Direction::Order::earlier) facts.order(a, b, 1);
    if (order == Direction::Order::later) facts.order(b, a, 1);
  }
  for (int axis = 0; first.indices && second.indices && axis < first.buffer.rank(); ++axis) {
    const LinearForm a = facts.form((*first.indices)[axis], 0);
    facts.equate(a, facts.form((*second.indices)[axis], 1));
  }
  return facts.may_hold();
} catch (const Error&) {
  return true;  // The arithmetic overflows, so it proves nothing.
}

}  // namespace

std::string MemoryAccess::str() const {
  return fmt::format("the {} of {}{}", is_write ? "write" : "read", buffer.name(),
                     indices ? to_string(*indices) : " by an external call");
}

MemoryAccesses accesses_of(const Stmt& stmt) {
  Sizes loops;
  MemoryAccesses accesses;
  collect(stmt, loops, accesses);
  return accesses;
}

MemoryAccesses accesses_of(const Stmt& stmt, const Buffer& buffer) {
  MemoryAccesses accesses = accesses_of(stmt);
  std::erase_if(accesses, [&](const MemoryAccess& access) { return access.buffer != buffer; });
  return accesses;
}

std::optional<std::string> find_dependence(const MemoryAccesses& first, const MemoryAccesses& second,
                                           const std::vector<Direction>& directions) {
  for (const MemoryAccess& a : first) {
    for (const MemoryAccess& b : second) {
      if (a.buffer == b.buffer && (a.is_write || b.is_write) && may_meet(a, b, directions)) {
        return fmt::format("{} must come before {}", a.str(), b.str());
      }
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_carried_dependence(const MemoryAccesses& body, const Size& var) {
  const auto dependence = find_dependence(body, body, {{var, Direction::Order::earlier}});
  return dependence ? std::optional(fmt::format("{} in a later iteration of {}", *dependence, var.name())) : dependence;
}

}  // namespace tenfuse
