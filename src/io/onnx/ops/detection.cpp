// Sampling images at given places, and choosing boxes.

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

Results grid_sample(Node& n) {
  const std::string_view mode = n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = n.choice("padding_mode", {"zeros", "border", "reflection"});
  const int interpolation = mode == "nearest" ? 1 : mode.ends_with("cubic") ? 2 : 0;
  const int outside = padding == "zeros" ? 0 : padding == "border" ? 1 : 2;
  return call("aten::grid_sampler", n[0], {cast(n[1], n[0].dtype()), interpolation, outside, n.flag("align_corners")});
}

Results affine_grid(Node& n) {
  Builder& b = n.builder();
  const Array theta = widened(n[0]);
  expect_rank(theta, 3, "theta");
  const Sizes sizes = b.sizes_in(n[1], 0);
  if (sizes.size() != 4 && sizes.size() != 5) fail("expected 4 or 5 sizes, found {}", sizes.size());
  const Sizes image(sizes.begin() + 2, sizes.end());
  const int count = static_cast<int>(image.size());
  Arrays coordinates;
  for (int axis = count - 1; axis >= 0; --axis) {
    const Array twice = cast(b.iota(image[axis]) * 2, theta.dtype());
    const Array line = n.flag("align_corners") ? twice / max(image[axis] - 1, 1) : (twice + 1) / image[axis];
    coordinates.push_back(expand(along(line - 1, axis, count), image));
  }
  coordinates.push_back(b.full(image, 1, theta.dtype()));
  const Array grid = matmul(reshape(stack(coordinates, -1), {product(image), count + 1}), transpose(theta, 1, 2));
  return cast(reshape(grid, joined(joined({theta.size(0)}, image), {count})), n[0].dtype());
}

Results roi_align(Node& n) {
  n.choice("mode", {"avg"});
  const bool is_aligned = n.opset() >= 16 && n.choice("coordinate_transformation_mode",
                                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Array regions = concatenate({unsqueeze(cast(n[2], widened(n[1]).dtype()), 1), widened(n[1])}, 1);
  return cast(call("torchvision::roi_align", widened(n[0]),
                   {regions, n.real("spatial_scale", 1), n.count("output_height", 1), n.count("output_width", 1),
                    n.integer("sampling_ratio", 0), is_aligned}),
              n[0].dtype());
}

/// Each box as its least and its greatest corner.
Array corners_of(const Array& boxes, bool has_centres) {
  const Array a = narrow(boxes, -1, 0, 2);
  const Array b = narrow(boxes, -1, 2, 2);
  return has_centres ? concatenate({a - b / 2, a + b / 2}, -1) : concatenate({minimum(a, b), maximum(a, b)}, -1);
}

Results non_max_suppression(Node& n) {
  Builder& b = n.builder();
  const Array scores = n[1];
  expect_rank(n[0], 3, "the boxes");
  expect_rank(scores, 3, "the scores");
  const Array boxes = corners_of(n[0], n.flag("center_point_box"));
  const auto number = [&](int k, DType dtype) { return n.optional(k) ? reshape(n[k], {}) : b.scalar(dtype, 0); };
  const Size& classes = scores.size(1);
  const Size& count = scores.size(2);
  const Array always = b.scalar(DType::boolean, 1);
  // A row for each image and class: the boxes that are kept, best first, and then -1.
  const auto suppress = [&](const Arrays& step) {
    const Size image = b.size_in(step[0]) / classes;
    const Array own = select(reshape(scores, {scores.size(0) * classes, count}), 0, b.size_in(step[0]));
    const Array good =
        n.optional(4) ? select(call("aten::nonzero", own > number(4, own.dtype())), 1, 0) : b.iota(count);
    const Array kept = call("torchvision::nms", take(select(boxes, 0, image), 0, good),
                            {take(own, 0, good), b.item(number(3, DType::float32))});
    const Array row = pad_axis(take(good, 0, kept), 0, 0, count - kept.size(0), -1);
    return Arrays{always, narrow(row, 0, 0, count)};
  };
  const Array rows = reshape(b.loop(scores.size(0) * classes, always, {}, suppress)[0], scores.sizes());
  const Array places = call("aten::nonzero", (rows >= 0) & (b.iota(count) < number(2, DType::int64)));
  const Arrays coordinates{select(places, 1, 0), select(places, 1, 1), select(places, 1, 2)};
  return stack({coordinates[0], coordinates[1], call("aten::index", rows, {coordinates})}, 1);
}

}  // namespace

void add_detection(Meanings& ops) {
  ops.add("GridSample", grid_sample);
  ops.add("AffineGrid", affine_grid);
  ops.add("RoiAlign", roi_align);
  ops.add("NonMaxSuppression", non_max_suppression);
}

}  // namespace tenfuse::io::onnx
