// Grows a graph by trying ops of the table with arguments drawn from their schemas, so a new op is covered at once.

#include <algorithm>

#include "core/fail.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "ops/table.h"
#include "support/operands.h"

namespace tenfuse::test {
namespace {

using ops::Parameter;
using ops::TensorValue;
using ops::Value;
using ops::Values;

/// What models are made of, and so what fusion meets most.
constexpr const char* kCommonOps[] = {
    "add",
    "add",
    "add",
    "mul",
    "mul",
    "sub",
    "relu",
    "where",
    "to",
    "copy",
    "cat",
    "cat",
    "cat",
    "slice",
    "slice",
    "transpose",
    "permute",
    "reshape",
    "sum",
    "mean",
    "amax",
    "softmax",
    "layer_norm",
    "matmul",
    "linear",
    "conv2d",
    "max_pool2d",
    "index_select",
    "constant_pad_nd",
};

struct OpNames {
  std::vector<std::string> all;
  std::vector<std::string> elementwise;
  std::vector<std::string> views;

  OpNames() {
    for (const std::string& name : OpTable().names()) {
      const ops::Overloads overloads = ops::TableAccess::overloads({}, name);
      const auto is_on_tensors = [](const ops::Entry* entry) {
        return entry->kind() != ops::Kind::scalar && entry->kind() != ops::Kind::assertion;
      };
      // PyTorch could not run our own, and a packed weight is no tensor.
      const bool is_packed = name.starts_with("quantized::linear") || name.starts_with("quantized::conv");
      const bool is_ours =
          name.starts_with("tenfuse::") || name.starts_with("complex::") || name.starts_with("random::");
      if (std::ranges::none_of(overloads, is_on_tensors) || is_ours || is_packed) continue;
      all.push_back(name);
      if (ops::traits_of({}, name).elementwise) elementwise.push_back(name);
      if (ops::traits_of({}, name).view) views.push_back(name);
    }
  }
};

const OpNames& op_names() {
  static const OpNames kNames;
  return kNames;
}

class Generator {
 public:
  Generator(std::uint64_t seed, std::string favourite) : make_(seed), favourite_(std::move(favourite)) {}

  RandomGraph run() && {
    RandomGraph& graph = make_.graph;
    const auto count = static_cast<std::size_t>(random().one_of({1, 2, 3, 4, 5, 6, 8, 12}));
    // No operand could be drawn to fit a size from data.
    while (graph.nodes.size() < count && graph.data_sizes.empty()) {
      const std::string op = choose_op();
      for (int attempt = 0; attempt < 6 && !try_to_add(op); ++attempt) {
      }
    }
    const std::vector<int> read = graph.operands();
    const int also_returned = random().one_of({5, 5, 10, 60});
    for (const RandomGraph::Node& node : graph.nodes) {
      for (const int result : node.results) {
        const bool is_spare = result != node.results.front() && random().percent(40);
        if ((std::ranges::count(read, result) == 0 && !is_spare) || random().percent(also_returned))
          graph.outputs.push_back(result);
      }
    }
    const auto is_quantized = [&](int output) { return graph.variables[output].type.quantization.has_value(); };
    if (random().percent(15) && std::ranges::none_of(graph.outputs, is_quantized)) add_control_flow();
    return std::move(graph);
  }

 private:
  Random& random() { return make_.random; }

  void add_control_flow() {
    RandomGraph& graph = make_.graph;
    const bool is_loop = graph.data_sizes.empty() && random().percent(50);
    graph.control = is_loop ? RandomGraph::Control::loop : RandomGraph::Control::branch;
    graph.controller = static_cast<int>(graph.variables.size());
    make_.number(is_loop ? DType::int64 : DType::boolean);
    if (is_loop) graph.variables.back().contents = {Contents::Kind::indices, 4};
  }

  std::string choose_op() {
    if (!favourite_.empty() && random().percent(50)) return favourite_;
    const std::int64_t roll = random().between(0, 99);
    if (writes_often_ && random().percent(45)) return random().one_of(op_names().views);
    if (roll < 18) return random().one_of(op_names().elementwise);
    if (roll < 28) return random().one_of(op_names().views);
    if (roll < 58) return random().one_of(op_names().all);
    return std::string("aten::") + kCommonOps[random().between(0, std::ssize(kCommonOps) - 1)];
  }

  Value number(bool is_float) {
    if (is_float) return random().one_of({0.5, 1.0, 2.0, -1.5, 0.1, 3.0, 0.0, -1.0});
    return random().one_of({1, 1, 2, 2, 3, 4, 0, -1, 5});
  }

  /// A `Scalar`, which may be known only at the call.
  Value scalar(bool is_float) {
    return random().percent(12) ? Value(make_.number(is_float ? DType::float64 : DType::int64)) : number(is_float);
  }

  Value integers(const Parameter& parameter, const TensorValue& x) {
    const std::string& name = parameter.name;
    const bool is_axis =
        name.find("dim") != std::string::npos || name.starts_with("axis") || name == "source" || name == "destination";
    const auto one = [&] { return is_axis ? Value(make_.axis(x)) : number(false); };
    if (name.ends_with("dtype")) return ops::code_of(make_.dtype());
    if (name == "memory_format") return random().one_of({0, 1, 2});
    if (!parameter.is_list) return one();
    if (name == "size") return random().percent(70) ? x.sizes() : make_.shape(2);
    Values items = {one()};
    while (random().percent(30)) items.push_back(one());
    return items;
  }

