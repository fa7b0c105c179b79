// The primitives that move values between a buffer and a small one: caching, registers and shrinking.

#include "loops/nest/locals.h"

#include <algorithm>

#include "core/layout.h"
#include "loops/nest/nest.h"
#include "loops/transform.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

/// All the vector registers of the largest target.
constexpr std::int64_t kMostRegisterBytes = 2048;

bool has_write(const MemoryAccesses& accesses) { return std::ranges::any_of(accesses, &MemoryAccess::is_write); }

/// Makes each iteration of the loop work on a copy of what it touches.
Buffer cache_in(LoopTree& nest, const Buffer& buffer, const Loop& loop, bool is_written) {
  const For whole = nest.find(loop);
  const MemoryAccesses accesses = indexed_accesses_of(whole.body, buffer);
  if (has_write(accesses) != is_written) {
    fail("the loop {} it; use {}", is_written ? "only reads" : "writes", is_written ? "cache_reads" : "cache_writes");
  }
  const Window local(nest, accesses, loop, ".cache");
  std::vector<Stmt> body = {make_loops(local.axes(), local.load()), local.redirect(whole.body)};
  if (is_written) body.push_back(make_loops(local.axes(), local.store()));
  nest.replace(loop, make_for(whole.var, make_allocate(local.buffer(), make_block(body)), whole.kind, whole.lanes));
  return local.buffer();
}

Stmt unrolled_if_bounded(const For& loop) {
  const std::optional<int> most = most_iterations(loop, kMostUnrolledCopies);
  return most ? with_kind(loop, LoopKind::unrolled, *most) : with_kind(loop, LoopKind::serial);
}

/// A register is named in the code, so only unrolled and vector loops can choose one.
Stmt register_loops(const Window& local, Stmt body, bool is_in_lanes) {
  for (int axis = local.buffer().rank() - 1; axis >= 0; --axis) {
    const auto count = static_cast<int>(local.buffer().sizes()[axis].constant());
    const bool is_vector = !is_in_lanes && axis == local.buffer().rank() - 1 && count > 1 && count <= kMostLanes;
    body = make_for(local.axes()[axis], body, is_vector ? LoopKind::vector : LoopKind::unrolled, std::max(count, 1));
  }
  return body;
}

Stmt unroll_choosers(const Stmt& stmt, const MemoryAccesses& accesses) {
  Stmt result = map_children(stmt, [&](const Stmt& child) { return unroll_choosers(child, accesses); });
  const auto* loop = as<For>(result);
  if (loop == nullptr || loop->kind != LoopKind::serial) return result;
  const bool chooses = std::ranges::any_of(accesses, [&](const MemoryAccess& access) {
    return std::ranges::any_of(*access.indices, [&](const Size& index) { return mentions(index, loop->var); });
  });
  return chooses ? unrolled_if_bounded(*loop) : result;
}

}  // namespace

MemoryAccesses indexed_accesses_of(const Stmt& stmt, const Buffer& buffer) {
  MemoryAccesses accesses = accesses_of(stmt, buffer);
  if (accesses.empty()) fail("it is not used there, or lives only in a loop further in");
  for (const MemoryAccess& access : accesses) {
    if (!access.indices) fail("{} needs all of it in memory", access.str());
  }
  return accesses;
}

Window::Window(const LoopTree& nest, const MemoryAccesses& accesses, const Loop& loop, const std::string& suffix)
    : original_(accesses.front().buffer) {
  const Region region = region_of(accesses, nest.vars_down_to(loop));
  origin_ = region.begins;
  buffer_ = Buffer(original_.name() + suffix, original_.dtype(), region.capacities);
  for (int axis = 0; axis < original_.rank(); ++axis) {
    const Size var = Size::symbol(fmt::format("c{}", axis), 0, region.ends[axis] - origin_[axis]);
    axes_.push_back(as<For>(nest.named_apart(make_for(var, make_block({}))))->var);
  }
}

