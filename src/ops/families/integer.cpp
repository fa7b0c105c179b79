// Products of bytes, and the weights that the passes make for them.

#include "loops/dot.h"
#include "ops/convolve.h"
#include "ops/families/families.h"
#include "ops/reduce.h"

namespace tenfuse::ops {
namespace {

void expect_bytes(const Buffer& x) {
  expect(x.dtype() == DType::int8 || x.dtype() == DType::uint8, "expected int8 or uint8, found {}", x.dtype());
}

void expect_words(const Buffer& words) {
  expect(words.dtype() == DType::int32 && words.rank() >= 2, "the words must be int32, with at least two axes");
}

/// `x` with zeros at the end of `axis`, up to whole words.
Buffer in_whole_words(const Buffer& x, int axis) {
  const Size missing = ceil_div(x.sizes()[axis], kWordBytes) * kWordBytes - x.sizes()[axis];
  const Sizes none(x.rank());
  return missing == 0 ? x : padded(x, none, replaced(none, axis, missing), constant(x.dtype(), 0));
}

/// Four elements along axis 1 make a word.
Buffer to_words(const Buffer& weight) {
  expect(weight.dtype() == DType::int8 && weight.rank() >= 2, "the weight must be int8, with at least two axes");
  const Buffer whole = in_whole_words(weight, 1);
  const Sizes i = axes_for(replaced(weight.sizes(), 1, whole.sizes()[1] / kWordBytes));
  return pointwise("words", i, word_of([&](int byte) { return whole.at(replaced(i, 1, i[1] * kWordBytes + byte)); }));
}

Expr sum_of_bytes(const Expr& word) {
  return byte_of(word, 0) + byte_of(word, 1) + byte_of(word, 2) + byte_of(word, 3);
}

Buffer sums_of_weights(const Buffer& words) {
  return reduced(map("bytes", sum_of_bytes, words), axes_from(1, words.rank()), Combine::sum);
}

/// `x` of [..., depth] times the transpose of `words`. With `scales` of [outputs, groups], the result is float32.
Buffer multiply_bytes(const Call& call, const Buffer& x, const Buffer& words, const Buffer& scales = {},
                      bool fits_int16 = false) {
  expect_bytes(x);
  expect(x.rank() > 0, "the input must not be 0-d");
  const int last = x.rank() - 1;
  const Buffer left = in_whole_words(x, last);
  const Size& count = words.sizes()[1];
  call.require_equal(left.sizes()[last], count * kWordBytes, "the sizes {} do not fit {} words", x.sizes(), count);
  const Sizes i = axes_for(replaced(x.sizes(), last, words.sizes()[0]));
  Sizes r = inner_axes_for({count, kWordBytes});
  Size word = r[0];
  ByteProducts bytes;
  if (scales.defined()) {
    r = inner_axes_for({scales.sizes()[1], count / scales.sizes()[1], kWordBytes});
    word = r[0] * r[1].end() + r[1];
    bytes = {constant(DType::float32, 1), scales(i[last], r[0]), {}, fits_int16 && x.dtype() == DType::int8};
  }
  return define(
      "linear", scales.defined() ? DType::float32 : DType::int32,
      {i, Contraction{r, left.at(replaced(i, last, word * kWordBytes + r.back())), words(i[last], word), bytes}});
}

Value int_mm(Call& call) {
  const Buffer a = call.tensor(0);
  const Buffer b = call.tensor(1);
  expect_rank(a, 2, "the first factor");
  expect_rank(b, 2, "the second factor");
  call.require_equal(a.sizes()[1], b.sizes()[0], "the sizes {} and {} cannot be multiplied", a.sizes(), b.sizes());
  return multiply_bytes(call, a, to_words(transpose(b, 0, 1)));
}

/// `sums` less the input's zero point times the sums of the weights.
Buffer centred_sums(const Call& call, const Buffer& sums, const Buffer& zero_point, const Buffer& weights) {
  require_broadcasts(call, zero_point, sums.sizes());
  const auto less = [](const Expr& sum, const Expr& zero, const Expr& weight) {
    return sum - cast(sum.dtype(), zero) * weight;
  };
  return map("centred", less, sums, zero_point, weights);
}

Value integer_linear(Call& call) {
  const Buffer words = call.tensor(1);
  expect_words(words);
  expect_rank(words, 2, "the words");
  const Buffer scales = call.optional_tensor(3);
  Buffer weights = sums_of_weights(words);
  if (scales.defined()) {
    expect(scales.dtype() == DType::float32 && scales.rank() == 2 && product(words.sizes()).is_constant() &&
               scales.sizes()[1].is_constant() && !is_empty(words.sizes()),
           "the scales must be a float32 matrix, and the weight's sizes constant");
    const Size& groups = scales.sizes()[1];
    require_groups(call, words.sizes()[1], groups);
    call.require_sizes(scales, {words.sizes()[0], groups}, "the scales");
    const Buffer grouped =
        reshape(map("bytes", sum_of_bytes, words), joined(scales.sizes(), {words.sizes()[1] / groups}));
    const auto scaled = [](const Expr& sum, const Expr& scale) { return cast(DType::float32, sum) * scale; };
    weights = reduced(map("scaled", scaled, reduced(grouped, {2}, Combine::sum), scales), {1}, Combine::sum);
  }
  const Buffer sums = multiply_bytes(call, call.tensor(0), words, scales, call.flag(4));
  return call.is_none(2) ? sums : centred_sums(call, sums, call.tensor(2), weights);
}

Value integer_convolution(Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer words = call.tensor(1);
  expect_bytes(x);
  expect_words(words);
  expect(x.rank() > 2 && x.rank() == words.rank(), "an input of sizes {} does not fit words of sizes {}", x.sizes(),
         words.sizes());
  const int count = x.rank() - 2;
  const Sizes padding = per_axis(call, 4, count, 0, "padding");
  const Window window{per_axis(call, 3, count, 1, "stride"), padding, padding, per_axis(call, 5, count, 1, "dilation")};
  if (call.is_none(2)) return convolve_bytes(call, x, words, window, constant(x.dtype(), 0));
  const Buffer zero_point = call.tensor(2);
  expect_rank(zero_point, 0, "the zero point");
  const Buffer sums = convolve_bytes(call, x, words, window, cast(x.dtype(), element(zero_point, {})));
  return centred_sums(call, sums, zero_point,
                      reshape(sums_of_weights(words), joined({words.sizes()[0]}, Sizes(count, 1))));
}

Value weight_int8pack_mm(Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer weight = call.tensor(1);
  expect_float(x);
  expect_rank(x, 2, "the input");
  expect(weight.dtype() == DType::int8 && weight.rank() == 2, "the weight must be an int8 matrix");
  call.require_sizes(call.tensor(2), {weight.sizes()[0]}, "the scales");
  const Buffer sums = call.apply("aten::linear", {widened(x), converted(weight, math_dtype(x.dtype()))});
  const auto scaled = [&](const Expr& sum, const Expr& scale) {
    return cast(x.dtype(), sum * cast(sum.dtype(), scale));
  };
  return map("scaled", scaled, sums, call.tensor(2));
}

int bits_at(const Call& call, int k) {
  expect(call.integer(k) == 4 || call.integer(k) == 8, "the bits must be 4 or 8, not {}", call.integer(k));
  return static_cast<int>(call.integer(k));
}

}  // namespace

void add_integer_products(Registry& ops) {
  ops.add("aten::_int_mm(Tensor self, Tensor mat2) -> Tensor", int_mm);
  ops.add("aten::_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales) -> Tensor", weight_int8pack_mm);
  ops.add("tenfuse::to_words(Tensor weight) -> Tensor", [](Call& call) -> Value { return to_words(call.tensor(0)); });
  ops.add(
      "tenfuse::integer_linear(Tensor input, Tensor words, Tensor? zero_point=None, Tensor? scales=None, "
      "bool fits_int16=False) -> Tensor",
      integer_linear);
  ops.add(
      "tenfuse::integer_convolution(Tensor input, Tensor words, Tensor? zero_point, int[1] stride, int[1] padding, "
      "int[1] dilation) -> Tensor",
      integer_convolution);
  ops.add("tenfuse::to_blocks(Tensor weight, int bits) -> (Tensor, Tensor, Tensor)", [](Call& call) -> Value {
    const Buffer weight = call.tensor(0);
    expect_float(weight);
    expect_rank(weight, 2, "the weight");
    expect(product(weight.sizes()).is_constant() && !is_empty(weight.sizes()), "the sizes {} are no weight's",
           weight.sizes());
    const BlockWeight blocks = to_blocks(weight, bits_at(call, 1));
    return Values{blocks.words, blocks.scales, blocks.channels};
  });
  ops.add(
      "tenfuse::from_blocks(Tensor words, Tensor scales, Tensor channels, int bits, int[] size, ScalarType "
      "dtype, "
      "str name) -> Tensor",
      [](Call& call) -> Value {
        const Sizes sizes = to_sizes(call.integers(4));
        require_non_negative(call, sizes);
        expect(sizes.size() >= 2 && !is_empty(sizes), "the sizes {} are no weight's", sizes);
        expect(math_dtype(call.dtype(5)) == DType::float32, "the dtype must be a float of at most 32 bits");
        return from_blocks(call, {bits_at(call, 3), call.tensor(0), call.tensor(1), call.tensor(2)}, sizes,
                           call.dtype(5));
      });
}

}  // namespace tenfuse::ops
