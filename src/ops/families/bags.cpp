// Rows of varying length, given by offsets: embedding bags and jagged tensors.

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/indices.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// Row b of `total` values runs from `offsets[b]` to `offsets[b + 1]`. Whatever the offsets hold, the start and the
/// length that are given stay within the values.
class Rows {
 public:
  Rows(const Buffer& offsets, Size total, std::string fault)
      : offsets_(offsets), total_(std::move(total)), fault_(std::move(fault)) {}

  Size count() const { return offsets_.sizes()[0] - 1; }
  Expr offset(const Size& row) const { return cast(DType::int64, offsets_(row)); }
  Size start(const Size& row) const { return to_index(clamp(offset(row), 0, total_), 0, total_ + 1); }

  /// At most `limit`. Equal arguments give equal sizes, so a loop up to one proves that it stays below the other.
  Size length(const Size& row, const Size& limit) const {
    const Expr begin = offset(row);
    const Expr end = offset(row + 1);
    const Expr ok = (begin >= 0) & (begin <= end) & (end <= total_);
    return to_index(checked(select(ok, min(end - begin, limit), 0), ok, fault_), 0, limit + 1);
  }

 private:
  Buffer offsets_;
  Size total_;
  std::string fault_;
};

void expect_offsets(const Buffer& offsets) {
  expect_rank(offsets, 1, "the offsets");
  expect_index_dtype(offsets);
}

/// Both jagged ops share one message, which keeps their lengths one expression.
Rows jagged_rows(const Call& call, const Size& total) {
  const std::vector<Buffer> offsets = call.tensors(1);
  expect(offsets.size() == 1, "one jagged dimension is supported, not {}", offsets.size());
  expect_offsets(offsets[0]);
  call.require_le(1, offsets[0].sizes()[0], "the offsets must not be empty");
  return {offsets[0], total, "jagged tensor: the offsets decrease or run past the values"};
}

Value jagged_to_padded(Call& call) {
  const Buffer values = call.tensor(0);
  expect(values.rank() > 0, "the values must not be 0-d");
  const Rows rows = jagged_rows(call, values.sizes()[0]);
  const Sizes limits = call.sizes(2);
  expect(limits.size() == 1, "expected one maximum length, found {}", limits);
  require_non_negative(call, limits);
  const Sizes i = axes_for(inserted(replaced(values.sizes(), 0, limits[0]), 0, rows.count()));
  const Expr padding = cast(values.dtype(), number_expr(call[3]));
  const Expr value = values.at(replaced(erased(i, 0), 0, rows.start(i[0]) + i[1]));
  return pointwise("padded", i, cases(i[1], {rows.length(i[0], limits[0])}, {value, padding}));
}

Value padded_to_jagged(Call& call) {
  const Buffer dense = call.tensor(0);
  expect(dense.rank() >= 2, "expected a batch and a length dimension, found {}", dense.sizes());
  expect(!call.is_none(2), "total_L must be given, since the result's size cannot depend on the data");
  const Size total = call.size(2);
  require_non_negative(call, {total});
  const Rows rows = jagged_rows(call, total);
  const Size& limit = dense.sizes()[1];
  call.require_equal(rows.count(), dense.sizes()[0], "{} offsets do not fit the sizes {}", rows.count() + 1,
                     dense.sizes());

  const Sizes b = inner_axes_for({rows.count()});
  const Expr zero = constant(DType::int64, 0);
  const Expr fits = rows.offset(b[0] + 1) - rows.offset(b[0]) <= limit;
  const Buffer rows_fit =
      sequential("rows_fit", {}, b, call.check(zero, fits, "a row is longer than the padded length"), Combine::sum);
  const Expr ends_right = eq(rows.offset(rows.count()), total);
  const Buffer start =
      scalar_buffer(cast(dense.dtype(), call.check(rows_fit(), ends_right, "the last offset is not total_L")));

  Sizes r = inner_axes_for(dense.sizes());
  r[1] = Size::symbol(r[1].name(), 0, rows.length(r[0], limit));
  const Writes update{.inner_axes = r,
                      .target = replaced(erased(r, 0), 0, rows.start(r[0]) + r[1]),
                      .value = dense.at(r),
                      .distinct_targets = true};
  return updated("jagged", filled(replaced(erased(dense.sizes(), 0), 0, total), start()), update, {});
}

class Bags {
 public:
  explicit Bags(const Call& call)
      : call_(call),
        table_(checked_table(call)),
        total_(product(call.tensor(1).sizes())),
        indices_(call, reshape(call.tensor(1), {total_}), table_.sizes()[0]),
        bounds_(bounds_of(call, total_)),
        rows_(bounds_, total_, message("{}: the offsets decrease or run past the indices", call.name())),
        mode_(static_cast<Mode>(call.integer(4))) {
    expect(call.integer(4) >= 0 && call.integer(4) <= 2, "the mode must be 0 (sum), 1 (mean) or 2 (max)");
    if (call.is_none(6)) return;
    expect(mode_ == Mode::sum, "per_sample_weights need the mode 'sum'");
    expect_same_dtype(table_, call.tensor(6));
    call.require_sizes(call.tensor(6), call.tensor(1).sizes(), "per_sample_weights");
    weights_ = reshape(call.tensor(6), {total_});
  }

