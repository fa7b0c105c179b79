// Cuts loops at the bounds of `cases`, so that each piece takes one value with no test.
//
//   for i < 10: y[i] = i < 4 ? a[i] : b[i - 4]    =>    for i < 4: y[i] = a[i]
//                                                       for i < 6: y[4 + i] = b[i]

#include <algorithm>

#include "core/fail.h"
#include "lower/schedule/reroll.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// Up to so many like pieces are each compiled for their own width.
constexpr std::size_t kMaxWrittenOut = 4;
/// A cut loop this short is written out instead, and the vector runs along another.
constexpr std::int64_t kShortCut = 4;

struct Cut {
  /// The position and the bounds.
  Sizes choice;
  std::size_t var = 0;
  std::int64_t stride = 1;
};

/// The `cases` whose position steps with the outermost variable that one can.
std::optional<Cut> find_cut(const IterationDomain& domain) {
  std::optional<Cut> best;
  std::vector<Sizes> choices;
  for_each_expr(domain.body, [&](const Expr& expr) {
    if (expr->op == Op::cases) choices.push_back(expr->indices);
  });
  Sizes inner_vars;
  for_each_stmt(domain.body, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) inner_vars.push_back(loop->var);
  });
  for (const Sizes& choice : choices) {
    const auto mentioned = [&](const Size& var) {
      return std::ranges::any_of(choice, [&](const Size& index) { return mentions(index, var); });
    };
    const auto innermost = std::find_if(domain.vars.rbegin(), domain.vars.rend(), mentioned);
    if (innermost == domain.vars.rend() || std::ranges::any_of(inner_vars, mentioned)) continue;
    const auto stride = stride_of(choice[0], *innermost).value_or(0).as_constant();
    const bool moving_bounds =
        std::any_of(choice.begin() + 1, choice.end(), [&](const Size& x) { return mentions(x, *innermost); });
    const auto var = static_cast<std::size_t>(domain.vars.rend() - innermost - 1);
    // Outer `cases` come later in the walk, and win a tie: they are what keeps the bounds of inner ones meaningful.
    if (stride.value_or(0) != 0 && !moving_bounds && (!best || var <= best->var)) best = Cut{choice, var, *stride};
  }
  return best;
}

/// The range of `var` for which each value is chosen.
std::vector<std::pair<Size, Size>> ranges_of(const Cut& cut, const Size& var) {
  const Size rest = cut.choice[0] - var * cut.stride;
  const bool rising = cut.stride > 0;
  Sizes edges{rising ? Size(0) : var.end()};
  for (const Size& bound : std::span(cut.choice).subspan(1)) {
    const Size edge = rising ? ceil_div(bound - rest, cut.stride) : (rest - bound) / -cut.stride + 1;
    edges.push_back(min(max(edge, 0), var.end()));
  }
  edges.push_back(rising ? var.end() : Size(0));
  std::vector<std::pair<Size, Size>> ranges;
  for (std::size_t k = 0; k + 1 < edges.size(); ++k)
    ranges.emplace_back(edges[rising ? k : k + 1], edges[rising ? k + 1 : k]);
  return ranges;
}

/// What is left for an operand that was computed in its place.
bool copies_onto_itself(const Stmt& body) {
  const auto* store = as<Store>(body);
  return store != nullptr && store->value->buffer == store->buffer && store->value->indices == store->indices;
}

/// A body with the chosen `cases` taken out, so that each piece costs its own size and not that of all the values.
class Template {
 public:
  Template(const Stmt& body, const Sizes& choice) {
    body_ = Rewriter([&](const Expr& expr) {
      if (expr->op != Op::cases || expr->indices != choice) return expr;
      const Buffer hole(fmt::format("hole{}", holes_.size()), expr->dtype, {});
      holes_.emplace(hole, expr);
      return hole();
    })(body);
  }

  Stmt piece(std::size_t k) const {
    std::function<Expr(const Expr&)> fill = [&](const Expr& expr) {
      const auto found = expr->op == Op::load ? holes_.find(expr->buffer) : holes_.end();
      return found == holes_.end() ? expr : Rewriter(fill)(found->second->operands[k]);
    };
    return Rewriter(fill)(body_);
  }

 private:
  Stmt body_;
  std::unordered_map<Buffer, Expr, BufferHash> holes_;
};

}  // namespace

std::optional<Stmt> Scheduler::cut_at_cases(const IterationDomain& domain) {
  const auto cut = pieces_left_ > 0 ? find_cut(domain) : std::nullopt;
  if (!cut) return std::nullopt;
  const Size var = domain.vars[cut->var];
  const Sizes outer(domain.vars.begin(), domain.vars.begin() + cut->var);
  const Sizes inner(domain.vars.begin() + cut->var + 1, domain.vars.end());
  const auto within = [&](const Size& piece_var, Stmt body) {
    IterationDomain piece{inner, std::move(body), domain.idempotent};
    piece.vars.insert(piece.vars.begin(), piece_var);
    --pieces_left_;
    return loops_for(std::move(piece));
  };

  if (inner.empty() && !outer.empty() && is_at_most(var, kShortCut)) {
    std::vector<Stmt> copies;
    for (std::int64_t k = 0; k < var.end().constant(); ++k) copies.push_back(substitute(domain.body, {{var, k}}));
    pieces_left_ -= static_cast<int>(copies.size());
    return loops_for({outer, make_block(std::move(copies)), domain.idempotent});
  }

  struct Piece {
    Size begin;
    Size extent;
    Stmt body;

    Stmt from(const Size& old_var, const Size& new_var) const { return substitute(body, {{old_var, new_var + begin}}); }
  };
  const Template blank(domain.body, cut->choice);
  const auto ranges = ranges_of(*cut, var);
  // Like pieces are compared in one variable, which is wide enough for all.
  const Size any = Size::symbol(var.name() + ".c", 0, var.end());
  std::vector<std::vector<Piece>> kinds;
  std::unordered_map<int, std::size_t> kind_of;
  StructureNumbering structures(arguments_);
  for (std::size_t k = 0; k < ranges.size(); ++k) {
    const Size extent = ranges[k].second - ranges[k].first;
    if (provably_le(extent, 0)) continue;
    Piece piece{ranges[k].first, extent, blank.piece(k)};
    if (copies_onto_itself(piece.body)) continue;
    std::optional<int> structure;
    if (ranges.size() > kMaxWrittenOut && extent.is_constant()) structure = structures.of(piece.from(var, any));
    const std::size_t kind = structure ? kind_of.try_emplace(*structure, kinds.size()).first->second : kinds.size();
    if (kind == kinds.size()) kinds.emplace_back();
    kinds[kind].push_back(std::move(piece));
  }

  std::vector<Stmt> loops;
  for (const std::vector<Piece>& pieces : kinds) {
    if (pieces.size() <= kMaxWrittenOut) {
      for (const Piece& piece : pieces) {
        const Size own = Size::symbol(var.name(), 0, piece.extent);
        loops.push_back(within(own, piece.from(var, own)));
      }
      continue;
    }
    const Size which = Size::symbol(var.name() + ".operand", 0, pieces.size());
    std::vector<Stmt> bodies;
    std::vector<std::int64_t> extents;
    for (const Piece& piece : pieces) {
      bodies.push_back(piece.from(var, any));
      extents.push_back(piece.extent.constant());
    }
    const Size own = Size::symbol(var.name(), 0, look_up(extents, which));
    loops.push_back(make_for(which, within(own, substitute(reroll(bodies, which), {{any, own}}))));
  }
  return loops.empty() ? make_block({}) : make_loops(outer, make_block(std::move(loops)));
}

}  // namespace tenfuse
