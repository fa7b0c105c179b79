#include "io/onnx/translate.h"

#include <unordered_set>

#include "io/onnx/node.h"

namespace tenfuse::io::onnx {
namespace {

/// A long name counts as several, since each use of it reads it all.
std::size_t cost_of(std::string_view name) {
  constexpr std::size_t kUsualLength = 256;
  return 1 + name.size() / kUsualLength;
}

std::size_t length_of(const AttributeProto& attribute) {
  const auto length = []<typename Form>(const Form& form) -> std::size_t {
    if constexpr (std::ranges::sized_range<Form>) return form.size();
    return 0;
  };
  return std::visit(length, attribute.value);
}

/// The names of one graph. A subgraph also sees those around it, and a function's body does not.
class Scope : public Surroundings {
 public:
  /// `arguments` are the attributes of the function's call that it lies in.
  Scope(Translation& translation, Scope* outer, const Attributes& arguments, std::int64_t opset, int depth)
      : translation_(translation), outer_(outer), arguments_(arguments), opset_(opset), depth_(depth) {
    if (depth > kMaxOnnxDepth) fail("subgraphs and functions nest at most {} deep", kMaxOnnxDepth);
  }

  /// A function's call may leave out its last operands.
  Arrays add(const GraphProto& graph, const Arrays& operands, bool is_call = false) {
    for (const ValueInfoProto& input : graph.inputs) count(cost_of(input.name));
    for (const TensorProto& tensor : graph.initializers) {
      count(cost_of(tensor.name));
      initializers_[tensor.name] = &tensor;
    }
    const std::vector<const ValueInfoProto*> inputs = free_inputs(graph);
    if (operands.size() > inputs.size() || (operands.size() < inputs.size() && !is_call))
      fail("its graph takes {} inputs, and gets {}", inputs.size(), operands.size());
    for (std::size_t k = 0; k < inputs.size(); ++k)
      values_[inputs[k]->name] = k < operands.size() ? operands[k] : Array();
    for (const NodeProto& node : graph.nodes) add(node);
    Arrays outputs;
    for (const ValueInfoProto& output : graph.outputs) outputs.push_back(look_up(output.name));
    return outputs;
  }

  Array read(const TensorProto& tensor) override {
    return translation_.builder.constant(translation_.tensors.read(tensor), printable(tensor.name),
                                         is_nibble(tensor.data_type));
  }

  Arrays run(const GraphProto& subgraph, const Arrays& operands) override {
    Arrays results = Scope(translation_, this, arguments_, opset_, depth_ + 1).add(subgraph, operands);
    translation_.builder.set_place(translation_.path, label_);
    return results;
  }

 private:
  void count(std::size_t items) {
    translation_.work += static_cast<std::int64_t>(items);
    if (translation_.work > kMaxOnnxValues)
      fail("with its functions inlined, the model has more than {} nodes, attributes and names", kMaxOnnxValues);
  }

  Array look_up(std::string_view name) {
    count(cost_of(name));
    if (name.empty()) return {};
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (const auto found = initializers_.find(name); found != initializers_.end())
      return values_[name] = read(*found->second);
    if (outer_ == nullptr) fail("'{}' is no input, initializer or output of an earlier node", printable(name));
    return outer_->look_up(name);
  }

  Attributes attributes_of(const NodeProto& node) {
    Attributes attributes;
    for (const AttributeProto& attribute : node.attributes) {
      count(cost_of(attribute.reference) + cost_of(attribute.name));
      if (attribute.reference.empty()) {
        attributes[attribute.name] = &attribute;
      } else if (const auto given = arguments_.find(attribute.reference); given != arguments_.end()) {
        attributes[attribute.name] = given->second;
      }
    }
    return attributes;
  }

  void add(const NodeProto& node) {
    label_ = label_of(node);
    translation_.builder.set_place(translation_.path, label_);
    const Place place = translation_.builder.place();
    try {
      const Arrays results = results_of(node);
      for (std::size_t k = 0; k < node.outputs.size(); ++k) {
        count(cost_of(node.outputs[k]));
        if (node.outputs[k].empty()) continue;
        if (k >= results.size() || !results[k])
          fail("output {} ('{}') is not supported", k, printable(node.outputs[k]));
        values_[node.outputs[k]] = results[k];
      }
    } catch (const Error& error) {
      if (error.place().known()) throw;
      throw error.at(place);
    }
  }

  Arrays results_of(const NodeProto& node) {
    Arrays inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(look_up(name));
    Attributes attributes = attributes_of(node);
    const std::string op = node.op.str();
    count(cost_of(op));
    if (const auto meaning = meanings().all().find(op); meaning != meanings().all().end()) {
      if (node.op.domain.empty() && opset_ < 1) fail("the ONNX file is damaged or cut short: it states no opset");
      for (const auto& [name, attribute] : attributes) count(length_of(*attribute));
      Node use(node, std::move(inputs), std::move(attributes), opset_, translation_.builder, *this);
      Results results = meaning->second(use);
      use.refuse_what_is_unread();
      return std::move(results.outputs);
    }
    const auto found = translation_.functions.find(op);
    if (found == translation_.functions.end()) fail("tenfuse lacks the op {}", printable(op));
    const FunctionProto& function = *found->second;
    for (const AttributeProto& usual : function.defaults) {
      count(cost_of(usual.name));
      attributes.emplace(usual.name, &usual);
    }
    return Scope(translation_, nullptr, attributes, function.opset != 0 ? function.opset : opset_, depth_ + 1)
        .add(function.body, inputs, true);
  }

  Translation& translation_;
  Scope* outer_;
  const Attributes& arguments_;
  std::int64_t opset_;
  int depth_;
  /// Of the node that is being added.
  std::string label_;
  std::unordered_map<std::string_view, Array> values_;
  /// They are read when they are first used.
  std::unordered_map<std::string_view, const TensorProto*> initializers_;
};

}  // namespace

std::vector<const ValueInfoProto*> free_inputs(const GraphProto& graph) {
  std::unordered_set<std::string_view> initialized;
  for (const TensorProto& tensor : graph.initializers) initialized.insert(tensor.name);
  std::vector<const ValueInfoProto*> inputs;
  for (const ValueInfoProto& input : graph.inputs) {
    if (!initialized.contains(input.name)) inputs.push_back(&input);
  }
  return inputs;
}

Arrays translate(const ModelProto& model, const Arrays& operands, Translation& translation) {
  const Attributes none;
  return Scope(translation, nullptr, none, model.opset, 0).add(model.graph, operands);
}

}  // namespace tenfuse::io::onnx