  /// `padding` is a row that is skipped, or negative.
  Values results(const Size& padding) {
    padding_ = padding;
    const DType dtype = promote(call_.tensor(1).dtype(), call_.tensor(2).dtype());
    const Sizes b = axes_for({rows_.count()});
    const Size r = member_axis(b[0]);
    const Buffer counts = sequential("bag_size", b, {r}, cast(DType::int64, is_kept(b[0], r)), Combine::sum);
    const Buffer pooled = pool();
    const Sizes i = axes_for(pooled.sizes());
    Expr value = pooled.at(i);
    if (mode_ == Mode::mean) value = value / cast(value.dtype(), max(counts(i[0]), 1));
    if (mode_ == Mode::maximum) value = select(counts(i[0]) > 0, value, 0);
    return {pointwise("embedding_bag", i, cast(table_.dtype(), value)), converted(bag_of_each(), dtype),
            converted(counts, dtype), converted(mode_ == Mode::maximum ? rows_of_maxima(pooled) : counts, dtype)};
  }

 private:
  enum class Mode : std::uint8_t { sum, mean, maximum };

  static Buffer checked_table(const Call& call) {
    expect_rank(call.tensor(0), 2, "the weight");
    expect_float(call.tensor(0));
    return call.tensor(0);
  }

  /// The offsets with the last bag's end.
  static Buffer bounds_of(const Call& call, const Size& total) {
    Buffer offsets = call.tensor(2);
    expect_offsets(offsets);
    if (!call.flag(7)) return concatenate({converted(offsets, DType::int64), filled({1}, total)}, 0);
    call.require_le(1, offsets.sizes()[0], "include_last_offset needs at least one offset");
    return offsets;
  }

  Size member_axis(const Size& bag) const { return inner_axes_for({rows_.length(bag, total_)})[0]; }
  Size row_of(const Size& bag, const Size& member) const { return indices_.at({rows_.start(bag) + member}); }
  Expr is_kept(const Size& bag, const Size& member) const {
    return provably_lt(padding_, 0) ? constant(DType::boolean, 1) : ne(Expr(row_of(bag, member)), Expr(padding_));
  }

  Buffer pool() const {
    const Sizes i = axes_for({rows_.count(), table_.sizes()[1]});
    const Size r = member_axis(i[0]);
    Expr term = widen(table_(row_of(i[0], r), i[1]));
    if (weights_.defined()) term = term * widen(weights_(rows_.start(i[0]) + r));
    if (mode_ != Mode::maximum) return sequential("bag", i, {r}, select(is_kept(i[0], r), term, 0), Combine::sum);
    const Expr counts = is_kept(i[0], r) & ~is_nan(term);
    const Buffer maxima = sequential("bag", i, {r}, select(counts, term, -kInfinity), Combine::first_maximum);
    // Eager starts from the first member and takes only what is greater, so a NaN stays only there.
    const Expr none = ~lowest(DType::int64);
    const Expr key = select(is_kept(i[0], r), r * 2 + cast(DType::int64, is_nan(term)), none - 1);
    const Buffer first = sequential("first", i, {r}, key, Combine::minimum);
    const Expr starts_with_nan = ne(first.at(i), none) & ne(first.at(i) & 1, 0);
    return pointwise("bag", i, select(starts_with_nan, kNaN, maxima.at(i)));
  }

  // The backward pass alone needs these two.

  Buffer bag_of_each() const {
    const bool unused = mode_ == Mode::sum && table_.dtype() != DType::float64 && is_one(table_.strides()[1]) &&
                        provably_lt(padding_, 0) && (!weights_.defined() || is_one(weights_.strides()[0]));
    if (unused) return filled({0}, constant(DType::int64, 0));
    Sizes r = inner_axes_for({rows_.count()});
    r.push_back(Size::symbol("r1", 0, rows_.length(r[0], total_)));
    return updated("offset2bag", filled({total_}, constant(DType::int64, 0)),
                   {.inner_axes = r, .target = {rows_.start(r[0]) + r[1]}, .value = r[0], .distinct_targets = true},
                   {});
  }

  Buffer rows_of_maxima(const Buffer& maxima) const {
    const Sizes i = axes_for(maxima.sizes());
    const Size r = member_axis(i[0]);
    const Expr is_maximum =
        is_kept(i[0], r) & (eq(widen(table_(row_of(i[0], r), i[1])), maxima.at(i)) | is_nan(maxima.at(i)));
    // The position comes first in the key, so that the earliest member wins.
    const Size& height = table_.sizes()[0];
    const Expr none = ~lowest(DType::int64);
    const Buffer keys =
        sequential("first", i, {r}, select(is_maximum, r * height + row_of(i[0], r), none), Combine::minimum);
    return map("max_indices", [&](const Expr& key) { return select(eq(key, none), 0, key % height); }, keys);
  }

  const Call& call_;
  Buffer table_;
  Size total_;
  Indices indices_;
  Buffer bounds_;
  Rows rows_;
  Mode mode_;
  Buffer weights_;
  Size padding_;
};

}  // namespace

void add_bags(Registry& ops) {
  const auto schema = [](std::string_view name, std::string_view padding) {
    return message(
        "{}(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, "
        "bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False, {}) -> "
        "(Tensor, Tensor, Tensor, Tensor)",
        name, padding);
  };
  ops.add(schema("aten::embedding_bag", "int? padding_idx=None"), [](Call& call) -> Value {
    Bags bags(call);
    return bags.results(call.is_none(8) ? Size(-1) : wrap_index(call, call.size(8), call.tensor(0).sizes()[0]));
  });
  ops.add(schema("aten::_embedding_bag", "int padding_idx=-1"),
          [](Call& call) -> Value { return Bags(call).results(call.size(8)); });
  ops.alias("aten::_embedding_bag_forward_only", "aten::_embedding_bag");
  ops.add(
      "aten::_jagged_to_padded_dense_forward(Tensor values, Tensor[] offsets, int[] max_lengths, float "
      "padding_value=0.) -> Tensor",
      jagged_to_padded);
  ops.add("aten::_padded_dense_to_jagged_forward(Tensor dense, Tensor[] offsets, int? total_L=None) -> Tensor",
          padded_to_jagged);
}

}  // namespace tenfuse::ops
