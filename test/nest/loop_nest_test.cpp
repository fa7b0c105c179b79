#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "support/random.h"
#include "tenfuse/compiled_nest.h"

namespace tenfuse::test {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

constexpr DType kFloat = DType::float32;

auto refusal(const std::string& reason) { return ThrowsMessage<Error>(HasSubstr(reason)); }

Tensor random_tensor(const Shape& shape) {
  Random random(shape.size());
  Tensor tensor = guarded_tensor(kFloat, shape);
  fill(tensor, {}, random);
  return tensor;
}

void expect_unchanged(const LoopNest& nest, const std::vector<Buffer>& inputs, const std::vector<Shape>& shapes) {
  std::vector<Tensor> tensors;
  for (const Shape& shape : shapes) tensors.push_back(random_tensor(shape));
  const CompiledNest plain(LoopNest(nest.outputs()), inputs, {.backend = Backend::interp});
  EXPECT_EQ(bit_difference(CompiledNest(nest, inputs, {.threads = 3})(tensors)[0], plain(tensors)[0]), "")
      << nest.str();
}

/// Whether the kernels hold an instruction that matches.
bool has_instruction(const LoopNest& nest, const std::vector<Buffer>& inputs, const std::string& pattern) {
  return testing::Value(show(nest, inputs, ShowStage::linear, {}, Target::named("x86_64-linux-gnu")),
                        testing::ContainsRegex(pattern));
}

/// `y` reads `twice` at `i` and at `i + 1`.
struct Stencil : testing::Test {
  Size n = Size::symbol("n");
  Buffer x{"x", kFloat, {n + 1}};
  Buffer twice = compute("twice", {n + 1}, [&](const Sizes& i) { return x(i[0]) * 2; });
  Buffer y = compute("y", {n}, [&](const Sizes& i) { return twice(i[0]) + twice(i[0] + 1); });
  LoopNest nest{{y}};
  Loop producer = nest.loops_of(twice)[0];
  Loop consumer = nest.rename(nest.loops_of(y)[0], "i");

