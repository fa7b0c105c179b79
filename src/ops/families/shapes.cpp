// The view ops.

#include <algorithm>

#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

Buffer with_dimensions(const Call& call) {
  Buffer x = call.tensor(0);
  expect(x.rank() > 0, "the tensor must not be 0-d");
  return x;
}

/// `sizes` with its -1 worked out, so that it holds `count` elements.
Sizes resolve_sizes(const Call& call, Sizes sizes, const Size& count) {
  const Sizes given = sizes;
  const auto open = std::ranges::find(sizes, Size(-1));
  if (open != sizes.end()) *open = 1;
  for (const Size& size : sizes) call.require_le(0, size, "the sizes {} are not valid", given);
  if (open != sizes.end()) {
    expect(!is_empty(sizes), "the size -1 in {} could be anything", given);
    *open = count / product(sizes);
  }
  call.require_equal(product(sizes), count, "the sizes {} do not hold {} elements", given, count);
  return sizes;
}

Buffer view(const Call& call, const Sizes& sizes) {
  const Buffer x = call.tensor(0);
  return reshape(x, resolve_sizes(call, sizes, product(x.sizes())));
}

/// A view where the strides allow one, and otherwise a copy.
Value view_or_copy(Call& call, const Sizes& sizes) {
  const Buffer result = view(call, sizes);
  const Buffer x = call.tensor(0);
  if (result.sizes() != x.sizes()) call.set_stride_use(StrideUse::aliasing);
  if (!view_strides(x, result.sizes())) call.set_copies([=] { return reshape_margin(x, result.sizes()); });
  return result;
}

Value view_as_dtype(Call& call) {
  const Buffer x = call.tensor(0);
  const DType dtype = call.dtype(1);
  if (dtype == x.dtype()) return x;
  expect(size_of(dtype) == size_of(x.dtype()), "a view of {} as {} changes the element size, which is not supported",
         x.dtype(), dtype);
  const Sizes i = axes_for(x.sizes());
  const bool of_bool = dtype == DType::boolean || x.dtype() == DType::boolean;
  return pointwise("view", i, of_bool ? cast(dtype, x.at(i)) : bitcast(dtype, x.at(i)), x.strides());
}

Value flatten(Call& call) {
  const Buffer x = call.tensor(0);
  const int first = call.axis(1, x.rank());
  const int last = call.axis(2, x.rank());
  expect(first <= last, "start_dim must not come after end_dim");
  if (x.rank() == 0) return reshape(x, {1});
  const Sizes front = inserted(part(x.sizes(), 0, first), first, product(part(x.sizes(), first, last + 1)));
  return view_or_copy(call, joined(front, part(x.sizes(), last + 1, x.rank())));
}

Value unflatten(Call& call) {
  const Buffer x = with_dimensions(call);
  const int axis = call.axis(1, x.rank());
  expect(!call.sizes(2).empty(), "the sizes must not be empty");
  const Sizes front = joined(part(x.sizes(), 0, axis), resolve_sizes(call, call.sizes(2), x.sizes()[axis]));
  return reshape(x, joined(front, part(x.sizes(), axis + 1, x.rank())));
}

Value squeeze(const Call& call, const std::vector<int>& axes) {
  Buffer x = call.tensor(0);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const Size size = x.sizes()[axis];
    if (std::ranges::count(axes, axis) == 0) continue;
    if (provably_equal(size, 1)) {
      x = select(x, axis, 0);
    } else if (!size.is_constant()) {
      call.require_le(1, gap_between(size, 1), "the result's rank would differ where {} is 1", size);
    }
  }
  return x;
}

Buffer expand_to(const Call& call, Sizes sizes) {
  const Buffer x = call.tensor(0);
  const int added = static_cast<int>(sizes.size()) - x.rank();
  for (int axis = 0; added >= 0 && axis < x.rank(); ++axis) {
    if (sizes[added + axis] == -1) sizes[added + axis] = x.sizes()[axis];
  }
  require_non_negative(call, sizes);
  require_broadcasts(call, x, sizes);
  return expand(x, sizes);
}

Value permute_op(Call& call) {
  const Buffer x = call.tensor(0);
  const Shape order = call.integers(1);
  expect(std::ssize(order) == x.rank(), "the order {} does not fit the sizes {}", order, x.sizes());
  return permute(x, wrap_axes(order, x.rank()));
}

Value transpose_op(Call& call) {
  const Buffer x = call.tensor(0);
  return transpose(x, call.axis(1, x.rank()), call.axis(2, x.rank()));
}

