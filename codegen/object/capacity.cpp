#include "codegen/object/capacity.h"

#include <algorithm>

#include "codegen/size_program.h"
#include "loops/nest/bounds.h"

namespace tenfuse::codegen {

Sizes room_for(const Plan& plan, Sizes sizes) {
  for (Size& size : sizes) {
    Substitution narrowed;
    Substitution largest;
    Sizes vars;
    for (const Size& symbol : symbols_in({size})) {
      if (std::ranges::count(plan.bound_symbols, symbol) == 0) continue;
      const Size& capacity = plan.symbols.back();
      const auto [low, high] = interval_of(symbol);
      const Size most = high == Size::kUnbounded ? capacity : min(capacity, high);
      vars.push_back(Size::symbol(symbol.name(), low == -Size::kUnbounded ? -capacity : low, most + 1));
      narrowed.emplace_back(symbol, vars.back());
      largest.emplace_back(symbol, most);
    }
    if (vars.empty()) continue;
    // Either is safe, since each call checks what it needs.
    const auto bound = bound_of(substitute(size, narrowed), vars, Extreme::highest);
    size = max(bound ? *bound : substitute(size, largest), 0);
  }
  return sizes;
}

Plan with_capacity(Plan plan) {
  std::string name = "capacity";
  while (std::ranges::count(plan.symbols, name, &Size::name) != 0) name += '_';
  plan.symbols.push_back(Size::symbol(name));
  const auto require = [](const Size& needed, const Size& room) {
    return Step{Require{{room - needed, std::string(kCapacityFault)}}};
  };

  Sizes block_bytes(std::exchange(plan.block_count, 0));
  const int first_block = static_cast<int>(plan.workspace_offsets.size());
  for_each_step(plan.steps, [&](Step& step) {
    if (const auto* reserve = std::get_if<Reserve>(&step.form)) {
      const Size room = room_for(plan, {reserve->bytes})[0];
      block_bytes[reserve->slot.index] = max(block_bytes[reserve->slot.index], room);
      step = require(reserve->bytes, room);
    }
    for (Slot& slot : slots_of(step)) {
      if (slot.kind == Slot::Kind::block) slot = {Slot::Kind::workspace, first_block + slot.index};
    }
  });
  for (const Size& bytes : block_bytes) plan.add_to_workspace(bytes);

  std::vector<Step> checks;
  for (const TensorType& output : plan.outputs) {
    for (const Size& size : output.sizes) {
      if (const Size room = room_for(plan, {size})[0]; room != size) checks.push_back(require(size, room));
    }
  }
  const auto sizing =
      std::ranges::find_if(plan.steps, [](const Step& x) { return std::holds_alternative<SizeOutputs>(x.form); });
  // After it, so that a caller who is refused learns the sizes.
  if (sizing != plan.steps.end()) plan.steps.insert(sizing + 1, checks.begin(), checks.end());
  return plan;
}

bool has_capacity(const Plan& plan) {
  bool found = false;
  for_each_step(plan.steps, [&](const Step& step) {
    const auto* require = std::get_if<Require>(&step.form);
    found |= require != nullptr && require->guard.message == kCapacityFault;
  });
  return found;
}

}  // namespace tenfuse::codegen
