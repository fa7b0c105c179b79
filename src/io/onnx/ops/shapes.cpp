// Shapes, views, joining and padding.

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

Results shape_of(Node& n) {
  const Array x = n[0];
  const auto bound = [&](std::string_view name, int otherwise) {
    const auto axis = static_cast<int>(std::clamp<std::int64_t>(n.integer(name, otherwise), -x.rank(), x.rank()));
    return axis < 0 ? axis + x.rank() : axis;
  };
  const int start = bound("start", 0);
  const Sizes sizes = sizes_between(x, start, std::max(start, bound("end", x.rank())));
  for (const Size& size : sizes) n.builder().note_extent(size);
  return n.builder().list(sizes);
}

Results reshape_to(Node& n) {
  Builder& b = n.builder();
  const Array x = n[0];
  Array shape = n[1];
  expect_rank(shape, 1, "the shape");
  const bool copies_zeros = !n.flag("allowzero");
  if (!shape.elements()) {
    // Only the call tells where the 0s and the -1 are.
    const Array own = pad_axis(b.list(x.sizes()), 0, 0, shape.size(0) - x.rank(), 0);
    if (copies_zeros) shape = where(equal(shape, 0), own, shape);
    shape = where(equal(shape, -1), x.numel() / maximum(-prod(shape, {0}), 1), shape);
    return reshape(x, b.sizes_in(shape, 0));
  }
  Sizes sizes = *shape.elements();
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] == 0 && copies_zeros) sizes[axis] = x.size(axis);
  }
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 1;
    *open = x.numel() / product(sizes);
  }
  return reshape(x, sizes);
}

Results squeeze_axes(Node& n) {
  Array x = n[0];
  Shape axes = n.integers_or_input("axes", 1);
  for (std::int64_t& axis : axes) {
    axis = x.axis(axis);
    n.builder().require_equal(x.size(axis), 1, fmt::format("axis {} of {} must be 1", axis, to_string(x.sizes())));
  }
  if (axes.empty() && !x.elements()) return call("aten::squeeze", x);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (axes.empty() ? x.size(axis) == 1 : std::ranges::count(axes, axis) > 0) x = select(x, axis, 0);
  }
  return x;
}

Results unsqueeze_axes(Node& n) {
  Array x = n[0];
  Shape axes = n.integers_or_input("axes", 1);
  for (std::int64_t& axis : axes) axis = axis_among(axis, x.rank() + static_cast<int>(axes.size()));
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) x = unsqueeze(x, axis);
  return x;
}

Results flatten_at(Node& n) {
  const Array x = n[0];
  const std::int64_t given = n.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  return reshape(x, {product(sizes_between(x, 0, axis)), product(sizes_between(x, axis, x.rank()))});
}

Results transpose_axes(Node& n) {
  Shape reversed = axes_between(0, n[0].rank());
  std::ranges::reverse(reversed);
  return permute(n[0], n.integers("perm", reversed));
}

/// Unlike ATen's, it broadcasts both ways.
Results expand_to(Node& n) {
  const Array x = n[0];
  Sizes sizes = n.builder().sizes_in(n[1], 0);
  sizes.insert(sizes.begin(), std::max<std::ptrdiff_t>(x.rank() - std::ssize(sizes), 0), 1);
  auto size = sizes.end() - x.rank();
  for (const Size& own : x.sizes()) {
    if (own != 1 && *size != own) {
      n.builder().require_le(
          min(max(*size - 1, 1 - *size), max(*size - own, own - *size)), 0,
          fmt::format("the sizes {} do not broadcast to {}", to_string(x.sizes()), to_string(sizes)));
      *size = own;
    }
    ++size;
  }
  return expand(x, sizes);
}

/// A slice's bounds along one axis.
class SliceBounds {
 public:
  SliceBounds(Builder& builder, Size size) : builder_(builder), size_(std::move(size)) {}

