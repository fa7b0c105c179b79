#include "loops/definition.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <unordered_set>

#include "core/fail.h"
#include "core/hash.h"
#include "core/layout.h"
#include "loops/blocked_sum.h"

namespace tenfuse {
namespace {

/// A float sum adds its whole blocks of `kReductionLanes` terms in runs of so many, each from zero, so that no
/// accumulator grows far beyond the terms that it takes.
constexpr std::int64_t kBlocksPerRun = 16;

Expr extreme_value(DType dtype, bool highest) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return cast(dtype, highest ? kInfinity : -kInfinity);
  if (dtype == DType::boolean || dtype == DType::uint8) return cast(dtype, highest ? 255 : 0);
  const std::int64_t largest = std::numeric_limits<std::int64_t>::max() >> (64 - 8 * size_of(dtype));
  return cast(dtype, highest ? largest : -largest - 1);
}

Stmt scan_loops(const Buffer& buffer) {
  const Definition& definition = *buffer->definition;
  Sizes outer = definition.axes;
  outer.erase(outer.begin() + definition.scan_axis);
  const Buffer running(buffer.name() + ".running", definition.reducer.identity.dtype(), {});
  const Stmt step = make_block({make_store(running, {}, definition.reducer.combine(running(), definition.value)),
                                make_store(buffer, definition.axes, cast(buffer.dtype(), running()))});
  return make_loops(outer, make_allocate(running, make_block({make_store(running, {}, definition.reducer.identity),
                                                              make_for(definition.axes[definition.scan_axis], step)})));
}

}  // namespace

Reducer Reducer::sum(DType dtype) {
  return {cast(dtype, 0), [](const Expr& a, const Expr& b) { return a.dtype() == DType::boolean ? a | b : a + b; }};
}

Reducer Reducer::product(DType dtype) {
  return {cast(dtype, 1), [](const Expr& a, const Expr& b) { return a.dtype() == DType::boolean ? a & b : a * b; }};
}

Reducer Reducer::maximum(DType dtype) { return {extreme_value(dtype, false), tenfuse::maximum}; }
Reducer Reducer::minimum(DType dtype) { return {extreme_value(dtype, true), tenfuse::minimum}; }

Sizes make_axes(const Sizes& sizes, std::string_view prefix) {
  Sizes axes;
  axes.reserve(sizes.size());
  for (const Size& size : sizes)
    axes.push_back(Size::symbol(std::string(prefix) + std::to_string(axes.size()), 0, size));
  return axes;
}

Buffer define(std::string name, DType dtype, Definition definition, Sizes strides) {
  BufferNode node{std::move(name), dtype};
  for (const Size& axis : definition.axes) node.sizes.push_back(axis.end());
  node.strides = strides.empty() ? contiguous_strides(node.sizes) : std::move(strides);
  if (definition.value.defined()) {
    if (definition.value->is_literal) definition.value = cast(dtype, definition.value);
    node.hash = definition.value->hash;
  }
  for (const Buffer& operand : definition.operands) node.hash = mix(node.hash, operand->hash);
  if (definition.factor.defined()) node.hash = mix(node.hash, definition.factor->hash);
  node.definition = std::make_shared<const Definition>(std::move(definition));
  return make_buffer(std::move(node));
}

Buffer compute(std::string name, Sizes sizes, const std::function<Expr(const Sizes&)>& element) {
  Definition definition{.axes = make_axes(sizes, "i")};
  definition.value = element(definition.axes);
  const DType dtype = definition.value.dtype();
  return define(std::move(name), dtype, std::move(definition));
}

Buffer reduce(std::string name, Sizes sizes, const Sizes& extents, Reducer reducer,
              const std::function<Expr(const Sizes&, const Sizes&)>& term) {
  Definition definition{
      .kind = Definition::Kind::reduction, .axes = make_axes(sizes, "i"), .inner_axes = make_axes(extents, "r")};
  definition.value = term(definition.axes, definition.inner_axes);
  if (!reducer.identity.defined() || !reducer.combine)
    fail("the reducer of {} lacks its identity or its function", name);
  if (reducer.identity->is_literal) reducer.identity = cast(definition.value.dtype(), reducer.identity);
  const DType dtype = reducer.identity.dtype();
  definition.reducer = Combiner(reducer, definition.value.dtype());
  if (const DType combined = definition.reducer.formula.dtype(); combined != dtype) {
    fail("the reducer of {} starts as {} but gives {}", name, name_of(dtype), name_of(combined));
  }
  return define(std::move(name), dtype, std::move(definition));
}

