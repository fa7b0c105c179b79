#include <cmath>

#include "io/memory_cap.h"
#include "jit/graphs.h"
#include "jit/memory.h"
#include "tenfuse/aot.h"
#include "tenfuse/check.h"
#include "tenfuse/ops.h"

namespace tenfuse::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor integer(std::int64_t value) { return Tensor::of(DType::int64, {}, {static_cast<double>(value)}); }

/// `x += y`, and returns `x * 2`.
Graph accumulate_graph() {
  GraphBuilder b;
  const auto x = b.input("x", floats({3}));
  return b.finish({b.op("aten::mul", {b.op("aten::add_", {x, b.input("y", floats({3}))}), 2})});
}

TEST(Call, EveryBackendAndEveryWayOfCallingAgree) {
  for (const Backend backend : {Backend::tiered, Backend::llvm, Backend::asmjit, Backend::interp}) {
    const CompiledGraph f = compile(affine_graph(floats({3})), {.backend = backend, .caching = Caching::off});
    const Tensor x = counting({3});
    EXPECT_THAT(values_of(f({x})[0]), ElementsAre(1, 3, 5));

    const Tensor into = counting({3});
    f.call_into({x}, {into});
    EXPECT_THAT(values_of(into), ElementsAre(1, 3, 5));

    std::array<float, 3> raw{};
    const std::array<void*, 2> buffers{x.data(), raw.data()};
    f.call_raw(buffers.data());
    EXPECT_THAT(raw, ElementsAre(1, 3, 5));

    const TensorView view{x.data(), DType::float32, 1, x.sizes().data()};
    TensorView result;
    f.call_views({&view, 1}, {&result, 1});
    EXPECT_EQ(result.sizes[0], 3);
    EXPECT_EQ(static_cast<float*>(result.data)[2], 5);
    release_output(result.data);
  }
}

TEST(Call, WrongInputsAreNamedWithTheirPlace) {
  const CompiledGraph f = compile(
      Graph::parse("graph(%x : Float(2, 3)):\n  %y : Tensor = aten::neg(%x)\n  return (%y)\n", "f.ir"), kUncached);
  EXPECT_THAT([&] { f({}); }, FailsWith("takes 1 inputs (x), found 0"));
  EXPECT_THAT([&] { f({counting({3, 2})}); },
              FailsWith("f.ir:1:7: input 'x' must be float32[2, 3], found float32[3, 2]"));
  EXPECT_THAT([&] { f({counting({6})}); }, FailsWith("found float32[6]"));
  EXPECT_THAT([&] { f({Tensor::empty(DType::int8, {2, 3})}); }, FailsWith("found int8[2, 3]"));
  EXPECT_THAT([&] { f({Tensor(nullptr, DType::float32, {2, 3})}); }, FailsWith("has no data"));
  EXPECT_THAT([&] { f({counting({2, 3})}, -1); }, FailsWith("number of threads"));
  EXPECT_THAT([&] { f.call_into({counting({2, 3})}, {counting({2})}); }, FailsWith("output 0 must be float32[2, 3]"));
}

TEST(Call, SymbolsComeFromTheSizes) {
  const Size n = Size::symbol("n", 0, 100);
  const CompiledGraph f = compile(affine_graph(floats({2 * n + 1})), kUncached);
  for (const int size : {1, 9, 199}) EXPECT_TRUE(computes_affine(f, size));
  EXPECT_THAT([&] { f({counting({4})}); }, FailsWith("found float32[4]"));
  EXPECT_THAT([&] { f({counting({201})}); }, FailsWith("n must be at most 99 (with n = 100)"));
  EXPECT_THAT([&] { f.call_raw(nullptr); }, FailsWith("needs the values of its sizes [n]"));
}

TEST(Call, AnIntThatTensorsTellMayBeLeftOut) {
  const Size n = Size::symbol("n");
  GraphBuilder b;
  const auto x = b.input("x", floats({n}));
  const CompiledGraph f = compile(b.finish({b.op("aten::add", {x, b.size_input("count", n)})}), kUncached);
  EXPECT_THAT(values_of(f({counting({2})})[0]), ElementsAre(2, 3));
  EXPECT_THAT(values_of(f({counting({2}), integer(2)})[0]), ElementsAre(2, 3));
  EXPECT_THAT([&] { f({counting({2}), integer(3)}); }, FailsWith("input 'count' must be n (with n = 2), found 3"));
}

