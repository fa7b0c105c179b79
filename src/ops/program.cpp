// A graph's meaning, node by node.

#include <algorithm>
#include <unordered_set>

#include "graph/annotation.h"
#include "graph/ir.h"
#include "ops/build.h"
#include "ops/evaluate.h"

namespace tenfuse::ops {
namespace {

using TypeKind = ir::Type::Kind;

class Builder {
 public:
  Builder(const ir::Graph& graph, const OpTable& table) : graph_(graph), table_(table), values_(graph.value_count()) {}

  TensorProgram build() {
    for (const ir::Value* input : graph_.inputs()) add_input(*input);
    for (const ir::Node* node : graph_) {
      try {
        add_node(*node);
      } catch (const Error& error) {
        throw error.at(node->place());
      }
    }
    for (const ir::Value* output : graph_.outputs()) add_output(values_[output->id()]);
    return std::move(program_);
  }

 private:
  void add_symbols(const Size& size) {
    for_each_leaf(size, [&](const Size& symbol) {
      if (std::ranges::count(program_.symbols, symbol) == 0) program_.symbols.push_back(symbol);
    });
  }

  void add_input(const ir::Value& value) {
    const ir::Type& type = value.type();
    ProgramInput& input = program_.inputs.emplace_back(ProgramInput{.name = value.name()});
    Value& meaning = values_[value.id()];
    if (const TensorType* tensor = type.tensor()) {
      const TensorValue given = placeholder(*tensor, value.name());
      input.type = given.type();
      input.buffer = given.buffer;
      meaning = given;
      for (const Size& size : joined(given.sizes(), given.strides())) add_symbols(size);
    } else if (type.is(TypeKind::integer)) {
      input.type = TensorType::contiguous(DType::int64, {});
      input.symbol = type.symbol() ? *type.symbol() : Size::symbol(value.name(), -Size::kUnbounded);
      meaning = *input.symbol;
      add_symbols(*input.symbol);
    } else if (type.is(TypeKind::floating) || type.is(TypeKind::boolean)) {
      input.type = TensorType::contiguous(type.is(TypeKind::floating) ? DType::float64 : DType::boolean, {});
      input.buffer = Buffer(value.name(), input.type.dtype, {});
      meaning = input.buffer.at({});
    } else {
      fail_at(graph_.param()->place(), "input '{}' is {}; expected a tensor of known type, a float, an int or a bool",
              value.name(), type.str());
    }
  }

  void add_node(const ir::Node& node) {
    if (node.is(ir::kConstant)) {
      values_[node.output()->id()] = value_of(*node.output()->constant(), ir::is_traced_number(node.output()));
      return;
    }
    Values arguments;
    for (const ir::Value* input : node.inputs()) arguments.push_back(values_[input->id()]);
    Values results = results_of(node, arguments);
    expect(results.size() == node.outputs().size(), "{}: it has {} results, not {}", node.kind(), results.size(),
           node.outputs().size());
    if (node.is("tenfuse::require_strides") && node.input(0)->node() == graph_.param())
      program_.inputs[node.input(0)->index()].needs_own_strides = true;
    if (node.is("aten::copy_")) add_write_back(*node.input(0), results[0]);
    for (std::size_t k = 0; k < results.size(); ++k) {
      keep_strides(results[k], *node.output(k));
      if (!node.is(ir::kListConstruct)) add_stages(results[k], node);
      values_[node.output(k)->id()] = std::move(results[k]);
    }
  }

  Values results_of(const ir::Node& node, const Values& arguments) {
    if (node.is(ir::kListUnpack) || node.is(ir::kTupleUnpack)) {
      const Values* items = arguments.at(0).as<Values>();
      expect(items != nullptr, "{}: expected a list or a tuple, found {}", node.kind(), describe(arguments[0]));
      return *items;
    }
    const TensorType* type = node.outputs().empty() ? nullptr : node.output()->tensor();
    Evaluation evaluation = evaluate(table_, node.kind(), arguments, type ? std::optional(type->dtype) : std::nullopt);
    for (Guard& guard : evaluation.guards) {
      if (guarded_.insert(guard.non_negative).second) program_.guards.push_back(std::move(guard));
    }
    if (evaluation.check.defined()) add_stages(program_.checks.emplace_back(evaluation.check), node);
    return std::move(evaluation.results);
  }

  /// The type holds the strides that eager gave before any pass rewrote the graph.
  static void keep_strides(Value& result, const ir::Value& output) {
    auto* tensor = std::get_if<TensorValue>(&result.form);
    const TensorType* type = output.tensor();
    if (!tensor || !type || type->sizes != tensor->sizes()) return;
    for (int axis = 0; axis < tensor->rank(); ++axis) {
      if (is_one(type->sizes[axis]) || type->strides[axis] == tensor->strides()[axis]) continue;
      tensor->buffer = restrided(tensor->buffer, type->strides);
    }
  }

  void add_write_back(const ir::Value& target, const Value& value) {
    expect(target.node() == graph_.param(), "aten::copy_: only an input can be written here");
    std::erase_if(program_.write_backs, [&](const WriteBack& write) { return write.input == target.index(); });
    program_.write_backs.push_back({target.index(), value.as<TensorValue>()->buffer});
  }

  void add_stages(const Value& value, const ir::Node& node) {
    if (const auto* items = value.as<Values>()) {
      for (const Value& item : *items) add_stages(item, node);
    }
    const auto* tensor = value.as<TensorValue>();
    if (!tensor) return;
    const auto known = [&](const Buffer& buffer) { return !buffer->definition || staged_.contains(buffer.node()); };
    for (const Buffer& buffer : topological_order({tensor->buffer}, known)) {
      staged_.insert(buffer.node());
      program_.stages.push_back({buffer, {node.kind(), node.place()}});
    }
  }

  void add_output(const Value& value) {
    if (const auto* items = value.as<Values>()) {
      for (const Value& item : *items) add_output(item);
    } else if (const auto* tensor = value.as<TensorValue>()) {
      add_stages(value, *graph_.result());
      program_.outputs.push_back({tensor->buffer, tensor->quantization});
    } else if (value.as<std::string>()) {
      fail_at(graph_.result()->place(), "a compiled graph cannot return a string");
    } else if (!value.is_none()) {
      add_output(scalar_buffer(number_expr(value)));
    }
  }

  const ir::Graph& graph_;
  const OpTable& table_;
  /// It outlives `values_`, and then frees the buffers in a safe order.
  TensorProgram program_;
  Values values_;
  std::unordered_set<const BufferNode*> staged_;
  std::unordered_set<Size, SizeHash> guarded_;
};

}  // namespace

Value value_of(const ir::Constant& constant, bool is_number) {
  if (const auto* flag = constant.as<bool>()) return *flag;
  if (const auto* size = constant.as<Size>()) return *size;
  if (const auto* number = constant.as<double>()) return *number;
  if (const auto* text = constant.as<std::string>()) return *text;
  if (const auto* tensor = constant.as<Tensor>()) return constant_tensor(*tensor, is_number);
  if (const auto* missing = constant.as<ir::MissingTensor>()) refuse("the weight '{}' has no values", missing->key);
  const auto* list = constant.as<ir::Constant::List>();
  if (!list) return {};
  Values items;
  for (const ir::Constant& item : *list) items.push_back(value_of(item));
  return items;
}

TensorProgram program_of(const ir::Graph& graph, const OpTable& table) { return Builder(graph, table).build(); }

}  // namespace tenfuse::ops
