#include "io/pt2/arguments.h"

#include <fmt/format.h>

#include "core/fail.h"

namespace tenfuse::io::pt2 {
namespace {

/// Empty for a sequence, and for a class whose context does not begin with its fields.
std::vector<std::string> keys_of(const Json& branch, const std::optional<Json>& named_tuples) {
  const auto context = branch.find("context");
  if (!context) return {};
  const auto names_in = [](const Json& list) {
    std::vector<std::string> names;
    for (const Json& key : list.elements()) names.push_back(key.is_string() ? key.string() : key.dump());
    return names;
  };
  // A defaultdict's.
  if (!context->is_string()) return names_in((*context)["dict_context"]);
  const std::string& text = context->string();
  if (const auto fields = named_tuples ? named_tuples->find(text) : std::nullopt)
    return names_in((*fields)["field_names"]);
  if (!text.starts_with('[')) return {};
  const JsonDocument keys(text, "the keys of an argument");
  return names_in(text.starts_with("[[") ? keys.root().elements()[0] : keys.root());
}

void add_leaf_names(const Json& tree, const std::optional<Json>& named_tuples, const std::string& path, bool has_key,
                    std::vector<std::string>& names) {
  if (!tree.find("type")) return names.push_back(has_key ? path : "");
  const std::vector<std::string> keys = keys_of(tree, named_tuples);
  const std::vector<Json> children = tree["children_spec"].elements();
  const bool has_keys = keys.size() == children.size();
  // A name is a help, so a huge key need not be copied for every leaf.
  constexpr std::size_t kLongestPath = 200;
  for (std::size_t k = 0; k < children.size(); ++k) {
    const std::string step = has_keys ? keys[k] : std::to_string(k);
    add_leaf_names(children[k], named_tuples, (path.empty() ? step : path + "." + step).substr(0, kLongestPath),
                   has_key || has_keys, names);
  }
}

}  // namespace

ArgumentPaths::ArgumentPaths(const std::string& tree, const std::vector<std::string>& names,
                             std::optional<Json> named_tuples)
    : named_tuples_(named_tuples) {
  if (tree.empty()) return;
  // The format's version, and then the pair (args, kwargs).
  const JsonDocument structure(tree, "the structure of the arguments");
  const std::vector<Json> parts = structure.root().elements();
  const std::vector<Json> pair = parts.size() == 2 ? parts[1]["children_spec"].elements() : std::vector<Json>();
  if (pair.size() != 2) fail("damaged: the arguments are not a pair of positional and keyword ones");
  const std::vector<Json> positional = pair[0]["children_spec"].elements();
  Path path;
  for (std::size_t k = 0; k < positional.size(); ++k) {
    path = {k < names.size() ? names[k] : ""};
    add(positional[k], path);
  }
  path.clear();
  add(pair[1], path);
}

void ArgumentPaths::add(const Json& tree, Path& path) {
  if (!tree.find("type")) {
    // A strict export counts the leaves instead.
    leaves_.emplace(Path{"flat_args", std::to_string(next_leaf_)}, next_leaf_);
    leaves_.insert_or_assign(path, next_leaf_++);
    return;
  }
  const std::vector<std::string> keys = keys_of(tree, named_tuples_);
  const std::vector<Json> children = tree["children_spec"].elements();
  for (std::size_t k = 0; k < children.size(); ++k) {
    path.push_back(keys.size() == children.size() ? keys[k] : std::to_string(k));
    add(children[k], path);
    path.pop_back();
  }
}

std::size_t ArgumentPaths::find(const Path& path) const {
  auto found = leaves_.find(path);
  if (found == leaves_.end() && path.size() > 1) {
    // The parts of `**kwargs` go by their keys, and those of `*args` by "args_0" and so on.
    Path inner(path.begin() + 1, path.end());
    found = leaves_.find(inner);
    inner[0] = path[0] + "_" + path[1];
    if (found == leaves_.end()) found = leaves_.find(inner);
  }
  if (found == leaves_.end()) fail("the graph has no input {}", fmt::join(path, "."));
  return found->second;
}

std::vector<std::string> result_names(const std::string& tree, const std::optional<Json>& named_tuples) {
  std::vector<std::string> names;
  if (tree.empty()) return names;
  const JsonDocument structure(tree, "the structure of the result");
  if (const std::vector<Json> parts = structure.root().elements(); parts.size() == 2)
    add_leaf_names(parts[1], named_tuples, "", false, names);
  return names;
}

}  // namespace tenfuse::io::pt2
