#pragma once

#include <unordered_map>
#include <variant>

#include "io/pt2/archive.h"
#include "tenfuse/import.h"

namespace tenfuse::io::pt2 {

/// Hands the nodes of one exported graph to the importer.
class NodeReader {
 public:
  NodeReader(Importer& importer, Archive& archive, Json graph)
      : importer_(importer), archive_(archive), graph_(graph) {}

  void bind(const std::string& name, Importer::Value value) { scope_.insert_or_assign(name, std::move(value)); }
  /// The weight is loaded at its first use.
  void bind_weight(const std::string& name, std::string key) {
    scope_.insert_or_assign(name, WeightKey{std::move(key)});
  }
  Importer::Value look_up(const std::string& name);
  Importer::Value weight(const std::string& key, std::span<const std::string> attributes = {});

  /// These two take an `Argument`.
  Importer::Value read_argument(const Json& argument);
  RecordedType recorded_type(const Json& argument) const;

  void read_nodes();

 private:
  struct WeightKey {
    std::string key;
    /// The way to a tensor inside a subclass.
    std::vector<std::string> attributes;
  };

  /// Whether the node only names a tensor inside a weight.
  bool read_attribute(const Json& json);
  void read_node(const Json& json);
  RecordedType recorded_tensor_named(const std::string& name) const;
  Importer::Values read_subgraph(const Json& graph, const Importer::Values& operands);

  Importer& importer_;
  Archive& archive_;
  Json graph_;
  std::unordered_map<std::string, std::variant<WeightKey, Importer::Value>> scope_;
  std::unordered_map<std::string, Importer::Value> weights_;
};

/// The name in an `Argument` that is a tensor or a symbolic number, or null.
const std::string* name_in(const Json& argument);

}  // namespace tenfuse::io::pt2
