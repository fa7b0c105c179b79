// Sorting, and what is made of it. Of equal elements the earlier comes first.

#include "loops/transform.h"
#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/indices.h"
#include "ops/order.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// Argument 0, with the axis that another argument names as its last.
class Lines {
 public:
  Lines(const Call& call, int dim) : call_(call), given_(call.tensor(0)), axis_(call.axis(dim, given_.rank())) {}

  const Size& length() const { return x_.sizes().back(); }
  const Buffer& x() const { return x_; }
  Buffer positions(bool descending, const Size& count) const { return sorted_positions(call_, x_, descending, count); }

  /// The elements at these positions, and the positions, with the axis back in its place.
  Values results(const Buffer& positions, bool like_input = false) const {
    Values both;
    for (const Buffer& each : {at_positions(x_, positions), positions}) {
      const Buffer result = given_.rank() == 0 ? reshape(each, {}) : transpose(each, axis_, each.rank() - 1);
      both.emplace_back(restrided(result, like_input ? strides_like(given_) : contiguous_strides(result.sizes())));
    }
    return both;
  }

  /// The same for the element of this rank in each line.
  Values of_rank(const std::function<Size(const Sizes& line)>& rank, bool keeps_axis) const {
    call_.require_le(1, length(), "dimension {} of {} is empty", axis_, given_.sizes());
    const Sizes i = axes_for(replaced(x_.sizes(), x_.rank() - 1, 1));
    const Sizes line = erased(i, x_.rank() - 1);
    Values both = results(pointwise("position", i, positions(false, length()).at(joined(line, {rank(line)}))));
    for (Value& each : both) {
      if (!keeps_axis && given_.rank() > 0)
        each = reshape(each.as<TensorValue>()->buffer, erased(given_.sizes(), axis_));
    }
    return both;
  }

 private:
  const Call& call_;
  Buffer given_;
  int axis_;
  Buffer x_ = given_.rank() == 0 ? unsqueeze(given_, 0) : transpose(given_, axis_, given_.rank() - 1);
};

Values sort(const Call& call, int dim) {
  const Lines lines(call, dim);
  return lines.results(lines.positions(call.flag(dim + 1), lines.length()), true);
}

Value topk(Call& call) {
  const Lines lines(call, 2);
  const Size count = call.size(1);
  call.require_le(0, min(count, lines.length() - count), "k is {}, but the dimension has {} elements", count,
                  lines.length());
  expect(call.tensor(0).rank() > 0 || is_one(count), "k must be 1 for a 0-d tensor");
  return lines.results(lines.positions(call.flag(3), count));
}

Value kthvalue(Call& call) {
  const Lines lines(call, 2);
  const Size rank = call.size(1) - 1;
  call.require_le(0, min(rank, lines.length() - 1 - rank), "k is {}, but the dimension has {} elements", call.size(1),
                  lines.length());
  return lines.of_rank([&](const Sizes&) { return call.size(1) - 1; }, call.flag(3));
}

/// The lower of the middle two. Unless NaNs are passed over, the first of them wins.
Value median(const Call& call, bool skips_nans) {
  const Lines lines(call, 1);
  const Size& length = lines.length();
  if (!is_float(lines.x().dtype())) return lines.of_rank([&](const Sizes&) { return (length - 1) / 2; }, call.flag(2));
  const Buffer is_number = map("number", [](const Expr& x) { return cast(DType::int64, ~is_nan(x)); }, lines.x());
  const Buffer numbers = reduced(is_number, {is_number.rank() - 1}, Combine::sum);
  const auto rank = [&](const Sizes& line) {
    const Expr count = numbers.at(line);
    const Expr middle = max(count - 1, 0) >> 1;
    return to_index(skips_nans ? middle : select(count < length, count, middle), 0, length);
  };
  return lines.of_rank(rank, call.flag(2));
}

Value median_of_all(const Call& call, std::string_view op) {
  const Buffer x = call.tensor(0);
  if (is_empty(x.sizes())) return scalar_buffer(cast(x.dtype(), constant(DType::float32, kNaN)));
  return call.invoke(op, {reshape(x, {product(x.sizes())}), 0}).as<Values>()->front();
}

