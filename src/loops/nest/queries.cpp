// Making a LoopNest, and looking at it.

#include <algorithm>

#include "loops/nest/nest.h"
#include "loops/print.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

void find_stores(const Stmt& stmt, const Buffer& buffer, std::vector<Loop> around,
                 std::vector<std::vector<Loop>>& found) {
  const auto* store = as<Store>(stmt);
  const auto* call = as<Call>(stmt);
  if ((store != nullptr && store->buffer == buffer) || (call != nullptr && call->buffers.front() == buffer)) {
    found.push_back(around);
  }
  if (as<For>(stmt) != nullptr) around.push_back(handle_of(stmt));
  for_each_child(stmt, [&](const Stmt& child) { find_stores(child, buffer, around, found); });
}

}  // namespace

LoopNest::LoopNest(std::vector<Buffer> outputs) : nest_(std::make_shared<LoopTree>(std::move(outputs))) {}

const std::vector<Buffer>& LoopNest::outputs() const { return nest_->outputs(); }

std::string LoopNest::str() const {
  const bool is_automatic = nest_->schedule == LoopTree::Schedule::automatic;
  return (is_automatic ? "// Before auto_schedule; show prints what it makes.\n" : "") +
         to_string(nest_->peeled().closed());
}

std::vector<std::vector<Loop>> LoopNest::loops_of_stores(const Buffer& buffer) const {
  std::vector<std::vector<Loop>> found;
  find_stores(nest_->peeled().root(), buffer, {}, found);
  return found;
}

std::vector<Loop> LoopNest::loops_of(const Buffer& buffer) const {
  const std::vector<std::vector<Loop>> found = loops_of_stores(buffer);
  if (found.empty()) fail("the nest does not write {}", name_of(buffer));
  return *std::ranges::max_element(found, {}, [](const std::vector<Loop>& loops) { return loops.size(); });
}

std::vector<Loop> LoopNest::loops() const {
  std::vector<Loop> loops;
  for_each_stmt(nest_->peeled().root(), [&](const Stmt& stmt) {
    if (as<For>(stmt) != nullptr) loops.push_back(handle_of(stmt));
  });
  return loops;
}

Size LoopNest::extent(const Loop& loop) const { return nest_->peeled().find(loop).extent(); }

}  // namespace tenfuse
