#include "io/pt2/nodes.h"

#include "core/fail.h"
#include "io/pt2/codes.h"

namespace tenfuse::io::pt2 {
namespace {

bool is_symbolic(std::string_view tag) { return tag == "as_sym_int" || tag == "as_sym_float" || tag == "as_sym_bool"; }

}  // namespace

const std::string* name_in(const Json& argument) {
  const Json tagged = argument.alternative();
  if (tagged.key() == "as_tensor") return &tagged["name"].string();
  const auto name = is_symbolic(tagged.key()) ? tagged.find("as_name") : std::nullopt;
  return name ? &name->string() : nullptr;
}

Importer::Value NodeReader::weight(const std::string& key, std::span<const std::string> attributes) {
  std::string path = key;
  for (const std::string& attribute : attributes) path += "." + attribute;
  if (const auto known = weights_.find(path); known != weights_.end()) return known->second;
  const Tensor values = archive_.weight(key, attributes);
  return weights_.emplace(path, importer_.weight(path, values, values)).first->second;
}

Importer::Value NodeReader::look_up(const std::string& name) {
  const auto found = scope_.find(name);
  if (found == scope_.end()) fail("damaged: '{}' is used before it is defined", name);
  const auto* stored = std::get_if<WeightKey>(&found->second);
  return stored != nullptr ? weight(stored->key, stored->attributes) : std::get<Importer::Value>(found->second);
}

Importer::Value NodeReader::read_argument(const Json& argument) {
  const Json tagged = argument.alternative();
  const std::string_view tag = tagged.key();
  if (tag == "as_tensor") return look_up(tagged["name"].string());
  if (tag == "as_name") return look_up(tagged.string());
  if (is_symbolic(tag) || tag == "as_optional_tensor") return read_argument(tagged);
  if (auto scalar = scalar_of(tag, tagged)) return *scalar;
  if (!tag.ends_with('s')) fail("tenfuse has no arguments of the kind '{}'", tag);
  const std::string_view element_tag = tag.substr(0, tag.size() - 1);
  Importer::Values elements;
  for (const Json& element : tagged.elements()) {
    const auto scalar = scalar_of(element_tag, element);
    elements.push_back(scalar                ? *scalar
                       : tag == "as_tensors" ? look_up(element["name"].string())
                                             : read_argument(element));
  }
  return importer_.list(elements);
}

RecordedType NodeReader::recorded_tensor_named(const std::string& name) const {
  const auto meta = graph_["tensor_values"].find(name);
  return meta ? recorded_tensor(*meta) : RecordedType();
}

RecordedType NodeReader::recorded_type(const Json& argument) const {
  using enum RecordedType::Kind;
  const std::string* name = name_in(argument);
  const std::string_view tag = argument.alternative().key();
  if (name == nullptr) return {};
  if (tag == "as_tensor") return recorded_tensor_named(*name);
  if (tag != "as_sym_int") return {tag == "as_sym_bool" ? boolean : floating};
  return {.kind = integer, .sizes = {recorded_size(graph_["sym_int_values"][*name])}};
}

Importer::Values NodeReader::read_subgraph(const Json& graph, const Importer::Values& operands) {
  NodeReader inner(importer_, archive_, graph);
  const std::vector<Json> inputs = graph["inputs"].elements();
  if (inputs.size() != operands.size())
    fail("damaged: a subgraph has {} values for {}", operands.size(), inputs.size());
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (const std::string* name = name_in(inputs[k])) inner.bind(*name, operands[k]);
  }
  inner.read_nodes();
  Importer::Values results;
  for (const Json& output : graph["outputs"].elements()) results.push_back(inner.read_argument(output));
  return results;
}

bool NodeReader::read_attribute(const Json& json) {
  constexpr std::size_t kMostNesting = 8;
  if (json["target"].string() != "torch.ops.export.access_subclass_inner_tensor.default") return false;
  const std::vector<Json> inputs = json["inputs"].elements();
  const std::vector<Json> outputs = json["outputs"].elements();
  if (inputs.size() != 2 || outputs.size() != 1) return false;
  const auto found = scope_.find(inputs[0]["arg"]["as_tensor"]["name"].string());
  const auto* outer = found == scope_.end() ? nullptr : std::get_if<WeightKey>(&found->second);
  if (outer == nullptr || outer->attributes.size() >= kMostNesting) return false;
  WeightKey inner = *outer;
  inner.attributes.push_back(inputs[1]["arg"]["as_string"].string());
  scope_.insert_or_assign(outputs[0]["as_tensor"]["name"].string(), std::move(inner));
  return true;
}

void NodeReader::read_node(const Json& json) {
  constexpr std::int64_t kPositional = 1;
  const auto trace = json["metadata"].find("stack_trace");
  Importer::Node node{json["target"].string(), trace ? Importer::place_of(trace->string()) : Place()};
  for (const Json& input : json["inputs"].elements()) {
    const auto how = input.find("kind");
    Importer::Argument& argument = node.arguments.emplace_back();
    argument.name = input["name"].string();
    argument.by_keyword = !how || how->integer() != kPositional;
    if (const auto inner = input["arg"].find("as_graph")) {
      argument.subgraph = [this, inner](const auto& operands) { return read_subgraph((*inner)["graph"], operands); };
    } else if (importer_.knows(node.target)) {
      try {
        argument.value = read_argument(input["arg"]);
      } catch (const Error& error) {
        fail_at(node.place, "{}: {}", Importer::kind_of(node.target), error.message());
      }
    }
  }
  const std::vector<Json> outputs = json["outputs"].elements();
  for (const Json& output : outputs) {
    if (const auto list = output.find("as_tensors")) {
      node.returns_list = true;
      for (const Json& element : list->elements())
        node.results.push_back({element["name"].string(), recorded_tensor_named(element["name"].string())});
    } else if (outputs.size() > 1 || !output.find("as_none")) {
      const std::string* name = name_in(output);
      node.results.push_back({name != nullptr ? *name : "", recorded_type(output)});
    }
  }
  const Importer::Values values = importer_.add(node);
  for (std::size_t k = 0; k < std::min(values.size(), node.results.size()); ++k) bind(node.results[k].name, values[k]);
}

void NodeReader::read_nodes() {
  for (const Json& node : graph_["nodes"].elements()) {
    if (!read_attribute(node)) read_node(node);
  }
}

}  // namespace tenfuse::io::pt2