Value transpose_matrices(Call& call) {
  const Buffer x = call.tensor(0);
  expect(x.rank() != 1, "expected a matrix or a batch of matrices, found {}", x.sizes());
  return x.rank() == 0 ? x : transpose(x, x.rank() - 2, x.rank() - 1);
}

Value transpose_matrix(Call& call) {
  const Buffer x = call.tensor(0);
  expect(x.rank() <= 2, "expected at most 2 dimensions, found {}", x.sizes());
  return x.rank() < 2 ? x : transpose(x, 0, 1);
}

Value movedim(Call& call) {
  const Buffer x = call.tensor(0);
  const std::vector<int> from = wrap_axes(call.integers(1), x.rank());
  const std::vector<int> to = wrap_axes(call.integers(2), x.rank());
  expect(from.size() == to.size(), "source and destination differ in length");
  if (x.rank() == 0) return x;
  std::vector<int> order(x.rank(), -1);
  for (std::size_t k = 0; k < from.size(); ++k) order[to[k]] = from[k];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(from, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return permute(x, order);
}

Value narrow(Call& call) {
  const Buffer x = with_dimensions(call);
  const int axis = call.axis(1, x.rank());
  const Size& size = x.sizes()[axis];
  const Size start = provably_lt(call.size(2), 0) ? call.size(2) + size : call.size(2);
  const Size length = call.size(3);
  constexpr const char* kFault = "start {} and length {} do not fit a dimension of size {}";
  call.require_le(0, min(start, length), kFault, call.size(2), length, size);
  call.require_le(start + length, size, kFault, call.size(2), length, size);
  return slice(x, axis, {start, length});
}

Value unfold(Call& call) {
  const Buffer given = call.tensor(0);
  const Buffer x = given.rank() == 0 ? unsqueeze(given, 0) : given;
  const int axis = call.axis(1, given.rank());
  const Size window = call.size(2);
  const Size step = call.size(3);
  call.require_le(0, min(window, step - 1), "the size must not be negative, and the step must be positive");
  call.require_le(window, x.sizes()[axis], "a window of {} does not fit dimension {} of {}", window, axis, x.sizes());
  const Sizes i = axes_for(joined(replaced(x.sizes(), axis, (x.sizes()[axis] - window) / step + 1), {window}));
  const Size& stride = x.strides()[axis];
  const Buffer windows = pointwise("unfold", i, x.at(replaced(part(i, 0, x.rank()), axis, i[axis] * step + i.back())),
                                   joined(replaced(x.strides(), axis, stride * step), {stride}));
  return given.rank() == 0 ? select(windows, 0, 0) : windows;
}

/// The diagonal that arguments `first` to `first + 2` (offset, dim1, dim2) pick from `x`.
class Diagonal {
 public:
  Diagonal(const Call& call, const Buffer& x, int first)
      : row_(call.axis(first + 1, x.rank())), column_(call.axis(first + 2, x.rank())) {
    expect(row_ != column_, "dim1 and dim2 must differ");
    const Size offset = call.size(first);
    first_row_ = max(-offset, 0);
    first_column_ = max(offset, 0);
    length_ = max(min(x.sizes()[row_] - first_row_, x.sizes()[column_] - first_column_), 0);
  }

  Sizes sizes(const Buffer& x) const { return joined(others(x.sizes()), {length_}); }
  Sizes strides(const Buffer& x) const {
    return joined(others(x.strides()), {x.strides()[row_] + x.strides()[column_]});
  }
  /// Where the diagonal's element `i` is.
  Sizes source(Sizes i) const {
    const Size along = i.back();
    i.pop_back();
    i = inserted(inserted(i, std::min(row_, column_), 0), std::max(row_, column_), 0);
    return replaced(replaced(i, row_, first_row_ + along), column_, first_column_ + along);
  }

 private:
  Sizes others(const Sizes& all) const { return erased(erased(all, std::max(row_, column_)), std::min(row_, column_)); }

  int row_;
  int column_;
  Size first_row_;
  Size first_column_;
  Size length_;
};

/// The tensor's own memory read with other strides. What lies before or around it in its storage is not ours to see.
Value as_strided(Call& call) {
  const Buffer x = call.tensor(0);
  const Sizes sizes = call.sizes(1);
  const Sizes strides = call.sizes(2);
  expect(sizes.size() == strides.size(), "the sizes {} and the strides {} differ in length", sizes, strides);
  call.set_stride_use(StrideUse::values);
  expect(call.is_none(3), "a storage offset is not supported");
  expect(is_dense(x), "a tensor with gaps or overlaps is not supported");
  require_non_negative(call, joined(sizes, strides));
  if (is_empty(sizes)) return filled(sizes, constant(x.dtype(), 0), strides);
  const Sizes i = axes_for(sizes);
  Size position;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) position = position + i[axis] * strides[axis];
  const Size count = product(x.sizes());
  call.require_le(tenfuse::span_of(sizes, strides), count, "the sizes {} with strides {} reach past the tensor", sizes,
                  strides);
  const Buffer memory = reshape(permute(x, memory_order(x.sizes(), x.strides())), {count});
  return pointwise("as_strided", i, memory.at({position}), strides);
}

