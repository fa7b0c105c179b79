#include <gtest/gtest.h>

#include <set>

#include "support/check_graph.h"
#include "support/operands.h"
#include "tenfuse/check.h"

namespace tenfuse::test {
namespace {

TEST(RandomGraphs, EveryWayToRunOneGivesTheSameBits) {
  const Seeds seeds(150);
  std::uint64_t agreed = 0;
  for (std::uint64_t seed = seeds.first; seed < seeds.first + seeds.count; ++seed) {
    const RandomGraph graph = random_graph(seed);
    const Verdict verdict = check_graph(graph);
    if (verdict.kind == Verdict::Kind::failed) {
      const RandomGraph least =
          shrink(graph, [&](const RandomGraph& cut) { return check_graph(cut).kind == verdict.kind; });
      FAIL() << "TENFUSE_FUZZ_SEED=" << seed << " fails in " << check_graph(least).message << "\n"
             << least.graph().str();
    }
    agreed += verdict.kind == Verdict::Kind::agreed ? 1 : 0;
  }
  EXPECT_GE(agreed, seeds.count * 8 / 10);
}

TEST(RandomGraphs, CoverTheOpTable) {
  std::set<std::string> missing(tensor_ops().begin(), tensor_ops().end());
  // These give numbers, and the generator follows only tensors.
  for (const char* name : {"aten::q_scale", "aten::q_zero_point"}) missing.erase(name);
  // These change only a value's declared type.
  for (const char* name : {"aten::_unwrap_optional", "prim::unchecked_unwrap_optional", "prim::unchecked_cast"})
    missing.erase(name);
  for (const std::string& op : tensor_ops()) {
    for (std::uint64_t seed = 1; seed < 500 && missing.contains(op); ++seed) {
      for (const RandomGraph::Node& node : random_graph(seed, op).nodes) missing.erase(node.kind);
    }
  }
  std::string names;
  for (const std::string& name : missing) names += name + " ";
  EXPECT_EQ(names, "") << "need a recipe in test/support/recipes.cpp";
}

TEST(RandomGraphs, ShrinkingKeepsOnlyWhatFails) {
  const auto has_cat = [](const RandomGraph& graph) {
    return graph.graph().str().find("aten::cat") != std::string::npos;
  };
  std::uint64_t seed = 1;
  while (random_graph(seed).nodes.size() < 8 || !has_cat(random_graph(seed))) ++seed;
  EXPECT_EQ(shrink(random_graph(seed), has_cat).nodes.size(), 1U);
}

/// A layer with weights and a batch norm, or a product and a sum.
Graph graph_to_round_differently(Operands& make, bool folds_norm) {
  GraphBuilder b;
  const DType dtype = make.random.one_of({DType::float32, DType::float64});
  const auto weight = [&](const Shape& sizes, Contents contents = {}) {
    const Tensor values = Tensor::empty(dtype, sizes);
    fill(values, contents, make.random);
    return GraphBuilder::Value(values);
  };
  const std::int64_t in = make.extent(40) + 1;
  const std::int64_t out = make.extent(40) + 1;
  Shape input = {make.extent(9) + 1, in};
  Shape kernel = {out, in};
  const std::int64_t axes = folds_norm ? make.random.between(0, 3) : 0;
  input.resize(axes + 2, 4);
  kernel.resize(axes + 2, make.random.between(1, 3));
  const auto x = b.input("x", Tensor::empty(dtype, input).type());
  if (!folds_norm) {
    const auto addend = weight(make.random.one_of<Shape>({{}, {out}, {input[0], 1}, {input[0], out}}));
    return b.finish({b.op("aten::add", {b.op("aten::mm", {x, weight({in, out})}), addend})});
  }
  const auto maybe = [&] { return make.random.percent(70) ? weight({out}) : std::nullopt; };
  const auto y =
      b.op(axes == 0 ? "aten::linear" : "aten::conv" + std::to_string(axes) + "d", {x, weight(kernel), maybe()});
  const auto variance = weight({out}, {Contents::Kind::positive});
  return b.finish({b.op("aten::batch_norm", {y, maybe(), maybe(), weight({out}), variance, false, 0.1, 1e-5, false})});
}

TEST(RandomGraphs, ThePassesThatRoundDifferentlyStayClose) {
  const Seeds seeds(60);
  for (std::uint64_t seed = seeds.first; seed < seeds.first + seeds.count; ++seed) {
    Operands make(seed);
    const bool folds_norm = seed % 2 == 0;
    const Graph original = graph_to_round_differently(make, folds_norm);
    Graph changed = original;
    ASSERT_TRUE(run_passes(changed, folds_norm ? "fold-batch-norm" : "fuse-addmm")) << original.str();
    const TensorType type = *original.input_types()[0];
    const Tensor x = guarded_tensor(type.dtype, make.graph.shape_of(type.sizes));
    fill(x, {}, make.random);
    const Tensor got = compile(changed, {.backend = Backend::asmjit})({x})[0];
    EXPECT_EQ(compare(got, run_reference(original, {x})[0]).mismatch, "") << "TENFUSE_FUZZ_SEED=" << seed;
  }
}

/// A chain of ops that each work on the rows of `x` one by one.
Graph rowwise_graph(std::uint64_t seed, DType dtype, const Size& rows, std::int64_t width) {
  Random random(seed);
  GraphBuilder b;
  auto x = b.input("x", TensorType::contiguous(dtype, {rows, width}));
  for (std::int64_t steps = random.between(1, 4); steps > 0; --steps) {
    const std::int64_t choice = random.between(0, 4);
    if (choice == 0) x = b.op(random.one_of({"aten::softmax", "aten::log_softmax", "aten::cumsum"}), {x, -1});
    if (choice == 1) x = b.op(random.one_of({"aten::layer_norm", "aten::rms_norm"}), {x, b.list({width})});
    if (choice == 2) x = b.op(random.one_of({"aten::gelu", "aten::sin", "aten::silu"}), {x});
    if (choice == 3) {
      const char* reduction = random.one_of({"aten::sum", "aten::mean", "aten::logsumexp", "aten::amax"});
      x = b.op("aten::sub", {x, b.op(reduction, {x, b.list({-1}), true})});
    }
    if (choice == 4 && width < 400) {
      const Tensor weight = Tensor::empty(dtype, {width, width});
      fill(weight, {}, random);
      x = b.op("aten::linear", {x, weight});
    }
  }
  return b.finish({x});
}

TEST(RandomGraphs, ARowGivesTheSameBitsAloneAndInABatch) {
  const Seeds seeds(40);
  for (std::uint64_t seed = seeds.first; seed < seeds.first + seeds.count; ++seed) {
    Operands make(seed);
    const DType dtype = make.random.one_of({DType::float32, DType::float32, DType::float64, DType::bfloat16});
    const std::int64_t width = make.random.percent(20) ? make.random.between(1000, 70000) : make.extent() + 1;
    const std::int64_t rows = width > 400 ? 3 : make.extent() + 2;
    const auto run = [&](const Size& declared_rows, const Tensor& x) {
      return compile(rowwise_graph(seed, dtype, declared_rows, width), {.backend = Backend::asmjit})({x}).front();
    };
    const std::int64_t row = make.random.between(0, rows - 1);
    const auto row_of = [&](const Tensor& batch) {
      return Tensor(batch.data_as<char>() + row * width * size_of(dtype), dtype, {1, width}, {}, batch.storage());
    };
    const Tensor batch = guarded_tensor(dtype, {rows, width});
    fill(batch, {}, make.random);
    const Tensor alone = run(1, row_of(batch));
    EXPECT_EQ(bit_difference(row_of(run(rows, batch)), alone), "") << "TENFUSE_FUZZ_SEED=" << seed;
    EXPECT_EQ(bit_difference(row_of(run(Size::symbol("n"), batch)), alone), "") << "TENFUSE_FUZZ_SEED=" << seed;
  }
}

}  // namespace
}  // namespace tenfuse::test
