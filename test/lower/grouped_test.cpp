#include "lower/fixture.h"

namespace tenfuse {
namespace {

class NarrowGroups : public LoweringTest, public testing::WithParamInterface<int> {
 protected:
  Value convolve(const Sizes& image, int groups, int window, int stride, int padding, DType dtype = DType::float32) {
    const int channels = groups * GetParam();
    const Value x = input({image[0], channels, image[1], image[2]}, dtype);
    const Value filters = weight({channels, GetParam(), window, window}, dtype);
    return op("relu", {op("conv2d", {x, filters, weight({channels}, dtype), stride, padding, 1, groups})});
  }
};

TEST_P(NarrowGroups, FillWholeVectors) {
  const Plan plan = check({convolve({2, 5, 17}, 11, 3, 1, 1)});
  int masked = 0;
  const std::vector<linear::Function> functions = linearize(plan);
  for (const linear::Instruction& x : functions[launches_in(plan.steps).back().kernel].instructions) {
    const bool is_fma = x.code == linear::Code::compute && x.op == Op::fma;
    masked += x.code == linear::Code::gather || (is_fma && x.lanes != plan.target.lanes()) ? 1 : 0;
  }
  EXPECT_EQ(masked, 0);
}

TEST_P(NarrowGroups, TakeSymbolicImages) { check({convolve({n, 3, n + 1}, 9, 3, 2, 1)}, {0, 1, 11, 13, 16}); }

TEST_P(NarrowGroups, TakeOtherWindowsAndDtypes) {
  check({convolve({1, 6, 3}, 8, 1, 1, 0), convolve({1, 9, 5}, 8, 5, 1, 0),
         convolve({1, 4, 9}, 8, 3, 1, 1, DType::bfloat16)});
}

INSTANTIATE_TEST_SUITE_P(Widths, NarrowGroups, testing::Values(2, 4, 8, 16));

}  // namespace
}  // namespace tenfuse