Value resize(Call& call) {
  const Buffer x = call.tensor(0);
  const Sizes sizes = call.sizes(1);
  expect(call.is_none(2), "a memory format is not supported");
  expect(is_dense(x), "a tensor with gaps or overlaps is not supported");
  // The same sizes keep their strides.
  if (sizes == x.sizes()) return x;
  expect(is_contiguous_in(MemoryFormat::contiguous, x) ||
             std::ranges::all_of(joined(sizes, x.sizes()), &Size::is_constant),
         "with symbolic sizes, the tensor must be contiguous");
  call.set_stride_use(StrideUse::values);
  return call.invoke("aten::as_strided", {x, sizes, contiguous_strides(sizes)});
}

/// Argument 0 with argument 1, which has `sizes`, written at `target` of each of its positions.
template <typename Target>
Value scatter_view(const Call& call, const Sizes& sizes, const Target& target) {
  const Buffer base = call.tensor(0);
  const Buffer source = call.tensor(1);
  call.require_sizes(source, sizes, "src");
  const Sizes r = inner_axes_for(sizes);
  return updated(call.label(), base,
                 {.inner_axes = r, .target = target(r), .value = element(source, r), .distinct_targets = true},
                 kept_strides(base));
}

void add_windows(Registry& ops) {
  ops.add("aten::slice(Tensor self, int dim=0, int? start=None, int? end=None, int step=1) -> Tensor", Kind::view,
          [](Call& call) -> Value {
            const Buffer x = with_dimensions(call);
            const int axis = call.axis(1, x.rank());
            return slice(x, axis, span_of(call, x.sizes()[axis], 2, 3, 4));
          });
  ops.add("aten::select(Tensor self, int dim, int index) -> Tensor", Kind::view, [](Call& call) -> Value {
    const Buffer x = with_dimensions(call);
    const int axis = call.axis(1, x.rank());
    return select(x, axis, wrap_index(call, call.size(2), x.sizes()[axis]));
  });
  ops.add("aten::narrow(Tensor self, int dim, int start, int length) -> Tensor", Kind::view, narrow);
  ops.add("aten::unfold(Tensor self, int dimension, int size, int step) -> Tensor", Kind::view, unfold);
  ops.add("aten::diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor", Kind::view,
          [](Call& call) -> Value {
            const Buffer x = call.tensor(0);
            const Diagonal diagonal(call, x, 1);
            const Sizes i = axes_for(diagonal.sizes(x));
            return pointwise("diagonal", i, x.at(diagonal.source(i)), diagonal.strides(x));
          });
  ops.add("aten::as_strided(Tensor self, int[] size, int[] stride, int? storage_offset=None) -> Tensor", Kind::view,
          as_strided);

  ops.add(
      "aten::slice_scatter(Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, int step=1) -> Tensor",
      [](Call& call) {
        const Sizes sizes = with_dimensions(call).sizes();
        const int axis = call.axis(2, static_cast<int>(sizes.size()));
        const Span span = span_of(call, sizes[axis], 3, 4, 5);
        return scatter_view(call, replaced(sizes, axis, span.length),
                            [&](const Sizes& r) { return replaced(r, axis, span.start + r[axis] * span.step); });
      });
  ops.add("aten::select_scatter(Tensor self, Tensor src, int dim, int index) -> Tensor", [](Call& call) {
    const Sizes sizes = with_dimensions(call).sizes();
    const int axis = call.axis(2, static_cast<int>(sizes.size()));
    const Size index = wrap_index(call, call.size(3), sizes[axis]);
    return scatter_view(call, erased(sizes, axis), [&](const Sizes& r) { return inserted(r, axis, index); });
  });
  ops.add("aten::diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor",
          [](Call& call) {
            const Diagonal diagonal(call, call.tensor(0), 2);
            return scatter_view(call, diagonal.sizes(call.tensor(0)),
                                [&](const Sizes& r) { return diagonal.source(r); });
          });
}

