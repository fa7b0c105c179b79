#include "ops/harness.h"

namespace tenfuse::ops {
namespace {

TEST(Gathering, PicksAlongEachAxis) {
  const Value x = counting({2, 3, 2});
  const Value ends = row(int64, {-1, 0});
  EXPECT_TRUE(holds(run("aten::index", {x, list({{}, ends})}), float32, {2, 2, 2}, {4, 5, 0, 1, 10, 11, 6, 7}));
  EXPECT_TRUE(holds(run("aten::index", {x, list({ends, {}, ends})}), float32, {2, 3}, {7, 9, 11, 0, 2, 4}));
  EXPECT_TRUE(holds(run("aten::embedding", {counting({3, 2}), row(int32, {2, 0})}), float32, {2, 2}, {4, 5, 0, 1}));
  EXPECT_TRUE(
      holds(run("aten::gather", {counting({2, 3}), 1, tensor(int64, {2, 1}, {2, 0})}), float32, {2, 1}, {2, 3}));
  EXPECT_TRUE(refuses("aten::index", {x, list({row(boolean, {1, 0})})}, "depends on the data"));
}

TEST(Indices, OutOfRangeIsAnErrorThatNamesTheOp) {
  const Value x = counting({3, 1});
  const Value one = counting({1, 1});
  for (const double position : {3.0, -4.0, 4e18}) {
    const Value index = row(int64, {position});
    const Value matrix = tensor(int64, {1, 1}, {position});
    const std::pair<const char*, Values> calls[] = {{"aten::embedding", {x, index}},
                                                    {"aten::index_select", {x, 0, index}},
                                                    {"aten::gather", {x, 0, matrix}},
                                                    {"aten::index", {x, list({index})}},
                                                    {"aten::index_put", {x, list({index}), one}},
                                                    {"aten::index_copy", {x, 0, index, one}},
                                                    {"aten::index_add", {x, 0, index, one}},
                                                    {"aten::scatter", {x, 0, matrix, one}},
                                                    {"aten::embedding_bag", {x, index, row(int64, {0})}}};
    for (const auto& [name, arguments] : calls) EXPECT_TRUE(refuses(name, arguments, "out of range")) << name;
  }
  EXPECT_TRUE(refuses("aten::embedding", {x, row(int64, {-1})}, "out of range"));
  EXPECT_TRUE(refuses("aten::embedding", {counting({0, 2}), row(int64, {0})}, "size 0"));
  EXPECT_TRUE(
      fails([] { run_on({float32, {Size::symbol("n"), 2}}, counting({0, 2}), "aten::embedding", {row(int64, {0})}); },
            "size 0"));
}

TEST(Scattering, TheLastWriteWinsUnlessTheyAccumulate) {
  const Value index = row(int64, {2, 0, 2});
  const Value values = row(float32, {10, 20, 30});
  EXPECT_TRUE(holds(run("aten::index_put", {counting({3}), list({index}), values}), float32, {20, 1, 30}));
  EXPECT_TRUE(holds(run("aten::index_put", {counting({3}), list({index}), values, true}), float32, {20, 1, 42}));
  EXPECT_TRUE(
      holds(run("aten::scatter_reduce", {counting({3}), 0, index, values, "mean", false}), float32, {20, 1, 20}));
  EXPECT_TRUE(holds(run("aten::index_put", {counting({3}), list({row(boolean, {1, 0, 1})}), tensor(float32, {}, {9})}),
                    float32, {9, 1, 9}));
}

TEST(Bags, EachModeWithAnEmptyBag) {
  const auto bags = [](int mode) {
    return run("aten::embedding_bag",
               {tensor(float32, {3, 1}, {-1, -2, -6}), row(int64, {2, 1, 0}), row(int64, {0, 2, 2}), false, mode});
  };
  EXPECT_TRUE(holds(bags(0), float32, {3, 1}, {-8, 0, -1}));
  EXPECT_TRUE(holds(bags(1), float32, {3, 1}, {-4, 0, -1}));
  EXPECT_TRUE(holds(bags(2), float32, {3, 1}, {-2, 0, -1}));
  EXPECT_TRUE(refuses("aten::embedding_bag", {counting({3, 1}), row(int64, {0}), row(int64, {0, 2})}, "run past"));
}

constexpr const char* kToPadded = "aten::_jagged_to_padded_dense_forward";
constexpr const char* kToJagged = "aten::_padded_dense_to_jagged_forward";

TEST(Jagged, PadsCutsAndComesBack) {
  const Value offsets = list({row(int64, {0, 1, 1, 4})});
  EXPECT_TRUE(holds(run(kToPadded, {counting({4}), offsets, ints({2}), -1}), float32, {3, 2}, {0, -1, -1, -1, 1, 2}));
  EXPECT_TRUE(holds(run(kToJagged, {counting({3, 3}), offsets, 4}), float32, {0, 6, 7, 8}));
}

TEST(Jagged, BadOffsetsAreErrors) {
  for (const Numbers& offsets : {Numbers{0, 3, 2, 4}, Numbers{-1, 1, 2, 4}, Numbers{0, 1, 5, 4}}) {
    EXPECT_TRUE(fails([&] { run(kToPadded, {counting({4}), list({row(int64, offsets)}), ints({4})}); },
                      "decrease or run past"));
    EXPECT_TRUE(
        fails([&] { run(kToJagged, {counting({3, 4}), list({row(int64, offsets)}), 4}); }, "decrease or run past"));
  }
  EXPECT_TRUE(refuses(kToJagged, {counting({1, 2}), list({row(int64, {0, 3})}), 3}, "longer than the padded length"));
  EXPECT_TRUE(refuses(kToJagged, {counting({1, 2}), list({row(int64, {0, 2})}), 3}, "not total_L"));
  EXPECT_TRUE(refuses(kToJagged, {counting({1, 2}), list({row(int64, {0, 2})})}, "total_L must be given"));
}

}  // namespace
}  // namespace tenfuse::ops
