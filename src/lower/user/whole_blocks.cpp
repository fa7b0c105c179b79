// A mask costs little once, and much in the inner loop of a register tile. So it is tested where it first can be.
//
//   for o:                                     =>    for o:
//     for k:                                           if n - 8 o >= 8:  for k:  vector for i < 8: ...
//       vector for i < min(8, n - 8 o): ...            else:  for k:  vector for i < n - 8 o: ...

#include <algorithm>

#include "loops/transform.h"
#include "loops/walk.h"
#include "lower/user/user_nest.h"

namespace tenfuse {
namespace {

/// Each test on the way to a statement doubles its copies.
constexpr int kMostTests = 3;

/// Makes whole the masked loops whose extents `vars` settle.
class BlockFiller {
 public:
  BlockFiller(const Stmt& body, const Sizes& vars) : vars_(vars) {
    for_each_stmt(body, [&](const Stmt& stmt) {
      if (const auto* loop = as<For>(stmt)) inner_.push_back(loop->var);
    });
  }

  /// Not negative where all of them are whole.
  std::optional<Size> margin;

  Stmt fill(const Stmt& stmt) {
    Stmt result = map_children(stmt, [this](const Stmt& child) { return fill(child); });
    const auto* loop = as<For>(result);
    if (loop == nullptr || loop->lanes < 2 || !is_settled(loop->extent()) || provably_lt(loop->extent(), loop->lanes))
      return result;
    const Size own = loop->extent() - loop->lanes;
    margin = min(margin.value_or(own), own);
    return with_range(*loop, loop->var.begin(), loop->var.begin() + loop->lanes);
  }

 private:
  bool is_settled(const Size& extent) const {
    const auto is_in_it = [&](const Size& var) { return mentions(extent, var); };
    return !has_opaque(extent) && std::ranges::any_of(vars_, is_in_it) && std::ranges::none_of(inner_, is_in_it);
  }

  const Sizes& vars_;
  Sizes inner_;
};

/// Where only the last iteration of `var` has short blocks, their extents are constants too.
Stmt short_blocks(const Stmt& body, const Size& var, const Size& margin) {
  if (!var.end().is_constant()) return body;
  const Size earlier = Size::symbol(var.name(), var.begin(), var.end() - 1);
  return provably_le(0, substitute(margin, {{var, earlier}})) ? substitute(body, {{var, var.end() - 1}}) : body;
}

/// `vars` have been bound since the last place where a test could stand.
Stmt separate(const Stmt& stmt, Sizes vars, int tests) {
  const auto within = [](const Stmt& parent, const Sizes& untested, int left) {
    return map_children(parent, [&](const Stmt& child) {
      Sizes inside = untested;
      if (const auto* loop = as<For>(parent)) inside.push_back(loop->var);
      return separate(child, std::move(inside), left);
    });
  };
  if (tests == 0) return stmt;
  if (vars.empty() || has_parallel_loop(stmt)) return within(stmt, vars, tests);
  BlockFiller filler(stmt, vars);
  const Stmt whole = filler.fill(stmt);
  if (!filler.margin) return within(stmt, {}, tests);
  const Expr margin(*filler.margin);
  return make_block({make_if(margin >= 0, within(whole, {}, tests - 1)),
                     make_if(margin < 0, within(short_blocks(stmt, vars.back(), *filler.margin), {}, tests - 1))});
}

}  // namespace

Stmt separate_whole_blocks(const Stmt& root, const Sizes& outer) { return separate(root, outer, kMostTests); }

}  // namespace tenfuse
