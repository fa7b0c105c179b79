#include "ops/harness.h"

namespace tenfuse::ops {
namespace {

bool aliases(std::string_view name, const Values& arguments) { return evaluate({}, name, arguments).aliases; }

TEST(Views, SlicesClampTheirBounds) {
  const Value x = counting({5});
  EXPECT_TRUE(holds(run("aten::slice", {x, 0, -100, INT64_MAX, 2}), float32, {0, 2, 4}));
  EXPECT_TRUE(holds(run("aten::slice", {x, 0, 1, -1}), float32, {1, 2, 3}));
  EXPECT_TRUE(holds(run("aten::slice", {x, 0, 4, 2}), float32, {}));
  EXPECT_TRUE(holds(run("aten::slice", {x, 0, 1, {}, INT64_MAX}), float32, {1}));
  EXPECT_TRUE(refuses("aten::slice", {x, 0, 0, 5, -1}, "step must be positive"));
  EXPECT_TRUE(refuses("aten::select", {x, 0, 5}, "index 5 is out of range"));
  EXPECT_TRUE(refuses("aten::select", {x, 1, 0}, "dimension 1 is out of range"));
}

TEST(Views, SymbolicSizesGiveWhatConstantsGive) {
  const TensorType type{float32, {Size::symbol("n"), 2}};
  const std::pair<const char*, Values> calls[] = {{"aten::slice", {0, 1, -1}},
                                                  {"aten::slice", {0, -3, 100, 2}},
                                                  {"aten::roll", {5, 0}},
                                                  {"aten::flatten", {}},
                                                  {"aten::tril", {-1}},
                                                  {"aten::repeat", {ints({2, 3})}},
                                                  {"aten::diff", {1, 0}},
                                                  {"aten::diagonal", {-1}},
                                                  {"aten::pad", {ints({0, 1, 2, 1})}},
                                                  {"aten::flip", {ints({0})}},
                                                  {"aten::cumsum", {0}},
                                                  {"aten::softmax", {0}}};
  for (const auto& [name, others] : calls) {
    for (const std::int64_t rows : {0, 1, 2, 7}) {
      Values all = others;
      all.insert(all.begin(), counting({rows, 2}));
      const Tensor expected = run(name, all);
      EXPECT_TRUE(holds(run_on(type, all[0], name, others), float32, expected.sizes(), numbers(expected)))
          << name << rows;
    }
  }
  EXPECT_TRUE(fails([&] { run_on(type, counting({2, 2}), "aten::select", {0, 2}); }, "aten::select: index 2"));
}

TEST(Views, ReshapeCopiesOnlyWhereTheStridesDemand) {
  const Value transposed = op("aten::t", {counting({2, 3})});
  EXPECT_TRUE(holds(run("aten::reshape", {transposed, ints({-1})}), float32, {0, 3, 1, 4, 2, 5}));
  EXPECT_FALSE(aliases("aten::reshape", {transposed, ints({6})}));
  EXPECT_TRUE(aliases("aten::reshape", {transposed, ints({3, 1, 2})}));
  EXPECT_EQ(type_of(op("aten::reshape", {typed({4, 6}, {1, 4}), ints({4, 2, 3})})).strides, (Sizes{1, 12, 4}));
  EXPECT_FALSE(aliases("aten::contiguous", {transposed}));
  EXPECT_TRUE(aliases("aten::to", {transposed, code_of(float32)}));
  EXPECT_FALSE(aliases("aten::to", {transposed, code_of(float64)}));
  EXPECT_TRUE(refuses("aten::view", {counting({6}), ints({4, -1})}, "do not hold 6 elements"));
  EXPECT_TRUE(refuses("aten::expand", {counting({2}), ints({3})}, "do not broadcast"));
  EXPECT_TRUE(refuses("aten::as_strided", {counting({4}), ints({3}), ints({2})}, "reach past"));
}

TEST(Views, ScattersWriteWhereTheViewReads) {
  EXPECT_TRUE(
      holds(run("aten::slice_scatter", {counting({5}), row(float32, {8, 9}), 0, 1, {}, 2}), float32, {0, 8, 2, 9, 4}));
  EXPECT_TRUE(holds(run("aten::select_scatter", {counting({2, 2}), row(float32, {8, 9}), 1, -1}), float32, {2, 2},
                    {0, 8, 2, 9}));
}

TEST(Joining, CatPromotesWithEmptiesAndKeepsChannelsLast) {
  EXPECT_TRUE(holds(run("aten::cat", {list({row(float64, {}), counting({1, 2}), counting({2, 2}, int8)}), -2}), float64,
                    {3, 2}, {0, 1, 0, 1, 2, 3}));
  const Value image = typed({2, 3, 4, 5}, {60, 1, 15, 3});
  EXPECT_EQ(type_of(op("aten::cat", {list({image, image}), 1})).strides, (Sizes{120, 1, 30, 6}));
  EXPECT_EQ(type_of(op("aten::cat", {list({image, typed({2, 3, 4, 5})}), 1})).strides, (Sizes{120, 20, 5, 1}));
  EXPECT_TRUE(refuses("aten::cat", {list({counting({1, 2}), counting({1, 3})})}, "must match, except in dimension 0"));
  EXPECT_TRUE(refuses("aten::cat", {list({})}, "at least one"));
}

TEST(Joining, TheLastPartTakesWhatIsLeft) {
  const auto chunks = run_all("aten::chunk", {counting({9}), 6});
  ASSERT_EQ(chunks.size(), 5U);
  EXPECT_TRUE(holds(chunks[4], float32, {8}));
  EXPECT_TRUE(holds(run_all("aten::split", {counting({5}), 3}).at(1), float32, {3, 4}));
  EXPECT_TRUE(refuses("aten::split_with_sizes", {counting({5}), ints({2, 2})}, "do not add up to 5"));
  EXPECT_TRUE(refuses("aten::unbind", {typed({1'000'000'000})}, "more than the limit"));
}

TEST(Rearranging, Borders) {
  const auto padded = [](const char* mode) { return run("aten::pad", {counting({1, 3}), ints({2, 1}), mode}); };
  EXPECT_TRUE(holds(padded("constant"), float32, {1, 6}, {0, 0, 0, 1, 2, 0}));
  EXPECT_TRUE(holds(padded("reflect"), float32, {1, 6}, {2, 1, 0, 1, 2, 1}));
  EXPECT_TRUE(holds(padded("replicate"), float32, {1, 6}, {0, 0, 0, 1, 2, 2}));
  EXPECT_TRUE(holds(padded("circular"), float32, {1, 6}, {1, 2, 0, 1, 2, 0}));
  EXPECT_TRUE(holds(run("aten::constant_pad_nd", {counting({3}), ints({-1, 1}), 9}), float32, {1, 2, 9}));
  EXPECT_TRUE(refuses("aten::reflection_pad1d", {counting({1, 3}), ints({3, 0})}, "too wide"));
}

TEST(Rearranging, MovesElements) {
  EXPECT_TRUE(holds(run("aten::roll", {counting({4}), -5}), float32, {1, 2, 3, 0}));
  EXPECT_TRUE(holds(run("aten::triu", {counting({2, 3}), 1}), float32, {2, 3}, {0, 1, 2, 0, 0, 5}));
  EXPECT_TRUE(holds(run("aten::repeat_interleave", {counting({2}), 2, 0, {}}), float32, {0, 0, 1, 1}));
  EXPECT_TRUE(
      holds(run("aten::pixel_shuffle", {counting({4, 1, 2}), 2}), float32, {1, 2, 4}, {0, 2, 1, 3, 4, 6, 5, 7}));
}

TEST(Creation, RangesAndFills) {
  EXPECT_TRUE(holds(run("aten::arange", {5, 0, -2}), int64, {5, 3, 1}));
  EXPECT_TRUE(holds(run("aten::arange", {1, 4}), int64, {1, 2, 3}));
  EXPECT_TRUE(holds(run("aten::arange", {0, 1, 0.375}), float32, {0, 0.375, 0.75}));
  EXPECT_TRUE(holds(run("aten::linspace", {2, kInf, 1}), float32, {2}));
  EXPECT_TRUE(holds(run("aten::full", {ints({2}), true}), boolean, {1, 1}));
  EXPECT_TRUE(holds(run("aten::tensor", {list({list({1, 2.5}), list({3, 4})})}), float32, {2, 2}, {1, 2.5, 3, 4}));
  EXPECT_TRUE(holds(run("aten::tril_indices", {3, 3, -1}), int64, {2, 3}, {1, 2, 2, 0, 0, 1}));
  EXPECT_TRUE(refuses("aten::arange", {0, 5, 0}, "step must not be 0"));
  EXPECT_TRUE(refuses("aten::zeros", {ints({-1})}, "negative"));
  EXPECT_TRUE(refuses("aten::zeros", {ints({1}), {}, {}, "cuda:0", {}}, "only the CPU"));
}

}  // namespace
}  // namespace tenfuse::ops
