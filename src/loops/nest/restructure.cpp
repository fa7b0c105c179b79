// The primitives that change loops and leave the buffers alone.

#include <algorithm>
#include <numeric>

#include "loops/nest/dependence.h"
#include "loops/nest/nest.h"
#include "loops/simplify.h"
#include "loops/transform.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

using Order = Direction::Order;

std::string names_of(const std::vector<Loop>& loops) {
  std::string names;
  for (const Loop& loop : loops) names += (names.empty() ? "" : ", ") + loop.name;
  return names.empty() ? "no loops" : names;
}

/// `loop` with another body.
Stmt around(const For& loop, std::vector<Stmt> body) {
  return make_for(loop.var, make_block(std::move(body)), loop.kind, loop.lanes);
}

Stmt suffixed(const Stmt& loop, const char* suffix) {
  const For& form = *as<For>(loop);
  return with_name(form, fresh_name(form, form.var.name() + suffix));
}

SplitLoops split_in(LoopTree& nest, const Loop& loop, std::int64_t factor, Remainder remainder,
                    LoopKind inner_kind = LoopKind::serial) {
  if (factor < 1) fail("the factor is {}, and must be positive", factor);
  const For whole = nest.find(loop);
  const Stmt blocks = nest.replace(loop, split(whole, factor, Tail::mask, inner_kind).stmt);
  SplitLoops result{handle_of(blocks), handle_of(as<For>(blocks)->body)};
  const Size trips = max(whole.extent(), 0);
  if (remainder == Remainder::mask || trips % factor == 0) return result;
  result.tail = handle_of(nest.named_apart(make_for(Size::symbol(loop.name + ".t"), make_block({}))));
  nest.tails.push_back(
      {result.tail->name, result.outer.name, result.inner.name, as<For>(blocks)->extent(), trips / factor});
  return result;
}

/// Each iteration of one loop runs `first` and then `second`: may all of `first` come before all of `second`?
void check_separable(const Size& var, const Stmt& first, const Stmt& second) {
  const auto dependence = find_dependence(accesses_of(second), accesses_of(first), {{var, Order::earlier}});
  if (dependence) fail("{} in a later iteration of {}", *dependence, var.name());
}

/// Distributes `outer` so that `inner`, one of the statements of its body, is all that is left in it.
void isolate(LoopTree& nest, const Loop& outer, const Loop& inner) {
  const For loop = nest.find(outer);
  const std::vector<Stmt> body = statements_of(loop.body);
  const auto place = std::ranges::find(body, nest.path_to(inner).back());
  if (place == body.end()) fail("a buffer is allocated between {} and {}", outer.name, inner.name);
  std::vector<Stmt> parts = {around(loop, {*place})};
  if (place != body.begin()) {
    check_separable(loop.var, make_block({body.begin(), place}), make_block({place, body.end()}));
    parts.insert(parts.begin(), suffixed(around(loop, {body.begin(), place}), ".before"));
  }
  if (place + 1 != body.end()) {
    check_separable(loop.var, *place, make_block({place + 1, body.end()}));
    parts.push_back(suffixed(around(loop, {place + 1, body.end()}), ".after"));
  }
  nest.replace(outer, make_block(std::move(parts)));
}

/// The loops from the outermost of `loops` down to the innermost.
std::vector<Loop> chain_through(const LoopTree& nest, const std::vector<Loop>& loops) {
  Sizes deepest;
  for (const Loop& loop : loops) {
    if (std::ranges::count(loops, loop) > 1) fail("{} is named twice", loop.name);
    if (Sizes vars = nest.vars_down_to(loop); vars.size() > deepest.size()) deepest = std::move(vars);
  }
  std::vector<Loop> chain;
  for (const Size& var : deepest) {
    if (!chain.empty() || std::ranges::count(loops, Loop{var.name()}) > 0) chain.push_back({var.name()});
  }
  for (const Loop& loop : loops) {
    if (std::ranges::count(chain, loop) == 0) fail("{} does not enclose {}", loop.name, chain.back().name);
  }
  return chain;
}