TEST(Call, OtherStridesAreCopiedBothWays) {
  const CompiledGraph f = compile(accumulate_graph(), kUncached);
  const Tensor memory = counting({6});
  const Tensor even(memory.data(), DType::float32, {3}, {2});
  const Tensor odd(memory.data_as<float>() + 1, DType::float32, {3}, {2});
  EXPECT_THAT(values_of(f({even, odd})[0]), ElementsAre(2, 10, 18));
  EXPECT_THAT(values_of(memory), ElementsAre(1, 1, 5, 3, 9, 5));
}

TEST(Call, AWrittenInputMayNotShareMemory) {
  const CompiledGraph f = compile(accumulate_graph(), kUncached);
  const Tensor memory = counting({5});
  const auto from = [&](int first, int stride) {
    return Tensor(memory.data_as<float>() + first, DType::float32, {3}, {stride});
  };
  EXPECT_THAT([&] { f({from(0, 1), from(2, 1)}); }, FailsWith("shares memory with input 'y'"));
  EXPECT_THAT([&] { f({from(0, 0), from(2, 1)}); }, FailsWith("several of its elements share memory"));
}

TEST(Call, AnOutputMayBeAnInput) {
  GraphBuilder b;
  const CompiledGraph f = compile(b.finish({b.op("aten::t", {b.input("x", floats({2, 2}))})}),
                                  {.caching = Caching::off, .contiguous = true});
  const Tensor x = counting({2, 2});
  f.call_into({x}, {x});
  EXPECT_THAT(values_of(x), ElementsAre(0, 2, 1, 3));
}

TEST(Call, ValuesThatTheCompiledStridesCannotHoldAreRefused) {
  const CompiledGraph f = compile(affine_graph({DType::float32, {2}, {0}}), kUncached);
  EXPECT_THAT(values_of(f({Tensor::of(DType::float32, {2}, {4, 4})})[0]), ElementsAre(9, 9));
  EXPECT_THAT([&] { f({counting({2})}); }, FailsWith("repeat elements"));
}

TEST(Call, AFailedCheckNamesTheOpAndItsPlace) {
  const CompiledGraph f = compile(lookup_graph(2), kUncached);
  EXPECT_THAT(values_of(f({counting({4, 2}), Tensor::of(DType::int64, {2}, {3, 0})})[0]), ElementsAre(6, 7, 0, 1));
  EXPECT_THAT([&] { f({counting({4, 2}), Tensor::of(DType::int64, {2}, {3, 4})}); },
              FailsWith("model.py:7: aten::index_select"));
}

TEST(Call, ALackOfMemoryIsAnError) {
  const Size n = Size::symbol("n");
  GraphBuilder b;
  const auto x = b.input("x", floats({1}));
  const auto count = b.size_input("n", n);
  const CompiledGraph f =
      compile(b.finish({b.op("aten::neg", {b.op("aten::expand", {x, b.list({count})})})}), kUncached);
  EXPECT_THAT([&] { f({counting({1}), integer(1LL << 48)}); }, FailsWith("out of memory"));
  EXPECT_THAT([&] { f({counting({1}), integer(1LL << 62)}); }, FailsWith("too large"));
}

TEST(Call, ALackOfMemoryWhileCompilingIsAnError) {
  if (!kCanCapMemory) GTEST_SKIP();
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto compile_with_little_memory = [](int spare_mebibytes) {
    GraphBuilder b;
    const auto weights = b.weight("weights", counting({1 << 22}));
    const Graph graph = b.finish({b.op("aten::mul", {b.input("x", floats({1 << 22})), weights})});
    cap_memory(spare_mebibytes);
    try {
      compile_object(graph, "model");
    } catch (const Error& error) {
      std::cerr << error.what();
      std::_Exit(3);
    }
  };
  for (const int spare_mebibytes : {1, 24, 40}) {
    EXPECT_EXIT(compile_with_little_memory(spare_mebibytes), testing::ExitedWithCode(3), "out of memory");
  }
}

