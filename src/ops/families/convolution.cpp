#include "ops/convolve.h"
#include "ops/families/families.h"
#include "ops/views.h"
#include "ops/winograd.h"

namespace tenfuse::ops {
namespace {

/// Where a schema has these arguments. It starts with the input, the weight, the bias, the stride and the padding.
struct Positions {
  int dilation;
  int groups;
  /// Set for a transposed convolution.
  std::optional<int> output_padding;
};

Window window_of(const Call& call, const Positions& at, const Sizes& kernel) {
  const int count = static_cast<int>(kernel.size());
  Window window{.stride = per_axis(call, 3, count, 1, "stride"),
                .dilation = per_axis(call, at.dilation, count, 1, "dilation")};
  if (const auto* mode = call[4].as<std::string>()) {
    const bool same = *mode == "same";
    expect(same || *mode == "valid", "the padding must be 'same' or 'valid', not '{}'", *mode);
    expect(!same || window.stride == Sizes(count, 1), "the padding 'same' needs a stride of 1");
    for (int k = 0; k < count; ++k) {
      const Size total = same ? (kernel[k] - 1) * window.dilation[k] : Size(0);
      window.before.push_back(total / 2);
      window.after.push_back(total - total / 2);
    }
    return window;
  }
  window.before = window.after = per_axis(call, 4, count, 0, "padding");
  if (at.output_padding) {
    const Sizes extra = per_axis(call, *at.output_padding, count, 0, "output padding");
    for (int k = 0; k < count; ++k) window.after[k] = window.after[k] - extra[k];
  }
  return window;
}

/// The result of a convolution whose third argument is its bias.
Buffer with_bias(const Call& call, const Buffer& sums, const Buffer& x, const Buffer& weight) {
  Buffer result = converted(sums, x.dtype());
  // Eager makes a batch of lines contiguous first.
  const Sizes strides = image_strides(sums.sizes(), x.rank() == 3 ? std::vector{weight} : std::vector{x, weight});
  if (!call.is_none(2)) {
    const Buffer bias = call.tensor(2);
    expect_same_dtype(x, bias);
    call.require_sizes(bias, {sums.sizes()[1]}, "the bias");
    const Sizes i = axes_for(sums.sizes());
    result = pointwise("bias", i, cast(x.dtype(), sums.at(i) + cast(sums.dtype(), bias(i[1]))), strides);
  }
  return restrided(result, strides);
}

Value convolution(const Call& call, const Positions& at) {
  const Buffer given = call.tensor(0);
  const Buffer weight = call.tensor(1);
  const bool batched = given.rank() == weight.rank();
  expect(weight.rank() >= 3 && (batched || given.rank() + 1 == weight.rank()),
         "an input of sizes {} does not fit a weight of sizes {}", given.sizes(), weight.sizes());
  expect_same_dtype(given, weight);
  const Buffer x = batched ? given : unsqueeze(given, 0);
  // Eager would drop the result's channels too, which the weight's sizes contradict.
  call.require_le(1, x.sizes()[1], "an input of sizes {} has no channels", given.sizes());
  const Window window = window_of(call, at, part(weight.sizes(), 2, weight.rank()));
  const MemoryFormat format = std::max(suggested_format(x), suggested_format(weight));
  const Size groups = call.size(at.groups);
  const BlockWeight* blocks = blocks_in(call[1]);
  const Sizes none(window.before.size());
  const bool is_pointwise = is_one(product(part(weight.sizes(), 2, weight.rank()))) && is_one(groups) &&
                            window.before == none && window.after == none;
  const Buffer sums = at.output_padding        ? convolve_transposed(call, x, weight, window, groups)
                      : blocks && is_pointwise ? convolve_pointwise(call, x, *blocks, window)
                                               : convolve(call, x, weight, window, groups, format);
  const Buffer result = with_bias(call, sums, x, weight);
  return batched ? result : select(result, 0, 0);
}

Value general_convolution(Call& call) {
  return convolution(call,
                     {.dilation = 5, .groups = 8, .output_padding = call.flag(6) ? std::optional(7) : std::nullopt});
}

}  // namespace

void add_convolution(Registry& ops) {
  const auto add = [&](const char* name, const char* rest, const Positions& at) {
    const std::string head =
        message("{}(Tensor input, Tensor weight, Tensor? bias=None, int[{}] stride=1, ", name, rank_in(name));
    ops.add_closure(head + message(rest, rank_in(name)) + ") -> Tensor", Kind::plain, [=](Call& call) {
      expect_rank(call.tensor(1), rank_in(name) + 2, "the weight");
      return convolution(call, at);
    });
  };
  for (const char* name : {"aten::conv1d", "aten::conv2d", "aten::conv3d"}) {
    add(name, "int[{0}] padding=0, int[{0}] dilation=1, int groups=1", {5, 6});
    add(name, "str padding='valid', int[{0}] dilation=1, int groups=1", {5, 6});
  }
  for (const char* name : {"aten::conv_transpose1d", "aten::conv_transpose2d", "aten::conv_transpose3d"})
    add(name, "int[{0}] padding=0, int[{0}] output_padding=0, int groups=1, int[{0}] dilation=1", {7, 6, 5});
  constexpr std::string_view kGeneral =
      "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, bool transposed, "
      "int[] output_padding, int groups";
  ops.add(message("aten::convolution({}) -> Tensor", kGeneral), general_convolution);
  ops.add(message("aten::_convolution({}, bool benchmark, bool deterministic, bool cudnn_enabled, bool "
                  "allow_tf32=True) -> Tensor",
                  kGeneral),
          general_convolution);
  ops.add(
      "aten::_convolution_mode(Tensor input, Tensor weight, Tensor? bias, int[] stride, str padding, int[] dilation, "
      "int groups) -> Tensor",
      [](Call& call) { return convolution(call, {5, 6}); });
  ops.add("tenfuse::winograd(Tensor input, Tensor weight, Tensor? bias, int[2] padding) -> Tensor",
          [](Call& call) -> Value {
            const Buffer x = call.tensor(0);
            const Buffer weight = call.tensor(1);
            return with_bias(call, convolve_winograd(call, x, weight, per_axis(call, 3, 2, 0, "padding")), x, weight);
          });
}

}  // namespace tenfuse::ops
