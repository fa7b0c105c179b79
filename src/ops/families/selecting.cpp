// Choosing elements by their values. Most of these results have a size that comes from the data.

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/indices.h"
#include "ops/order.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

Buffer as_line(const Buffer& x) { return reshape(x, {product(x.sizes())}); }

Buffer all_true_positions(const Call& call, const Buffer& mask) {
  return true_positions(call, mask, call.size_from_data(count_of_true(mask), 0, mask.sizes()[0]));
}

/// [axis, position]: the indices within `sizes` of flat positions, and `fill` for a position of -1.
Buffer coordinates_of(const Buffer& positions, const Sizes& sizes, const Expr& fill) {
  if (sizes.empty()) return filled({0, positions.sizes()[0]}, fill);
  std::vector<Buffer> axes;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const auto index = [&](const Expr& position) {
      const Expr above = position / Expr(product(part(sizes, axis + 1, static_cast<int>(sizes.size()))));
      return select(position < 0, fill, axis == 0 ? above : above % Expr(sizes[axis]));
    };
    axes.push_back(unsqueeze(map("coordinate", index, positions), 0));
  }
  return concatenate(axes, 0);
}

Buffer nonzero(const Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer positions = all_true_positions(call, as_line(converted(x, DType::boolean)));
  return transpose(coordinates_of(positions, x.sizes(), constant(DType::int64, 0)), 0, 1);
}

Value nonzero_by_axis(Call& call) {
  const Buffer all = call.apply("aten::nonzero", {at_least_1d(call.tensor(0))});
  Values axes;
  for (std::int64_t axis = 0; axis < all.sizes()[1].constant(); ++axis) axes.emplace_back(select(all, 1, axis));
  return axes;
}

Value nonzero_static(Call& call) {
  const Buffer x = call.tensor(0);
  require_non_negative(call, {call.size(1)});
  const Buffer positions = true_positions(call, as_line(converted(x, DType::boolean)), call.size(1));
  const Buffer result = transpose(coordinates_of(positions, x.sizes(), call.number(2, DType::int64)), 0, 1);
  return restrided(result, contiguous_strides(result.sizes()));
}

/// Arguments 0 and 1, broadcast to each other.
std::pair<Buffer, Buffer> with_mask(const Call& call) {
  expect(call.tensor(1).dtype() == DType::boolean, "the mask must be bool, not {}", call.tensor(1).dtype());
  const Sizes sizes = broadcast(call, call.tensor(0).sizes(), call.tensor(1).sizes());
  return {expand(call.tensor(0), sizes), expand(call.tensor(1), sizes)};
}

Value masked_select(Call& call) {
  const auto [x, mask] = with_mask(call);
  const Buffer positions = all_true_positions(call, as_line(mask));
  return is_empty(x.sizes()) ? filled(positions.sizes(), constant(x.dtype(), 0)) : at_positions(as_line(x), positions);
}

Value masked_scatter(Call& call) {
  const auto [x, mask] = with_mask(call);
  expect_same_dtype(x, call.tensor(2));
  const Size count = product(call.tensor(2).sizes());
  // One more, so that there is something to read where the mask is all false.
  const Buffer source = padded(as_line(call.tensor(2)), {1}, {0}, constant(x.dtype(), 0));
  const Sizes i = axes_for(x.sizes());
  const Expr taken = reshape(running_count(call, as_line(mask)), x.sizes()).at(i);
  const Expr place =
      call.check(min(taken, Expr(count)), taken <= count, "the source has fewer elements than the mask chooses");
  return pointwise("masked_scatter", i, select(mask.at(i), source(to_index(place, 0, count + 1)), x.at(i)));
}

/// Each position, as often as its element of `repeats` says. Argument `total` may state the sum.
Buffer repeated_positions(const Call& call, const Buffer& repeats, int total) {
  expect_rank(repeats, 1, "the repeats");
  expect_index_dtype(repeats);
  // This many of each cannot make the sum overflow.
  const Size most = Size::kUnbounded / max(repeats.sizes()[0], 1);
  const auto checked_count = [&](const Expr& given) {
    const Expr count = cast(DType::int64, given);
    return call.check(count, (count >= 0) & (count <= most), "a number of repeats is negative, or too large");
  };
  const Buffer counts = map("repeats", checked_count, repeats);
  const Expr sum = reduced(counts, {0}, Combine::sum).at({});
  const Size length = call.is_none(total) ? call.size_from_data(sum) : call.size(total);
  require_non_negative(call, {length});
  const Sizes i = axes_for({length});
  const Buffer steps =
      pointwise("step", i, call.check(i[0], eq(sum, length), "output_size is not the sum of the repeats"));
  return converted(insertion_points(call.apply("aten::cumsum", {counts, 0}), steps, true), repeats.dtype());
}

Value repeat_by_counts(Call& call) {
  const Buffer x = call.is_none(2) ? as_line(call.tensor(0)) : call.tensor(0);
  expect(x.rank() > 0, "the tensor must not be 0-d");
  const int axis = call.is_none(2) ? 0 : call.axis(2, x.rank());
  require_broadcasts(call, call.tensor(1), {x.sizes()[axis]});
  return call.invoke("aten::index_select",
                     {x, axis, repeated_positions(call, expand(call.tensor(1), {x.sizes()[axis]}), 3)});
}

