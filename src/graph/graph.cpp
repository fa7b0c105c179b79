#include "core/fail.h"
#include "graph/annotation.h"
#include "graph/names.h"

namespace tenfuse {
namespace {

std::optional<std::string> key_of(const ir::Node& node) {
  if (node.is(ir::kGetAttr)) return ir::weight_key(node.output());
  const auto* missing = node.is(ir::kConstant) ? node.output()->constant()->as<ir::MissingTensor>() : nullptr;
  return missing ? std::optional(missing->key) : std::nullopt;
}

/// A module's attribute may be a Python scalar, which a file holds as a 0-d tensor.
ir::Constant weight_as(const ir::Type& type, const Tensor& weight) {
  using enum ir::Type::Kind;
  if (!weight.sizes().empty()) return {weight};
  if (type.is(boolean)) return {weight.at(0) != 0};
  if (type.is(floating)) return {weight.at(0)};
  if (type.is(integer) && weight.dtype() == DType::int64) return {Size(*weight.data_as<std::int64_t>())};
  return {weight};
}

}  // namespace

Graph::Graph() : ir_(std::make_unique<ir::Graph>()) {}
Graph::Graph(const Graph& other) : ir_(other.ir_->clone()) {}
Graph::Graph(Graph&& other) noexcept = default;
Graph::~Graph() = default;

Graph& Graph::operator=(Graph other) noexcept {
  ir_.swap(other.ir_);
  return *this;
}

std::vector<std::string> Graph::input_names() const {
  std::vector<std::string> names;
  for (const ir::Value* input : ir_->inputs()) names.push_back(input->name());
  return names;
}

std::vector<std::optional<TensorType>> Graph::input_types() const {
  std::vector<std::optional<TensorType>> types;
  for (const ir::Value* input : ir_->inputs()) {
    types.push_back(input->tensor() ? std::optional(*input->tensor()) : std::nullopt);
  }
  return types;
}

NamedTensors Graph::weights(const PrintOptions& options) const {
  NamedTensors weights;
  for (const auto& [node, key] : ir::large_constants(*ir_, options.max_elements)) {
    weights.emplace(key, *node->output()->constant()->as<Tensor>());
  }
  return weights;
}

std::vector<std::string> Graph::unbound_keys() const {
  std::vector<std::string> keys;
  ir::for_each_node(*ir_, [&](const ir::Node* node) {
    if (auto key = key_of(*node)) keys.push_back(*std::move(key));
  });
  return keys;
}

bool Graph::bind_weights(const NamedTensors& weights) {
  if (weights.empty()) return false;
  bool changed = false;
  ir::for_each_node(*ir_, [&](ir::Node* node) {
    const std::optional<std::string> key = key_of(*node);
    const auto weight = key ? weights.find(*key) : weights.end();
    if (weight == weights.end()) return;
    ir::Value* old = node->output();
    ir::Constant value = weight_as(old->type(), weight->second);
    if (value.as<Tensor>() && !ir::admits(old->type(), weight->second.type())) {
      fail_at(node->place(), "weight '{}': expected {}, found {}", *key, old->type().str(),
              weight->second.type().str());
    }
    ir::Value* constant = node->owner().insert_constant(node, std::move(value));
    constant->set_name(old->name());
    constant->node()->set_attribute("key", {*key});
    constant->node()->set_place_from(*node);
    old->replace_uses_with(constant);
    node->destroy();
    changed = true;
  });
  return changed;
}

}  // namespace tenfuse
