// Lowers a nest that a user has scheduled. A kernel's parallel loop is its outermost statement and its allocations are
// small constants, which a schedule need not know.
//
//   for t:                       =>    repeat for t:
//     parallel for i: f(t, i)            launch nest0:  parallel for i: f(t, i)

#include <algorithm>

#include "core/layout.h"
#include "loops/nest/nest.h"
#include "loops/simplify.h"
#include "loops/transform.h"
#include "lower/plan.h"

namespace tenfuse {
namespace {

/// The most stack memory that one kernel's allocations take.
constexpr std::int64_t kMostStackBytes = std::int64_t{64} << 10;

bool has_parallel_loop(const Stmt& root) {
  bool found = false;
  for_each_stmt(root, [&](const Stmt& stmt) { found |= as<For>(stmt) && as<For>(stmt)->kind == LoopKind::parallel; });
  return found;
}

/// Makes serial the parallel loops that the host cannot reach: those inside vector and parallel loops, and those at or
/// inside a range that depends on data.
Stmt keep_reachable_parallel(const Stmt& stmt, bool is_reachable) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr) {
    return map_children(stmt, [&](const Stmt& child) { return keep_reachable_parallel(child, is_reachable); });
  }
  is_reachable &= !has_opaque(loop->var.begin()) && !has_opaque(loop->var.end());
  const bool is_parallel = loop->kind == LoopKind::parallel;
  const Stmt body = keep_reachable_parallel(loop->body, is_reachable && !is_parallel && loop->kind != LoopKind::vector);
  return make_for(loop->var, body, is_parallel && !is_reachable ? LoopKind::serial : loop->kind, loop->lanes);
}

class NestLowering {
 public:
  NestLowering(const LoopTree& nest, Plan& plan) : nest_(nest), plan_(plan) {}

  void run(const std::vector<Buffer>& inputs) {
    for (const Buffer& input : inputs) {
      if (const std::string& name = name_of(input); input->definition || input->values)
        fail("{} cannot be an input: it is computed, or a constant", name);
      if (std::ranges::count(inputs, input) > 1) fail("{} is given twice as an input", input.name());
      add_symbols_of(input, plan_.symbols);
      plan_.inputs.push_back({input.name(), {input.dtype(), input.sizes(), input.strides()}});
    }
    plan_.symbols.push_back(threads_);
    for (const Buffer& source : nest_.sources()) {
      const auto position = std::ranges::find(inputs, source) - inputs.begin();
      if (!source->values && position == std::ssize(inputs))
        fail("the loop nest reads {}, which is not among the inputs", source.name());
      source->values ? pass(source, Slot::Kind::constant, std::ssize(plan_.constants))
                     : pass(source, Slot::Kind::input, position);
      if (source->values) plan_.constants.push_back(*source->values);
    }
    for (const Buffer& output : nest_.outputs()) {
      pass(output, Slot::Kind::output, std::ssize(plan_.outputs));
      plan_.outputs.push_back({output.dtype(), output.sizes(), output.strides()});
    }
    const Stmt root = move_to_heap(keep_reachable_parallel(simplify(nest_.closed()), true), 1, std::nullopt);
    for (const Buffer& temporary : temporaries_) {
      pass(temporary, Slot::Kind::workspace, std::ssize(plan_.workspace_offsets));
      plan_.add_to_workspace(max(span_of(temporary), 0) * size_of(temporary.dtype()));
    }
    plan_.steps = steps_of(root, plan_.symbols);
  }

 private:
  /// Every kernel takes every buffer.
  void pass(const Buffer& buffer, Slot::Kind kind, std::ptrdiff_t index) {
    buffers_.push_back(buffer);
    slots_.push_back({kind, static_cast<int>(index)});
    for (const Size& size : buffer.sizes())
      plan_.guards.push_back(
          {size, fmt::format("{} would have the sizes {}", buffer.name(), to_string(buffer.sizes()))});
  }