  Value text(const Parameter& parameter) {
    if (parameter.name == "approximate") return "tanh";
    if (parameter.name == "rounding_mode") return random().one_of({"floor", "trunc"});
    if (parameter.name == "mode") return random().one_of({"reflect", "replicate", "circular"});
    if (parameter.name == "reduce") return random().one_of({"sum", "prod", "amax", "amin", "mean", "add", "multiply"});
    return "cpu";
  }

  Value argument(const Parameter& parameter, const TensorValue& x, bool is_first) {
    const std::string& name = parameter.name;
    const bool is_idle = name == "layout" || name == "device" || name == "pin_memory" || name == "requires_grad";
    if (is_idle || random().percent(40)) {
      if (parameter.default_value) return *parameter.default_value;
      if (parameter.optional) return {};
    }
    switch (parameter.type) {
      case Parameter::Type::tensor:
        if (parameter.is_list) return Values{x, make_.companion(x)};
        if (name == "mask" || name == "condition") return make_.companion(x, DType::boolean);
        if (is_first) return x;
        return random().percent(20) ? scalar(random().percent(60)) : make_.companion(x);
      case Parameter::Type::integer: return integers(parameter, x);
      case Parameter::Type::boolean: return !name.starts_with("train") && random().percent(50);
      case Parameter::Type::string: return text(parameter);
      case Parameter::Type::floating: return number(true);
      default: return scalar(is_float(x.dtype()) && random().percent(70));
    }
  }

  RandomGraph::Node node_for(const std::string& op) {
    const ops::Overloads overloads = ops::TableAccess::overloads({}, op);
    NamedArguments related = related_arguments(op, make_);
    const auto* self = related.contains("self") ? related["self"].as<TensorValue>() : nullptr;
    const TensorValue x = self != nullptr ? *self : make_.existing();
    const ops::Schema& schema = random().one_of(overloads)->schema();
    Values arguments;
    for (const Parameter& parameter : schema.parameters) {
      auto found = related.find(parameter.name);
      if (found == related.end() && arguments.empty()) found = related.find("self");
      arguments.push_back(found != related.end() ? found->second : argument(parameter, x, arguments.empty()));
    }
    return {op, &schema, arguments};
  }

  /// Writing to one is an error, which the reference does not report.
  bool has_expanded_input() const {
    return std::ranges::any_of(make_.graph.variables, [](const RandomGraph::Variable& variable) {
      return variable.source == RandomGraph::Source::input && std::ranges::count(variable.type.strides, Size(0)) > 0;
    });
  }

  /// Adds the node if the table takes it, and its operands and results are small tensors.
  bool try_to_add(const std::string& op) {
    RandomGraph& graph = make_.graph;
    const std::size_t before = graph.variables.size();
    try {
      RandomGraph::Node node = node_for(op);
      if (random().percent(writes_often_ ? 70 : 12) && !has_expanded_input() && ops::pure_twin({}, op + "_") &&
          !ops::traits_of({}, op).view && op != "aten::resize")
        node.kind += "_";
      int named = 0;
      const ops::DataSizes naming{.new_name = [&] { return fmt::format("found{}", named++); }};
      ops::Evaluation evaluation = ops::evaluate({}, node.kind, node.arguments, std::nullopt, naming);
      Values results = std::move(evaluation.results);
      if (const auto* list = results.size() == 1 ? results.front().as<Values>() : nullptr) {
        node.gives_list = true;
        results = Values(*list);
      }
      for (const Value& result : results) {
        const auto* tensor = result.as<TensorValue>();
        if (tensor == nullptr || tensor->is_number) fail("not a tensor");
        const auto* target = node.kind != op ? node.arguments[0].as<TensorValue>() : nullptr;
        if (target != nullptr && target->sizes() != tensor->sizes()) fail("not in place");
        node.results.push_back(static_cast<int>(graph.variables.size()));
        graph.variables.push_back({tensor->type()});
      }
      const auto is_small = [&](const RandomGraph::Variable& variable) {
        Sizes sizes = variable.type.sizes;
        for (const Size& found : evaluation.data_sizes)
          std::erase_if(sizes, [&](const Size& size) { return mentions(size, found); });
        return make_.is_small(sizes);
      };
      if (results.empty() || results.size() > 12 || !std::ranges::all_of(graph.variables, is_small)) fail("too large");
      graph.nodes.push_back(std::move(node));
      graph.data_sizes = evaluation.data_sizes;
      return true;
    } catch (const Error&) {
      graph.variables.resize(before);
      return false;
    } catch (const std::exception& error) {
      throw InternalError(fmt::format("typing {}: {}", op, error.what()));
    }
  }

  Operands make_;
  std::string favourite_;
  /// Such a graph is mostly views, and writes through them.
  bool writes_often_ = make_.random.percent(25);
};

}  // namespace

const std::vector<std::string>& tensor_ops() { return op_names().all; }

RandomGraph random_graph(std::uint64_t seed, const std::string& favourite) { return Generator(seed, favourite).run(); }

}  // namespace tenfuse::test
