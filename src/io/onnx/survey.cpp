#include "io/onnx/survey.h"

#include <algorithm>
#include <set>

#include "graph/limits.h"
#include "io/onnx/node.h"
#include "io/onnx/tensors.h"

namespace tenfuse::io::onnx {
namespace {

bool takes_nibbles(const NodeProto& node) {
  return node.op.type == "DequantizeLinear" || node.op.type == "GatherBlockQuantized";
}

class Surveyor {
 public:
  explicit Surveyor(const Functions& functions) : functions_(functions) {}

  void run(const ModelProto& model) {
    check_opset(model.opset);
    visit(model.graph, 0);
    if (lacks_.empty()) return;
    constexpr std::size_t kMostLines = 50;
    std::string lines;
    std::size_t count = 0;
    for (const auto& [what, lack] : lacks_) {
      if (count++ >= kMostLines) continue;
      lines += fmt::format("\n{}: {}", lack.first_user, what);
      if (lack.uses > 1) lines += fmt::format(" ({} uses)", lack.uses);
    }
    if (count > kMostLines) lines += fmt::format("\nand {} more", count - kMostLines);
    fail("the model uses what tenfuse lacks (docs/onnx.md lists what it has):{}", lines);
  }

 private:
  struct Lack {
    std::string first_user;
    std::int64_t uses = 0;
  };

  static void check_opset(std::int64_t opset) {
    if (opset > kNewestOpset) fail("the model has opset {}, and tenfuse reads those up to {}", opset, kNewestOpset);
  }

  void note(const std::string& what, const std::string& user) {
    ++lacks_.try_emplace(what, Lack{user}).first->second.uses;
  }

  void check_type(std::int64_t data_type, const NodeProto& user) {
    if (!find_dtype(data_type)) note("the dtype " + name_of_data_type(data_type), label_of(user));
  }

  void check_ports(const std::vector<ValueInfoProto>& ports, std::string_view kind) {
    for (const ValueInfoProto& port : ports) {
      const auto user = [&] { return fmt::format("{} '{}'", kind, printable(port.name)); };
      if (port.is_container) note("sequences, maps and optionals", user());
      if (port.data_type != 0 && !find_dtype(port.data_type) && !odd_initializers_.contains(port.name))
        note("the dtype " + name_of_data_type(port.data_type), user());
    }
  }

  /// Returns the nodes that it stands for, with those of its subgraphs and calls.
  std::int64_t visit(const GraphProto& graph, int depth) {
    if (depth > kMaxOnnxDepth) fail("subgraphs and functions nest at most {} deep", kMaxOnnxDepth);
    if (graph.has_sparse_initializers) note("sparse tensors", "an initializer");
    for (const TensorProto& tensor : graph.initializers) {
      if (!find_dtype(tensor.data_type)) odd_initializers_[tensor.name] = tensor.data_type;
    }
    check_ports(graph.inputs, "input");
    check_ports(graph.outputs, "output");
    std::int64_t nodes = 0;
    for (const NodeProto& node : graph.nodes) {
      nodes += visit(node, depth);
      if (nodes > ir::kMaxNodes) fail("with its functions inlined, the model has more than {} nodes", ir::kMaxNodes);
    }
    return nodes;
  }

  std::int64_t visit(const NodeProto& node, int depth) {
    std::int64_t nodes = 1;
    for (const std::string_view input : node.inputs) {
      const auto odd = odd_initializers_.find(input);
      if (odd != odd_initializers_.end() && !(is_nibble(odd->second) && takes_nibbles(node)))
        check_type(odd->second, node);
    }
    for (const AttributeProto& attribute : node.attributes) {
      // A loop's body may be read twice.
      if (const auto* subgraph = attribute.message<GraphProto>())
        nodes += visit(*subgraph, depth + 1) * (node.op.type == "Loop" ? 2 : 1);
      if (const auto* tensor = attribute.message<TensorProto>()) check_type(tensor->data_type, node);
      const auto* code = std::get_if<std::int64_t>(&attribute.value);
      const bool is_dtype = attribute.name == "to" || attribute.name == "dtype" || attribute.name == "output_dtype";
      if (code != nullptr && *code != 0 && is_dtype && node.op.domain.empty()) check_type(*code, node);
    }
    const std::string op = node.op.str();
    if (meanings().all().contains(op)) return nodes;
    const auto function = functions_.find(op);
    if (function != functions_.end()) return nodes + visit(*function->second, depth + 1);
    note("the op " + printable(op), label_of(node));
    return nodes;
  }

  std::int64_t visit(const FunctionProto& function, int depth) {
    const auto [known, is_new] = function_nodes_.try_emplace(&function);
    if (is_new) {
      check_opset(function.opset);
      known->second = visit(function.body, depth);
    }
    if (!known->second) fail("the function {} calls itself", printable(function.name.str()));
    return *known->second;
  }

  const Functions& functions_;
  std::map<std::string, Lack> lacks_;
  /// The data types of those that have no dtype of ours.
  std::map<std::string_view, std::int64_t> odd_initializers_;
  /// Nothing while it is being visited.
  std::map<const FunctionProto*, std::optional<std::int64_t>> function_nodes_;
};

}  // namespace

std::string label_of(const NodeProto& node) {
  const std::string_view name = node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return fmt::format("{} '{}'", printable(node.op.type), printable(name));
}

void survey(const ModelProto& model, const Functions& functions) { Surveyor(functions).run(model); }

}  // namespace tenfuse::io::onnx
