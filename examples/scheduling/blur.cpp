// A 3x3 box blur in two passes, and where to compute the first. docs/scheduling.md explains each step.

#include "steps.h"

using namespace tenfuse;

int main() {
  const Buffer image("image", DType::float32, {1083, 1923});
  const Buffer across = compute("across", {1083, 1921}, [&](const Sizes& i) {
    return (image(i[0], i[1]) + image(i[0], i[1] + 1) + image(i[0], i[1] + 2)) * (1.0 / 3);
  });
  const Buffer blur = compute("blur", {1081, 1921}, [&](const Sizes& i) {
    return (across(i[0], i[1]) + across(i[0] + 1, i[1]) + across(i[0] + 2, i[1])) * (1.0 / 3);
  });

  LoopNest nest({blur});
  const Loop y = nest.rename(nest.loops_of(blur)[0], "y");
  const Loop x = nest.rename(nest.loops_of(blur)[1], "x");
  Steps steps({image});
  steps.show("naive", nest);

  LoopNest inlined = nest;
  inlined.compute_inline(across);
  steps.show("inlined", inlined);

  const SplitLoops strips = nest.split(y, 16);
  const Buffer strip = nest.compute_at(across, strips.outer);
  steps.show("in strips", nest);

  nest.vectorize(x, 16);
  nest.vectorize(nest.loops_of(strip).back(), 16);
  steps.show("vectorized", nest);

  nest.parallelize(strips.outer);
  steps.show("parallel", nest);
}
