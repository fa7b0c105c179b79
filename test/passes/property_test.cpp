// Random graphs, rich in what passes get wrong: cats, empties, expands, splits, writes and mixed dtypes.

#include <cstdlib>
#include <random>

#include "passes/check_pass.h"
#include "passes/rewrite/emitter.h"

namespace tenfuse {
namespace {

using passes::Operand;

class Generator {
 public:
  explicit Generator(unsigned seed)
      : random_(seed), inference_(ir_of(graph_), table_), emit_(inference_, ir_of(graph_).result()) {}

  Graph generate() {
    add(input(random_sizes(), random_dtype()));
    for (int steps = 3 + below(12); steps > 0; --steps) {
      const ir::Node* last = ir_of(graph_).result()->previous();
      try {
        add(step(pick()));
      } catch (const Error&) {
        // The op does not take these operands.
        while (ir_of(graph_).result()->previous() != last) ir_of(graph_).result()->previous()->destroy();
      }
    }
    ir_of(graph_).add_output(tensors_.back());
    for (int more = below(3); more > 0; --more) ir_of(graph_).add_output(pick());
    return graph_;
  }

 private:
  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }

  template <typename Choice>
  Choice one_of(std::initializer_list<Choice> choices) {
    return choices.begin()[below(choices.size())];
  }

  DType random_dtype() {
    using enum DType;
    return one_of({float32, float32, float32, float32, float64, float16, bfloat16, int64, int8, uint8, boolean});
  }

  Sizes random_sizes() {
    Sizes sizes(one_of({0, 1, 1, 2, 2, 2, 3}));
    for (Size& size : sizes) size = one_of({0, 1, 1, 2, 2, 3, 3, 3, 4, 4});
    return sizes;
  }

  void add(ir::Value* value) {
    if (value) tensors_.push_back(value);
  }

  /// Mostly a recent one, so that chains form.
  ir::Value* pick() { return below(2) == 0 ? tensors_.back() : tensors_[below(tensors_.size())]; }

  ir::Value* input(const Sizes& sizes, DType dtype) {
    TensorType type = TensorType::contiguous(dtype, sizes);
    if (sizes.size() == 2 && below(4) == 0) type.strides = {1, sizes[0]};
    ir::Graph& code = ir_of(graph_);
    return code.add_input(ir::Type::of(type), "x" + std::to_string(code.inputs().size()));
  }

  ir::Value* constant(const Shape& shape) {
    std::vector<double> values(Tensor::empty(DType::float32, shape).numel());
    for (double& value : values) value = below(40) / 7.0;
    return emit_.constant({Tensor::of(DType::float32, shape, values)});
  }

  Operand number() {
    const double value = one_of({0.0, -0.0, 1.0, 1.0, 0.3, 2.0});
    if (below(3) == 0) return emit_.constant({Tensor::of(one_of({DType::float64, DType::int64}), {}, {value})});
    return below(2) == 0 ? Operand(ir::Constant{value}) : Operand(static_cast<int>(value));
  }

  /// A tensor that broadcasts with `x`.
  ir::Value* partner(const ir::Value* x) {
    if (below(3) == 0) return pick();
    const Sizes& full = x->tensor()->sizes;
    Sizes sizes(full.begin() + below(full.size() + 1), full.end());
    for (Size& size : sizes) size = below(3) == 0 ? 1 : size;
    ir::Value* other = input(sizes, random_dtype());
    return below(2) == 0 ? emit_.op("aten::expand", {other, full}) : other;
  }

  ir::Value* cat(ir::Value* x, int axis) {
    ir::Values operands = {x};
    for (int more = below(4); more > 0; --more) {
      Sizes sizes = x->tensor()->sizes;
      if (!sizes.empty()) sizes[(axis + sizes.size()) % sizes.size()] = below(3);
      const DType dtype = below(2) == 0 ? x->tensor()->dtype : random_dtype();
      ir::Value* operand = below(4) == 0 ? pick() : input(below(6) == 0 ? Sizes{0} : sizes, dtype);
      operands.insert(operands.begin() + below(operands.size() + 1), operand);
    }
    return emit_.op("aten::cat", {emit_.tensor_list(operands), axis});
  }

  ir::Value* split(ir::Value* x, int axis) {
    const char* kind = one_of({"aten::split", "aten::chunk", "aten::split_copy", "aten::unbind"});
    ir::Value* parts =
        kind == std::string_view("aten::unbind") ? emit_.op(kind, {x, axis}) : emit_.op(kind, {x, 1 + below(4), axis});
    return emit_.op("aten::__getitem__", {parts, one_of({0, 1, -1})});
  }

