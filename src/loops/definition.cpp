#include "loops/definition.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_set>

#include "core/fail.h"
#include "core/hash.h"
#include "core/layout.h"
#include "loops/online_softmax.h"

namespace tenfuse {
namespace {

/// A float sum adds its whole blocks of `kReductionLanes` terms in runs of so many, each from zero, so that no
/// accumulator grows far beyond the terms that it takes.
constexpr std::int64_t kBlocksPerRun = 16;

/// What the functions that serve every form need of one.
struct Parts {
  std::array<Expr*, 6> expressions{};
  Sizes* inner_axes = nullptr;
  Sizes* target = nullptr;
  std::span<Buffer> operands;
  std::array<std::span<Expr>, 2> lists;

  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (Expr* expr : expressions) {
      if (expr != nullptr && expr->defined()) visit(*expr);
    }
    for (const std::span<Expr> list : lists) std::ranges::for_each(list, visit);
  }
};

Parts parts_of(Pointwise& x) { return {{&x.value}}; }
Parts parts_of(Reduction& x) { return {{&x.term, &x.reducer.identity, &x.reducer.formula}, &x.inner_axes}; }
Parts parts_of(Contraction& x) {
  if (!x.bytes) return {{&x.left, &x.right}, &x.inner_axes};
  return {{&x.left, &x.right, &x.bytes->left_scale, &x.bytes->right_scale, &x.bytes->zero_point}, &x.inner_axes};
}
Parts parts_of(Fold& x) { return {.inner_axes = &x.inner_axes, .lists = {x.next, x.initial}}; }
Parts parts_of(Attention& x) { return {{&x.query, &x.key, &x.value, &x.scale, &x.bias, &x.visible}}; }
Parts parts_of(Scan& x) { return {{&x.term, &x.reducer.identity, &x.reducer.formula}}; }
Parts parts_of(Update& x) { return {{&x.value, &x.reducer.formula}, &x.inner_axes, &x.target, {&x.base, 1}}; }
Parts parts_of(Routine& x) { return {.operands = x.operands}; }

/// Only who may change the definition writes through them.
Parts parts_of(const Definition& definition) {
  return std::visit([](auto& form) { return parts_of(form); }, const_cast<Definition&>(definition).form);
}

}  // namespace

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
  const Parts parts = parts_of(definition);
  if (Expr* term = parts.expressions[0]) {
    if ((*term)->is_literal) *term = cast(dtype, *term);
    node.hash = (*term)->hash;
  }
  if (const auto* fold = definition.as<Fold>()) node.hash = fold->next[fold->result]->hash;
  for (const Buffer& operand : parts.operands) node.hash = mix(node.hash, operand->hash);
  if (const auto* contraction = definition.as<Contraction>()) node.hash = mix(node.hash, contraction->right->hash);
  node.definition = std::make_shared<const Definition>(std::move(definition));
  return make_buffer(std::move(node));
}

Sizes inner_axes_of(const Definition& definition) {
  if (const auto* attention = definition.as<Attention>()) return {attention->key_axis, attention->depth_axis};
  const Sizes* axes = parts_of(definition).inner_axes;
  return axes != nullptr ? *axes : Sizes();
}

Expr term_of(const Definition& definition) {
  if (const auto* fold = definition.as<Fold>()) return fold->next[fold->result];
  return definition.is<Routine>() ? Expr() : *parts_of(definition).expressions[0];
}

std::span<const Buffer> operands_of(const Definition& definition) { return parts_of(definition).operands; }

void replace_operands(Definition& definition, const std::function<Buffer(const Buffer&)>& replace) {
  for (Buffer& operand : parts_of(definition).operands) operand = replace(operand);
}

std::vector<Expr> expressions_of(const Definition& definition) {
  const Parts parts = parts_of(definition);
  std::vector<Expr> expressions;
  parts.for_each([&](const Expr& expr) { expressions.push_back(expr); });
  for (const Size& axis : parts.inner_axes != nullptr ? std::span(*parts.inner_axes) : std::span<Size>()) {
    if (has_opaque(axis.end())) expressions.emplace_back(axis.end());
  }
  if (parts.target != nullptr) std::ranges::copy_if(*parts.target, std::back_inserter(expressions), has_opaque);
  return expressions;
}

