// A kernel's parallel loop is its outermost statement and its allocations are small constants, which a user's schedule
// need not know.
//
//   for t:                       =>    repeat for t:
//     parallel for i: f(t, i)            launch kernel0:  parallel for i: f(t, i)

#include "lower/user/user_nest.h"

#include <algorithm>
#include <unordered_set>

#include "loops/nest/bounds.h"
#include "loops/nest/nest.h"
#include "loops/simplify.h"
#include "loops/transform.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// So that large buffers leave the stack room for those that registers may hold.
constexpr std::int64_t kSmallBytes = 2048;
constexpr std::int64_t kRoomForSmall = 16 * 1024;

/// One loop for parallel loops that are each the whole body of the last.
Stmt merge_parallel_loops(const Stmt& stmt) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || loop->kind != LoopKind::parallel) return map_children(stmt, merge_parallel_loops);
  const std::vector<const For*> nested = perfect_nest(*loop);
  const auto count = std::ranges::count(nested, LoopKind::parallel, &For::kind);
  return count > 1 ? flatten(*loop, static_cast<int>(count)) : stmt;
}

/// Roughly the cycles of a statement, for any values of `vars`.
Size cycles_of(const Stmt& stmt, Sizes vars, const Size& elements, bool is_in_lanes) {
  constexpr std::int64_t kTypicalExtent = 32;
  if (as<Store>(stmt) != nullptr) return work_of(elements, cost_of(stmt).cycles * (is_in_lanes ? 1 : kCostLanes));
  Size trips = 1;
  if (const auto* loop = as<For>(stmt)) {
    trips = capacity_for(loop->extent(), vars).value_or(kTypicalExtent);
    is_in_lanes |= loop->kind == LoopKind::vector;
    vars.push_back(loop->var);
  }
  Size cycles;
  for_each_child(stmt,
                 [&](const Stmt& child) { cycles = cycles + cycles_of(child, vars, elements * trips, is_in_lanes); });
  return cycles;
}

class NestLowering {
 public:
  NestLowering(const ScheduledNest& nest, const std::vector<Slot>& slots, const Origin& origin, Draft& draft)
      : temporaries_(nest.temporaries.begin(), nest.temporaries.end()), origin_(origin), draft_(draft) {
    for (std::size_t k = 0; k < slots.size(); ++k) slots_.emplace(nest.parameters[k], slots[k]);
  }

  /// For a statement at the top of the nest.
  void add(const Stmt& top, const Sizes& symbols, std::vector<Step>& steps) {
    stack_left_ = kStackBytes;
    const Stmt stmt = move_to_heap(top, 1, std::nullopt);
    // Each of its kernels takes all of its buffers, so that they last through its loops.
    buffers_.clear();
    for_each_access(stmt, [&](const Access& access, bool /*is_write*/) {
      const Buffer& buffer = access.buffer;
      if (temporaries_.erase(buffer) > 0) {
        const Size bytes = max(span_of(buffer), 0) * size_of(buffer.dtype());
        draft_.reserve(slots_[buffer] = draft_.new_variable(bytes), bytes, steps);
      }
      if (slots_.contains(buffer) && std::ranges::count(buffers_, buffer) == 0) buffers_.push_back(buffer);
    });
    add_steps(stmt, symbols, {}, steps);
  }

 private:
  /// Takes out the allocations that the stack cannot hold. Unrolled loops make `copies` of each. In a parallel loop,
  /// each of the `shares` needs its own.
  Stmt move_to_heap(const Stmt& stmt, std::int64_t copies, const std::optional<Size>& shares) {
    if (const auto* loop = as<For>(stmt)) return move_to_heap(*loop, copies, shares);
    const auto* allocation = as<Allocate>(stmt);
    if (allocation == nullptr || take_stack(*allocation, copies))
      return map_children(stmt, [&](const Stmt& child) { return move_to_heap(child, copies, shares); });
    // A new buffer, since a copy of the loop may allocate the old one too, on its stack.
    const Buffer& buffer = allocation->buffer;
    Sizes sizes = buffer.sizes();
    if (shares) sizes.insert(sizes.begin(), *shares);
    const Buffer moved(buffer.name(), buffer.dtype(), sizes, shares ? Sizes() : buffer.strides());
    temporaries_.insert(moved);
    const Stmt body = map_accesses(allocation->body, [&](Access access) {
      if (access.buffer != buffer) return access;
      if (shares) access.indices.insert(access.indices.begin(), first_task());
      return Access{moved, access.indices};
    });
    return move_to_heap(body, copies, shares);
  }

