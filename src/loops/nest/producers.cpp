// The primitives that change where, and whether, a buffer is computed.

#include <algorithm>

#include "loops/nest/locals.h"
#include "loops/nest/nest.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

bool has_check(const Stmt& stmt) {
  bool found = false;
  for_each_expr(stmt, [&](const Expr& expr) { found |= expr->op == Op::checked; });
  return found;
}

/// Loops at the top of the nest that compute one buffer, an element at a time.
struct Producer {
  Stmt loops;
  /// The variable of each axis, and what computes the element there.
  Sizes axes;
  Stmt element;
};

Producer producer_of(const LoopTree& nest, const Buffer& buffer) {
  const auto writes = [](const Stmt& stmt, const Buffer& written) {
    return std::ranges::any_of(accesses_of(stmt, written), &MemoryAccess::is_write);
  };
  const std::vector<Stmt> top = statements_of(nest.root());
  const auto is_writer = [&](const Stmt& stmt) { return writes(stmt, buffer); };
  const auto first = std::ranges::find_if(top, is_writer);
  if (first == top.end()) fail("no loops at the top of the nest compute it");
  // A buffer with no axes has no loop to hold its statements together.
  const auto last = std::find_if_not(first, top.end(), is_writer);

  Producer producer{.loops = make_block({first, last})};
  const MemoryAccesses own = indexed_accesses_of(producer.loops, buffer);
  producer.axes = *own.front().indices;
  producer.element = producer.loops;
  bool is_plain = std::none_of(last, top.end(), is_writer);
  for (int axis = 0; is_plain && axis < buffer.rank(); ++axis) {
    const auto* loop = as<For>(producer.element);
    const Size& var = producer.axes[axis];
    is_plain = loop != nullptr && std::ranges::count(producer.axes, loop->var) == 1 && var.is_symbol() &&
               var.begin() == 0 && var.end() == buffer.sizes()[axis];
    if (is_plain) producer.element = loop->body;
  }
  for (const MemoryAccess& access : accesses_of(producer.loops)) {
    is_plain &= access.buffer == buffer ? access.indices == producer.axes : !access.is_write;
    if (access.buffer != buffer && writes(make_block({last, top.end()}), access.buffer)) {
      fail("{} must come before a later write of that buffer", access.str());
    }
  }
  if (!is_plain) fail("its loops have been split, distributed or fused; schedule them afterwards");
  // The checks of its bounds go wherever its reads do.
  if (buffer->definition && has_check(loops_of(buffer))) fail("it makes a check, which must run for every element");
  return producer;
}

void remove_if_unread(LoopTree& nest, const Buffer& buffer) {
  std::vector<Stmt> rest = statements_of(nest.root());
  std::erase_if(
      rest, [&](const Stmt& stmt) { return std::ranges::any_of(accesses_of(stmt, buffer), &MemoryAccess::is_write); });
  const Stmt root = make_block(std::move(rest));
  if (!nest.is_output(buffer) && accesses_of(root, buffer).empty()) nest.replace_root(root);
}

/// Finds the stores that an output or a check depends on.
class Liveness {
 public:
  explicit Liveness(const LoopTree& nest) {
    gather(nest.root(), {});
    std::vector<const Writer*> pending;
    const auto revive = [&](const auto& is_needed) {
      for (const Writer& writer : writers_) {
        if (!live_.contains(writer.stmt) && is_needed(writer)) {
          live_.insert(writer.stmt);
          pending.push_back(&writer);
        }
      }
    };
    revive([&](const Writer& writer) { return nest.is_output(writer.write.buffer) || has_check(writer.stmt); });
    while (!pending.empty()) {
      const MemoryAccesses& reads = pending.back()->reads;
      pending.pop_back();
      revive([&](const Writer& writer) { return find_dependence({writer.write}, reads).has_value(); });
    }
  }

  Stmt without_dead(const Stmt& stmt) const {
    if (as<Store>(stmt) != nullptr || as<Call>(stmt) != nullptr) return live_.contains(stmt) ? stmt : make_block({});
    Stmt result = map_children(stmt, [&](const Stmt& child) { return without_dead(child); });
    if (const auto* loop = as<For>(result); loop != nullptr && is_empty(loop->body)) return loop->body;
    const auto* allocation = as<Allocate>(result);
    return allocation != nullptr && accesses_of(allocation->body, allocation->buffer).empty() ? allocation->body
                                                                                              : result;
  }

 private:
  struct Writer {
    Stmt stmt;
    MemoryAccess write;
    /// Those of the ranges around it too.
    MemoryAccesses reads;
  };

  void gather(const Stmt& stmt, Sizes loops) {
    if (as<Store>(stmt) != nullptr || as<Call>(stmt) != nullptr) {
      Writer& writer = writers_.emplace_back(Writer{stmt});
      for (const MemoryAccess& access : accesses_of(make_loops(loops, stmt))) {
        (access.is_write ? writer.write : writer.reads.emplace_back()) = access;
      }
    }
    if (const auto* loop = as<For>(stmt)) loops.push_back(loop->var);
    for_each_child(stmt, [&](const Stmt& child) { gather(child, loops); });
  }

  std::vector<Writer> writers_;
  std::set<Stmt> live_;
};

}  // namespace

void LoopNest::compute_inline(const Buffer& buffer) {
  edit(nest_, "inline " + name_of(buffer), [&](LoopTree& nest) {
    const Producer producer = producer_of(nest, buffer);
    const auto* store = as<Store>(producer.element);
    if (store == nullptr || indexed_accesses_of(producer.element, buffer).size() > 1) {
      fail("an element takes more than one store; use compute_at");
    }
    indexed_accesses_of(nest.root(), buffer);
    nest.replace_root(Rewriter([&](const Expr& expr) {
      const bool is_use = expr->op == Op::load && expr->buffer == buffer;
      return is_use ? substitute(store->value, zip(producer.axes, expr->indices)) : expr;
    })(nest.root()));
    remove_if_unread(nest, buffer);
  });
}

Buffer LoopNest::compute_at(const Buffer& buffer, const Loop& loop) {
  return edit_for<Buffer>(nest_, fmt::format("compute {} at {}", name_of(buffer), loop.name), [&](LoopTree& nest) {
    const Producer producer = producer_of(nest, buffer);
    const For consumer = nest.find(loop);
    if (std::ranges::any_of(accesses_of(consumer.body, buffer), &MemoryAccess::is_write))
      fail("that is one of its own loops");
    const Window local(nest, indexed_accesses_of(consumer.body, buffer), loop, ".local");
    const Stmt element = substitute(nest.named_apart(producer.element), zip(producer.axes, local.positions()));
    const Stmt body = local.redirect(make_block({make_loops(local.axes(), element), consumer.body}));
    nest.replace(loop, make_for(consumer.var, make_allocate(local.buffer(), body), consumer.kind, consumer.lanes));
    remove_if_unread(nest, buffer);
    return local.buffer();
  });
}

void LoopNest::remove_dead_stores() {
  edit(nest_, "remove dead stores",
       [](LoopTree& nest) { nest.replace_root(Liveness(nest).without_dead(nest.root())); });
}

}  // namespace tenfuse
