#include "passes/optimize/fold_constants.h"

#include <cstring>

#include "graph/annotation.h"
#include "ops/reference.h"
#include "passes/prepare/specialize.h"
#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {
namespace {

constexpr std::int64_t kFoldedElements = 64;

bool is_small(const TensorType& type) {
  const auto is_short = [](const Size& size) { return size.is_constant() && size.constant() <= kFoldedElements; };
  // An expanded tensor is better left a view, and its elements may not be written one by one.
  const auto is_short_stride = [&](const Size& stride) { return is_short(stride) && stride != 0; };
  return std::ranges::all_of(type.sizes, is_short) && std::ranges::all_of(type.strides, is_short_stride) &&
         is_short(product(type.sizes));
}

bool is_small_constant(const Value* value) {
  if (const ir::Constant* constant = value->constant()) {
    const Size* size = constant->as<Size>();
    if (const auto sizes = constant->as_ints()) return std::ranges::all_of(*sizes, &Size::is_constant);
    if (const Tensor* tensor = constant->as<Tensor>()) return tensor->numel() <= kFoldedElements;
    return (!size || size->is_constant()) && !constant->as<ir::MissingTensor>();
  }
  const auto is_element = [](const Value* element) { return element->constant() && is_small_constant(element); };
  return value->node()->is(ir::kListConstruct) && std::ranges::all_of(value->node()->inputs(), is_element);
}

Value* copy_into(ir::Graph& graph, const Value* value) {
  const Node& node = *value->node();
  Values inputs;
  for (const Value* input : node.inputs()) inputs.push_back(copy_into(graph, input));
  Node* copy = graph.append(node.kind(), std::move(inputs));
  for (const ir::Attribute& attribute : node.attributes()) copy->set_attribute(attribute.name, attribute.value);
  return copy->add_output(value->type());
}

/// The strides of a result decide those of what is computed from it, so a slice keeps its gaps.
Tensor with_strides(const Tensor& values, const Sizes& strides) {
  Shape shape;
  for (const Size& stride : strides) shape.push_back(stride.constant());
  if (shape == values.strides()) return values;
  const Tensor result = Tensor::empty(values.dtype(), values.sizes(), shape);
  // The gaps go into an object file too.
  std::memset(result.data(), 0, result.span_bytes());
  result.copy_from(values);
  return values.quantization() ? result.quantized(*values.quantization()) : result;
}

bool fold_op(Rewriter& r) {
  const Node& node = r.node();
  if (node.outputs().size() != 1 || !std::ranges::all_of(node.inputs(), is_small_constant) || !node.blocks().empty())
    return false;
  const TensorType* type = r.tensor(r.result());
  if (!type || !is_small(*type) || !is_pure(node, r.table()) || !r.is_unchanging(r.result())) return false;
  if (!std::ranges::all_of(node.inputs(), [&](const Value* input) { return r.is_unchanging(input); })) return false;
  // A number in a 0-d tensor promotes as no folded constant would.
  const std::optional<ops::Evaluation> evaluation = r.inference().evaluate(node);
  if (!evaluation || evaluation->results[0].as<ops::TensorValue>()->is_number) return false;

  const std::optional<Tensor> values = run_alone(r.result(), r.table());
  if (!values) return false;
  Value* constant = r.emitter().constant({with_strides(*values, type->strides)});
  if (ir::is_traced_number(constant)) constant->node()->set_attribute("key", {ir::kLiteralKey});
  return r.forward(constant);
}

}  // namespace

std::optional<Tensor> run_alone(const Value* result, const OpTable& table) {
  ir::Graph alone;
  alone.add_output(copy_into(alone, result));
  try {
    return ops::run_reference(ops::program_of(alone, table), {}, MathLibrary::own).at(0);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool fold_small_tensors(Graph& graph, const PassOptions& options) {
  static const Rule kRules[] = {{"*", fold_op}};
  return Rewriter(graph, options).sweep(kRules);
}

bool fold_constants(Graph& graph, const PassOptions& options) {
  std::vector<Error> problems;
  const bool specialized = specialize(ir_of(graph), table_of(options), Splits::keep, problems);
  report(problems);
  if (specialized) dce(graph, options);
  return fold_small_tensors(graph, options) || specialized;
}

}  // namespace tenfuse::passes