  /// Counted from the front, and kept from `least` to `size + most`.
  Size position(const Size& index, int least, int most) const {
    // "To the end" is the largest int32 or int64, which must stay out of the arithmetic.
    if (index.is_constant() && provably_le(INT32_MAX, index) && !provably_lt(index, size_)) return size_ + most;
    if (index.is_constant() && provably_le(index, -INT32_MAX) && !provably_lt(Size(INT32_MAX), size_))
      return min(least, size_ + most);
    if (index.is_constant()) return min(max(index.constant() < 0 ? index + size_ : index, least), size_ + most);
    const Size front = builder_.is_non_negative(index) || assume_le(0, index) ? index
                       : assume_le(index, -1)                                 ? index + size_
                                                                              : index + size_ * min(max(-index, 0), 1);
    const Size raised = builder_.is_non_negative(front) || assume_le(least, front) ? front : max(front, least);
    return assume_le(raised, size_ + most) ? raised : min(raised, size_ + most);
  }

 private:
  /// A bound such as `length - 1` changes its meaning for an empty input. That is refused, so that sizes stay plain.
  bool assume_le(const Size& a, const Size& b) const {
    if (!builder_.usually_le(a, b)) return false;
    builder_.require_le(a, b, "a slice needs an input that is not empty");
    return true;
  }

  Builder& builder_;
  Size size_;
};

Array slice_axis(const Array& x, std::int64_t axis, const Size& start, const Size& end, std::int64_t step) {
  if (step == 0) fail("a step must not be 0");
  const Size& size = x.size(axis);
  const SliceBounds bounds(x.builder(), size);
  const Size first = bounds.position(start, 0, step > 0 ? 0 : -1);
  const Size last = bounds.position(end, step > 0 ? 0 : -1, step > 0 ? 0 : -1);
  const std::int64_t stride = std::abs(std::clamp<std::int64_t>(step, -INT32_MAX, INT32_MAX));
  const Size distance = step > 0 ? last - first : first - last;
  const Size count =
      ceil_div(distance == size || x.builder().is_non_negative(distance) ? distance : max(distance, 0), stride);
  return step > 0 ? narrow(x, axis, first, count, stride)
                  : narrow(flip(x, axis), axis, size - 1 - first, count, stride);
}

Results slice_axes(Node& n) {
  Array x = n[0];
  const auto bounds = [&](std::string_view name, int k) {
    return n.opset() < 10 ? to_sizes(n.integers(name)) : n.builder().sizes_in(n[k]);
  };
  const Sizes starts = bounds("starts", 1);
  const Sizes ends = bounds("ends", 2);
  Shape axes = n.integers_or_input("axes", 3);
  Shape steps = n.constant_integers(4);
  if (axes.empty()) axes = axes_between(0, static_cast<int>(starts.size()));
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size() ||
      std::ssize(axes) > x.rank())
    fail("the starts, ends, axes and steps do not fit each other and the input");
  for (std::size_t k = 0; k < axes.size(); ++k) x = slice_axis(x, axes[k], starts[k], ends[k], steps[k]);
  return x;
}

Results split_parts(Node& n) {
  const Array x = n[0];
  const int axis = x.axis(n.integer("axis", 0));
  const Size& size = x.size(axis);
  Sizes lengths = n.optional(1) ? n.builder().sizes_in(n[1], 0) : to_sizes(n.integers("split"));
  const std::int64_t count = n.count("num_outputs", n.output_count());
  if (std::cmp_not_equal(count, n.output_count())) fail("num_outputs is not the number of outputs");
  if (lengths.empty()) {
    const Size each = ceil_div(size, count);
    lengths.assign(count - 1, each);
    lengths.push_back(size - each * (count - 1));
  }
  Arrays parts;
  Size start = 0;
  for (const Size& length : lengths) parts.push_back(narrow(x, axis, std::exchange(start, start + length), length));
  n.builder().require_equal(start, size, fmt::format("the parts do not add up to {}", size.str()));
  return parts;
}

/// By positions, since ATen cannot reflect or wrap more than once, and does so on some ranks only.
Array pad_from_inside(const Array& given, int axis, const Size& before, const Size& after, std::string_view mode) {
  const Array x = narrow(given, axis, max(-before, 0), given.size(axis) + min(before, 0) + min(after, 0));
  const Size& size = x.size(axis);
  const Size front = max(before, 0);
  const Size back = max(after, 0);
  if (mode == "edge" || !provably_le(size, max(front, back))) {
    Sizes amounts(2 * static_cast<std::size_t>(x.rank() - axis - 1));
    const char* own = mode == "edge" ? "replicate" : mode == "wrap" ? "circular" : "reflect";
    return call("aten::pad", x, {joined(amounts, {front, back}), own});
  }
  const Array place = x.builder().iota(front + size + back) - front;
  if (mode == "wrap") return take(x, axis, place % size);
  const Size period = max((size - 1) * 2, 1);
  return take(x, axis, minimum(place % period, period - place % period));
}