void check_range_is_free(const For& inner, const For& outer) {
  if (mentions(inner.var.begin(), outer.var) || mentions(inner.var.end(), outer.var)) {
    fail("the range of {} depends on {}", inner.var.name(), outer.var.name());
  }
}

/// A range that is loaded from memory is read again whenever a loop that has moved or been cut begins.
void check_range_is_stable(const For& loop, const Stmt& body) {
  forbid(find_dependence(accesses_of(make_for(loop.var, make_block({}))), accesses_of(body)));
}

/// Two iterations change places where the first loop that tells them apart, in each order, disagrees.
void check_order(const std::vector<const For*>& loops, const std::vector<int>& order) {
  const MemoryAccesses accesses = accesses_of(loops[order.size() - 1]->body);
  for (std::size_t place = 0; place < order.size(); ++place) {
    const For& raised = *loops[order[place]];
    check_range_is_stable(raised, loops.front()->body);
    for (int passed = 0; passed < order[place]; ++passed) {
      if (std::count(order.begin(), order.begin() + place, passed) > 0) continue;
      check_range_is_free(raised, *loops[passed]);
      std::vector<Direction> directions = {{loops[passed]->var, Order::earlier}, {raised.var, Order::later}};
      MemoryAccesses inside = accesses;
      for (int other = 0; other < std::ssize(order); ++other) {
        if (other < passed || std::count(order.begin(), order.begin() + place, other) > 0) {
          directions.push_back({loops[other]->var});
        } else {
          for (MemoryAccess& access : inside) access.loops.push_back(loops[other]->var);
        }
      }
      if (const auto dependence = find_dependence(inside, inside, directions)) {
        fail("{} in a later iteration of {} and an earlier one of {}", *dependence, loops[passed]->var.name(),
             raised.var.name());
      }
    }
  }
}

void reorder_in(LoopTree& nest, const std::vector<Loop>& wanted) {
  const std::vector<Loop> chain = chain_through(nest, wanted);
  std::vector<int> order(chain.size());
  std::iota(order.begin(), order.end(), 0);
  auto next = wanted.begin();
  for (std::size_t place = 0; place < chain.size(); ++place) {
    if (std::ranges::count(wanted, chain[place]) > 0) order[place] = std::ranges::find(chain, *next++) - chain.begin();
  }
  if (std::ranges::is_sorted(order)) return;
  for (std::size_t k = chain.size() - 1; k > 0; --k) isolate(nest, chain[k - 1], chain[k]);
  const For outermost = nest.find(chain.front());
  check_order(perfect_nest(outermost), order);
  nest.replace(chain.front(), reorder(outermost, order));
}

SliceLoops slice_in(LoopTree& nest, const Loop& loop, const Size& count, bool is_head) {
  for_each_leaf(count, [&](const Size& leaf) {
    if (std::ranges::count(nest.symbols(), leaf) == 0) fail("{} is not one of the nest's sizes", leaf.str());
  });
  if (provably_lt(count, 0)) fail("the count is {}, and must not be negative", count.str());
  const For whole = nest.find(loop);
  auto [head, tail] = slice(whole, is_head ? whole.var.begin() + count : whole.var.end() - count);
  // The loops inside the larger part keep their names too, so that part goes in first.
  nest.replace(loop, is_head ? tail : head);
  const std::vector<Stmt> path = nest.path_to(loop);
  const Stmt piece = nest.named_apart(is_head ? suffixed(head, ".head") : suffixed(tail, ".tail"));
  nest.replace(path, is_head ? make_block({piece, path.back()}) : make_block({path.back(), piece}));
  return is_head ? SliceLoops{handle_of(piece), loop} : SliceLoops{loop, handle_of(piece)};
}

}  // namespace

