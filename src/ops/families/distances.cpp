// Distances between rows, each from the differences themselves.

#include "ops/build.h"
#include "ops/families/families.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

Value distances(const Call& call, const Buffer& a, const Buffer& b, int order) {
  expect_float(a);
  expect_same_dtype(a, b);
  expect(call.real(order) >= 0, "p must not be negative");
  const Buffer gaps = call.apply("aten::sub", {widened(a), widened(b)});
  const Sizes sizes = erased(gaps.sizes(), gaps.rank() - 1);
  if (gaps.sizes().back() == 0) return filled(sizes, constant(a.dtype(), 0));
  const Buffer norms = call.apply("aten::linalg_vector_norm", {gaps, call[order], Sizes{-1}});
  return restrided(converted(norms, a.dtype()), contiguous_strides(sizes));
}

Value between_all_rows(Call& call) {
  const Buffer a = call.tensor(0);
  const Buffer b = call.tensor(1);
  expect(a.rank() >= 2 && b.rank() >= 2, "expected matrices, found {} and {}", a.sizes(), b.sizes());
  call.require_equal(a.sizes().back(), b.sizes().back(), "the rows of {} and {} differ in length", a.sizes(),
                     b.sizes());
  return distances(call, unsqueeze(a, a.rank() - 1), unsqueeze(b, b.rank() - 2), 2);
}

Value within_pairs(Call& call) {
  const Buffer x = call.tensor(0);
  expect_rank(x, 2, "the input");
  const Buffer pairs = call.apply("aten::triu_indices", {x.sizes()[0], x.sizes()[0], 1});
  const auto rows = [&](int side) { return call.apply("aten::index_select", {x, 0, select(pairs, 0, side)}); };
  return distances(call, rows(0), rows(1), 1);
}

}  // namespace

void add_distances(Registry& ops) {
  ops.add("aten::cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor", between_all_rows);
  ops.alias("aten::_cdist_forward", "aten::cdist");
  ops.add("aten::pdist(Tensor self, float p=2.) -> Tensor", within_pairs);
  ops.alias("aten::_pdist_forward", "aten::pdist");
}

}  // namespace tenfuse::ops