  ir::Value* linears(ir::Value* x) {
    const Sizes& sizes = x->tensor()->sizes;
    const std::int64_t depth = sizes.empty() ? 1 : sizes.back().constant();
    const bool has_bias = below(2) == 0;
    const auto layer = [&](int width) {
      return emit_.op("aten::linear", {x, constant({width, depth}), has_bias ? constant({width}) : nullptr});
    };
    ir::Value* first = layer(2);
    return emit_.op("aten::cat", {emit_.tensor_list({first, layer(1 + below(3))}), -1});
  }

  ir::Value* step(ir::Value* x) {
    const Sizes sizes = x->tensor()->sizes;
    const int axis = sizes.empty() ? 0 : below(2 * sizes.size()) - static_cast<int>(sizes.size());
    switch (below(16)) {
      case 0:
      case 1:
      case 2: return cat(x, axis);
      case 3: return split(x, axis);
      case 4:
      case 5: return emit_.op(one_of({"aten::neg", "aten::relu", "aten::exp", "aten::abs", "aten::sigmoid"}), {x});
      case 6: return emit_.op(one_of({"aten::add", "aten::sub", "aten::mul", "aten::div"}), {x, number()});
      case 7:
        return emit_.op(one_of({"aten::add", "aten::mul", "aten::div", "aten::lt", "aten::maximum", "aten::pow"}),
                        {x, partner(x)});
      case 8: return emit_.op(one_of({"aten::sub", "aten::mul", "aten::eq", "aten::div"}), {partner(x), x});
      case 9: return emit_.op("aten::where", {emit_.op("aten::gt", {x, 0}), partner(x), partner(x)});
      case 10:
        return emit_.op(one_of({"aten::t", "aten::clone", "aten::contiguous", "aten::detach", "aten::flatten"}), {x});
      case 11:
        return emit_.op("aten::slice",
                        {x, axis, one_of({0, 0, 1, -100}), one_of({-1, 2, 100, 100}), one_of({1, 1, 2})});
      case 12: return emit_.op("aten::to", {x, random_dtype()});
      case 13: return below(2) == 0 ? linears(x) : emit_.op("aten::add", {x, emit_.op("aten::sqrt", {constant({1})})});
      case 14: return emit_.op(one_of({"aten::reshape", "aten::expand"}), {x, sizes});
      default:
        return is_expanded(x) ? nullptr
                              : emit_.op(one_of({"aten::add_", "aten::mul_", "aten::copy_"}), {x, partner(x)});
    }
  }

  static bool is_expanded(const ir::Value* x) { return std::ranges::count(x->tensor()->strides, Size(0)) > 0; }

  std::mt19937 random_;
  OpTable table_;
  Graph graph_;
  passes::Inference inference_;
  passes::Emitter emit_;
  ir::Values tensors_;
};

/// TENFUSE_PASS_GRAPHS asks for a longer run.
unsigned graph_count() {
  const char* count = std::getenv("TENFUSE_PASS_GRAPHS");
  return count ? std::stoul(count) : 300;
}

TEST(Property, EachPassAloneAndThePipelineKeepEveryBit) {
  std::map<std::string, int> changes;
  for (unsigned seed = 0; seed < graph_count() && !HasFailure(); ++seed) {
    const Graph original = Generator(seed).generate();
    const std::string text = original.str();
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + text);
    ASSERT_EQ(Graph::parse(text).str(), text);
    const std::vector<Tensor> expected = run_graph(original, seed);
    for (const std::string pass :
         {"", "functionalize", "move-cat-after-use", "prune-empty", "remove-no-ops", "split-to-slices", "peephole",
          "peephole=no-shapes", "dce", "cse", "merge-linears", "fold-constants"}) {
      Graph graph = original;
      if (pass.empty() ? optimize(graph) : run_passes(graph, pass)) {
        ++changes[pass];
        EXPECT_NE(graph.str(), text) << pass;
        EXPECT_TRUE(agree(expected, run_graph(graph, seed), Results::same_bits)) << pass << " gave\n" << graph.str();
        EXPECT_FALSE(passes::dce(graph)) << pass << " left dead code";
      } else {
        EXPECT_EQ(graph.str(), text) << pass;
      }
    }
  }
  EXPECT_EQ(changes.size(), 12U) << "a pass never fired";
}

}  // namespace
}  // namespace tenfuse
