// The memory plan: allocations that are never live together share a cell of the workspace.
//
//   a = f(x);  b = g(a);  c = h(b)    =>    a and c at workspace + 0, b at workspace + 64

#include <algorithm>
#include <cmath>

#include "lower/draft.h"

namespace tenfuse {
namespace {

/// The workspace as cells, each as large as its largest tenant. This needs no comparison of symbolic sizes.
class Arena {
 public:
  int take(const Size& bytes) {
    // The closest in size; of those, the one that was freed last, which is the likeliest to be in the cache.
    const auto misfit = [&](int cell) {
      return std::abs(std::log((estimate(sizes_[cell]) + 1) / (estimate(bytes) + 1)));
    };
    const auto best =
        std::min_element(free_.rbegin(), free_.rend(), [&](int a, int b) { return misfit(a) < misfit(b); });
    if (best == free_.rend()) {
      sizes_.push_back(bytes);
      return static_cast<int>(sizes_.size()) - 1;
    }
    const int cell = *best;
    free_.erase(std::next(best).base());
    sizes_[cell] = max(sizes_[cell], bytes);
    return cell;
  }

  void give_back(int cell) { free_.push_back(cell); }
  const Sizes& sizes() const { return sizes_; }

 private:
  Sizes sizes_;
  std::vector<int> free_;
};

/// The first and the last step that need a variable. Steps are numbered in order, and a loop's end counts as one.
class Lifetimes {
 public:
  Lifetimes(std::size_t count, std::vector<Step>& steps) : first(count, -1), last(count, -1) { visit(steps); }

  std::vector<int> first;
  std::vector<int> last;
  /// For each step, the variables that it names.
  std::vector<std::vector<Slot*>> uses;

 private:
  void visit(std::vector<Step>& steps) {
    for (Step& step : steps) {
      const int position = static_cast<int>(uses.size());
      uses.emplace_back();
      for (Slot& slot : slots_of(step)) {
        if (slot.kind == Slot::Kind::workspace || slot.kind == Slot::Kind::block) note(slot);
      }
      for (std::vector<Step>& block : blocks_of(step)) visit(block);
      if (!std::holds_alternative<Repeat>(step.form)) continue;
      // What a loop finds there must last through all its iterations.
      const int end = static_cast<int>(uses.size());
      uses.emplace_back();
      for (int inner = position; inner < end; ++inner) {
        for (Slot* slot : uses[inner]) {
          if (first[slot->index] <= position && last[slot->index] < end) note(*slot);
        }
      }
    }
  }

  void note(Slot& slot) {
    last[slot.index] = static_cast<int>(uses.size()) - 1;
    if (first[slot.index] < 0) first[slot.index] = last[slot.index];
    uses.back().push_back(&slot);
  }
};

}  // namespace

void plan_memory(const Sizes& variable_bytes, Plan& plan) {
  const Lifetimes lifetimes(variable_bytes.size(), plan.steps);
  Arena workspace;
  Arena blocks;
  const auto arena_of = [&](const Slot* slot) -> Arena& {
    return slot->kind == Slot::Kind::block ? blocks : workspace;
  };
  std::vector<int> cells(variable_bytes.size(), -1);
  std::vector<bool> is_free(variable_bytes.size());
  std::vector<std::pair<Slot*, int>> places;
  for (int position = 0; position < std::ssize(lifetimes.uses); ++position) {
    for (Slot* slot : lifetimes.uses[position]) {
      if (cells[slot->index] < 0) cells[slot->index] = arena_of(slot).take(variable_bytes[slot->index]);
      places.emplace_back(slot, cells[slot->index]);
    }
    for (const Slot* slot : lifetimes.uses[position]) {
      if (lifetimes.last[slot->index] != position || is_free[slot->index]) continue;
      arena_of(slot).give_back(cells[slot->index]);
      is_free[slot->index] = true;
    }
  }
  for (const auto& [slot, cell] : places) slot->index = cell;
  for (const Size& bytes : workspace.sizes()) plan.add_to_workspace(bytes);
  plan.block_count = static_cast<int>(blocks.sizes().size());
}

}  // namespace tenfuse