  Stmt move_to_heap(const For& loop, std::int64_t copies, const std::optional<Size>& shares) {
    // The schedule was refused unless the stack holds what lanes allocate.
    if (loop.kind == LoopKind::vector && loop.lanes > 1) return make_stmt({loop});
    if (loop.kind == LoopKind::unrolled)
      copies *= std::max<std::int64_t>(loop.extent().as_constant().value_or(loop.lanes), 1);
    if (loop.kind != LoopKind::parallel)
      return make_for(loop.var, move_to_heap(loop.body, copies, shares), loop.kind, loop.lanes);

    const std::size_t before = temporaries_.size();
    const For moved{loop.var, move_to_heap(loop.body, copies, most_shares(loop.extent())), LoopKind::parallel};
    return temporaries_.size() == before ? normalize(moved) : cut_into_shares(moved);
  }

  bool take_stack(const Allocate& allocation, std::int64_t copies) {
    const Buffer& buffer = allocation.buffer;
    const auto span = product(buffer.sizes()).as_constant();
    if (!span || *span == 0 || buffer.strides() != contiguous_strides(buffer.sizes()) ||
        has_parallel_loop(allocation.body))
      return false;
    const std::int64_t room = stack_left_ - (*span > kSmallBytes / size_of(buffer.dtype()) ? kRoomForSmall : 0);
    if (*span > room / copies / size_of(buffer.dtype())) return false;
    stack_left_ -= *span * copies * size_of(buffer.dtype());
    return true;
  }

  /// `counters` are the variables of the loops that have become steps.
  void add_steps(const Stmt& stmt, const Sizes& symbols, Sizes counters, std::vector<Step>& steps) {
    const auto* loop = as<For>(stmt);
    if ((loop != nullptr && loop->kind == LoopKind::parallel) || !has_parallel_loop(stmt)) {
      Kernel kernel{.buffers = buffers_, .symbols = symbols, .body = stmt};
      kernel.symbols.insert(kernel.symbols.end(), counters.begin(), counters.end());
      kernel.body = simplify(choose_by_lane(separate_whole_blocks(stmt, counters)));
      const Size tasks = tasks_of(kernel);
      // The user has asked for threads, so each task is worth one.
      const Size work = max(cycles_of(stmt, {}, 1, false), tasks == 1 ? 0 : tasks * kWorkPerThread);
      Launch launch{draft_.add_kernel(kernel), {}, tasks, work, origins_of(stmt)};
      for (const Buffer& buffer : buffers_) launch.buffers.push_back(slots_.at(buffer));
      steps.push_back({std::move(launch)});
    } else if (loop != nullptr) {
      Sizes& bound = draft_.plan.bound_symbols;
      if (std::ranges::count(bound, loop->var) == 0) bound.push_back(loop->var);
      counters.push_back(loop->var);
      Repeat repeat{loop->var, loop->var.begin(), loop->var.end()};
      add_steps(loop->body, symbols, counters, repeat.body);
      steps.push_back({std::move(repeat)});
    } else {
      for (const Stmt& child : as<Block>(stmt)->stmts) add_steps(child, symbols, counters, steps);
    }
  }

  /// Outside a graph, a kernel goes by the buffers that it fills.
  std::vector<Origin> origins_of(const Stmt& stmt) const {
    if (!origin_.op.empty()) return {origin_};
    std::vector<Origin> origins;
    for_each_access(stmt, [&](const Access& access, bool is_write) {
      if (is_write && access.buffer->definition && std::ranges::count(origins, access.buffer.name(), &Origin::op) == 0)
        origins.push_back({access.buffer.name()});
    });
    return origins;
  }

  /// Those that have no slot yet.
  std::unordered_set<Buffer, BufferHash> temporaries_;
  std::unordered_map<Buffer, Slot, BufferHash> slots_;
  /// Of the statement at hand.
  std::vector<Buffer> buffers_;
  const Origin& origin_;
  Draft& draft_;
  std::int64_t stack_left_ = kStackBytes;
};

}  // namespace

bool has_parallel_loop(const Stmt& root) {
  bool found = false;
  for_each_stmt(root, [&](const Stmt& stmt) { found |= as<For>(stmt) && as<For>(stmt)->kind == LoopKind::parallel; });
  return found;
}

void lower_nest(const ScheduledNest& nest, const std::vector<Slot>& slots, const Sizes& symbols, const Origin& origin,
                Draft& draft, std::vector<Step>& steps) {
  NestLowering lowering(nest, slots, origin, draft);
  for (const Stmt& top : statements_of(simplify(merge_parallel_loops(nest.body)))) lowering.add(top, symbols, steps);
}

}  // namespace tenfuse
