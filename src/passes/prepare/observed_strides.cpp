#include "passes/prepare/observed_strides.h"

namespace tenfuse::passes {

void require_strides(ir::Graph& graph, Value* input) {
  const auto requires_them = [](const ir::Use& use) { return use.user->is(kRequireStrides); };
  if (!input->tensor() || input->tensor()->sizes.empty() || std::ranges::any_of(input->uses(), requires_them)) return;
  graph.insert(graph.param()->next(), kRequireStrides, {input});
}

void ObservedStrides::observe(const Value* value) {
  for (std::vector<const Value*> pending{value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (!observed_.insert(next->id()).second) continue;
    for (const Value* operand : next->node()->inputs()) {
      if (!operand->type().is(Kind::integer) && !operand->type().is(Kind::floating)) pending.push_back(operand);
    }
  }
}

const Value* ObservedStrides::head_of(const Value* value) const {
  const auto found = heads_.find(value);
  return found == heads_.end() ? value : found->second;
}

ObservedStrides::Segment& ObservedStrides::segment_of(const Value* value) {
  const Value* head = head_of(value);
  return segments_.try_emplace(head, Segment{head}).first->second;
}

void ObservedStrides::note_view_or_copy(const Value* result, const Value* operand) {
  note_read(operand);
  segments_[result] = Segment(segment_of(operand));
}

void ObservedStrides::note_view(const Value* result, const Value* operand) { heads_[result] = head_of(operand); }

void ObservedStrides::note_write(const Value* target) { writes_[segment_of(target).family].push_back(head_of(target)); }

void ObservedStrides::note_read(const Value* value) {
  Segment& segment = segment_of(value);
  const auto writes = writes_.find(segment.family);
  if (writes == writes_.end()) return;
  for (; segment.writes_seen < writes->second.size(); ++segment.writes_seen) {
    if (writes->second[segment.writes_seen] != head_of(value)) observe(segment.family);
  }
}

bool ObservedStrides::add_requirements(ir::Graph& graph) const {
  const Node* first = graph.param()->next();
  for (Value* input : graph.inputs()) {
    if (observed_.contains(input->id())) require_strides(graph, input);
  }
  return graph.param()->next() != first;
}

}  // namespace tenfuse::passes