  void TearDown() override {
    for (const std::int64_t size : {1, 2, 9, 38}) expect_unchanged(nest, {x}, {{size}});
  }
};

TEST_F(Stencil, SplitsWithATail) {
  nest.compute_inline(twice);
  EXPECT_EQ(nest.split(consumer, 4).tail, Loop{"i.t"});
  EXPECT_THAT(nest.str(), HasSubstr("for (i.i in 0..4) {\n    y[4 * i.o + i.i] = x[4 * i.o + i.i] * 2.0f + "));
  EXPECT_THAT(nest.str(), Not(HasSubstr("twice")));
  EXPECT_THAT([&] { nest.unroll(consumer); }, refusal("no loop named 'i'; it has i.i, i.o, i.t"));
  EXPECT_THAT([&] { nest.unroll({"i.o"}); }, refusal("may be more than 1024"));
  nest.unroll({"i.t"});
}

TEST_F(Stencil, FusesOnlyOnceTheProducerIsAhead) {
  EXPECT_THAT([&] { nest.fuse(producer, consumer); }, refusal("their extents are n + 1 and n"));
  LoopNest behind = nest;
  behind.slice_tail(producer, 1);
  EXPECT_THAT([&] { behind.fuse(producer, consumer); }, refusal("must come before the read of twice[i + 1]"));

  nest.slice_head(producer, 1);
  const Loop fused = nest.fuse(producer, consumer);
  const std::string before = nest.str();
  EXPECT_THAT([&] { nest.vectorize(fused, 8); }, refusal("in a later iteration"));
  EXPECT_THAT([&] { nest.shrink(twice); }, refusal("no one loop holds all its uses"));
  EXPECT_EQ(nest.str(), before);
}

TEST_F(Stencil, ComputesOnlyWhatABlockReads) {
  const SplitLoops blocks = nest.split(consumer, 8, Remainder::mask);
  EXPECT_EQ(nest.compute_at(twice, blocks.outer).sizes(), Sizes{9});
  EXPECT_TRUE(nest.loops_of_stores(twice).empty());
  nest.vectorize(blocks.inner);
  nest.parallelize(blocks.outer);
}

TEST_F(Stencil, CallsRefuseTensorsThatDoNotFit) {
  EXPECT_THAT([&] { CompiledNest(nest, {}); }, refusal("reads x, which is not among the inputs"));
  const CompiledNest compiled(nest, {x});
  const Tensor five = random_tensor({5});
  EXPECT_THAT([&] { compiled({}); }, refusal("expected 1 inputs, found 0"));
  EXPECT_THAT([&] { compiled({random_tensor({0})}); }, refusal("n must be at least 0"));
  EXPECT_THAT([&] { compiled({Tensor::empty(DType::int32, {5})}); }, refusal("input 'x' must be float32[n + 1]"));
  EXPECT_THAT([&] { compiled.call_into({five}, {random_tensor({5})}); }, refusal("output 0 must be float32[4]"));
  EXPECT_THAT([&] { compiled({five}, {{n, 7}}); }, refusal("n is given as 7, and the tensors tell 4"));
  const Tensor strided = Tensor::empty(kFloat, {4}, {3});
  compiled.call_into({five}, {strided});
  EXPECT_EQ(strided.at(3), static_cast<float>(five.at(3) * 2 + five.at(4) * 2));
}

TEST(LoopNest, TilesAMatmulOfSymbolicSizes) {
  const Size m = Size::symbol("m");
  const Size n = Size::symbol("n");
  const Size k = Size::symbol("k");
  const Buffer a("a", kFloat, {m, k});
  const Buffer b("b", kFloat, {k, n});
  const Buffer c = reduce("c", {m, n}, {k}, Reducer::sum(kFloat),
                          [&](const Sizes& i, const Sizes& r) { return a(i[0], r[0]) * b(r[0], i[1]); });
  for (const Remainder remainder : {Remainder::tail, Remainder::mask}) {
    LoopNest nest({c});
    const std::vector<Loop> loops = nest.loops_of(c);
    const auto [rows, columns] = nest.tile(loops[0], loops[1], 4, 16, remainder);
    nest.reorder({loops[2], rows.inner, columns.inner});
    nest.vectorize(columns.inner);
    EXPECT_EQ(nest.keep_in_registers(c, loops[2]).sizes(), (Sizes{4, 16}));
    nest.cache_reads(b, columns.outer);
    nest.parallelize(rows.outer);
    EXPECT_FALSE(has_instruction(nest, {a, b}, "mul float32 "));
    expect_unchanged(nest, {a, b}, {{13, 7}, {7, 37}});
    expect_unchanged(nest, {a, b}, {{3, 0}, {0, 5}});
  }
  LoopNest flat({c});
  const std::vector<Loop> loops = flat.loops_of(c);
  flat.parallelize(flat.flatten({loops[0], loops[1]}));
  expect_unchanged(flat, {a, b}, {{5, 3}, {3, 7}});
}

TEST(LoopNest, OnlyRfactorReordersASum) {
  const Buffer x("x", kFloat, {10, 100});
  const auto total = [&](const Reducer& reducer) {
    return reduce("total", {}, x.sizes(), reducer, [&](const Sizes&, const Sizes& r) { return x.at(r); });
  };
  const Buffer sum = total({cast(kFloat, 5), Reducer::sum(kFloat).combine});
  LoopNest nest({sum});
  const std::vector<Loop> loops = nest.loops_of(sum);
  EXPECT_THAT([&] { nest.reorder({loops[1], loops[0]}); },
              refusal("in a later iteration of r0 and an earlier one of r1"));
  EXPECT_THAT([&] { nest.vectorize(loops[1]); }, refusal("must come before the write of total[]"));

  const Loop lanes = nest.split(loops[1], 8, Remainder::mask).inner;
  EXPECT_EQ(nest.rfactor(sum, lanes).sizes(), Sizes{8});
  nest.vectorize(lanes);
  EXPECT_EQ(CompiledNest(nest, {x})({Tensor::of(kFloat, {10, 100}, std::vector(1000, 0.5))})[0].at(0), 505);

  const Buffer decayed =
      total({cast(kFloat, 0), [](const Expr& state, const Expr& term) { return state * 0.5 + term; }});
  LoopNest ordered({decayed});
  EXPECT_THAT([&] { ordered.rfactor(decayed, loops[1]); }, refusal("its terms must keep their order"));
}

TEST(LoopNest, ShrinksATemporaryAndRemovesDeadStores) {
  const Buffer x("x", kFloat, {6, 20});
  const Buffer square = compute("square", {6, 20}, [&](const Sizes& i) { return x.at(i) * x.at(i); });
  const Buffer y = compute("y", {6, 16}, [&](const Sizes& i) { return square(i[0], 15 - i[1]) + 1; });
  LoopNest nest({y});
  const std::vector<Loop> loops = nest.loops_of(square);
  nest.slice_tail(loops[1], 4);
  nest.remove_dead_stores();
  EXPECT_EQ(nest.loops_of_stores(square).size(), 1U);

  const Loop rows = nest.fuse(loops[0], nest.loops_of(y)[0]);
  nest.parallelize(rows);
  EXPECT_EQ(nest.shrink(square).sizes(), (Sizes{1, 16}));
  EXPECT_THAT([&] { nest.shrink(y); }, refusal("not a temporary"));
  expect_unchanged(nest, {x}, {{6, 20}});
}

TEST(LoopNest, RunsExternalCallsAndReportsChecks) {
  const Buffer x("x", kFloat, {3});
  const ExternalFunction reverse = [](void* const* buffers, const std::int64_t* sizes) {
    std::reverse_copy(static_cast<float*>(buffers[1]), static_cast<float*>(buffers[1]) + sizes[0],
                      static_cast<float*>(buffers[0]));
  };
  const Buffer safe =
      compute("safe", {3}, [&](const Sizes& i) { return checked(x.at(i), x.at(i) > 0, "x must be positive"); });
  const Buffer reversed = external_call(Buffer("reversed", kFloat, {3}), reverse, {safe}, {3});
  LoopNest nest({compute("y", {3}, [&](const Sizes& i) { return reversed.at(i) + 1; })});
  EXPECT_THAT([&] { nest.compute_inline(safe); }, refusal("makes a check"));
  EXPECT_THAT([&] { nest.compute_inline(reversed); }, refusal("external call"));
  const CompiledNest compiled(nest, {x});
  EXPECT_EQ(compiled({Tensor::of(kFloat, {3}, {1, 2, 3})})[0].at(0), 4);
  EXPECT_THAT([&] { compiled({Tensor::of(kFloat, {3}, {1, -2, 3})}); }, refusal("x must be positive"));
}

TEST(LoopNest, RefusesAReadThatLeavesItsBuffer) {
  const Buffer x("x", kFloat, {8});
  const Buffer y = compute("y", {8}, [&](const Sizes& i) { return x(i[0] + 1); });
  EXPECT_THAT([&] { LoopNest({y}); }, refusal("y reads x[i0 + 1] from 1 to 8 along axis 0, whose size is 8"));
  EXPECT_THAT([&] { LoopNest({x}); }, refusal("x cannot be an output"));
}

TEST(LoopNest, ATailFollowsItsBlocksUntilItIsNamed) {
  const Buffer x("x", kFloat, {20});
  const Buffer y = compute("y", {20}, [&](const Sizes& i) { return x.at(i) * x.at(i); });
  LoopNest nest({y});
  const SplitLoops blocks = nest.split(nest.loops_of(y)[0], 8);
  EXPECT_EQ(nest.extent(blocks.inner), 8);
  EXPECT_EQ(nest.extent(*blocks.tail), 4);
  LoopNest named = nest;
  nest.vectorize(blocks.inner);
  EXPECT_THAT(nest.str(), HasSubstr("vector<8> for (i0.t in 0..4)"));
  named.unroll(*blocks.tail);
  named.vectorize(blocks.inner);
  EXPECT_THAT(named.str(), HasSubstr("unrolled for (i0.t in 0..4)"));
  expect_unchanged(nest, {x}, {{20}});
  expect_unchanged(named, {x}, {{20}});
}

TEST(LoopNest, VectorizesOverCases) {
  const Size n = Size::symbol("n");
  const Buffer x("x", kFloat, {n});
  const Buffer padded = compute("padded", {n + 5}, [&](const Sizes& i) {
    return cases(i[0], {3, n + 3}, {1, checked(x(i[0] - 3) * x(i[0] - 3), Expr(i[0]) >= 3, "never"), 2});
  });
  LoopNest nest({padded});
  nest.vectorize(nest.loops_of(padded)[0], 8);
  EXPECT_TRUE(has_instruction(nest, {x}, "mul float32x8"));
  EXPECT_FALSE(has_instruction(nest, {x}, "mul float32 "));
  for (const std::int64_t size : {0, 1, 5, 40}) expect_unchanged(nest, {x}, {{size}});
}

TEST(LoopNest, AClampedIndexGathersOnlyAtTheEdges) {
  const Buffer x("x", kFloat, {50, 100});
  const Buffer y = compute("y", {50, 104}, [&](const Sizes& i) { return x(i[0], min(max(i[1] - 2, 0), 99)) * 2; });
  LoopNest by_hand({y});
  LoopNest automatic = by_hand;
  by_hand.vectorize(by_hand.loops().back(), 8);
  automatic.auto_schedule();
  EXPECT_TRUE(has_instruction(by_hand, {x}, "load float32x8 .*gather"));
  EXPECT_FALSE(has_instruction(automatic, {x}, "gather"));
  for (const LoopNest& nest : {by_hand, automatic}) expect_unchanged(nest, {x}, {{50, 100}});
}

TEST(LoopNest, RefusesWhatItCouldNotDo) {
  const Buffer x("x", kFloat, {8, 8, 8});
  const Buffer y = reduce("y", {8, 8}, {8}, Reducer::sum(kFloat),
                          [&](const Sizes& i, const Sizes& r) { return x(i[0], i[1], r[0]); });
  const LoopNest plain({y});
  const std::vector<Loop> loops = plain.loops_of(y);
  LoopNest nest = plain;
  nest.vectorize(loops[0]);
  EXPECT_THAT([&] { nest.vectorize(loops[1]); }, refusal("is inside the vector loop i0"));
  EXPECT_THAT([&] { nest.parallelize(loops[1]); }, refusal("is inside the vector loop i0"));
  EXPECT_THAT([&] { nest.auto_schedule(); }, refusal("has a schedule already"));

  nest = plain;
  nest.parallelize(loops[0]);
  nest.parallelize(loops[1]);
  EXPECT_EQ(CompiledNest(nest, {x}).graph().profile({random_tensor({8, 8, 8})})[0].tasks, 64);
  EXPECT_THAT([&] { nest.cache_reads(x, loops[0]); }, refusal("has the threads already"));

  nest = plain;
  nest.keep_in_registers(y, loops[1]);
  EXPECT_THAT([&] { nest.split(loops[1], 2); }, refusal("chooses among y.registers"));

  nest = plain;
  nest.auto_schedule();
  EXPECT_THAT([&] { nest.unroll(loops[0]); }, refusal("auto_schedule has taken the whole schedule"));
}

TEST(LoopNest, EachThreadHasItsOwnLargeTemporary) {
  const Size n = Size::symbol("n");
  const Buffer x("x", kFloat, {200, n + 1});
  const Buffer twice = compute("twice", x.sizes(), [&](const Sizes& i) { return x.at(i) * 2; });
  const Buffer y = compute("y", {200, n}, [&](const Sizes& i) { return twice.at(i) + twice(i[0], i[1] + 1); });
  LoopNest nest({y});
  nest.parallelize(nest.loops_of(y)[0]);
  nest.compute_at(twice, nest.loops_of(y)[0]);
  expect_unchanged(nest, {x}, {{200, 1001}});
}

}  // namespace
}  // namespace tenfuse::test