TEST(Call, AUsersRoutineIsCalledButCannotGoIntoAnObject) {
  OpTable ops;
  ops.add("my::count(Tensor x) -> Tensor", [](const OpArguments& arguments) {
    const ExternalFunction add_size = [](void* const* buffers, const std::int64_t* sizes) {
      *static_cast<float*>(buffers[0]) = *static_cast<float*>(buffers[1]) + static_cast<float>(sizes[0]);
    };
    return std::vector{external_call(Buffer("y", DType::float32, {1}), add_size, {arguments.tensor(0)}, {41})};
  });
  GraphBuilder b;
  const Graph graph = b.finish({b.op("my::count", {b.input("x", floats({1}))})});
  const CompileOptions options{.caching = Caching::off, .pass_options = {.ops = &ops}};
  EXPECT_THAT(values_of(compile(graph, options)({Tensor::of(DType::float32, {1}, {1})})[0]), ElementsAre(42));
  EXPECT_THAT([&] { compile_object(graph, "model", Target::host(), options); }, FailsWith("my::count calls a routine"));
}

TEST(Call, AProfileTellsTheFusedOps) {
  const auto profile = [](bool fuse) {
    return compile(affine_graph(floats({3})), {.backend = Backend::llvm, .caching = Caching::off, .fuse = fuse})
        .profile({counting({3})});
  };
  const std::vector<StepProfile> steps = profile(true);
  ASSERT_EQ(steps.size(), 1);
  EXPECT_THAT(steps[0].ops, testing::UnorderedElementsAre("aten::mul", "aten::add"));
  EXPECT_EQ(steps[0].backend, Backend::llvm);
  EXPECT_EQ(profile(false).size(), 2);
}

TEST(Pool, OutputsAreAlignedAndReusedAndOutliveTheirGraph) {
  Tensor kept;
  {
    const CompiledGraph f = compile(affine_graph(floats({1 << 19})), kUncached);
    const Tensor x = counting({1 << 19});
    const void* first = f({x})[0].data();
    kept = f({x})[0];
    EXPECT_EQ(kept.data(), first);
    EXPECT_NE(f({x})[0].data(), first);
  }
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(kept.data()) % 64, 0);
  EXPECT_EQ(kept.at(5), 11);
}

TEST(Pool, IsBounded) {
  std::vector<jit::PooledBlock> blocks(20);
  for (jit::PooledBlock& block : blocks) block.reset(jit::acquire_block(jit::kMaxPooledBytes / 8));
  blocks.clear();
  EXPECT_THAT(jit::pooled_bytes(),
              testing::AllOf(testing::Gt(jit::kMaxPooledBytes / 2), testing::Le(jit::kMaxPooledBytes)));
}

TEST(Setup, WeightsAreEvictedAndLetGoOncePacked) {
  struct Watched final : Storage {
    std::vector<float> values = std::vector<float>(64 * 64, 1);
    mutable std::size_t evicted = 0;
    void evict(const void* /*data*/, std::size_t bytes) const override { evicted += bytes; }
  };
  const auto weight = std::make_shared<Watched>();
  const CompiledGraph f = [&] {
    GraphBuilder b;
    const auto w = b.weight("w", Tensor(weight->values.data(), DType::float32, {64, 64}, {}, weight));
    return compile(b.finish({b.op("aten::linear", {b.input("x", floats({8, 64})), w})}), kUncached);
  }();
  EXPECT_EQ(weight->evicted, sizeof(float) * 64 * 64);
  EXPECT_EQ(weight.use_count(), 1);
  EXPECT_EQ(f({counting({8, 64})})[0].at(0), 63 * 32);
}

TEST(Check, TheReferenceAgreesAndADifferenceIsFound) {
  EXPECT_THAT(values_of(run_reference(affine_graph(floats({3})), {counting({3})})[0]), ElementsAre(1, 3, 5));
  const auto of = [](const std::vector<double>& values) { return Tensor::of(DType::float32, {3}, values); };
  EXPECT_EQ(compare(of({1, NAN, HUGE_VAL}), of({1.000001, NAN, HUGE_VAL})).mismatch, "");
  EXPECT_THAT(compare(of({1, 2, 3}), of({1, 2.5, 3})).mismatch,
              HasSubstr("1 of 3 elements differ; at [1], expected 2.5, found 2"));
  EXPECT_NE(compare(of({1, 2, NAN}), of({1, 2, 3})).mismatch, "");
  EXPECT_NE(compare(of({1e-9, 0, 0}), of({2e-9, 0, 0})).mismatch, "");
  EXPECT_NE(compare(of({1e30, 1, 0}), of({1e30, 2, 0})).mismatch, "");
  EXPECT_NE(compare(integer(1LL << 40), integer((1LL << 40) + 1)).mismatch, "");
}

}  // namespace
}  // namespace tenfuse::test