void rewrite(Definition& definition, Rewriter& rewriter) {
  const Parts parts = parts_of(definition);
  parts.for_each([&](Expr& expr) { expr = rewriter(expr); });
  for (Sizes* sizes : {parts.inner_axes, parts.target}) {
    if (sizes != nullptr) *sizes = rewriter(*sizes);
  }
}

void for_each_expr(const Definition& definition, const std::function<void(const Expr&)>& visit) {
  for (const Expr& root : expressions_of(definition)) for_each_expr(root, visit);
}

std::vector<Buffer> reads_of(const Definition& definition) {
  std::vector<Buffer> reads;
  std::unordered_set<Buffer, BufferHash> seen;
  const auto add = [&](const Buffer& read) {
    if (read.defined() && seen.insert(read).second) reads.push_back(read);
  };
  std::ranges::for_each(operands_of(definition), add);
  for_each_expr(definition, [&](const Expr& expr) { add(expr->buffer); });
  return reads;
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
      stack.push_back({producer, producer->definition ? reads_of(*producer->definition) : std::vector<Buffer>()});
  }
  return order;
}

namespace {

bool rounds_sum(const Combiner& reducer) {
  return is_float(reducer.identity.dtype()) && reducer.formula->op == Op::add;
}

Stmt reduce_in_chunks(std::vector<LaneReduction> reductions, LoopKind kind, const Stmt& before_term) {
  const Size axis = reductions[0].reduction.inner_axes[0];
  const Size chunk = Size::symbol(axis.name() + ".chunk", 0, ceil_div(max(axis.end(), 0), kRowChunk));
  const Size within = Size::symbol(axis.name(), 0, min(axis.end() - chunk * kRowChunk, kRowChunk));
  const Substitution place{{axis, chunk * kRowChunk + within}};
  std::vector<Buffer> totals;
  std::vector<Stmt> steps;
  std::vector<Stmt> results;
  for (auto& [reduction, name, finish] : reductions) {
    const Combiner reducer = reduction.reducer;
    const DType dtype = reducer.identity.dtype();
    const Buffer total(name + ".chunks", rounds_sum(reducer) ? DType::float64 : dtype, {});
    totals.push_back(total);
    steps.push_back(make_store(total, {}, cast(total.dtype(), reducer.identity)));
    results.push_back(finish(cast(dtype, total())));
    reduction = {{within}, substitute(reduction.term, place), reducer, ReductionOrder::lanes};
    finish = [total, reducer](const Expr& x) {
      return make_store(total, {},
                        rounds_sum(reducer) ? total() + cast(total.dtype(), x) : reducer.combine(total(), x));
    };
  }
  steps.push_back(
      make_for(chunk, reduce_in_lanes(reductions, kind, before_term ? substitute(before_term, place) : nullptr)));
  steps.push_back(make_block(std::move(results)));
  Stmt body = make_block(std::move(steps));
  for (const Buffer& total : totals) body = make_allocate(total, body);
  return body;
}

}  // namespace

