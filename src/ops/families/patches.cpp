// An image as its sliding patches, and back.

#include "ops/build.h"
#include "ops/convolve.h"
#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// From four arguments in a row, for an image of these two sizes.
struct Patches {
  Sizes kernel;
  Sizes dilation;
  Sizes padding;
  Sizes stride;
  Sizes counts;

  Patches(const Call& call, int first, const Sizes& image)
      : kernel(per_axis(call, first, 2, 1, "kernel size")),
        dilation(per_axis(call, first + 1, 2, 1, "dilation")),
        padding(per_axis(call, first + 2, 2, 0, "padding")),
        stride(per_axis(call, first + 3, 2, 1, "stride")) {
    for (int k = 0; k < 2; ++k) {
      const Size room = image[k] + padding[k] * 2 - (kernel[k] - 1) * dilation[k] - 1;
      call.require_le(0, room, "the kernel {} is larger than the padded image {}", kernel, image);
      counts.push_back(room / stride[k] + 1);
    }
  }
};

Value image_to_columns(Call& call) {
  const Buffer x = call.tensor(0);
  expect(x.rank() == 3 || x.rank() == 4, "expected 3 or 4 dimensions, found {}", x.sizes());
  const int outer = x.rank() - 2;
  const Patches patches(call, 1, part(x.sizes(), outer, x.rank()));
  const Sizes margins = joined(Sizes(outer), patches.padding);
  const Sizes i = axes_for(joined(joined(part(x.sizes(), 0, outer), patches.kernel), patches.counts));
  Sizes source = part(i, 0, outer);
  for (int k = 0; k < 2; ++k)
    source.push_back(i[outer + k] * patches.dilation[k] + i[outer + 2 + k] * patches.stride[k]);
  const Buffer columns = pointwise("im2col", i, padded(x, margins, margins, constant(x.dtype(), 0)).at(source));
  return reshape(columns, joined(part(x.sizes(), 0, outer - 1),
                                 {x.sizes()[outer - 1] * product(patches.kernel), product(patches.counts)}));
}

Value columns_to_image(Call& call) {
  const Buffer x = call.tensor(0);
  expect(x.rank() == 2 || x.rank() == 3, "expected 2 or 3 dimensions, found {}", x.sizes());
  const int outer = x.rank() - 1;
  const Sizes image = per_axis(call, 1, 2, 1, "output size");
  const Patches patches(call, 2, image);
  const Sizes planes = replaced(part(x.sizes(), 0, outer), outer - 1, x.sizes()[outer - 1] / product(patches.kernel));
  call.require_sizes(
      x, joined(replaced(planes, outer - 1, planes.back() * product(patches.kernel)), {product(patches.counts)}),
      "the columns");

  const Sizes r = inner_axes_for(joined(joined(planes, patches.kernel), patches.counts));
  Sizes target = part(r, 0, outer);
  Sizes whole = planes;
  Sizes source =
      replaced(target, outer - 1, (r[outer - 1] * patches.kernel[0] + r[outer]) * patches.kernel[1] + r[outer + 1]);
  source.push_back(r[outer + 2] * patches.counts[1] + r[outer + 3]);
  for (int k = 0; k < 2; ++k) {
    target.push_back(r[outer + k] * patches.dilation[k] + r[outer + 2 + k] * patches.stride[k]);
    whole.push_back(image[k] + patches.padding[k] * 2);
  }
  Buffer sums = updated("col2im", filled(whole, constant(x.dtype(), 0)),
                        {r, target, x.at(source), Reducer::sum(x.dtype()).combine}, {});
  for (int k = 0; k < 2; ++k) sums = slice(sums, outer + k, {patches.padding[k], image[k]});
  return restrided(sums, contiguous_strides(sums.sizes()));
}

}  // namespace

void add_patches(Registry& ops) {
  constexpr std::string_view kWindow = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride";
  ops.add(message("aten::im2col(Tensor self, {}) -> Tensor", kWindow), image_to_columns);
  ops.add(message("aten::col2im(Tensor self, int[2] output_size, {}) -> Tensor", kWindow), columns_to_image);
}

}  // namespace tenfuse::ops
