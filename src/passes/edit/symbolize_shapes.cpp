#include <array>

#include "core/fail.h"
#include "core/layout.h"
#include "ops/schema.h"
#include "passes/pipeline.h"
#include "passes/prepare/inputs.h"
#include "passes/rewrite/emitter.h"

namespace tenfuse::passes {
namespace {

/// Whether the op calls its parameter at `index` by one of the names that ATen gives to the result's sizes.
bool is_size_parameter(const Node& node, std::size_t index, const OpTable& table) {
  return std::ranges::any_of(ops::schemas_of(table, node.kind()), [&](const std::string& schema) {
    const std::vector<ops::Parameter> parameters = ops::parse_schema(schema).parameters;
    return index < parameters.size() && (parameters[index].name == "size" || parameters[index].name == "shape");
  });
}

class Symbolizer {
 public:
  Symbolizer(ir::Graph& graph, const OpTable& table) : graph_(graph), table_(table) {}

  Size add_symbol(const std::string& dimension) {
    const Size symbol = Size::symbol(unused_name());
    const std::size_t dot = dimension.rfind('.');
    const std::optional<std::int64_t> number =
        parse_int(dot == std::string::npos ? dimension : dimension.substr(dot + 1));
    if (!number)
      fail("symbolize-shapes: expected a size such as 8, or an input's axis such as x.0, found '{}'", dimension);
    examples_.emplace_back(symbol, dot == std::string::npos ? pick_by_size(*number, symbol)
                                                            : pick_axis(dimension.substr(0, dot), *number, symbol));
    graph_.add_input(ir::Type::symbolic_int(symbol), symbol.name());
    return symbol;
  }

  void propagate() {
    forget_types(graph_, Forget::sizes);
    Inference inference(graph_, table_);
    for (Node* node : graph_) {
      if (!node->blocks().empty()) continue;
      follow_size_lists(*node, inference);
      try {
        const std::optional<ops::Evaluation> evaluation = inference.infer(*node);
        if (evaluation && !leave_freedom(evaluation->guards))
          fail("{}: {}", node->kind(), evaluation->guards[0].message);
      } catch (const Error& error) {
        fail_at(node->place(), "symbolize-shapes: {} pins a size that was to be a symbol. {}",
                culprit(*node, inference), error.message());
      }
    }
  }

 private:
  std::string unused_name() const {
    const Sizes symbols = ir::symbols_of(graph_);
    for (int number = 0;; ++number) {
      std::string name = fmt::format("s{}", number);
      if (std::ranges::count(symbols, name, &Size::name) + std::ranges::count(graph_.inputs(), name, &Value::name) == 0)
        return name;
    }
  }

  static void set_size(Value* input, std::size_t axis, const Size& symbol) {
    TensorType type = *input->tensor();
    const std::vector<int> order = memory_order(type.sizes, type.strides);
    type.sizes[axis] = symbol;
    type.strides = dense_strides(type.sizes, order);
    input->set_type(ir::Type::of(std::move(type)));
  }

  Size pick_by_size(std::int64_t size, const Size& symbol) {
    bool found = false;
    for (Value* input : graph_.inputs()) {
      for (std::size_t axis = 0; input->tensor() && axis < input->tensor()->sizes.size(); ++axis) {
        if (input->tensor()->sizes[axis] != size) continue;
        set_size(input, axis, symbol);
        found = true;
      }
    }
    if (!found) fail("symbolize-shapes: no input with a complete type has a dimension of size {}", size);
    return size;
  }

  Size pick_axis(const std::string& name, std::int64_t index, const Size& symbol) {
    auto found = std::ranges::find(graph_.inputs(), name, &Value::name);
    if (found == graph_.inputs().end()) {
      found = std::ranges::find_if(graph_.inputs(),
                                   [&](const Value* input) { return example_for({{name, Tensor()}}, input->name()); });
    }
    if (found == graph_.inputs().end() || !(*found)->tensor())
      fail("symbolize-shapes: no input with a complete tensor type is named '{}'", name);
    const TensorType type = *(*found)->tensor();
    const std::optional<std::size_t> axis = wrap_index(index, type.sizes.size());
    if (!axis || !type.sizes[*axis].is_constant())
      fail("symbolize-shapes: '{}' is {}, and has no constant size at axis {}", name, type.str(), index);
    set_size(*found, *axis, symbol);
    return type.sizes[*axis];
  }

  /// The symbol that `size` was an example of, unless that is in doubt.
  Size symbol_for(const Size& size) const {
    const auto has_size = [&](const Value* input) {
      return input->tensor() && std::ranges::count(input->tensor()->sizes, size) > 0;
    };
    const auto matches = [&](const auto& example) { return example.second == size; };
    if (std::ranges::count_if(examples_, matches) != 1 || std::ranges::any_of(graph_.inputs(), has_size)) return size;
    return std::ranges::find_if(examples_, matches)->first;
  }

