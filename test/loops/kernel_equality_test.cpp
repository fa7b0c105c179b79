#include "loops/kernel_equality.h"

#include <gtest/gtest.h>

namespace tenfuse {
namespace {

/// Buffers of one name hash alike, so only the structure tells these kernels apart.
Kernel kernel_of(const std::function<Expr(const Buffer&, const Buffer&, const Size&)>& value) {
  const Buffer a("x", DType::int64, {8});
  const Buffer b("x", DType::int64, {8});
  const Buffer y("y", DType::int64, {8});
  const Size i = Size::symbol("i", 0, 8);
  return {"kernel", {a, b, y}, {}, make_for(i, make_store(y, {i}, value(a, b, i)))};
}

TEST(SameKernel, EqualHashesAreNotEnough) {
  const std::vector<std::function<Expr(const Buffer&, const Buffer&, const Size&)>> values{
      [](auto a, auto b, auto i) { return a(i) - b(i); },
      [](auto a, auto b, auto i) { return b(i) - a(i); },
      [](auto a, auto b, auto i) { return a(to_index(b(i), 0, 8)); },
      [](auto a, auto /*b*/, auto i) { return a(to_index(a(i), 0, 8)); },
  };
  const SameKernel same;
  ASSERT_EQ(same(kernel_of(values[0])), same(kernel_of(values[1])));
  ASSERT_EQ(same(kernel_of(values[2])), same(kernel_of(values[3])));
  for (std::size_t a = 0; a < values.size(); ++a) {
    for (std::size_t b = 0; b < values.size(); ++b)
      EXPECT_EQ(same(kernel_of(values[a]), kernel_of(values[b])), a == b) << a << b;
  }
}

}  // namespace
}  // namespace tenfuse
