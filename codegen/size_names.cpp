#include "codegen/size_names.h"

#include <fmt/core.h>

#include <algorithm>

namespace tenfuse::codegen {

SizeNames::SizeNames(const Plan& plan) {
  const auto offer = [this](const Size& size, const std::string& otherwise) {
    if (!size.is_symbol()) return;
    const std::string& own = size.name();
    const std::size_t end = std::min(own.find_first_not_of("0123456789", 1), own.size());
    if (own[0] != 's' || end == 1) return;
    if (end == own.size()) names_.emplace(own, otherwise);
    if (end + 1 < own.size() && own[end] == '_') names_.emplace(own, own.substr(end + 1));
  };
  for (const PlanInput& input : plan.inputs) offer(input.symbol.value_or(0), input.name);
  for (const PlanInput& input : plan.inputs) {
    for (std::size_t axis = 0; axis < input.type.sizes.size(); ++axis)
      offer(input.type.sizes[axis], fmt::format("{}.size({})", input.name, axis));
  }
  for (const Size& symbol : plan.symbols) offer(symbol, symbol.name());
}

std::string SizeNames::in(std::string_view text) const {
  constexpr std::string_view kWordCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  std::string result;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::max<std::size_t>(text.find_first_not_of(kWordCharacters), 1));
    const auto found = names_.find(word);
    result += found == names_.end() ? word : found->second;
    text.remove_prefix(word.size());
  }
  return result;
}

}  // namespace tenfuse::codegen