Buffer external_call(const Buffer& result, ExternalFunction function, std::vector<Buffer> operands, Sizes sizes) {
  if (!function) fail("the external call for {} has no function", result.name());
  return define(result.name(), result.dtype(),
                {.kind = Definition::Kind::external,
                 .axes = make_axes(result.sizes(), "i"),
                 .operands = std::move(operands),
                 .function = function,
                 .sizes = std::move(sizes)},
                result.strides());
}

std::vector<Expr> expressions_of(const Definition& definition) {
  std::vector<Expr> expressions{definition.value, definition.factor, definition.reducer.identity,
                                definition.reducer.formula};
  std::erase_if(expressions, [](const Expr& expr) { return !expr.defined(); });
  for (const Size& axis : definition.inner_axes) {
    if (has_opaque(axis.end())) expressions.emplace_back(axis.end());
  }
  for (const Size& index : definition.target) {
    if (has_opaque(index)) expressions.emplace_back(index);
  }
  return expressions;
}

void rewrite(Definition& definition, Rewriter& rewriter) {
  for (Expr* expr :
       {&definition.value, &definition.factor, &definition.reducer.identity, &definition.reducer.formula}) {
    if (expr->defined()) *expr = rewriter(*expr);
  }
  definition.inner_axes = rewriter(definition.inner_axes);
  definition.target = rewriter(definition.target);
}

std::vector<Buffer> producers_of(const Buffer& buffer) {
  if (!buffer->definition) return {};
  std::vector<Buffer> producers;
  std::unordered_set<Buffer, BufferHash> seen;
  const auto add = [&](const Buffer& producer) {
    if (seen.insert(producer).second) producers.push_back(producer);
  };
  for (const Buffer& operand : buffer->definition->operands) add(operand);
  for (const Expr& root : expressions_of(*buffer->definition)) {
    for_each_expr(root, [&](const Expr& expr) {
      if (expr->op == Op::load) add(expr->buffer);
    });
  }
  return producers;
}

std::vector<Buffer> topological_order(const std::vector<Buffer>& roots,
                                      const std::function<bool(const Buffer&)>& known) {
  struct Frame {
    Buffer buffer;
    std::vector<Buffer> producers;
    std::size_t next = 0;
  };
  std::vector<Buffer> order;
  std::unordered_set<Buffer, BufferHash> seen;
  std::vector<Frame> stack{{Buffer(), roots}};
  while (!stack.empty()) {
    Frame& top = stack.back();
    if (top.next == top.producers.size()) {
      if (top.buffer.defined()) order.push_back(top.buffer);
      stack.pop_back();
      continue;
    }
    const Buffer producer = top.producers[top.next++];
    if ((!known || !known(producer)) && seen.insert(producer).second)
      stack.push_back({producer, producers_of(producer)});
  }
  return order;
}

