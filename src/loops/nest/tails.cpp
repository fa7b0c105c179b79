// A tail is cut off as late as can be, so that it has the schedule of the blocks.
//
//   for i.o < 3:                           =>    for i.o < 2:
//     vector for i.i < min(8, 20 - 8 i.o):         vector for i.i < 8:  f(8 i.o + i.i)
//       f(8 i.o + i.i)                           vector for i.t < 4:  f(16 + i.t)

#include <algorithm>

#include "loops/nest/nest.h"
#include "loops/transform.h"

namespace tenfuse {

void LoopTree::peel(const std::string& name) {
  const auto found = std::ranges::find(tails, name, &PendingTail::name);
  const PendingTail tail = std::move(*found);
  tails.erase(found);
  const For outer = find({tail.outer});
  const auto* inner = as<For>(outer.body);
  // With nothing but the inner loop in it, a last block that turns out empty does nothing.
  const bool is_plain =
      tail.blocks - tail.whole == 1 || (inner != nullptr && inner->var.name() == tail.inner &&
                                        provably_le(substitute(inner->extent(), {{outer.var, tail.blocks}}), 0));
  const Size last = Size::symbol(fresh_name(outer, tail.outer + ".last"), tail.whole, tail.blocks);
  Stmt rest = substitute(outer.body, {{outer.var, is_plain ? tail.whole : last}});
  rest = rewrite_loops(rest, tail.inner, [&](const For& loop) { return with_name(loop, tail.name); });
  replace(Loop{tail.outer}, make_block({with_range(outer, 0, tail.whole), is_plain ? rest : make_for(last, rest)}));
}

LoopTree LoopTree::peeled() const {
  LoopTree tree = *this;
  // The innermost first, so that the copies in the outer tails have tails too.
  const auto depth = [&](const PendingTail& tail) { return tree.vars_down_to({tail.outer}).size(); };
  while (!tree.tails.empty()) tree.peel(std::string(std::ranges::max_element(tree.tails, {}, depth)->name));
  return tree;
}

void LoopTree::drop_lost_tails() {
  const std::set<std::string> names = loop_names();
  std::erase_if(tails, [&](const PendingTail& tail) {
    if (!names.contains(tail.outer) || find({tail.outer}).var != Size::symbol(tail.outer, 0, tail.blocks)) return true;
    // The count of whole blocks may depend on a loop that has since been changed, or moved inside.
    Sizes known = vars_down_to({tail.outer});
    known.insert(known.end(), symbols_.begin(), symbols_.end());
    for_each_leaf(tail.blocks, [&](const Size& leaf) { known.push_back(leaf); });
    bool is_lost = false;
    for_each_leaf(tail.whole, [&](const Size& leaf) { is_lost |= std::ranges::count(known, leaf) == 0; });
    return is_lost;
  });
}

}  // namespace tenfuse