/// The distinct slices of `x` along its first axis, where each of them went, and how many each stands for.
std::array<Buffer, 3> distinct_slices(const Call& call, const Buffer& x, bool sorts) {
  constexpr std::int64_t kWidestToSort = 256;
  const Size& count = x.sizes()[0];
  const Buffer rows = reshape(x, {count, product(erased(x.sizes(), 0))});
  const Sizes i = axes_for({count});
  Buffer order = pointwise("order", i, i[0]);
  if (sorts) {
    expect(rows.sizes()[1].is_constant() && provably_le(rows.sizes()[1], kWidestToSort),
           "slices of {} elements cannot be sorted; the limit is a constant {}", rows.sizes()[1], kWidestToSort);
    for (std::int64_t column = rows.sizes()[1].constant(); column-- > 0;)
      order = at_positions(order, sorted_positions(call, at_positions(select(rows, 1, column), order), false, count));
  }
  const auto row_at = [&](const Size& rank) { return to_index(order(rank), 0, count); };
  const Sizes column = inner_axes_for({rows.sizes()[1]});
  const Expr differs = ne(rows(row_at(i[0]), column[0]), rows(row_at(max(i[0] - 1, 0)), column[0]));
  const Buffer is_first =
      pointwise("first", i, eq(Expr(i[0]), 0) | sequential("differs", i, column, differs, Combine::maximum).at(i));
  const Buffer starts = all_true_positions(call, is_first);
  const Size& distinct = starts.sizes()[0];

  const Sizes r = inner_axes_for({count});
  const Writes groups{r, {row_at(r[0])}, running_count(call, is_first).at(r) - 1, nullptr, true};
  const Sizes j = axes_for({distinct});
  const Expr end = select(Expr(j[0] + 1) < distinct, starts(min(j[0] + 1, distinct - 1)), Expr(count));
  const Sizes k = axes_for(replaced(x.sizes(), 0, distinct));
  return {pointwise("unique", k, x.at(replaced(k, 0, row_at(to_index(starts(k[0]), 0, count))))),
          updated("inverse", filled({count}, constant(DType::int64, 0)), groups, {}),
          pointwise("counts", j, end - starts.at(j))};
}

/// Of all elements. A result that is not asked for is empty.
Values unique_elements(const Call& call, bool sorts, bool gives_inverse, bool gives_counts) {
  const auto [values, inverse, counts] = distinct_slices(call, as_line(call.tensor(0)), sorts);
  const Buffer nothing = filled({0}, constant(DType::int64, 0));
  return {values, gives_inverse ? reshape(inverse, call.tensor(0).sizes()) : nothing, gives_counts ? counts : nothing};
}

Value unique_along(const Call& call, int dim, bool sorts) {
  const Buffer x = call.tensor(0);
  expect(x.rank() > 0, "the tensor must not be 0-d");
  const int axis = call.axis(dim, x.rank());
  const auto [values, inverse, counts] = distinct_slices(call, call.apply("aten::movedim", {x, axis, 0}), sorts);
  return Values{call.invoke("aten::movedim", {values, 0, axis}), inverse, counts};
}

Value is_in(Call& call) {
  const DType dtype = result_dtype(call, std::array{call.operand(0), call.operand(1)});
  const Buffer x = converted(call.tensor(0), dtype);
  const Buffer others = converted(as_line(call.tensor(1)), dtype);
  const Sizes i = axes_for(x.sizes());
  const Sizes r = inner_axes_for(others.sizes());
  const Expr found = sequential("found", i, r, eq(x.at(i), others.at(r)), Combine::maximum).at(i);
  return pointwise("isin", i, call.flag(3) ? ~found : found);
}

}  // namespace

void add_selecting(Registry& ops) {
  ops.add("aten::nonzero(Tensor self) -> Tensor", [](Call& call) -> Value { return nonzero(call); });
  ops.alias("aten::argwhere", "aten::nonzero");
  ops.add("aten::nonzero_numpy(Tensor self) -> Tensor[]", nonzero_by_axis);
  ops.add("aten::nonzero_static(Tensor self, *, int size, int fill_value=-1) -> Tensor", nonzero_static);
  ops.add("aten::masked_select(Tensor self, Tensor mask) -> Tensor", masked_select);
  ops.add("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", masked_scatter);
  ops.add("aten::repeat_interleave(Tensor repeats, *, int? output_size=None) -> Tensor",
          [](Call& call) -> Value { return repeated_positions(call, call.tensor(0), 1); });
  ops.add("aten::repeat_interleave(Tensor self, Tensor repeats, int? dim=None, *, int? output_size=None) -> Tensor",
          repeat_by_counts);
  ops.add(
      "aten::_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False) -> (Tensor, "
      "Tensor, Tensor)",
      [](Call& call) -> Value { return unique_elements(call, true, call.flag(2), call.flag(3)); });
  ops.add(
      "aten::unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool return_counts=False) "
      "-> "
      "(Tensor, Tensor, Tensor)",
      [](Call& call) { return unique_along(call, 1, true); });
  ops.add(
      "aten::unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? dim=None) -> "
      "(Tensor, Tensor, Tensor)",
      [](Call& call) -> Value {
        return call.is_none(3) ? unique_elements(call, false, call.flag(1), call.flag(2))
                               : unique_along(call, 3, false);
      });
  ops.add("aten::isin(Tensor elements, Tensor test_elements, *, bool assume_unique=False, bool invert=False) -> Tensor",
          is_in);
}

}  // namespace tenfuse::ops
