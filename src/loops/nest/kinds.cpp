// Whether each loop can run as its kind says. What passes here, lowering does.

#include <algorithm>

#include "loops/nest/bounds.h"
#include "loops/nest/nest.h"

namespace tenfuse {
namespace {

bool range_mentions(const For& loop, const Size& var) {
  return mentions(loop.var.begin(), var) || mentions(loop.var.end(), var);
}

class KindChecker {
 public:
  /// What stands around a statement.
  struct Context {
    const For* vector = nullptr;
    const For* parallel = nullptr;
    /// The parallel loops of which the statement is the whole body.
    Sizes shared_vars;
    const For* loaded_range = nullptr;
    const Buffer* tile = nullptr;
    std::int64_t copies = 1;
  };

  void check(const Stmt& stmt, Context context) {
    if (const auto* loop = as<For>(stmt)) {
      enter(*loop, context);
    } else {
      context.shared_vars.clear();
    }
    if (const auto* allocation = as<Allocate>(stmt)) enter(*allocation, context);
    if (as<Call>(stmt) != nullptr && context.vector != nullptr)
      fail("an external call cannot run in the lanes of {}", context.vector->var.name());
    for_each_child(stmt, [&](const Stmt& child) { check(child, context); });
  }

 private:
  static void enter(const For& loop, Context& context) {
    const std::string& name = loop.var.name();
    if (has_opaque(loop.var.begin()) || has_opaque(loop.var.end())) context.loaded_range = &loop;
    if (context.vector != nullptr) {
      const std::string& lanes = context.vector->var.name();
      if (range_mentions(loop, context.vector->var))
        fail("the range of {} depends on {}, whose lanes must run in step", name, lanes);
      if (loop.kind == LoopKind::vector || loop.kind == LoopKind::parallel)
        fail("{} is inside the vector loop {}, so it can only be serial or unrolled", name, lanes);
    }
    if (loop.kind == LoopKind::unrolled) {
      context.copies *= std::max<std::int64_t>(loop.extent().as_constant().value_or(loop.lanes), 1);
      if (context.copies > kMostUnrolledCopies)
        fail("unrolling {} would make more than {} copies of its body", name, kMostUnrolledCopies);
    } else if (loop.kind != LoopKind::serial) {
      forbid(find_carried_dependence(accesses_of(loop.body), loop.var));
    }
    if (loop.kind == LoopKind::vector && loop.lanes > 1) context.vector = &loop;
    if (loop.kind != LoopKind::parallel) return context.shared_vars.clear();

    if (context.loaded_range != nullptr)
      fail("the range of {} depends on data, and threads start from sizes alone", context.loaded_range->var.name());
    if (context.tile != nullptr) fail("threads in {} cannot share {}", name, context.tile->name());
    const auto is_ragged = [&](const Size& var) { return range_mentions(loop, var); };
    if (context.parallel != nullptr &&
        (context.shared_vars.empty() || std::ranges::any_of(context.shared_vars, is_ragged)))
      fail("{} is inside the parallel loop {}, which has the threads already", name, context.parallel->var.name());
    context.parallel = &loop;
    context.shared_vars.push_back(loop.var);
  }

  void enter(const Allocate& allocation, Context& context) {
    const Buffer& buffer = allocation.buffer;
    if (buffer->is_tile) {
      context.tile = &buffer;
      check_choosers(allocation);
    }
    if (context.vector == nullptr) return;
    // Lanes are padded to whole registers.
    constexpr std::int64_t kPadding = 15;
    const Size bytes =
        product(buffer.sizes()) * size_of(buffer.dtype()) * (context.vector->lanes + kPadding) * context.copies;
    if (!bytes.is_constant() || bytes.constant() > lane_bytes_left_) {
      fail("each lane of {} needs its own {}{}, and the stack has {} bytes for all lanes", context.vector->var.name(),
           buffer.name(), to_string(buffer.sizes()), kMostLaneBytes);
    }
    lane_bytes_left_ -= bytes.constant();
  }

  /// A register is named in the code, so only unrolled and vector loops can choose one.
  static void check_choosers(const Allocate& tile) {
    Sizes indices;
    for (const MemoryAccess& access : accesses_of(tile.body, tile.buffer))
      indices.insert(indices.end(), access.indices->begin(), access.indices->end());
    if (std::ranges::any_of(indices, has_opaque)) fail("data would choose among {}", tile.buffer.name());
    for_each_stmt(tile.body, [&](const Stmt& stmt) {
      const auto* loop = as<For>(stmt);
      if (loop == nullptr || loop->kind != LoopKind::serial || provably_le(loop->extent(), 1)) return;
      if (std::ranges::any_of(indices, [&](const Size& index) { return mentions(index, loop->var); }))
        fail("{} chooses among {}, so it must be unrolled or a vector", loop->var.name(), tile.buffer.name());
    });
  }

  std::int64_t lane_bytes_left_ = kMostLaneBytes;
};

}  // namespace

void check_kinds(const Stmt& root) { KindChecker().check(root, {}); }

std::optional<int> most_iterations(const For& loop, int limit) {
  if (!provably_le(loop.extent(), limit)) return std::nullopt;
  return static_cast<int>(capacity_for(loop.extent(), {})->constant());
}

}  // namespace tenfuse