  /// A reshape keeps the product of each run of axes. Where that of a run is symbolic, one of its targets follows.
  Sizes follow_reshape(const Sizes& from, Sizes to) const {
    const Size total = substitute(product(from), examples_);
    if (const auto open = std::ranges::find(to, Size(-1)); open != to.end() && product(to) != 0)
      *open = total / -product(to);
    if (!total.is_constant() || total == 0 || product(to) != total) return to;
    for (std::size_t i = 0, j = 0; i < from.size() && j < to.size();) {
      const std::size_t first = j;
      Size run = from[i++];
      Size target = to[j++];
      while (substitute(run, examples_) != target) {
        if (provably_lt(substitute(run, examples_), target)) {
          run = run * from.at(i++);
        } else {
          target = target * to.at(j++);
        }
      }
      if (run.is_constant()) continue;
      std::optional<std::size_t> follower;
      for (std::size_t k = first; k < j; ++k) {
        const Size rest = target / to[k];
        const bool divides = provably_equal(run / rest * rest, run);
        if (divides && (!follower || (run / rest).is_symbol())) follower = k;
        if (divides && (run / rest).is_symbol()) break;
      }
      if (follower) to[*follower] = run / (target / to[*follower]);
    }
    return to;
  }

  Sizes follow(const Node& node, Sizes sizes, Inference& inference) const {
    const TensorType* operand = inference.tensor(node.input(0));
    if (operand && is_any(node, {"aten::view", "aten::reshape", "aten::_unsafe_view", "aten::view_copy"})) {
      const bool is_affected = !std::ranges::all_of(operand->sizes, &Size::is_constant);
      return is_affected ? follow_reshape(operand->sizes, std::move(sizes)) : sizes;
    }
    const bool expands = operand && is_any(node, {"aten::expand", "aten::broadcast_to", "aten::expand_copy"});
    for (std::size_t k = 0; k < sizes.size(); ++k) {
      const std::size_t from_end = sizes.size() - k;
      const Size kept =
          expands && from_end <= operand->sizes.size() ? operand->sizes[operand->sizes.size() - from_end] : 1;
      sizes[k] = kept == 1 ? symbol_for(sizes[k]) : kept;
    }
    return sizes;
  }

  void follow_size_lists(Node& node, Inference& inference) const {
    for (std::size_t i = 0; i < node.inputs().size(); ++i) {
      const ops::Value* list = node.input(i)->type().is(Kind::list) ? inference.known(node.input(i)) : nullptr;
      const std::optional<ir::Constant> constant = list ? to_constant(*list) : std::nullopt;
      const std::optional<Sizes> sizes = constant ? constant->as_ints() : std::nullopt;
      if (!sizes || !std::ranges::all_of(*sizes, &Size::is_constant) || !is_size_parameter(node, i, table_)) continue;
      const Sizes followed = follow(node, *sizes, inference);
      if (followed != *sizes) node.set_input(i, Emitter(inference, &node).constant(ir::Constant::of_ints(followed)));
    }
  }

  /// Whether each symbol in `guards` can have another value than its example, alone or along with the others.
  bool leave_freedom(const std::vector<Guard>& guards) const {
    const auto hold_for = [&](const Substitution& values) {
      return std::ranges::none_of(
          guards, [&](const Guard& guard) { return provably_lt(substitute(guard.non_negative, values), 0); });
    };
    const auto others = [](const Size& size) { return std::array{size * 2, size + 1, size - 1}; };
    for (std::size_t k = 0; k < examples_.size(); ++k) {
      bool is_free = false;
      for (std::size_t choice = 0; choice < 3; ++choice) {
        Substitution alone = examples_;
        Substitution together = examples_;
        alone[k].second = others(alone[k].second)[choice];
        for (auto& [symbol, size] : together) size = others(size)[choice];
        // Any size broadcasts against 1.
        is_free |= alone[k].second != 1 && (hold_for(alone) || hold_for(together));
      }
      if (!is_free) return false;
    }
    return true;
  }

  /// The operand of fixed sizes, if there is one, or else the op.
  static std::string culprit(const Node& node, Inference& inference) {
    for (const Value* input : node.inputs()) {
      const TensorType* type = inference.tensor(input);
      if (!type || type->sizes.empty() || !std::ranges::all_of(type->sizes, &Size::is_constant)) continue;
      return fmt::format("{} %{} ({})", input->constant() ? "the constant" : "the operand", input->name(), type->str());
    }
    return node.kind();
  }

  ir::Graph& graph_;
  const OpTable& table_;
  /// Each new symbol, with the size that it replaces.
  Substitution examples_;
};

}  // namespace

Sizes symbolize_shapes(Graph& graph, const std::vector<std::string>& dimensions, const PassOptions& options) {
  if (dimensions.empty()) return {};
  // On a copy, so that an error leaves the graph as it was.
  Graph result = graph;
  settle_inputs(result, options.examples);
  complete_input_types(ir_of(result));
  Symbolizer symbolizer(ir_of(result), table_of(options));
  Sizes symbols;
  for (const std::string& dimension : dimensions) symbols.push_back(symbolizer.add_symbol(dimension));
  symbolizer.propagate();
  fixup_types(result, options);
  dce(result, options);
  graph = std::move(result);
  return symbols;
}

}  // namespace tenfuse::passes