Stmt reduce_in_lanes(const std::vector<LaneReduction>& reductions, LoopKind kind, const Stmt& before_term) {
  const Size& axis = reductions.at(0).reduction.inner_axes.at(0);
  // One chunk has the same bits with the second stage and without it.
  if (reductions[0].reduction.order == ReductionOrder::chunks && !provably_le(axis.end(), kRowChunk))
    return reduce_in_chunks(reductions, kind, before_term);
  const Size count = max(axis.end(), 0);
  // Accumulators that take no term would only pass the others on.
  const auto most = static_cast<std::uint64_t>(std::clamp<std::int64_t>(interval_of(count).high, 2, kReductionLanes));
  const auto width = static_cast<int>(std::bit_ceil(most));
  // One masked block is less code than a loop that may run once, and its tail.
  const Size blocks = !count.is_constant() && provably_le(count, width) ? 0 : count / width;
  const auto over_lanes = [&](const Size& extent, int lanes, const std::function<Stmt(const Size&)>& body) {
    const Size lane = Size::symbol("lane", 0, extent);
    return make_for(lane, body(lane), kind, kind == LoopKind::vector ? lanes : 1);
  };
  const std::function<Stmt(const LaneReduction&, const Buffer&, int)> fold = [&](const LaneReduction& each,
                                                                                 const Buffer& from, int half) {
    const Combiner& reducer = each.reduction.reducer;
    if (half == 1) return each.finish(reducer.combine(from(0), from(1)));
    const Buffer to(fmt::format("{}.{}", each.name, half), from.dtype(), {half});
    const auto step = [&](const Size& lane) {
      return make_store(to, {lane}, reducer.combine(from(lane), from(lane + half)));
    };
    return make_allocate(to, make_block({over_lanes(half, half, step), fold(each, to, half / 2)}));
  };
  const auto accumulate = [&](const std::vector<Buffer>& into, const Size& first, const Size& extent) {
    return over_lanes(extent, width, [&](const Size& lane) {
      std::vector<Stmt> steps;
      if (before_term) steps.push_back(before_term);
      for (std::size_t k = 0; k < into.size(); ++k) {
        const Reduction& reduction = reductions[k].reduction;
        steps.push_back(make_store(into[k], {lane}, reduction.reducer.combine(into[k](lane), reduction.term)));
      }
      return substitute(make_block(std::move(steps)), {{axis, first + lane}});
    });
  };

  std::vector<Buffer> totals;
  // Where the whole blocks go: a run's own accumulators, or the totals.
  std::vector<Buffer> partials;
  std::vector<Stmt> steps;
  std::vector<Stmt> run_steps;
  std::vector<Stmt> carries;
  for (const auto& [reduction, name, finish] : reductions) {
    const Expr& identity = reduction.reducer.identity;
    const auto reset = [&](const Buffer& buffer) {
      return over_lanes(width, width, [&](const Size& lane) { return make_store(buffer, {lane}, identity); });
    };
    const Buffer total(name, identity.dtype(), {width});
    totals.push_back(total);
    steps.push_back(reset(total));
    const Buffer partial = rounds_sum(reduction.reducer) && !provably_le(blocks, kBlocksPerRun)
                               ? Buffer(name + ".run", total.dtype(), {width})
                               : total;
    partials.push_back(partial);
    if (partial == total) continue;
    run_steps.push_back(reset(partial));
    carries.push_back(over_lanes(
        width, width, [&](const Size& lane) { return make_store(total, {lane}, total(lane) + partial(lane)); }));
  }
  if (!carries.empty()) {
    const Size run = Size::symbol(axis.name() + ".run", 0, ceil_div(blocks, kBlocksPerRun));
    const Size block = Size::symbol(axis.name() + ".block", 0, min(blocks - run * kBlocksPerRun, kBlocksPerRun));
    run_steps.push_back(make_for(block, accumulate(partials, (run * kBlocksPerRun + block) * width, width)));
    run_steps.push_back(make_block(std::move(carries)));
    Stmt body = make_block(std::move(run_steps));
    for (std::size_t k = 0; k < totals.size(); ++k)
      body = partials[k] == totals[k] ? body : make_allocate(partials[k], body);
    steps.push_back(make_for(run, body));
  } else if (blocks != 0) {
    const Size block = Size::symbol(axis.name() + ".block", 0, blocks);
    steps.push_back(make_for(block, accumulate(totals, block * width, width)));
  }
  if (const Size rest = count - blocks * width; rest != 0) steps.push_back(accumulate(totals, blocks * width, rest));
  for (std::size_t k = 0; k < totals.size(); ++k) steps.push_back(fold(reductions[k], totals[k], width / 2));
  Stmt body = make_block(std::move(steps));
  for (const Buffer& total : totals) body = make_allocate(total, body);
  return body;
}

Stmt fold_in_locals(const Fold& fold, const std::string& name,
                    const std::function<Stmt(const Sizes&, Stmt)>& over_terms,
                    const std::function<Stmt(const std::vector<Expr>&)>& finish) {
  std::vector<Buffer> locals;
  std::vector<Expr> so_far;
  std::vector<Stmt> all;
  for (const Expr& initial : fold.initial) {
    const Buffer& local = locals.emplace_back(fmt::format("{}.{}", name, locals.size()), initial.dtype(), Sizes());
    so_far.push_back(local());
    all.push_back(make_store(local, {}, initial));
  }
  // Every old value is read before any is overwritten.
  std::vector<Stmt> step;
  std::vector<Stmt> moves;
  for (std::size_t k = 0; k < so_far.size(); ++k) {
    const Buffer next(locals[k].name() + ".next", locals[k].dtype(), {});
    step.push_back(make_store(next, {}, with_parameters(fold.next[k], so_far)));
    moves.push_back(make_store(locals[k], {}, next()));
    locals.push_back(next);
  }
  step.insert(step.end(), moves.begin(), moves.end());
  all.insert(all.end(), {over_terms(fold.inner_axes, make_block(std::move(step))), finish(so_far)});
  Stmt body = make_block(std::move(all));
  for (const Buffer& local : locals) body = make_allocate(local, body);
  return body;
}