/// The flags `out_int32` and `right` follow the first two arguments.
Value search(const Call& call, const Buffer& sorted, const TensorValue& values, bool after_equals) {
  expect(sorted.rank() > 0, "the boundaries must not be 0-d");
  if (sorted.rank() > 1) {
    expect(values.rank() == sorted.rank(), "the sizes {} and {} differ in rank", sorted.sizes(), values.sizes());
    call.require_sizes(values.buffer, replaced(sorted.sizes(), sorted.rank() - 1, values.sizes().back()), "the values");
  }
  const DType dtype = result_dtype(call, std::array{TensorValue{sorted}, values});
  const auto comparable = [&](const Buffer& x) {
    return dtype == DType::boolean ? converted(x, DType::uint8) : widened(converted(x, dtype));
  };
  return converted(insertion_points(comparable(sorted), comparable(values.buffer), after_equals),
                   call.flag(2) ? DType::int32 : DType::int64);
}

Value searchsorted(Call& call) {
  Buffer sorted = call.tensor(0);
  if (!call.is_none(5)) {
    call.require_sizes(call.tensor(5), sorted.sizes(), "the sorter");
    sorted = call.apply("aten::gather", {sorted, -1, call[5]});
  }
  expect(call.is_none(4) || call.text(4) == "left" || call.text(4) == "right", "the side must be 'left' or 'right'");
  return search(call, sorted, call.operand(1), call.flag(3) || (!call.is_none(4) && call.text(4) == "right"));
}

Value histc(Call& call) {
  expect_float(call.tensor(0));
  const Buffer x = widened(reshape(call.tensor(0), {product(call.tensor(0).sizes())}));
  const Size bins = call.size(1);
  call.require_le(1, bins, "the number of bins must be positive, not {}", bins);
  Expr low = call.number(2, x.dtype());
  Expr high = call.number(3, x.dtype());
  if (const Expr is_open = eq(low, high); constant_of(is_open) != 0.0) {
    const Expr from_data = is_open & (Expr(x.sizes()[0]) > 0);
    low = select(from_data, reduced(x, {0}, Combine::minimum).at({}), low);
    high = select(from_data, reduced(x, {0}, Combine::maximum).at({}), high);
  }
  const Expr margin = cast(x.dtype(), eq(low, high));
  const Expr is_range = (low <= high) & (abs(low) < kInfinity) & (abs(high) < kInfinity);
  const Expr first =
      scalar_buffer(call.check(low - margin, is_range, "the range must be finite, and min at most max")).at({});
  const Expr last = scalar_buffer(high + margin).at({});

  const Sizes i = axes_for(x.sizes());
  const Expr bin = clamp(cast(DType::int64, (x.at(i) - first) * cast(x.dtype(), bins) / (last - first)), 0, bins - 1);
  const Buffer places = pointwise("bin", i, select((x.at(i) >= first) & (x.at(i) <= last), bin, Expr(bins)));
  const Sizes r = inner_axes_for(x.sizes());
  const Writes count{r, {to_index(places.at(r), 0, bins + 1)}, 1, Reducer::sum(DType::int64).combine};
  return converted(slice(updated("counts", filled({bins + 1}, constant(DType::int64, 0)), count, {}), 0, {0, bins}),
                   call.tensor(0).dtype());
}

Value bincount(Call& call) {
  expect_rank(call.tensor(0), 1, "the input");
  expect(is_integer(call.tensor(0).dtype()), "expected integers, found {}", call.tensor(0).dtype());
  require_non_negative(call, {call.size(2)});
  const Buffer x = converted(call.tensor(0), DType::int64);
  const Size bins = call.size_from_data(max(max(reduced(x, {0}, Combine::maximum).at({}), -1) + 1, Expr(call.size(2))));
  const Sizes r = inner_axes_for(x.sizes());
  Expr weight = constant(DType::int64, 1);
  if (!call.is_none(1)) {
    call.require_sizes(call.tensor(1), x.sizes(), "the weights");
    weight = cast(call.tensor(1).dtype() == DType::float32 ? DType::float32 : DType::float64, call.tensor(1).at(r));
    if (is_empty(x.sizes())) weight = constant(DType::int64, 0);
  }
  const Writes count{r, {Indices(call, x, bins).at(r)}, weight, Reducer::sum(weight.dtype()).combine};
  return updated("counts", filled({bins}, constant(weight.dtype(), 0)), count, {});
}

