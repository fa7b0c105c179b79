// Computes the operands of a cat or a pad inside it, so that it need not copy them.
//
//   a[i] = f(i);  b[i] = g(i)               =>    y[i] = f(i)
//   y[i] = i < 4 ? a[i] : b[i - 4]                y[4 + i] = g(i)

#include <algorithm>
#include <unordered_set>

#include "lower/fuse/group.h"

namespace tenfuse {
namespace {

class SlicePlacer {
 public:
  SlicePlacer(NestProgram& program, const std::vector<Group>& groups) : program_(program), groups_(groups) {
    for (const Group& group : groups) {
      for (const Member& member : group.members) {
        ++tenants_[program.allocation_of(member.nest->buffer)];
        if (member.nest->role == Nest::Role::ordinary && !member.nest->constant) movable_.insert(member.nest->buffer);
        // An external routine is promised its own strides.
        if (member.nest->definition.is<Routine>()) movable_.erase(member.nest->buffer);
      }
    }
  }

  /// Consumers first, so that a cat has its own place before its operands are put in it.
  void run() {
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
      const Nest& nest = group->first();
      if (group->members.size() != 1 || !nest.is_pointwise() || !movable_.contains(nest.buffer)) continue;
      if (nest.value()->op == Op::cases) visit(nest, nest.value(), Sizes(nest.buffer.rank()), nest.buffer.sizes());
    }
  }

 private:
  /// `value` fills the elements from `begin` to `end`.
  void visit(const Nest& whole, const Expr& value, Sizes begin, Sizes end) {
    const Sizes& axes = whole.definition.axes;
    if (value->op == Op::load) return place(whole, value, begin, end);
    if (value->op != Op::cases) return;
    // The position is an axis, or an axis less a padding.
    const auto found = std::ranges::find_if(axes, [&](const Size& axis) { return mentions(value->indices[0], axis); });
    if (found == axes.end()) return;
    const Size shift = *found - value->indices[0];
    const auto is_fixed = [&](const Size& size) {
      return !has_opaque(size) && std::ranges::none_of(axes, [&](const Size& axis) { return mentions(size, axis); });
    };
    if (!is_fixed(shift) || !std::all_of(value->indices.begin() + 1, value->indices.end(), is_fixed)) return;
    const auto axis = found - axes.begin();
    const Size low = begin[axis];
    const Size high = end[axis];
    for (std::size_t k = 0; k < value->operands.size(); ++k) {
      begin[axis] = k == 0 ? low : max(low, value->indices[k] + shift);
      end[axis] = k + 1 == value->operands.size() ? high : min(high, value->indices[k + 1] + shift);
      visit(whole, value->operands[k], begin, end);
    }
  }

  void place(const Nest& whole, const Expr& load, const Sizes& begin, const Sizes& end) {
    const Buffer& part = load->buffer;
    const int allocation = program_.allocation_of(part);
    if (!movable_.contains(part) || tenants_[allocation] != 1 ||
        program_.allocations[allocation].slot.kind != Slot::Kind::workspace || part.rank() != whole.buffer.rank()) {
      return;
    }
    const Sizes& strides = program_.strides_of(whole.buffer);
    for (int axis = 0; axis < part.rank(); ++axis) {
      const Size& size = part.sizes()[axis];
      if (end[axis] - begin[axis] != size) return;
      if (size == 1) continue;
      if (load->indices[axis] != whole.definition.axes[axis] - begin[axis]) return;
      // Its vectors must stay contiguous.
      if ((program_.strides_of(part)[axis] == 1) != (strides[axis] == 1)) return;
    }
    program_.placements[part] = {program_.allocation_of(whole.buffer), strides,
                                 program_.address_of(whole.buffer, begin)};
    ++tenants_[program_.allocation_of(whole.buffer)];
  }

  NestProgram& program_;
  const std::vector<Group>& groups_;
  std::unordered_map<int, int> tenants_;
  std::unordered_set<Buffer, BufferHash> movable_;
};

}  // namespace

void place_in_slices(NestProgram& program, const std::vector<Group>& groups) { SlicePlacer(program, groups).run(); }

}  // namespace tenfuse
