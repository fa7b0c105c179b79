#include "passes/prepare/control_flow.h"

namespace tenfuse::passes {

Node* inline_branch(Node& node) {
  const Node* anchor = node.previous();
  const ir::Block& branch = *node.blocks()[*bool_of(node.input(0)) ? 0 : 1];
  for (Node* inner : branch) inner->move_before(&node);
  for (std::size_t i = 0; i < node.outputs().size(); ++i) node.output(i)->replace_uses_with(branch.outputs()[i]);
  node.destroy();
  return anchor->next();
}

bool Unroller::unroll(Node& loop, const std::function<void(const Node* after)>& specialize) {
  const std::optional<std::int64_t> count = int_of(loop.input(0));
  const ir::Block& body = *loop.blocks()[0];
  // A loop whose counter is a symbol is meant to stay one.
  if (!count || body.inputs()[0]->type().symbol()) return false;
  std::int64_t cost = 1;
  ir::for_each_node(body, [&](const Node*) { ++cost; });
  const bool never_breaks = bool_of(loop.input(1)) == true && bool_of(body.outputs()[0]) == true;
  if (never_breaks && *count > budget_ / cost) return false;

  std::int64_t done = 0;
  for (; done < *count && bool_of(loop.input(1)) == true && cost <= budget_; ++done) {
    budget_ -= cost;
    Values state(loop.inputs().begin() + 1, loop.inputs().end());
    state[0] = Emitter(inference_, &loop).constant({Size(done)});
    const Node* anchor = loop.previous();
    state = ir::inline_block(body, state, &loop);
    state.insert(state.begin(), loop.input(0));
    // As the loop's inputs, these follow whatever they are replaced by.
    loop.set_inputs(std::move(state));
    specialize(anchor);
  }
  if (done < *count && bool_of(loop.input(1)) != false) {
    if (done > 0) skip_iterations(loop, done, *count - done);
    return false;
  }
  for (std::size_t i = 0; i < loop.outputs().size(); ++i) loop.output(i)->replace_uses_with(loop.input(i + 2));
  loop.destroy();
  return true;
}

void Unroller::skip_iterations(Node& loop, std::int64_t done, std::int64_t left) {
  loop.set_input(0, Emitter(inference_, &loop).constant({Size(left)}));
  const ir::Block& body = *loop.blocks()[0];
  Value* counter = body.inputs()[0];
  Value* shifted = Emitter(inference_, body.param()->next()).op("aten::add", {counter, done});
  counter->replace_uses_with(shifted);
  shifted->node()->set_input(0, counter);
}

}  // namespace tenfuse::passes
