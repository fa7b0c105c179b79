#include "passes/rewrite/pattern.h"

#include "core/fail.h"

namespace tenfuse::passes {
namespace {

bool accept(std::string_view& rest, char token) {
  if (!rest.starts_with(token)) return false;
  rest.remove_prefix(std::min(rest.find_first_not_of(' ', 1), rest.size()));
  return true;
}

std::string_view take_word(std::string_view& rest) {
  const std::string_view word = rest.substr(0, rest.find_first_of("=|(,)"));
  ensure(!word.empty(), "malformed pattern");
  rest.remove_prefix(word.size());
  return word;
}

}  // namespace

Pattern::Pattern(const char* text) {
  std::string_view rest = text;
  parse(rest);
  ensure(rest.empty(), "malformed pattern");
}

Pattern::Pattern(std::string_view& rest) { parse(rest); }

void Pattern::parse(std::string_view& rest) {
  std::string_view word = take_word(rest);
  if (word != "*" && word.find("::") == std::string_view::npos) {
    name_ = word;
    if (!accept(rest, '=')) return;
    word = take_word(rest);
  }
  for (kinds_.push_back(word); accept(rest, '|');) kinds_.push_back(take_word(rest));
  if (!accept(rest, '(')) return;
  do {
    arguments_.push_back(Pattern(rest));
  } while (accept(rest, ','));
  ensure(accept(rest, ')'), "malformed pattern");
}

bool Pattern::match(const Node& node, Bindings& bindings) const {
  if (kinds_[0] != "*" && std::ranges::find(kinds_, node.kind()) == kinds_.end()) return false;
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const Pattern& argument = arguments_[i];
    Value* input = i < node.inputs().size() ? node.input(i) : nullptr;
    // No op of a pattern is without its first argument.
    if (!input && (i == 0 || !argument.kinds_.empty())) return false;
    if (!argument.kinds_.empty() && !argument.match(*input->node(), bindings)) return false;
    if (!argument.name_.empty()) bindings.emplace_back(argument.name_, input);
  }
  return true;
}

}  // namespace tenfuse::passes