Loop LoopNest::rename(const Loop& loop, const std::string& name) {
  edit(nest_, fmt::format("rename {} to '{}'", loop.name, name), [&](LoopTree& nest) {
    if (name.empty()) fail("the name is empty");
    const bool is_taken = name != loop.name && std::ranges::count(loops(), Loop{name}) > 0;
    if (is_taken || handle_of(nest.replace(loop, with_name(nest.find(loop), name))).name != name) {
      fail("another loop or a size has that name");
    }
    for (PendingTail& tail : nest.tails) {
      if (tail.outer == loop.name) tail.outer = name;
      if (tail.inner == loop.name) tail.inner = name;
    }
    nest.schedule = nest_->schedule;
  });
  return {name};
}

void LoopNest::auto_schedule() {
  if (nest_->schedule == LoopTree::Schedule::by_hand)
    fail("cannot schedule automatically: the nest has a schedule already; use a new nest");
  auto copy = std::make_shared<LoopTree>(*nest_);
  copy->schedule = LoopTree::Schedule::automatic;
  nest_ = std::move(copy);
}

SplitLoops LoopNest::split(const Loop& loop, std::int64_t factor, Remainder remainder) {
  return edit_for<SplitLoops>(nest_, "split " + loop.name,
                              [&](LoopTree& nest) { return split_in(nest, loop, factor, remainder); });
}

TileLoops LoopNest::tile(const Loop& rows, const Loop& columns, std::int64_t row_factor, std::int64_t column_factor,
                         Remainder remainder) {
  return edit_for<TileLoops>(nest_, "tile " + names_of({rows, columns}), [&](LoopTree& nest) {
    chain_through(nest, {rows, columns});
    TileLoops tile;
    tile.rows = split_in(nest, rows, row_factor, remainder);
    tile.columns = split_in(nest, columns, column_factor, remainder);
    reorder_in(nest, {tile.rows.outer, tile.columns.outer, tile.rows.inner, tile.columns.inner});
    return tile;
  });
}

void LoopNest::reorder(const std::vector<Loop>& order) {
  edit(nest_, "reorder to " + names_of(order), [&](LoopTree& nest) { reorder_in(nest, order); });
}

Loop LoopNest::flatten(const std::vector<Loop>& loops) {
  return edit_for<Loop>(nest_, "flatten " + names_of(loops), [&](LoopTree& nest) {
    if (loops.size() < 2) fail("it takes two loops or more");
    const For outermost = nest.find(loops.front());
    const std::vector<const For*> nested = perfect_nest(outermost);
    for (std::size_t k = 1; k < loops.size(); ++k) {
      const For inner = nest.find(loops[k]);
      if (k >= nested.size() || nested[k]->var != inner.var) {
        fail("{} is not the whole body of {}", loops[k].name, loops[k - 1].name);
      }
      for (std::size_t outer = 0; outer < k; ++outer) check_range_is_free(inner, *nested[outer]);
      check_range_is_stable(inner, inner.body);
    }
    return handle_of(nest.replace(loops.front(), tenfuse::flatten(outermost, static_cast<int>(loops.size()))));
  });
}

Loop LoopNest::fuse(const Loop& first, const Loop& second) {
  edit(nest_, "fuse " + names_of({first, second}), [&](LoopTree& nest) {
    std::vector<Stmt> path = nest.path_to(first);
    const Stmt first_loop = path.back();
    path.pop_back();
    std::vector<Stmt> block = path.empty() ? std::vector<Stmt>() : statements_of(path.back());
    const auto a = std::ranges::find(block, first_loop);
    const auto b = std::find(a, block.end(), nest.path_to(second).back());
    if (b == block.end() || a == b) fail("{} does not follow {} in one block", second.name, first.name);
    const For head = *as<For>(*a);
    const For tail = *as<For>(*b);
    if (!provably_equal(head.extent(), tail.extent())) {
      fail("their extents are {} and {}", head.extent().str(), tail.extent().str());
    }
    forbid(find_dependence(accesses_of(make_block({a + 1, b})), accesses_of(*b)));
    check_range_is_stable(tail, make_block({a, b}));
    const Stmt moved = substitute(tail.body, {{tail.var, head.var - head.var.begin() + tail.var.begin()}});
    if (const auto dependence =
            find_dependence(accesses_of(head.body), accesses_of(moved), {{head.var, Order::later}})) {
      fail("{}, which would run in an earlier iteration", *dependence);
    }
    *a = around(head, {head.body, moved});
    block.erase(b);
    nest.replace(path, make_block(std::move(block)));
  });
  return first;
}

