#include "passes/check_pass.h"

#include <cmath>
#include <cstring>
#include <random>

#include "core/polynomial.h"
#include "graph/constant_text.h"
#include "graph/spelling.h"
#include "ops/evaluate.h"
#include "ops/reference.h"
#include "passes/analysis/queries.h"
#include "passes/pipeline.h"

namespace tenfuse {
namespace {

constexpr std::int64_t kSymbolValue = 5;

class Outliner {
 public:
  std::string block(const ir::Block& block, const std::string& indent) {
    std::string text = indent + "(" + list(block.inputs()) + "):\n";
    for (const ir::Node* node : block) {
      if (node->is(ir::kConstant) || node->is(ir::kListConstruct)) continue;
      text += indent + "  " + list(node->outputs());
      text += " = " + node->kind() + "(" + list(node->inputs()) + ")\n";
      for (const auto& inner : node->blocks()) text += this->block(*inner, indent + "    ");
    }
    return text + indent + "  -> (" + list(block.outputs()) + ")\n";
  }

 private:
  std::string list(const ir::Values& values) {
    return ir::join(values, [&](const ir::Value* value) -> std::string {
      if (value->constant()) return ir::constant_text(*value->constant());
      if (value->node()->is(ir::kListConstruct)) return "[" + list(value->node()->inputs()) + "]";
      return "%" + std::to_string(numbers_.try_emplace(value, numbers_.size()).first->second);
    });
  }

  std::map<const ir::Value*, std::size_t> numbers_;
};

Tensor sample(const TensorType& type, std::mt19937& random) {
  Shape shape;
  for (const Size& size : type.sizes) shape.push_back(evaluate(size, [](const Atom&) { return kSymbolValue; }));
  std::vector<double> values(Tensor::empty(type.dtype, shape).numel());
  for (double& value : values) {
    const double real = (static_cast<double>(random() % 2001) - 1000) / 301;
    value = random() % 6 == 0 ? real * 0 : type.dtype == DType::uint8 ? std::abs(real) * 40 : real;
  }
  const Tensor tensor = Tensor::of(type.dtype, shape, values);
  return type.quantization ? tensor.quantized(*type.quantization) : tensor;
}

std::vector<Tensor> run_prepared(const Graph& graph, const std::vector<Tensor>& inputs, const PassOptions& options) {
  return ops::run_reference(ops::program_of(ir_of(graph), passes::table_of(options)), inputs, MathLibrary::own);
}

bool are_alike(double expected, double found, Results results) {
  if (std::isnan(expected) || std::isnan(found)) return std::isnan(expected) && std::isnan(found);
  if (expected == found) return results == Results::close || std::signbit(expected) == std::signbit(found);
  return results == Results::close && std::abs(expected - found) <= 1e-5 * (1 + std::abs(expected));
}

}  // namespace

std::string outline(const Graph& graph) { return Outliner().block(ir_of(graph), ""); }

std::vector<Tensor> sample_inputs(const Graph& prepared, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Tensor> inputs;
  for (const ir::Value* input : ir_of(prepared).inputs()) {
    if (input->type().is(ir::Type::Kind::integer)) {
      inputs.push_back(Tensor::of(DType::int64, {}, {kSymbolValue}));
    } else {
      const DType dtype = input->type().is(ir::Type::Kind::boolean) ? DType::boolean : DType::float64;
      inputs.push_back(sample(input->tensor() ? *input->tensor() : TensorType::contiguous(dtype, {}), random));
    }
  }
  return inputs;
}

std::vector<Tensor> run_graph(Graph graph, unsigned seed, const PassOptions& options) {
  prepare(graph, options);
  const std::vector<Tensor> inputs = sample_inputs(graph, seed);
  std::vector<Tensor> results = run_prepared(graph, inputs, options);
  results.insert(results.end(), inputs.begin(), inputs.end());
  return results;
}

std::vector<std::vector<double>> outputs_for(std::string_view text, const std::vector<Tensor>& inputs,
                                             const PassOptions& options) {
  Graph graph = Graph::parse(text);
  optimize(graph, options);
  std::vector<std::vector<double>> outputs;
  for (const Tensor& output : run_prepared(graph, inputs, options)) {
    outputs.emplace_back();
    for (std::int64_t i = 0; i < output.numel(); ++i) outputs.back().push_back(output.at(i));
  }
  return outputs;
}

testing::AssertionResult agree(const std::vector<Tensor>& expected, const std::vector<Tensor>& found, Results results) {
  if (expected.size() != found.size()) return testing::AssertionFailure() << "the number of results differs";
  for (std::size_t k = 0; k < expected.size(); ++k) {
    if (!passes::same_layout(expected[k].type(), found[k].type())) {
      return testing::AssertionFailure() << "result " << k << " was " << ir::Type::of(expected[k].type()).str()
                                         << " and is " << ir::Type::of(found[k].type()).str();
    }
    for (std::int64_t i = 0; i < expected[k].numel(); ++i) {
      if (are_alike(expected[k].at(i), found[k].at(i), results)) continue;
      return testing::AssertionFailure() << "result " << k << " at " << i << " was " << expected[k].at(i) << " and is "
                                         << found[k].at(i);
    }
  }
  return testing::AssertionSuccess();
}

void check_pass(std::string_view passes, std::string_view before, std::string_view after, Results results,
                const PassOptions& options) {
  SCOPED_TRACE(std::string(before));
  Graph graph = Graph::parse(before);
  EXPECT_TRUE(run_passes(graph, passes, options));
  EXPECT_EQ(outline(graph), outline(Graph::parse(after)));
  EXPECT_EQ(Graph::parse(graph.str()).str(), graph.str());
  EXPECT_FALSE(passes::dce(graph, options));
  if (results == Results::not_compared) return;
  EXPECT_TRUE(agree(run_graph(Graph::parse(before), 1, options), run_graph(graph, 1, options), results));
}

void check_unchanged(std::string_view passes, std::string_view text, const PassOptions& options) {
  Graph graph = Graph::parse(text);
  EXPECT_FALSE(run_passes(graph, passes, options)) << text;
  EXPECT_EQ(graph.str(), Graph::parse(text).str());
}

std::string after(std::string_view passes, std::string_view text, const PassOptions& options) {
  Graph graph = Graph::parse(text, "g.ir");
  if (passes.empty()) {
    optimize(graph, options);
  } else {
    run_passes(graph, passes, options);
  }
  return graph.str();
}

std::string refusal(std::string_view passes, std::string_view text, const PassOptions& options) {
  try {
    return "no error:\n" + after(passes, text, options);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace tenfuse
