// The memory plan: allocations that are never live together share a cell of the workspace.
//
//   a = f(x);  b = g(a);  c = h(b)    =>    a and c at workspace + 0, b at workspace + 64

#include <algorithm>
#include <cmath>

#include "lower/nest.h"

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

}  // namespace

void plan_memory(const NestProgram& program, const std::vector<std::vector<int>>& allocations,
                 std::vector<Launch>& launches, Plan& plan) {
  std::vector<std::size_t> last_use(program.allocations.size());
  for (std::size_t k = 0; k < allocations.size(); ++k) {
    for (const int allocation : allocations[k]) last_use[allocation] = k;
  }
  Arena arena;
  std::vector<std::optional<Slot>> slots(program.allocations.size());
  const auto assign = [&](const Allocation& allocation) {
    Slot slot = allocation.slot;
    if (slot.kind == Slot::Kind::workspace) slot.index = arena.take(allocation.bytes);
    if (slot.kind == Slot::Kind::prepared) {
      slot.index = static_cast<int>(plan.prepared_bytes.size());
      plan.prepared_bytes.push_back(allocation.bytes.constant());
    }
    if (slot.kind == Slot::Kind::constant) {
      slot.index = static_cast<int>(plan.constants.size());
      plan.constants.push_back(program.constants[allocation.slot.index]);
    }
    return slot;
  };
  for (std::size_t k = 0; k < allocations.size(); ++k) {
    for (const int allocation : allocations[k]) {
      if (!slots[allocation]) slots[allocation] = assign(program.allocations[allocation]);
      launches[k].buffers.push_back(*slots[allocation]);
    }
    for (const int allocation : allocations[k]) {
      if (last_use[allocation] != k || !slots[allocation] || slots[allocation]->kind != Slot::Kind::workspace) continue;
      arena.give_back(slots[allocation]->index);
      slots[allocation].reset();
    }
  }
  for (const Size& bytes : arena.sizes()) plan.add_to_workspace(bytes);
}

}  // namespace tenfuse
