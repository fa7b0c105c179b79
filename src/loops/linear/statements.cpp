#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "core/layout.h"
#include "loops/linear/emitter.h"
#include "loops/walk.h"

namespace tenfuse::linear {
namespace {

/// Lanes cannot take different paths, nor write one element.
bool runs_in_lockstep(const Stmt& body, const Size& var) {
  const auto any_varies = [&](const Sizes& sizes) {
    return std::ranges::any_of(sizes, [&](const Size& size) { return mentions(size, var); });
  };
  bool uniform = true;
  for_each_stmt(body, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) uniform &= !any_varies(atom_of(loop->var)->operands);
    if (const auto* branch = as<If>(stmt)) uniform &= !mentions(branch->condition, var);
    if (const auto* store = as<Store>(stmt)) uniform &= any_varies(store->indices);
    if (as<Call>(stmt)) uniform = false;
  });
  for_each_expr(body, [&](const Expr& expr) {
    if (expr->op == Op::cases) uniform &= !any_varies(expr->indices);
    if (expr->op == Op::load && !expr->buffer->members.empty()) uniform &= !mentions(expr->indices[0], var);
  });
  return uniform;
}

}  // namespace

Function linearize(const Kernel& kernel, int lanes) { return Emitter(kernel, lanes).run(); }

Emitter::Emitter(const Kernel& kernel, int register_lanes)
    : kernel_(kernel), register_lanes_(register_lanes), failures_(failures_of(kernel)) {}

Function Emitter::run() {
  builder_.function().name = kernel_.name;
  std::int64_t position = 0;
  for (const Buffer& buffer : kernel_.buffers) {
    locations_[buffer] = {builder_.new_memory(), Code::argument, position};
    position += std::max<std::int64_t>(std::ssize(buffer->members), 1);
  }
  for (const Size& symbol : kernel_.symbols) {
    bindings_.push_back({symbol, builder_.pure({.code = Code::symbol, .immediate = std::ssize(bindings_)})});
  }
  if (const auto* loop = as<For>(kernel_.body); loop && loop->kind == LoopKind::parallel) {
    const Id begin = builder_.pure({.code = Code::task_begin});
    const Id end = builder_.pure({.code = Code::task_end});
    bindings_.push_back({first_task(), begin});
    const Id backward =
        kernel_.turn == 0 ? kNone : builder_.compute(Op::ne, scalar_of(kernel_.turn % 2), builder_.integer(0));
    emit_if(builder_.compute(Op::lt, begin, end), [&] { emit_serial(*loop, loop->body, begin, end, backward); });
  } else {
    bindings_.push_back({first_task(), builder_.integer(0)});
    emit(kernel_.body);
  }
  return builder_.finish();
}

void Emitter::emit(const Stmt& stmt) {
  if (const auto* write = as<Store>(stmt)) return store(*write);
  if (const auto* loop = as<For>(stmt)) return emit(*loop);
  if (const auto* allocate = as<Allocate>(stmt)) return emit(*allocate);
  if (const auto* call = as<Call>(stmt)) return emit(*call);
  if (const auto* hint = as<Prefetch>(stmt)) return prefetch(*hint);
  if (const auto* branch = as<If>(stmt)) return emit_if(value_of(branch->condition)[0], [&] { emit(branch->body); });
  for (const Stmt& child : as<Block>(stmt)->stmts) emit(child);
}

void Emitter::emit_if(Id condition, const std::function<void()>& body) {
  ++conditions_;
  emit_guarded(condition, body);
  --conditions_;
}

void Emitter::emit_guarded(Id condition, const std::function<void()>& body) {
  if (const auto known = builder_.integer_of(condition)) {
    if (*known != 0) body();
    return;
  }
  builder_.open_branch(condition, false);
  body();
  builder_.close();
}

void Emitter::emit_bound(Binding binding, const Stmt& body) {
  bindings_.push_back(std::move(binding));
  values_.clear();
  emit(body);
  values_.clear();
  loaded_.clear();
  bindings_.pop_back();
}

void Emitter::emit(const For& loop) {
  const Size extent_size = loop.extent();
  const Id begin = scalar_of(loop.var.begin());
  const Id extent = scalar_of(extent_size);
  const auto count = builder_.integer_of(extent);
  if (count && (*count <= 1 || loop.kind == LoopKind::unrolled)) {
    for (std::int64_t k = 0; k < *count; ++k) {
      emit_bound({loop.var, builder_.compute(Op::add, begin, builder_.integer(k)), k, *count, conditions_}, loop.body);
    }
    return;
  }
  if (loop.kind == LoopKind::unrolled && loop.lanes > 1) {
    for (int k = 0; k < loop.lanes; ++k) {
      const Id step = builder_.integer(k);
      emit_if(builder_.compute(Op::lt, step, extent),
              [&] { emit_bound({loop.var, builder_.compute(Op::add, begin, step)}, loop.body); });
    }
    return;
  }
  const bool runs = !count && provably_lt(0, extent_size);
  emit_guarded(runs ? builder_.integer(1, DType::boolean) : builder_.compute(Op::lt, builder_.integer(0), extent), [&] {
    if (loop.kind == LoopKind::vector && !vector_) return emit_vector(loop, begin, extent);
    emit_serial(loop, loop.body, begin, scalar_of(loop.var.end()));
  });
}