Sizes Window::positions() const {
  Sizes positions = origin_;
  for (std::size_t axis = 0; axis < positions.size(); ++axis) positions[axis] = positions[axis] + axes_[axis];
  return positions;
}

Stmt Window::redirect(const Stmt& stmt) const {
  return map_accesses(stmt, [&](Access access) {
    if (access.buffer != original_) return access;
    for (int axis = 0; axis < buffer_.rank(); ++axis) access.indices[axis] = access.indices[axis] - origin_[axis];
    return Access{buffer_, access.indices};
  });
}

Stmt Window::load() const { return make_store(buffer_, axes_, original_.at(positions())); }
Stmt Window::store() const { return make_store(original_, positions(), buffer_.at(axes_)); }

Buffer LoopNest::cache_reads(const Buffer& buffer, const Loop& loop) {
  return edit_for<Buffer>(nest_, fmt::format("cache the reads of {} in {}", name_of(buffer), loop.name),
                          [&](LoopTree& nest) { return cache_in(nest, buffer, loop, false); });
}

Buffer LoopNest::cache_writes(const Buffer& buffer, const Loop& loop) {
  return edit_for<Buffer>(nest_, fmt::format("cache the writes of {} in {}", name_of(buffer), loop.name),
                          [&](LoopTree& nest) { return cache_in(nest, buffer, loop, true); });
}

Buffer LoopNest::keep_in_registers(const Buffer& buffer, const Loop& loop) {
  const std::string action = fmt::format("keep {} in registers during {}", name_of(buffer), loop.name);
  return edit_for<Buffer>(nest_, action, [&](LoopTree& nest) {
    const std::vector<Stmt> path = nest.path_to(loop);
    const Stmt& whole = path.back();
    const bool is_in_lanes = std::any_of(path.begin(), path.end() - 1, [](const Stmt& stmt) {
      return as<For>(stmt) != nullptr && as<For>(stmt)->kind == LoopKind::vector;
    });
    const MemoryAccesses accesses = indexed_accesses_of(whole, buffer);
    Window local(nest, accesses, loop, ".registers");
    local.mark_as_tile();
    const Sizes& sizes = local.buffer().sizes();
    const bool is_constant = std::ranges::all_of(sizes, &Size::is_constant);
    if (!is_constant || product(sizes).constant() > kMostRegisterBytes / size_of(buffer.dtype())) {
      fail("the loop touches {} elements, and registers hold {} bytes; tile it first", to_string(sizes),
           kMostRegisterBytes);
    }
    std::vector<Stmt> body = {register_loops(local, local.load(), is_in_lanes),
                              local.redirect(unroll_choosers(whole, accesses))};
    if (has_write(accesses)) body.push_back(register_loops(local, local.store(), is_in_lanes));
    nest.replace(loop, make_allocate(local.buffer(), make_block(std::move(body))));
    return local.buffer();
  });
}

Buffer LoopNest::shrink(const Buffer& buffer) {
  return edit_for<Buffer>(nest_, "shrink " + name_of(buffer), [&](LoopTree& nest) {
    const MemoryAccesses accesses = indexed_accesses_of(nest.root(), buffer);
    if (nest.is_output(buffer) || !has_write(accesses)) fail("it is not a temporary");
    std::optional<Loop> home;
    for (const Size& var : accesses.front().loops) {
      if (!std::ranges::all_of(accesses,
                               [&](const MemoryAccess& access) { return std::ranges::count(access.loops, var) > 0; }))
        break;
      const auto dependence = find_carried_dependence(accesses_of(nest.find({var.name()}).body, buffer), var);
      if (!home) forbid(dependence);
      if (dependence) break;
      home = Loop{var.name()};
    }
    if (!home) fail("no one loop holds all its uses; fuse them, or use compute_at");
    const For loop = nest.find(*home);
    const Window local(nest, accesses_of(loop.body, buffer), *home, ".live");
    const Stmt body = make_allocate(local.buffer(), local.redirect(loop.body));
    nest.replace(*home, make_for(loop.var, body, loop.kind, loop.lanes));
    return local.buffer();
  });
}

}  // namespace tenfuse