std::vector<Loop> LoopNest::distribute(const Loop& loop) {
  return edit_for<std::vector<Loop>>(nest_, "distribute " + loop.name, [&](LoopTree& nest) {
    const For whole = nest.find(loop);
    if (const auto* allocation = as<Allocate>(whole.body)) fail("its statements share {}", allocation->buffer.name());
    const std::vector<Stmt> body = statements_of(whole.body);
    std::vector<Stmt> parts;
    for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
      check_separable(whole.var, *stmt, make_block({stmt + 1, body.end()}));
      parts.push_back(around(whole, {*stmt}));
    }
    std::vector<Loop> loops;
    for (const Stmt& part : statements_of(nest.replace(loop, make_block(parts)))) loops.push_back(handle_of(part));
    return loops;
  });
}

SliceLoops LoopNest::slice_head(const Loop& loop, const Size& count) {
  return edit_for<SliceLoops>(nest_, "slice " + loop.name,
                              [&](LoopTree& nest) { return slice_in(nest, loop, count, true); });
}

SliceLoops LoopNest::slice_tail(const Loop& loop, const Size& count) {
  return edit_for<SliceLoops>(nest_, "slice " + loop.name,
                              [&](LoopTree& nest) { return slice_in(nest, loop, count, false); });
}

void LoopNest::normalize(const Loop& loop) {
  edit(nest_, "normalize " + loop.name,
       [&](LoopTree& nest) { nest.replace(loop, tenfuse::normalize(nest.find(loop))); });
}

void LoopNest::unroll(const Loop& loop) {
  edit(nest_, "unroll " + loop.name, [&](LoopTree& nest) {
    const For whole = nest.find(loop);
    const std::optional<int> copies = most_iterations(whole, kMostUnrolledCopies);
    if (!copies) fail("its extent, {}, may be more than {}; split it first", whole.extent().str(), kMostUnrolledCopies);
    nest.replace(loop, with_kind(whole, LoopKind::unrolled, *copies));
  });
}

void LoopNest::vectorize(const Loop& loop) {
  edit(nest_, "vectorize " + loop.name, [&](LoopTree& nest) {
    const For whole = nest.find(loop);
    const std::optional<int> lanes = most_iterations(whole, kMostLanes);
    if (!lanes) fail("its extent, {}, may be more than {}; give a number of lanes", whole.extent().str(), kMostLanes);
    nest.replace(loop, with_kind(whole, LoopKind::vector, *lanes));
  });
}

SplitLoops LoopNest::vectorize(const Loop& loop, int lanes) {
  return edit_for<SplitLoops>(nest_, "vectorize " + loop.name, [&](LoopTree& nest) {
    if (lanes < 1 || lanes > kMostLanes) fail("the lanes must be from 1 to {}, not {}", kMostLanes, lanes);
    return split_in(nest, loop, lanes, Remainder::tail, LoopKind::vector);
  });
}

void LoopNest::parallelize(const Loop& loop) {
  edit(nest_, "parallelize " + loop.name,
       [&](LoopTree& nest) { nest.replace(loop, with_kind(nest.find(loop), LoopKind::parallel)); });
}

void LoopNest::simplify() {
  edit(nest_, "simplify", [](LoopTree& nest) { nest.replace_root(tenfuse::simplify(nest.root())); });
}

}  // namespace tenfuse