Stmt reduce_in_lanes(const Definition& definition, const std::string& name, LoopKind kind,
                     const std::function<Stmt(const Expr&)>& finish, const Stmt& before_term) {
  const Size& axis = definition.inner_axes.at(0);
  const Combiner& reducer = definition.reducer;
  const Size count = max(axis.end(), 0);
  // Accumulators that take no term would only pass the others on.
  const auto most = static_cast<std::uint64_t>(std::clamp<std::int64_t>(interval_of(count).high, 2, kReductionLanes));
  const auto width = static_cast<int>(std::bit_ceil(most));
  const auto over_lanes = [&](const Size& extent, int lanes, const std::function<Stmt(const Size&)>& body) {
    const Size lane = Size::symbol("lane", 0, extent);
    return make_for(lane, body(lane), kind, kind == LoopKind::vector ? lanes : 1);
  };
  const std::function<Stmt(const Buffer&, int)> fold = [&](const Buffer& from, int half) {
    if (half == 1) return finish(reducer.combine(from(0), from(1)));
    const Buffer to(fmt::format("{}.{}", name, half), from.dtype(), {half});
    const auto step = [&](const Size& lane) {
      return make_store(to, {lane}, reducer.combine(from(lane), from(lane + half)));
    };
    return make_allocate(to, make_block({over_lanes(half, half, step), fold(to, half / 2)}));
  };

  const auto accumulate = [&](const Buffer& into, const Size& first, const Size& extent) {
    return over_lanes(extent, width, [&](const Size& lane) {
      const Stmt step = make_store(into, {lane}, reducer.combine(into(lane), definition.value));
      return substitute(before_term ? make_block({before_term, step}) : step, {{axis, first + lane}});
    });
  };
  const auto reset = [&](const Buffer& buffer) {
    return over_lanes(width, width, [&](const Size& lane) { return make_store(buffer, {lane}, reducer.identity); });
  };

  const Buffer total(name, reducer.identity.dtype(), {width});
  const Size blocks = count / width;
  std::vector<Stmt> steps{reset(total)};
  const bool rounds = is_float(total.dtype()) && reducer.formula->op == Op::add;
  if (rounds && !provably_le(blocks, kBlocksPerRun)) {
    const Buffer partial(name + ".run", total.dtype(), {width});
    const Size run = Size::symbol(axis.name() + ".run", 0, ceil_div(blocks, kBlocksPerRun));
    const Size block = Size::symbol(axis.name() + ".block", 0, min(blocks - run * kBlocksPerRun, kBlocksPerRun));
    const auto carry = [&](const Size& lane) { return make_store(total, {lane}, total(lane) + partial(lane)); };
    const Stmt terms = make_for(block, accumulate(partial, (run * kBlocksPerRun + block) * width, width));
    steps.push_back(
        make_for(run, make_allocate(partial, make_block({reset(partial), terms, over_lanes(width, width, carry)}))));
  } else if (blocks != 0) {
    const Size block = Size::symbol(axis.name() + ".block", 0, blocks);
    steps.push_back(make_for(block, accumulate(total, block * width, width)));
  }
  if (count % width != 0) steps.push_back(accumulate(total, blocks * width, count % width));
  steps.push_back(fold(total, width / 2));
  return make_allocate(total, make_block(std::move(steps)));
}

Stmt loops_of(const Buffer& buffer) {
  const Definition& definition = *buffer->definition;
  const Sizes& axes = definition.axes;
  const auto store = [&](const Expr& result) { return make_store(buffer, axes, result); };
  const Combiner& reducer = definition.reducer;
  switch (definition.kind) {
    case Definition::Kind::pointwise: return make_loops(axes, store(definition.value));
    case Definition::Kind::reduction: {
      if (definition.order == ReductionOrder::lanes)
        return make_loops(axes, reduce_in_lanes(definition, buffer.name() + ".lanes", LoopKind::serial, store));
      const Stmt terms = make_loops(definition.inner_axes, store(reducer.combine(buffer.at(axes), definition.value)));
      return make_loops(axes, make_block({store(reducer.identity), terms}));
    }
    case Definition::Kind::contraction:
      return make_loops(axes, sum_in_blocks(definition.inner_axes, definition.value, definition.factor,
                                            buffer.name() + ".sum", make_loops, store));
    case Definition::Kind::scan: return scan_loops(buffer);
    case Definition::Kind::update: {
      const Expr written =
          reducer.defined() ? reducer.combine(buffer.at(definition.target), definition.value) : definition.value;
      return make_block({make_loops(axes, make_store(buffer, axes, definition.operands.at(0).at(axes))),
                         make_loops(definition.inner_axes, make_store(buffer, definition.target, written))});
    }
    default: {
      Call call{definition.function, {buffer}, definition.sizes};
      call.buffers.insert(call.buffers.end(), definition.operands.begin(), definition.operands.end());
      return make_stmt({std::move(call)});
    }
  }
}

}  // namespace tenfuse
