#include "passes/prepare/uncertain_copies.h"

#include "core/fail.h"
#include "graph/limits.h"

namespace tenfuse::passes {

void UncertainCopies::note_copy(const Node& node, const Value* base, std::function<Size()> margin) {
  const Member& parent = members_.try_emplace(base, Member{.root = base}).first->second;
  members_[node.output()] = {parent.root, base, std::move(margin), parent.depth + 1, writes_[parent.root].size()};
}

void UncertainCopies::note_write(const Value* base) {
  if (const auto member = members_.find(base); member != members_.end()) writes_[member->second.root].push_back(base);
}

void UncertainCopies::note_read(const Value* base, Emitter& emitter) {
  const auto member = members_.find(base);
  if (member == members_.end()) return;
  const std::vector<const Value*>& writes = writes_[member->second.root];
  for (std::size_t& next = member->second.writes_seen; next < writes.size(); ++next) {
    if (writes[next] != base) assert_apart(writes[next], base, emitter);
  }
}

/// One true copy on the path between the two is enough.
void UncertainCopies::assert_apart(const Value* written, const Value* read, Emitter& emitter) {
  Size widest = 0;
  const Node* copy = nullptr;
  do {
    const Value*& deeper = members_[written].depth > members_[read].depth ? written : read;
    copy = deeper->node();
    if (++steps_ > ir::kMaxNodes) fail_at(copy->place(), "writes to copies make more than {} nodes", ir::kMaxNodes);
    const Size margin = members_[deeper].margin();
    if (margin.is_constant() || provably_lt(0, margin)) return;
    widest = max(widest, margin);
    deeper = members_[deeper].parent;
  } while (written != read);
  const std::string fault =
      fmt::format("at these sizes {} gives a view, through which a write would show; clone its result", copy->kind());
  emitter.assertion(emitter.op("aten::lt", {0, widest}), fault)->set_place_from(*copy);
}

}  // namespace tenfuse::passes
