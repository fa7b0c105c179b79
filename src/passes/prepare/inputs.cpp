#include "passes/prepare/inputs.h"

#include "core/fail.h"
#include "graph/annotation.h"
#include "passes/pipeline.h"

namespace tenfuse {

const Tensor* example_for(const NamedTensors& examples, std::string_view name) {
  auto found = examples.find(name);
  const std::size_t dot = name.find_last_not_of("0123456789");
  if (found == examples.end() && dot != std::string_view::npos && name[dot] == '.')
    found = examples.find(name.substr(0, dot));
  return found == examples.end() ? nullptr : &found->second;
}

namespace passes {
namespace {

ir::Type without_optional(const ir::Type& type) { return type.is(Kind::optional) ? type.elements()[0] : type; }

/// The type that `example` gives to an input: its own for a tensor, and a scalar's for a `Scalar`.
ir::Type type_from(const Tensor& example, const ir::Type& stated) {
  ir::Type type = without_optional(stated);
  if (type.is_tensor() || type.is(Kind::unknown)) return ir::Type::of(example.type());
  if (!type.is(Kind::number)) return type;
  return ir::Type(is_float(example.dtype())     ? Kind::floating
                  : is_integer(example.dtype()) ? Kind::integer
                                                : Kind::boolean);
}

ir::Type loosened(const ir::Type& type, Forget what) {
  if (type.is_tensor()) {
    const ir::PartialTensor old = type.partial();
    if (what == Forget::sizes_and_dtypes) return ir::Type(Kind::tensor);
    return ir::Type::of(ir::PartialTensor{.dtype = old.dtype, .quantized = old.quantized});
  }
  std::vector<ir::Type> elements = type.elements();
  for (ir::Type& element : elements) element = loosened(element, what);
  if (type.is(Kind::list)) return ir::Type::list(elements[0]);
  if (type.is(Kind::optional)) return ir::Type::optional(elements[0]);
  return type.is(Kind::tuple) ? ir::Type::tuple(std::move(elements)) : type;
}

/// Whether an annotation has all that a call needs; strides default to contiguous.
bool is_settled(const ir::Type& type) {
  if (!type.is_tensor()) return !type.is(Kind::unknown) && !type.is(Kind::number) && !type.is(Kind::optional);
  if (type.tensor()) return true;
  const ir::PartialTensor partial = type.partial();
  return partial.dtype && ir::all_known(partial.sizes) && partial.quantized == partial.quantization.has_value();
}

bool settle_attributes(ir::Graph& graph) {
  bool changed = false;
  ir::for_each_node(graph, [&](Node* node) {
    if (!node->is(ir::kGetAttr)) return;
    const ir::Type& type = node->output()->type();
    const bool is_training_flag = type.is(Kind::boolean) && *node->attribute("name")->as<std::string>() == "training";
    const bool is_absent = type.is(Kind::none) || (type.is(Kind::optional) && without_optional(type).is_tensor());
    if (!is_training_flag && !is_absent) return;
    node->output()->replace_uses_with(
        node->owner().insert_constant(node, is_absent ? ir::Constant{} : ir::Constant{false}));
    node->destroy();
    changed = true;
  });
  return changed;
}

}  // namespace

void forget_types(ir::Graph& graph, Forget what) {
  ir::for_each_node(graph, [&](const Node* node) {
    if (node->is(ir::kConstant) || node->is(ir::kGetAttr)) return;
    for (Value* output : node->outputs()) output->set_type(loosened(output->type(), what));
    for (const auto& block : node->blocks()) {
      for (Value* input : block->inputs()) input->set_type(loosened(input->type(), what));
    }
  });
}

bool annotate_input_shapes(Graph& graph, const std::vector<std::optional<Tensor>>& examples) {
  ir::Graph& code = ir_of(graph);
  if (examples.size() != code.inputs().size()) {
    fail("annotate-input-shapes: expected {} examples, one for each input, found {}", code.inputs().size(),
         examples.size());
  }
  bool changed = false;
  bool changed_dtype = false;
  bool changed_sizes = false;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    Value* input = code.inputs()[i];
    const ir::Type type = examples[i] ? type_from(*examples[i], input->type()) : input->type();
    if (type == input->type()) continue;
    const ir::PartialTensor before = input->type().partial();
    const ir::PartialTensor after = type.partial();
    const bool changed_rank = before.sizes && after.sizes && before.sizes->empty() != after.sizes->empty();
    changed_dtype |=
        changed_rank || (before.dtype && (before.dtype != after.dtype || before.quantized != after.quantized));
    changed_sizes |= (before.sizes && before.sizes != after.sizes) ||
                     (before.strides && before.strides != after.strides) ||
                     (before.quantization && before.quantization != after.quantization);
    input->set_type(type);
    changed = true;
  }
  // What a trace recorded for other inputs no longer holds.
  if (changed_dtype || changed_sizes) forget_types(code, changed_dtype ? Forget::sizes_and_dtypes : Forget::sizes);
  return changed;
}

bool annotate_input_shapes(Graph& graph, const NamedTensors& examples) {
  std::vector<std::optional<Tensor>> by_position;
  for (const Value* input : ir_of(graph).inputs()) {
    const Tensor* example = example_for(examples, input->name());
    by_position.push_back(example ? std::optional(*example) : std::nullopt);
  }
  const bool bound = graph.bind_weights(examples);
  return annotate_input_shapes(graph, by_position) || bound;
}

bool remove_unused_self(Graph& graph) {
  const ir::Graph& code = ir_of(graph);
  if (code.inputs().empty() || !code.inputs()[0]->type().is_module() || code.inputs()[0]->is_used()) return false;
  code.param()->remove_output(0);
  return true;
}

bool settle_inputs(Graph& graph, const NamedTensors& examples) {
  ir::Graph& code = ir_of(graph);
  bool changed = graph.bind_weights(examples);
  changed |= settle_attributes(code);
  for (std::size_t i = code.inputs().size(); i-- > 0;) {
    Value* input = code.inputs()[i];
    const ir::Type stated = input->type();
    if (is_settled(stated) && !stated.is(Kind::none)) continue;
    if (const Tensor* example = stated.is(Kind::none) ? nullptr : example_for(examples, input->name())) {
      if (without_optional(stated).is_tensor() && !ir::admits(stated, example->type())) {
        fail_at(code.place_of(input), "input '{}': expected {}, found {}", input->name(), stated.str(),
                example->type().str());
      }
      input->set_type(type_from(*example, stated));
    } else if (stated.is(Kind::optional) || stated.is(Kind::none)) {
      input->replace_uses_with(code.insert_constant(code.param()->next(), {}));
      code.param()->remove_output(i);
    } else {
      continue;
    }
    changed = true;
  }
  return changed;
}

}  // namespace passes
}  // namespace tenfuse
