// Hints for kernels that move more memory than the caches hold: non-temporal stores, and prefetches.
//
//   for j: y[i, j] = row[j] / s    =>    for j: prefetch(x[i + 1, j]);  streaming y[i, j] = row[j] / s

#include "lower/schedule/streams.h"

#include <algorithm>
#include <utility>

#include "lower/cost.h"

namespace tenfuse {
namespace {

/// Less than this is likely to be in a cache already.
constexpr std::int64_t kLargeBytes = 2 << 20;

Size bytes_of(const Buffer& argument) { return argument.sizes()[0] * size_of(argument.dtype()); }

/// 1 for the calls at which each of these loops steps the store by whole lines of the cache, and else 0.
Size whether_in_whole_lines(const Store& store, const Sizes& vars) {
  const int line = kLineBytes / size_of(store.buffer.dtype());
  Size index = store.indices[0];
  for (const Term& term : terms_of(store.indices[0])) {
    if (term.coefficient % line == 0) index = index - term.unit() * term.coefficient;
  }
  Size rest;
  for (const Size& var : vars) {
    const Size stride = stride_of(index, var).value_or(1);
    if (std::ranges::any_of(vars, [&](const Size& other) { return mentions(stride, other); })) return 0;
    rest = rest + stride % line;
  }
  return whether_at_most(rest, 0);
}

/// The one variable that a member runs along a row with.
std::optional<Size> sweep_of(const Member& member, const Definition& definition) {
  const Sizes inner_axes = inner_axes_of(definition);
  if (member.private_vars.size() + inner_axes.size() != 1) return std::nullopt;
  return member.private_vars.empty() ? inner_axes[0] : member.private_vars[0];
}

/// Puts hints before each store in a vector loop, for the large arguments that it walks along.
class StreamFetcher {
 public:
  explicit StreamFetcher(const Kernel& kernel) : arguments_(kernel.buffers.begin(), kernel.buffers.end()) {}

  Stmt add_hints(const Stmt& stmt) {
    if (const auto* store = as<Store>(stmt)) {
      std::vector<Stmt> stmts;
      for_each_expr(store->value, [&](const Expr& load) {
        if (load->op == Op::load) fetch(load->buffer, load->indices, stmts);
      });
      if (store->traffic == 0) fetch(store->buffer, store->indices, stmts);
      stmts.push_back(stmt);
      return make_block(std::move(stmts));
    }
    const auto* loop = as<For>(stmt);
    if (loop) loops_.push_back(loop);
    Stmt hinted = map_children(stmt, [this](const Stmt& child) { return add_hints(child); });
    if (loop) loops_.pop_back();
    return hinted;
  }

 private:
  void fetch(const Buffer& buffer, const Sizes& indices, std::vector<Stmt>& hints) {
    // Enough to cover the memory's latency.
    constexpr std::int64_t kAheadBytes = 4096;
    constexpr std::int64_t kLongRowBytes = 8192;
    if (!arguments_.contains(buffer) || !buffer->members.empty() || provably_lt(bytes_of(buffer), kLargeBytes)) return;
    const Size& index = indices[0];
    const auto vector = std::ranges::find(loops_, LoopKind::vector, &For::kind);
    if (vector == loops_.end() || has_opaque(index) || stride_of(index, (*vector)->var) != Size(1)) return;
    // What each task reads again is in the cache. A task may also be a share of a loop's range.
    const auto moves_on = [&](const For* loop) {
      return mentions(index, loop->var) && (loop == loops_[0] || mentions(loop->var.begin(), loops_[0]->var));
    };
    if (std::ranges::none_of(loops_, moves_on)) return;
    // Whole rows ahead lies what this very access takes, though the kernel may read only a slice of each.
    const std::int64_t size = size_of(buffer.dtype());
    std::int64_t row = stride_of(index, loops_[0]->var).value_or(1).as_constant().value_or(1);
    if (row < 1 || row * size > kLongRowBytes) row = 1;
    const Prefetch hint{buffer, index + ceil_div(Size(kAheadBytes / size), row) * row, true};
    const auto has_its_line = [&](const Prefetch& other) {
      return other.buffer == buffer &&
             std::abs((other.index - hint.index).as_constant().value_or(kLineSteps)) < kLineSteps;
    };
    if (std::ranges::any_of(fetched_, has_its_line)) return;
    fetched_.push_back(hint);
    hints.push_back(make_stmt({hint}));
  }

  std::unordered_set<Buffer, BufferHash> arguments_;
  std::vector<const For*> loops_;
  std::vector<Prefetch> fetched_;
};

}  // namespace

void prefetch_streams(Kernel& kernel) { kernel.body = StreamFetcher(kernel).add_hints(kernel.body); }

void mark_streaming_stores(Kernel& kernel) {
  Size traffic;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer->members.empty()) traffic = traffic + bytes_of(buffer);
  }
  if (provably_lt(traffic, kStreamingBytes)) return;
  std::unordered_set<Buffer, BufferHash> written(kernel.buffers.begin(), kernel.buffers.end());
  for_each_expr(kernel.body, [&](const Expr& expr) { written.erase(expr->buffer); });
  Sizes vars;
  bool is_in_tile = false;
  const std::function<Stmt(const Stmt&)> mark = [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    const auto* store = as<Store>(stmt);
    if (!store) {
      const std::size_t depth = vars.size();
      if (loop && loop->kind != LoopKind::vector) vars.push_back(loop->var);
      const bool was_in_tile = std::exchange(is_in_tile, is_in_tile || (loop && loop->kind == LoopKind::unrolled));
      Stmt marked = map_children(stmt, mark);
      is_in_tile = was_in_tile;
      vars.resize(depth);
      return marked;
    }
    if (!written.contains(store->buffer) || provably_lt(bytes_of(store->buffer), kLargeBytes)) return stmt;
    // A tile writes a little of many rows, and lines that are not whole cost more than they save.
    const Size hint = traffic.is_constant() && !is_in_tile ? traffic : traffic * whether_in_whole_lines(*store, vars);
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
        fetches.push_back(make_stmt({Prefetch{stream.buffer, stream.start + stream.length + *sweep, true}}));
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