/// Each box that is still kept suppresses the later ones that overlap it. `planes` are x1, y1, x2 and y2.
Stmt suppress_boxes(const Buffer& kept, const Buffer& planes, const Buffer& threshold) {
  constexpr int kLanes = 16;
  const Size& count = kept.sizes()[0];
  const Size box = Size::symbol("box", 0, count);
  const Size later = Size::symbol("later", box + 1, count);
  const auto overlap = [&](int axis) {
    return max(min(planes(axis + 2, later), planes(axis + 2, box)) - max(planes(axis, later), planes(axis, box)), 0);
  };
  const auto area = [&](const Size& k) { return (planes(2, k) - planes(0, k)) * (planes(3, k) - planes(1, k)); };
  const Expr common = overlap(0) * overlap(1);
  const Expr is_close = cast(DType::float64, common / (area(box) + area(later) - common)) > threshold();
  const Stmt sweep =
      split({later, make_store(kept, {later}, select(is_close, 0, kept(later)))}, kLanes, Tail::loop, LoopKind::vector)
          .stmt;
  return make_block({make_for(box, make_store(kept, {box}, 1)), make_for(box, make_if(ne(kept(box), 0), sweep))});
}

Value non_maximum_suppression(Call& call) {
  const Buffer scores = call.tensor(1);
  expect_rank(scores, 1, "the scores");
  expect_float(scores);
  expect_same_dtype(call.tensor(0), scores);
  const Size& count = scores.sizes()[0];
  call.require_sizes(call.tensor(0), {count, 4}, "the boxes");
  const Buffer order = sorted_positions(call, scores, true, count);
  const Buffer planes = widened(at_positions(transpose(call.tensor(0), 0, 1), expand(order, {4, count})));
  const auto body = [](const std::vector<Buffer>& x, const Sizes&) { return suppress_boxes(x[0], x[1], x[2]); };
  const Buffer threshold = scalar_buffer(call.number(2, DType::float64));
  const Buffer kept = converted(
      fill_by_rows({"kept", DType::int32, {count}}, {planes, threshold}, 0, count * count, body), DType::boolean);
  return at_positions(order, true_positions(call, kept, call.size_from_data(count_of_true(kept), 0, count)));
}

}  // namespace

void add_sorting(Registry& ops) {
  ops.add("aten::sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor, Tensor)",
          [](Call& call) -> Value { return sort(call, 1); });
  ops.add("aten::sort(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> (Tensor, Tensor)",
          [](Call& call) -> Value { return sort(call, 2); });
  ops.add("aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
          [](Call& call) { return sort(call, 1)[1]; });
  ops.add("aten::argsort(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> Tensor",
          [](Call& call) { return sort(call, 2)[1]; });
  ops.add("aten::topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor, Tensor)", topk);
  ops.add("aten::kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False) -> (Tensor, Tensor)", kthvalue);
  for (const std::string_view name : {"aten::median", "aten::nanmedian"}) {
    ops.add_closure(message("{}(Tensor self) -> Tensor", name), Kind::plain,
                    [name](Call& call) { return median_of_all(call, name); });
    ops.add_closure(message("{}(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)", name), Kind::plain,
                    [name](Call& call) { return median(call, name == "aten::nanmedian"); });
  }
  ops.add(
      "aten::searchsorted(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool right=False, str? "
      "side=None, "
      "Tensor? sorter=None) -> Tensor",
      searchsorted);
  ops.add("aten::bucketize(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> Tensor",
          [](Call& call) {
            expect_rank(call.tensor(1), 1, "the boundaries");
            return search(call, call.tensor(1), call.operand(0), call.flag(3));
          });
  ops.add("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", histc);
  ops.add("aten::bincount(Tensor self, Tensor? weights=None, int minlength=0) -> Tensor", bincount);
  ops.add("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", non_maximum_suppression);
}

}  // namespace tenfuse::ops