void add_reshapes(Registry& ops) {
  ops.add("aten::view(Tensor self, int[] size) -> Tensor", Kind::view,
          [](Call& call) -> Value { return view(call, call.sizes(1)); });
  ops.alias("aten::_unsafe_view", "aten::view");
  ops.add("aten::view(Tensor self, ScalarType dtype) -> Tensor", Kind::view, view_as_dtype);
  ops.add("aten::view_as(Tensor self, Tensor other) -> Tensor", Kind::view,
          [](Call& call) -> Value { return view(call, call.tensor(1).sizes()); });
  ops.add("aten::_reshape_alias(Tensor self, int[] size, int[] stride) -> Tensor", Kind::view,
          [](Call& call) -> Value { return view(call, call.sizes(1)); });
  ops.add("aten::reshape(Tensor self, int[] shape) -> Tensor", Kind::view,
          [](Call& call) { return view_or_copy(call, call.sizes(1)); });
  ops.add("aten::reshape_as(Tensor self, Tensor other) -> Tensor", Kind::view,
          [](Call& call) { return view_or_copy(call, call.tensor(1).sizes()); });
  ops.add("aten::flatten(Tensor self, int start_dim=0, int end_dim=-1) -> Tensor", Kind::view, flatten);
  ops.add("aten::ravel(Tensor self) -> Tensor", Kind::view, [](Call& call) -> Value {
    const Buffer x = call.tensor(0);
    constexpr auto kFormat = MemoryFormat::contiguous;
    call.set_stride_use(StrideUse::aliasing);
    if (!is_contiguous_in(kFormat, x)) call.set_copies([=] { return format_margin(kFormat, x); });
    return restrided(view(call, {-1}), {1});
  });
  // `resize_` changes what a tensor shows of its memory, where `resize` copies.
  constexpr const char* kResize = "{}(Tensor self, int[] size, *, MemoryFormat? memory_format=None) -> Tensor";
  ops.add_closure(message(kResize, "tenfuse::resized"), Kind::view, resize);
  ops.add_closure(message(kResize, "aten::resize"), Kind::plain, resize);
  ops.add("aten::unflatten(Tensor self, int dim, int[] sizes) -> Tensor", Kind::view, unflatten);
  ops.add("aten::squeeze(Tensor self) -> Tensor", Kind::view,
          [](Call& call) { return squeeze(call, axes_from(0, call.tensor(0).rank())); });
  ops.add("aten::squeeze(Tensor self, int[1] dim) -> Tensor", Kind::view,
          [](Call& call) { return squeeze(call, wrap_axes(call.integers(1), call.tensor(0).rank())); });
  ops.add("aten::unsqueeze(Tensor self, int dim) -> Tensor", Kind::view,
          [](Call& call) -> Value { return unsqueeze(call.tensor(0), call.axis(1, call.tensor(0).rank() + 1)); });
}

}  // namespace

void add_shapes(Registry& ops) {
  for (const char* name : {"aten::alias", "aten::detach", "aten::lift_fresh", "aten::positive", "aten::cpu",
                           "aten::resolve_conj", "aten::resolve_neg", "aten::real"}) {
    ops.add(message("{}(Tensor self) -> Tensor", name), Kind::view, [](Call& call) -> Value { return call.tensor(0); });
  }
  add_windows(ops);
  add_reshapes(ops);
  ops.add("aten::permute(Tensor self, int[] dims) -> Tensor", Kind::view, permute_op);
  ops.add("aten::transpose(Tensor self, int dim0, int dim1) -> Tensor", Kind::view, transpose_op);
  ops.alias("aten::swapdims", "aten::transpose");
  ops.add("aten::swapaxes(Tensor self, int axis0, int axis1) -> Tensor", Kind::view, transpose_op);
  ops.add("aten::t(Tensor self) -> Tensor", Kind::view, transpose_matrix);
  ops.add("aten::mT(Tensor self) -> Tensor", Kind::view, transpose_matrices);
  ops.add("aten::numpy_T(Tensor self) -> Tensor", Kind::view, [](Call& call) -> Value {
    std::vector<int> order = axes_from(0, call.tensor(0).rank());
    std::ranges::reverse(order);
    return permute(call.tensor(0), order);
  });
  ops.add("aten::movedim(Tensor self, int[1] source, int[1] destination) -> Tensor", Kind::view, movedim);
  ops.alias("aten::moveaxis", "aten::movedim");
  ops.add("aten::expand(Tensor self, int[] size, *, bool implicit=False) -> Tensor", Kind::view,
          [](Call& call) -> Value { return expand_to(call, call.sizes(1)); });
  ops.add("aten::broadcast_to(Tensor self, int[] size) -> Tensor", Kind::view,
          [](Call& call) -> Value { return expand_to(call, call.sizes(1)); });
  ops.add("aten::expand_as(Tensor self, Tensor other) -> Tensor", Kind::view,
          [](Call& call) -> Value { return expand_to(call, call.tensor(1).sizes()); });
}

}  // namespace tenfuse::ops
