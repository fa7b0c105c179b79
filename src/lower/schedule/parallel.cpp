// Threads. Only a kernel's outermost loop is parallel, so it is made long enough to share out.
//
//   for i < 2:          =>    parallel for t < 2 * 512:
//     for j < 512: ...          i = t / 512;  j = t % 512;  ...

#include <algorithm>

#include "loops/transform.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// Enough for the threads of a large machine to get nearly equal shares.
constexpr std::int64_t kEnoughTasks = 64;

bool holds_a_loop(const Stmt& body) {
  bool found = false;
  for_each_stmt(body, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    found |= loop != nullptr && loop->kind == LoopKind::serial;
  });
  return found;
}

/// Flattens the outer loops of a nest until they are many. A symbolic extent may turn out to be 1.
Stmt lengthen(const For& outermost) {
  const std::vector<const For*> loops = perfect_nest(outermost);
  std::size_t count = 1;
  std::int64_t tasks = outermost.extent().as_constant().value_or(1);
  for (; count < loops.size() && tasks < kEnoughTasks; ++count) {
    const For& next = *loops[count];
    const bool rectangular = std::none_of(loops.begin(), loops.begin() + count, [&](const For* outer) {
      return mentions(next.var.begin(), outer->var) || mentions(next.var.end(), outer->var);
    });
    if (next.kind != LoopKind::serial || !rectangular || has_opaque(next.var.end())) break;
    if (!holds_a_loop(next.body)) {
      // The innermost loop would pay a division for every vector, so only blocks of it are shared out.
      constexpr std::int64_t kBlock = 128;
      if (estimate(next.extent()) < 2 * kBlock) break;
      const Split blocks = split(next, kBlock, Tail::mask);
      const Stmt nest = rewrite_loops(make_stmt({outermost}), next.var.name(), [&](const For&) { return blocks.stmt; });
      return flatten(*as<For>(nest), static_cast<int>(count) + 1);
    }
    tasks *= next.extent().as_constant().value_or(1);
  }
  return count > 1 ? flatten(outermost, static_cast<int>(count)) : normalize(outermost);
}

}  // namespace

Stmt make_parallel(const Sizes& vars, const Stmt& task, const Size& is_taken) {
  Stmt loop = flatten(*as<For>(make_loops(vars, task)), static_cast<int>(vars.size()));
  if (is_taken != 1) loop = with_range(*as<For>(loop), 0, as<For>(loop)->extent() * is_taken);
  return with_kind(*as<For>(loop), LoopKind::parallel);
}

Size most_shares(const Size& iterations) {
  return std::clamp<std::int64_t>(iterations.as_constant().value_or(kEnoughTasks), 0, kEnoughTasks);
}

Stmt cut_into_shares(const For& loop) {
  const Size trips = max(loop.extent(), 0);
  const Size count = min(trips, kEnoughTasks);
  if (count == trips) return normalize(loop);
  const Size task = Size::symbol(loop.var.name() + ".share", 0, count);
  const auto start = [&](const Size& k) { return loop.var.begin() + trips * k / count; };
  const Size step = Size::symbol(loop.var.name() + ".step", 0, start(task + 1) - start(task));
  return make_for(task, make_for(step, substitute(loop.body, {{loop.var, start(task) + step}})), LoopKind::parallel);
}

Stmt Scheduler::parallelize(const Stmt& nest, const Size& work) const {
  if (is_in_task_ || !may_use_threads(work)) return nest;
  const auto is_serial = [](const Stmt& stmt) { return as<For>(stmt) && as<For>(stmt)->kind == LoopKind::serial; };
  if (is_serial(nest)) return with_kind(*as<For>(lengthen(*as<For>(nest))), LoopKind::parallel);
  const auto* block = as<Block>(nest);
  if (!block || std::ranges::none_of(block->stmts, is_serial)) return nest;

  // Each task takes its share of every loop.
  const Size task = Size::symbol("task", 0, kEnoughTasks / 2);
  std::vector<Stmt> shares;
  for (const Stmt& piece : block->stmts) {
    if (!is_serial(piece)) {
      shares.push_back(make_if(eq(task, 0), piece));
      continue;
    }
    const Stmt whole = lengthen(*as<For>(piece));
    const For& loop = *as<For>(whole);
    const Size extent = max(loop.extent(), 0);
    shares.push_back(with_range(loop, extent * task / task.end(), extent * (task + 1) / task.end()));
  }
  return make_for(task, make_block(std::move(shares)), LoopKind::parallel);
}

}  // namespace tenfuse
