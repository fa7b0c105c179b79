#pragma once

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

/// A tree of ops, such as `aten::t(aten::t(x))` or `aten::add|aten::sub(x, y=aten::mm(a, b), alpha)`.
///
/// `*` is any op. A name binds the value in its place, or null where the node leaves that argument out. The pattern may
/// leave out arguments too.
class Pattern {
 public:
  using Bindings = std::vector<std::pair<std::string_view, Value*>>;

  /// `text` must outlive the pattern.
  Pattern(const char* text);

  bool match(const Node& node, Bindings& bindings) const;

 private:
  explicit Pattern(std::string_view& rest);
  void parse(std::string_view& rest);

  std::string_view name_;
  /// Empty for a bare name.
  std::vector<std::string_view> kinds_;
  std::vector<Pattern> arguments_;
};

}  // namespace tenfuse::passes