void Emitter::emit_serial(const For& loop, const Stmt& body, Id begin, Id end, Id backward) {
  Id var = builder_.open_loop(begin, end);
  // A buffer that is allocated inside has no location yet, and declares its own write.
  const auto declare = [&](const Buffer& buffer) {
    if (const auto found = locations_.find(buffer); found != locations_.end())
      builder_.declare_write(found->second.memory);
  };
  for_each_stmt(body, [&](const Stmt& stmt) {
    if (const auto* write = as<Store>(stmt)) declare(write->buffer);
    if (const auto* call = as<Call>(stmt)) declare(call->buffers[0]);
  });
  if (backward != kNone)
    var = builder_.compute(Op::select, backward, builder_.compute(Op::sub, sum_of({begin, end}, -1), var), var);
  emit_bound({loop.var, var}, body);
  builder_.close();
}

Stmt Emitter::give_lanes_their_locals(const For& loop) {
  const auto lanes =
      static_cast<std::int64_t>(std::bit_ceil(static_cast<unsigned>(std::min(loop.lanes, register_lanes_))));
  const Size padded = ceil_div(loop.lanes, lanes) * lanes;
  std::unordered_map<Buffer, Buffer, BufferHash> widened;
  for_each_stmt(loop.body, [&](const Stmt& stmt) {
    if (const auto* allocate = as<Allocate>(stmt)) {
      const Buffer& narrow = allocate->buffer;
      const Buffer wide(narrow.name(), narrow.dtype(), {max(span_of(narrow), 1), padded});
      if (widened.emplace(narrow, wide).second) per_lane_buffers_.insert(wide);
    }
  });
  if (widened.empty()) return loop.body;
  return map_accesses(loop.body, [&](const Access& access) {
    const auto found = widened.find(access.buffer);
    if (found == widened.end()) return access;
    return Access{found->second, {address_of(access.buffer, access.indices), loop.var - loop.var.begin()}};
  });
}

void Emitter::emit_vector(const For& loop, Id begin, Id extent) {
  const Stmt body = give_lanes_their_locals(loop);
  if (loop.lanes < 2 || !runs_in_lockstep(body, loop.var)) {
    return emit_serial(loop, loop.body, begin, scalar_of(loop.var.end()));
  }
  const auto known = builder_.integer_of(extent);
  ensure(!known || *known <= loop.lanes, "a vector loop has more iterations than lanes");
  VectorLoop vector{loop.var,
                    std::min(register_lanes_, static_cast<int>(std::bit_ceil(static_cast<unsigned>(loop.lanes))))};
  for (std::int64_t first = 0; first < known.value_or(loop.lanes); first += vector.width) {
    Id count = builder_.compute(Op::sub, extent, builder_.integer(first));
    if (first > 0) count = builder_.compute(Op::max, count, builder_.integer(0));
    if (first + vector.width < loop.lanes) count = builder_.compute(Op::min, count, builder_.integer(vector.width));
    vector.counts.push_back(builder_.integer_of(count) == vector.width ? kNone : count);
  }
  vector_ = std::move(vector);
  emit_bound({loop.var, begin}, body);
  vector_.reset();
}

void Emitter::emit(const Allocate& allocate) {
  // A large buffer that is allocated again, in a copy of its loop, takes the same stack memory.
  constexpr std::int64_t kLargeBytes = 2048;
  const Buffer& buffer = allocate.buffer;
  const std::int64_t elements = max(span_of(buffer), 1).constant();
  if (!locations_.contains(buffer) || elements * size_of(buffer.dtype()) <= kLargeBytes) {
    locations_[buffer] = new_local(buffer.dtype(), elements);
    builder_.function().locals.back().is_tile = buffer->is_tile;
    locations_[buffer].per_lane = per_lane_buffers_.contains(buffer);
  }
  builder_.declare_write(locations_[buffer].memory);
  values_.clear();
  emit(allocate.body);
}

void Emitter::emit(const Call& call) {
  ExternalCall external{call.routine};
  for (const Buffer& buffer : call.buffers) {
    external.pointers.push_back(pointer_to(buffer, {}));
    const Location& location = locate(buffer);
    if (location.code == Code::local) builder_.function().locals[location.position].in_registers = false;
  }
  for (const Size& size : call.sizes) external.sizes.push_back(scalar_of(size));
  builder_.call(std::move(external), locate(call.buffers[0]).memory);
  values_.clear();
}

}  // namespace tenfuse::linear