Stmt scan_along(const Definition& definition, const Buffer& running, const std::function<Stmt(const Expr&)>& store) {
  const auto& [axis, term, reducer] = std::get<Scan>(definition.form);
  const Stmt step = make_block({make_store(running, {}, reducer.combine(running(), term)), store(running())});
  return make_allocate(running,
                       make_block({make_store(running, {}, reducer.identity), make_for(definition.axes[axis], step)}));
}

Stmt loops_of(const Routine& routine, const Buffer& result, const std::function<Access(const Access&)>& place) {
  return make_loops(routine.rows, map_accesses(routine.body, [&](const Access& access) {
                      const auto k = std::ranges::find(routine.parameters, access.buffer) - routine.parameters.begin();
                      if (k == std::ssize(routine.parameters)) return access;
                      return place({k == 0 ? result : routine.operands[k - 1], access.indices});
                    }));
}

void for_each_symbol(const Buffer& buffer, const std::function<void(const Size&)>& visit) {
  const std::function<void(const Sizes&)> enter = [&](const Sizes& sizes) {
    for (const Size& size : sizes) {
      for_each_leaf(size, [&](const Size& leaf) {
        if (leaf.is_symbol()) visit(leaf);
        enter(atom_of(leaf)->operands);
      });
    }
  };
  enter(buffer.sizes());
  if (!buffer->definition) return;
  const Definition& definition = *buffer->definition;
  enter(inner_axes_of(definition));
  if (const auto* update = definition.as<Update>()) enter(update->target);
  if (const auto* routine = definition.as<Routine>()) enter(routine->sizes);
  for_each_expr(definition, [&](const Expr& expr) { enter(expr->indices); });
}

Stmt loops_of(const Buffer& buffer, const Definition& definition) {
  const Sizes& axes = definition.axes;
  const auto store = [&](const Expr& result) { return make_store(buffer, axes, cast(buffer.dtype(), result)); };
  if (const auto* reduction = definition.as<Reduction>()) {
    const auto& [inner_axes, term, reducer, order] = *reduction;
    if (order != ReductionOrder::sequential)
      return make_loops(axes, reduce_in_lanes({{*reduction, buffer.name() + ".lanes", store}}, LoopKind::serial));
    const Stmt terms = make_loops(inner_axes, store(reducer.combine(buffer.at(axes), term)));
    return make_loops(axes, make_block({store(reducer.identity), terms}));
  }
  if (const auto* contraction = definition.as<Contraction>())
    return make_loops(axes, sum_in_blocks(*contraction, buffer.name() + ".sum", make_loops, store));
  if (const auto* fold = definition.as<Fold>()) {
    const auto finish = [&](const std::vector<Expr>& results) { return store(results[fold->result]); };
    if (fold->next.size() > 1) return make_loops(axes, fold_in_locals(*fold, buffer.name(), make_loops, finish));
    const Stmt terms = make_loops(fold->inner_axes, store(with_parameters(fold->next[0], {buffer.at(axes)})));
    return make_loops(axes, make_block({store(fold->initial[0]), terms}));
  }
  if (definition.is<Attention>()) return attend_plainly(buffer);
  if (const auto* scan = definition.as<Scan>()) {
    Sizes outer = axes;
    outer.erase(outer.begin() + scan->axis);
    return make_loops(outer, scan_along(definition, {buffer.name() + ".running", scan->term.dtype(), {}}, store));
  }
  if (const auto* update = definition.as<Update>()) {
    const Expr written = update->reducer.combine(buffer.at(update->target), update->value);
    return make_block({make_loops(axes, store(update->base.at(axes))),
                       make_loops(update->inner_axes, make_store(buffer, update->target, written))});
  }
  if (const auto* routine = definition.as<Routine>()) {
    if (routine->body) return loops_of(*routine, buffer, std::identity());
    Call call{routine->external, routine->operands, routine->sizes};
    call.buffers.insert(call.buffers.begin(), buffer);
    return make_stmt({std::move(call)});
  }
  return make_loops(axes, store(term_of(definition)));
}

}  // namespace tenfuse
