#include "passes/prepare/passed_on.h"

#include "core/fail.h"

namespace tenfuse::passes {

void PassedOn::link(const Value* a, const Value* b) {
  links_[a].push_back(b);
  links_[b].push_back(a);
}

void PassedOn::enter(const Node& node, const std::function<Value*(Value*)>& base_of) {
  const bool is_loop = node.is(ir::kLoop);
  loop_depth_ += is_loop ? 1 : 0;
  std::unordered_map<const Value*, const Value*> first_output_of;
  for (std::size_t k = 0; k < node.outputs().size(); ++k) {
    const Value* output = node.output(k);
    if (!output->type().is_tensor()) continue;
    if (is_loop) {
      link(output, base_of(node.input(k + 2)));
      link(output, node.blocks()[0]->inputs()[k + 1]);
    }
    for (const auto& block : node.blocks()) {
      const Value* base = base_of(block->outputs()[is_loop ? k + 1 : k]);
      const Node& producer = *base->node();
      // What the block has just made is shared only if it gives that twice.
      const bool is_fresh = is_within(base, node) && producer.blocks().empty() && !producer.is(ir::kParam);
      link(output, is_fresh ? first_output_of.try_emplace(base, output).first->second : base);
    }
  }
}

void PassedOn::leave(const Node& node) {
  if (node.is(ir::kLoop) && --loop_depth_ == 0) read_in_loop_.clear();
  for (const Value* output : node.outputs()) doubtful_.erase(output);
}

void PassedOn::note_read(const Value* base) {
  if (const auto found = doubtful_.find(base); found != doubtful_.end()) refuse(found->second, base);
  if (loop_depth_ > 0) read_in_loop_.insert(base);
}

void PassedOn::note_write(const Value* base, const Node& writer) {
  if (!links_.contains(base)) return;
  const Write write{writer.kind(), writer.place()};
  std::unordered_set<const Value*> seen{base};
  for (std::vector<const Value*> pending{base}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    for (const Value* other : links_.at(next)) {
      if (!seen.insert(other).second) continue;
      const Node& producer = *other->node();
      const bool outlives_the_call =
          producer.is(ir::kConstant) || (producer.is(ir::kParam) && !producer.owner().parent());
      if (outlives_the_call || read_in_loop_.contains(other)) refuse(write, other);
      doubtful_.insert_or_assign(other, write);
      pending.push_back(other);
    }
  }
}

void PassedOn::refuse(const Write& write, const Value* other) {
  fail_at(write.place, "{} writes to memory that a branch or a loop may or may not share with %{}; clone it first",
          write.op, other->name());
}

}  // namespace tenfuse::passes
