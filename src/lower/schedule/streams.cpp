// Hints for kernels that move more memory than the caches hold: non-temporal stores, and prefetches of the next row.
//
//   for j: y[i, j] = row[j] / s    =>    for j: prefetch(x[i + 1, j]);  streaming y[i, j] = row[j] / s

#include "lower/schedule/streams.h"

#include <algorithm>

#include "lower/cost.h"

namespace tenfuse {
namespace {

/// Less than this is likely to be in a cache already.
constexpr std::int64_t kLargeBytes = 2 << 20;

Size bytes_of(const Buffer& argument) { return argument.sizes()[0] * size_of(argument.dtype()); }

/// 1 for the calls at which each of these loops steps the store by whole lines of the cache, and else 0.
Size whether_in_whole_lines(const Store& store, const Sizes& vars) {
  constexpr int kLineBytes = 64;
  Size rest;
  for (const Size& var : vars) {
    const Size stride = stride_of(store.indices[0], var).value_or(1);
    if (std::ranges::any_of(vars, [&](const Size& other) { return mentions(stride, other); })) return 0;
    rest = rest + stride % (kLineBytes / size_of(store.buffer.dtype()));
  }
  return whether_at_most(rest, 0);
}

/// The one variable that a member runs along a row with.
std::optional<Size> sweep_of(const Member& member, const Definition& definition) {
  const Sizes inner_axes = inner_axes_of(definition);
  if (member.private_vars.size() + inner_axes.size() != 1) return std::nullopt;
  return member.private_vars.empty() ? inner_axes[0] : member.private_vars[0];
}

}  // namespace

void mark_streaming_stores(Kernel& kernel) {
  Size traffic;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer->members.empty()) traffic = traffic + bytes_of(buffer);
  }
  if (provably_lt(traffic, kStreamingBytes)) return;
  std::unordered_set<Buffer, BufferHash> written(kernel.buffers.begin(), kernel.buffers.end());
  for_each_expr(kernel.body, [&](const Expr& expr) { written.erase(expr->buffer); });
  Sizes vars;
  const std::function<Stmt(const Stmt&)> mark = [&](const Stmt& stmt) {
    // A tile writes a little of many rows, and lines that are not whole cost more than they save.
    const auto* loop = as<For>(stmt);
    if (loop && loop->kind == LoopKind::unrolled) return stmt;
    const auto* store = as<Store>(stmt);
    if (!store) {
      const std::size_t depth = vars.size();
      if (loop && loop->kind != LoopKind::vector) vars.push_back(loop->var);
      Stmt marked = map_children(stmt, mark);
      vars.resize(depth);
      return marked;
    }
    if (!written.contains(store->buffer) || provably_lt(bytes_of(store->buffer), kLargeBytes)) return stmt;
    const Size hint = traffic.is_constant() ? traffic : traffic * whether_in_whole_lines(*store, vars);
    return make_stmt({Store{store->buffer, store->indices, store->value, hint}});
  };
  kernel.body = mark(kernel.body);
}

NextRow::NextRow(const Arguments& arguments, const Group& group) : arguments_(arguments), group_(group) {
  for (const Member& member : group.members) {
    if (sweep_of(member, member.nest->definition)) last_pass_ = &member;
  }
}

Stmt NextRow::visit(const Member& member, const Definition& definition) {
  const auto sweep = sweep_of(member, definition);
  std::vector<Stmt> fetches;
  if (&member == last_pass_) {
    for (const Stream& stream : streams_) {
      if (stream.length == sweep->end())
        fetches.push_back(make_stmt({Prefetch{stream.buffer, stream.start + stream.length + *sweep}}));
    }
  } else if (sweep) {
    for_each_expr(term_of(definition), [&](const Expr& load) {
      if (load->op != Op::load || !arguments_.is_argument(load->buffer) ||
          provably_lt(bytes_of(load->buffer), kLargeBytes))
        return;
      const Size start = load->indices[0] - *sweep;
      const auto next_follows = [&](const Size& var) { return stride_of(start, var) == sweep->end(); };
      if (mentions(start, *sweep) || has_opaque(start) || std::ranges::none_of(group_.vars, next_follows)) return;
      if (std::ranges::count(streams_, load->buffer, &Stream::buffer) == 0)
        streams_.push_back({load->buffer, start, sweep->end()});
    });
  }
  return make_block(std::move(fetches));
}

}  // namespace tenfuse
