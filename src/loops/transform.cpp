#include "loops/transform.h"

#include <set>
#include <utility>

#include "core/fail.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

/// The number of iterations: an extent may be negative.
Size trips_of(const For& loop) { return max(loop.extent(), 0); }

LoopKind outer_kind_of(const For& loop) { return loop.kind == LoopKind::parallel ? loop.kind : LoopKind::serial; }

/// A loop over `var` that runs the body of `loop` with `position` for its variable.
Stmt loop_over(const Size& var, const For& loop, const Size& position, LoopKind kind, int lanes) {
  if (kind == LoopKind::unrolled && lanes == 1 && !(var.end() - var.begin()).is_constant()) kind = LoopKind::serial;
  return make_for(var, substitute(loop.body, {{loop.var, position}}), kind, lanes);
}

}  // namespace

Split split(const For& loop, std::int64_t factor, Tail tail, LoopKind inner_kind) {
  ensure(factor > 0, "a split's factor is positive");
  const auto symbol = [&](const char* suffix, const Size& end) {
    return Size::symbol(fresh_name(loop, loop.var.name() + suffix), 0, end);
  };
  const int lanes = inner_kind == LoopKind::vector ? static_cast<int>(factor) : 1;
  const Size& begin = loop.var.begin();
  const Size trips = trips_of(loop);
  const Size rest = trips % factor;
  if (rest == 0) tail = Tail::loop;

  Split result;
  result.outer = symbol(".o", tail == Tail::loop ? trips / factor : ceil_div(trips, factor));
  const Size start = result.outer * factor;
  result.inner = symbol(".i", tail == Tail::mask ? min(factor, trips - start) : Size(factor));
  const Size position = begin + (tail == Tail::overlap ? min(start, trips - factor) : start) + result.inner;
  result.stmt = make_for(result.outer, loop_over(result.inner, loop, position, inner_kind, lanes), outer_kind_of(loop));

  if (tail == Tail::loop && rest != 0) {
    result.tail = symbol(".t", rest);
    const Size tail_position = begin + trips - rest + *result.tail;
    result.stmt = make_block({result.stmt, loop_over(*result.tail, loop, tail_position, inner_kind, lanes)});
  }
  return result;
}

std::vector<const For*> perfect_nest(const For& outermost) {
  std::vector<const For*> nest;
  for (const For* loop = &outermost; loop != nullptr; loop = as<For>(loop->body)) nest.push_back(loop);
  return nest;
}

Stmt reorder(const For& outermost, const std::vector<int>& order) {
  const std::vector<const For*> nest = perfect_nest(outermost);
  ensure(!order.empty() && order.size() <= nest.size(), "reordered loops are perfectly nested");
  Stmt result = nest[order.size() - 1]->body;
  for (auto position = order.rbegin(); position != order.rend(); ++position) {
    const For& loop = *nest.at(*position);
    result = make_for(loop.var, result, loop.kind, loop.lanes);
  }
  return result;
}

Stmt flatten(const For& outermost, int count) {
  std::vector<const For*> nest = perfect_nest(outermost);
  ensure(count > 0 && std::cmp_less_equal(count, nest.size()), "flattened loops are perfectly nested");
  nest.resize(count);
  Size total = 1;
  for (const For* loop : nest) total = total * trips_of(*loop);

  const Size var = Size::symbol(fresh_name(outermost, outermost.var.name() + ".f"), 0, total);
  Substitution positions;
  Size rest = var;
  for (int k = count - 1; k > 0; --k) {
    const Size trips = trips_of(*nest[k]);
    if (trips == 0) return make_for(var, make_block({}));
    positions.emplace_back(nest[k]->var, nest[k]->var.begin() + rest % trips);
    rest = rest / trips;
  }
  positions.emplace_back(outermost.var, outermost.var.begin() + rest);
  return make_for(var, substitute(nest.back()->body, positions), outer_kind_of(outermost));
}

Slices slice(const For& loop, const Size& position) {
  const Size& begin = loop.var.begin();
  const Size& end = loop.var.end();
  return {with_range(loop, begin, min(position, end)), with_range(loop, max(position, begin), end)};
}

Stmt with_range(const For& loop, const Size& begin, const Size& end) {
  const Size var = Size::symbol(loop.var.name(), begin, end);
  return loop_over(var, loop, var, loop.kind, loop.lanes);
}

Stmt normalize(const For& loop) {
  const Size var = Size::symbol(loop.var.name(), 0, loop.extent());
  return loop_over(var, loop, var + loop.var.begin(), loop.kind, loop.lanes);
}

Stmt with_name(const For& loop, const std::string& name) {
  const Size var = Size::symbol(name, loop.var.begin(), loop.var.end());
  return loop_over(var, loop, var, loop.kind, loop.lanes);
}

Stmt with_kind(const For& loop, LoopKind kind, int lanes) { return make_for(loop.var, loop.body, kind, lanes); }

Stmt rewrite_loops(const Stmt& root, std::string_view name, const std::function<Stmt(const For&)>& rewrite) {
  if (const auto* loop = as<For>(root); loop != nullptr && loop->var.name() == name) return rewrite(*loop);
  return map_children(root, [&](const Stmt& child) { return rewrite_loops(child, name, rewrite); });
}

std::string fresh_name(const For& loop, const std::string& wanted) {
  std::set<std::string> taken = {loop.var.name()};
  for_each_stmt(loop.body, [&](const Stmt& stmt) {
    if (const auto* inner = as<For>(stmt)) taken.insert(inner->var.name());
  });
  std::string name = wanted;
  for (int number = 2; taken.contains(name); ++number) name = fmt::format("{}_{}", wanted, number);
  return name;
}

}  // namespace tenfuse