  /// Takes out the allocations that the stack cannot hold. Unrolled and vector loops make `copies` of each.
  Stmt move_to_heap(const Stmt& stmt, std::int64_t copies, const std::optional<Size>& thread) {
    if (const auto* loop = as<For>(stmt)) return move_to_heap(*loop, copies, thread);
    const auto* allocation = as<Allocate>(stmt);
    if (allocation == nullptr || take_stack(*allocation, copies)) {
      return map_children(stmt, [&](const Stmt& child) { return move_to_heap(child, copies, thread); });
    }
    const Buffer& buffer = allocation->buffer;
    Stmt body = allocation->body;
    if (thread) {
      Sizes sizes = buffer.sizes();
      sizes.insert(sizes.begin(), threads_);
      const Buffer shared(buffer.name(), buffer.dtype(), sizes);
      temporaries_.push_back(shared);
      body = map_accesses(body, [&](Access access) {
        if (access.buffer != buffer) return access;
        access.indices.insert(access.indices.begin(), *thread);
        return Access{shared, access.indices};
      });
    } else {
      // A copy of the loop may allocate the buffer too, on its stack.
      const Buffer own(buffer.name(), buffer.dtype(), buffer.sizes(), buffer.strides());
      temporaries_.push_back(own);
      body = map_accesses(body, [&](const Access& access) {
        return Access{access.buffer == buffer ? own : access.buffer, access.indices};
      });
    }
    return move_to_heap(body, copies, thread);
  }

  Stmt move_to_heap(const For& loop, std::int64_t copies, const std::optional<Size>& thread) {
    const std::size_t before = temporaries_.size();
    if (loop.kind == LoopKind::parallel) {
      const Size task = Size::symbol(loop.var.name() + ".thread", 0, threads_);
      const Stmt body = move_to_heap(loop.body, copies, task);
      if (temporaries_.size() == before) return normalize({loop.var, body, LoopKind::parallel});
      const Size trips = max(loop.extent(), 0);
      const auto start = [&](const Size& k) { return loop.var.begin() + trips * k / threads_; };
      return make_for(task, with_range({loop.var, body}, start(task), start(task + 1)), LoopKind::parallel);
    }
    // Lanes are padded to whole registers.
    constexpr std::int64_t kPadding = 15;
    if (loop.kind == LoopKind::vector) copies *= loop.lanes + kPadding;
    if (loop.kind == LoopKind::unrolled) copies *= std::max<std::int64_t>(loop.extent().constant(), 1);
    const Stmt body = move_to_heap(loop.body, std::min(copies, kMostStackBytes + 1), thread);
    // Lanes cannot share a temporary.
    const bool is_shared = loop.kind == LoopKind::vector && temporaries_.size() > before;
    return make_for(loop.var, body, is_shared ? LoopKind::serial : loop.kind, loop.lanes);
  }

  bool take_stack(const Allocate& allocation, std::int64_t copies) {
    const Buffer& buffer = allocation.buffer;
    const auto span = product(buffer.sizes()).as_constant();
    if (!span || *span == 0 || buffer.strides() != contiguous_strides(buffer.sizes()) ||
        has_parallel_loop(allocation.body))
      return false;
    if (*span > stack_left_ / copies / size_of(buffer.dtype())) return false;
    stack_left_ -= *span * copies * size_of(buffer.dtype());
    return true;
  }

  std::vector<Step> steps_of(const Stmt& stmt, const Sizes& symbols) {
    const auto* loop = as<For>(stmt);
    const bool is_parallel = loop != nullptr && loop->kind == LoopKind::parallel;
    if (is_parallel || !has_parallel_loop(stmt)) {
      plan_.kernels.push_back({fmt::format("nest{}", plan_.kernels.size()), buffers_, symbols, stmt});
      // The user has asked for threads, so each task is worth one.
      const Size tasks = tasks_of(plan_.kernels.back());
      return {{Launch{static_cast<int>(plan_.kernels.size()) - 1, slots_, tasks, tasks * kWorkPerThread}}};
    }
    if (loop != nullptr) {
      Sizes inside = symbols;
      inside.push_back(loop->var);
      plan_.bound_symbols.push_back(loop->var);
      return {{Repeat{loop->var, loop->var.begin(), loop->var.end(), steps_of(loop->body, inside)}}};
    }
    std::vector<Step> steps;
    for (const Stmt& child : as<Block>(stmt)->stmts)
      std::ranges::move(steps_of(child, symbols), std::back_inserter(steps));
    return steps;
  }

  const LoopTree& nest_;
  Plan& plan_;
  std::vector<Buffer> buffers_;
  std::vector<Slot> slots_;
  std::vector<Buffer> temporaries_;
  Size threads_ = Size::symbol("threads.count", 1);
  std::int64_t stack_left_ = kMostStackBytes;
};

}  // namespace

Plan lower(const LoopNest& nest, const std::vector<Buffer>& inputs, const Target& target) {
  Plan plan{.target = target, .symbols = nest.nest().symbols()};
  NestLowering(nest.nest(), plan).run(inputs);
  return plan;
}

}  // namespace tenfuse
