// Before:                        After, for s:
//   for r:                         partial[:] = identity
//     for s:                       for r:
//       y[i] += x[i, r, s]           for s:
//                                      partial[s] += x[i, r, s]
//                                  for s: y[i] += partial[s]

#include <algorithm>

#include "loops/definition.h"
#include "loops/nest/locals.h"
#include "loops/nest/nest.h"
#include "loops/transform.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

Reducer associative_reducer_of(const Buffer& buffer) {
  const auto* reduction = buffer->definition ? buffer->definition->as<Reduction>() : nullptr;
  if (reduction == nullptr) fail("it is not made by reduce");
  std::optional<Reducer> reducer = reduction->reducer.associative();
  if (!reducer) fail("its reducer is not a sum, a product, a maximum or a minimum, so its terms must keep their order");
  return *std::move(reducer);
}

/// Whether all that `loop` does with the buffer is to add terms to one element.
bool only_accumulates(const Stmt& loop, const Buffer& buffer) {
  const MemoryAccesses accesses = indexed_accesses_of(loop, buffer);
  const Sizes& element = *accesses.front().indices;
  bool holds = std::ranges::all_of(accesses, [&](const MemoryAccess& access) {
    const auto is_fixed = [&](const Size& index) { return bound_of(index, access.loops, Extreme::highest) == index; };
    return access.indices == element && std::ranges::all_of(element, is_fixed);
  });
  for_each_stmt(loop, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store == nullptr) return;
    const MemoryAccesses own = accesses_of(stmt, buffer);
    const bool reads = !std::ranges::all_of(own, &MemoryAccess::is_write);
    holds &= reads == (store->buffer == buffer);
  });
  return holds;
}

}  // namespace

Buffer LoopNest::rfactor(const Buffer& buffer, const Loop& loop) {
  return edit_for<Buffer>(nest_, fmt::format("rfactor {} over {}", name_of(buffer), loop.name), [&](LoopTree& nest) {
    std::vector<Stmt> path = nest.path_to(loop);
    const For factored = *as<For>(path.back());
    indexed_accesses_of(factored.body, buffer);
    const Reducer reducer = associative_reducer_of(buffer);
    if (!only_accumulates(path.back(), buffer)) fail("the loop does more than add terms to one element");
    const auto outermost = std::ranges::find_if(
        path, [&](const Stmt& stmt) { return as<For>(stmt) != nullptr && only_accumulates(stmt, buffer); });
    path.erase(outermost + 1, path.end());

    const std::optional<Size> count = capacity_for(factored.extent(), nest.vars_down_to(loop));
    if (!count) fail("its extent, {}, has no bound", factored.extent().str());
    const Buffer partial(buffer.name() + ".partial", buffer.dtype(), {*count});
    const Stmt accumulate = rewrite_loops(path.back(), loop.name, [&](const For& inner) {
      const Access slot{partial, {inner.var - inner.var.begin()}};
      const auto redirect = [&](const Access& access) { return access.buffer == buffer ? slot : access; };
      return make_for(inner.var, map_accesses(inner.body, redirect), inner.kind, inner.lanes);
    });

    const Sizes element = *accesses_of(factored.body, buffer).front().indices;
    const Size start = Size::symbol(loop.name + ".start", 0, *count);
    const Size finish = Size::symbol(loop.name + ".finish", 0, *count);
    const Expr total = reducer.combine(buffer.at(element), partial(finish));
    nest.replace(
        path,
        make_allocate(partial,
                      make_block({nest.named_apart(make_for(start, make_store(partial, {start}, reducer.identity))),
                                  accumulate, make_for(finish, make_store(buffer, element, total))})));
    return partial;
  });
}

}  // namespace tenfuse
