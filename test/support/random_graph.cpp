#include "support/random_graph.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/ir.h"
#include "loops/expr_node.h"
#include "ops/evaluate.h"

namespace tenfuse::test {
namespace {

class Writer {
 public:
  explicit Writer(const RandomGraph& source) : source_(source) {}

  Graph write(bool with_every_result) {
    for (const int input : source_.inputs()) {
      const auto& [type, source, contents] = source_.variables[input];
      const std::string name = "x" + std::to_string(input);
      values_.emplace(input, source == RandomGraph::Source::number ? builder_.scalar_input(name, type.dtype)
                                                                   : builder_.input(name, type));
    }
    std::vector<GraphBuilder::Value> copies;
    for (const RandomGraph::Node& node : source_.nodes) {
      const auto count = static_cast<int>(node.results.size());
      const std::vector<GraphBuilder::Value> arguments = values_of(node.arguments);
      const auto results = node.gives_list ? builder_.unpack(builder_.op(node.kind, arguments), count)
                                           : builder_.op(node.kind, arguments, count);
      for (int k = 0; k < count; ++k) {
        values_.emplace(node.results[k], results[k]);
        if (with_every_result) copies.push_back(builder_.op("aten::clone", {results[k]}));
      }
    }
    std::vector<GraphBuilder::Value> outputs;
    for (const int output : source_.outputs) outputs.push_back(variable(output));
    outputs.insert(outputs.end(), copies.begin(), copies.end());
    return builder_.finish(outputs);
  }

 private:
  GraphBuilder::Value variable(int number) {
    if (!values_.contains(number)) {
      values_.emplace(number, builder_.weight("w" + std::to_string(number), source_.tensor_for(number)));
    }
    return values_.at(number);
  }

  std::vector<GraphBuilder::Value> values_of(const ops::Values& arguments) {
    std::vector<GraphBuilder::Value> values;
    for (const ops::Value& argument : arguments) values.push_back(value_of(argument));
    return values;
  }

  GraphBuilder::Value value_of(const ops::Value& argument) {
    if (const auto* flag = argument.as<bool>()) return *flag;
    if (const auto* size = argument.as<Size>()) return *size;
    if (const auto* number = argument.as<double>()) return *number;
    if (const auto* text = argument.as<std::string>()) return *text;
    if (const auto* list = argument.as<ops::Values>()) return builder_.list(values_of(*list));
    if (argument.is_none()) return std::nullopt;
    return variable(variables_in(argument).front());
  }

  const RandomGraph& source_;
  GraphBuilder builder_;
  std::map<int, GraphBuilder::Value> values_;
};

ir::Values append_zeros(ir::Block& block, const RandomGraph& source) {
  Substitution any_sizes;
  for (const Size& symbol : source.data_sizes) any_sizes.emplace_back(symbol, 1);
  ir::Values zeros;
  for (const int output : source.outputs) {
    TensorType type = source.variables[output].type;
    for (Size& size : type.sizes) size = substitute(size, any_sizes);
    const ir::Values operands = {block.append_constant(ir::Constant::of_ints(type.sizes)),
                                 block.append_constant({Size(ops::code_of(type.dtype))})};
    zeros.push_back(block.append("aten::zeros", operands)->add_output());
  }
  return zeros;
}

void enclose(ir::Graph& graph, const RandomGraph& source) {
  std::vector<ir::Node*> nodes;
  for (ir::Node* node : graph) nodes.push_back(node);
  const std::vector<int> inputs = source.inputs();
  ir::Values operands = {graph.inputs()[std::ranges::find(inputs, source.controller) - inputs.begin()]};
  const bool is_loop = source.control == RandomGraph::Control::loop;
  if (is_loop) {
    operands.push_back(graph.append_constant({true}));
    std::ranges::copy(append_zeros(graph, source), std::back_inserter(operands));
  }
  ir::Node* control = graph.append(is_loop ? ir::kLoop : ir::kIf, operands);
  ir::Block& body = control->add_block();
  for (ir::Node* node : nodes) node->move_before(body.result());
  if (is_loop) {
    body.add_input(ir::Type(ir::Type::Kind::integer));
    body.add_output(operands[1]);
  } else {
    ir::Block& otherwise = control->add_block();
    for (ir::Value* zeros : append_zeros(otherwise, source)) otherwise.add_output(zeros);
  }
  const ir::Type tensor(ir::Type::Kind::tensor);
  for (std::size_t k = 0; k < graph.outputs().size(); ++k) {
    ir::Value* result = graph.outputs()[k];
    body.add_output(
        (is_loop ? body.append("aten::add", {body.add_input(tensor), result}) : body.append("aten::clone", {result}))
            ->add_output());
    graph.result()->set_input(k, control->add_output(tensor));
  }
}

}  // namespace

std::vector<int> variables_in(const ops::Value& argument) {
  if (const auto* tensor = argument.as<ops::TensorValue>()) return {std::stoi(tensor->buffer.name())};
  if (const auto* number = argument.as<Expr>()) return {std::stoi((*number)->buffer.name())};
  std::vector<int> variables;
  if (const auto* list = argument.as<ops::Values>()) {
    for (const ops::Value& item : *list) std::ranges::copy(variables_in(item), std::back_inserter(variables));
  }
  return variables;
}

ops::TensorValue RandomGraph::operand(int variable) const {
  return ops::placeholder(variables[variable].type, std::to_string(variable));
}

Shape RandomGraph::shape_of(const Sizes& symbolic) const {
  Shape shape;
  for (const Size& size : symbolic) shape.push_back(substitute(size, sizes).constant());
  return shape;
}

std::vector<int> RandomGraph::operands() const {
  ops::Values arguments;
  for (const Node& node : nodes) arguments.emplace_back(node.arguments);
  return variables_in(arguments);
}

std::vector<int> RandomGraph::inputs() const {
  const std::vector<int> read = operands();
  std::set<int> used(read.begin(), read.end());
  used.insert(outputs.begin(), outputs.end());
  if (!sizes.empty()) used.insert(0);
  if (control != Control::none) used.insert(controller);
  std::erase_if(used, [&](int variable) { return variables[variable].source > Source::number; });
  return {used.begin(), used.end()};
}

Graph RandomGraph::graph() const {
  Graph whole = Writer(*this).write(false);
  if (control != Control::none) enclose(ir_of(whole), *this);
  return whole;
}

Graph RandomGraph::graph_with_every_result() const { return Writer(*this).write(true); }

Tensor RandomGraph::tensor_for(int variable) const {
  const auto& [type, source, contents] = variables[variable];
  Random random(mix(seed, variable));
  const Tensor tensor = guarded_tensor(type.dtype, shape_of(type.sizes), shape_of(type.strides), random.percent(80));
  fill(tensor, contents, random);
  return type.quantization ? tensor.quantized(*type.quantization) : tensor;
}

std::vector<Tensor> RandomGraph::input_tensors() const {
  std::vector<Tensor> tensors;
  for (const int input : inputs()) tensors.push_back(tensor_for(input));
  return tensors;
}

}  // namespace tenfuse::test