Results pad_axes(Node& n) {
  Array x = n[0];
  const std::string_view mode = n.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Sizes pads = n.opset() < 11 ? to_sizes(n.integers("pads")) : n.builder().sizes_in(n[1]);
  const Array value = n.optional(2) && n[2].numel() != 0 ? n[2] : Array(n.real("value", 0));
  const Shape axes = n.optional(3) ? n.constant_integers(3) : axes_between(0, x.rank());
  if (pads.size() != 2 * axes.size()) fail("expected {} pads, found {}", 2 * axes.size(), pads.size());
  Sizes before(x.rank());
  Sizes after(x.rank());
  for (std::size_t k = 0; k < axes.size(); ++k) {
    before[x.axis(axes[k])] = pads[k];
    after[x.axis(axes[k])] = pads[k + axes.size()];
  }
  if (mode == "constant") return pad(x, before, after, value);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] != 0 || after[axis] != 0) x = pad_from_inside(x, axis, before[axis], after[axis], mode);
  }
  return x;
}

Results center_crop_pad(Node& n) {
  Array x = n[0];
  const Shape axes = n.integers("axes", axes_between(0, x.rank()));
  const Sizes sizes = n.builder().sizes_in(n[1], 0);
  if (sizes.size() != axes.size()) fail("expected {} sizes, found {}", axes.size(), sizes.size());
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const Size more = sizes[k] - x.size(axes[k]);
    const Size before = max(more, 0) / 2 - max(-more, 0) / 2;
    x = pad_axis(x, axes[k], before, more - before, 0);
  }
  return x;
}

Results depth_to_space(Node& n) {
  const Array x = n[0];
  expect_rank(x, 4, "the input");
  const Size block = n.count("blocksize");
  if (n.choice("mode", {"DCR", "CRD"}) == "CRD") return call("aten::pixel_shuffle", x, {block});
  const Size channels = x.size(1) / (block * block);
  const Array blocks = reshape(x, {x.size(0), block, block, channels, x.size(2), x.size(3)});
  return reshape(permute(blocks, {0, 3, 4, 1, 5, 2}), {x.size(0), channels, x.size(2) * block, x.size(3) * block});
}

Results space_to_depth(Node& n) {
  const Array x = n[0];
  expect_rank(x, 4, "the input");
  const Size block = n.count("blocksize");
  if (n.choice("mode", {"DCR", "CRD"}) == "CRD") return call("aten::pixel_unshuffle", x, {block});
  const Size height = x.size(2) / block;
  const Size width = x.size(3) / block;
  const Array blocks = reshape(x, {x.size(0), x.size(1), height, block, width, block});
  return reshape(permute(blocks, {0, 3, 5, 1, 2, 4}), {x.size(0), x.size(1) * block * block, height, width});
}

}  // namespace

void add_shapes(Meanings& ops) {
  ops.add("Shape", shape_of);
  ops.add("Size", [](Node& n) { return n.builder().scalar(DType::int64, n[0].numel()); });
  ops.add("Reshape", reshape_to);
  ops.add("Squeeze", squeeze_axes);
  ops.add("Unsqueeze", unsqueeze_axes);
  ops.add("Flatten", flatten_at);
  ops.add("Transpose", transpose_axes);
  ops.add("Expand", expand_to);
  ops.add("Slice", slice_axes);
  ops.add("Split", split_parts);
  ops.add("Concat", [](Node& n) { return concatenate(n.inputs(), n.integer("axis")); });
  ops.add("Tile", [](Node& n) { return call("aten::repeat", n[0], {n.builder().sizes_in(n[1], 0)}); });
  ops.add("Pad", pad_axes);
  ops.add("CenterCropPad", center_crop_pad);
  ops.add("DepthToSpace", depth_to_space);
  ops.add("SpaceToDepth", space_to_depth);
  ops.add("Trilu", [](Node& n) {
    const Size diagonal = n.optional(1) ? n.builder().size_in(n[1]) : 0;
    return call(n.flag("upper", true) ? "aten::triu" : "aten::tril", n[0], {diagonal});
  });
}

}  // namespace tenfuse::io::onnx
