#include "ops/blocks.h"

#include <cmath>

#include "loops/dot.h"
#include "ops/reduce.h"

namespace tenfuse::ops {
namespace {

constexpr double kLargestCode = 127;
constexpr double kLargestNibble = 15;
/// The most that half a block of int8 codes measures in the Euclidean norm, before rounding adds up to √8. The product
/// of the two is then below 2^15, and by Cauchy and Schwarz so is the sum over that half.
constexpr double kInputNorm = 158;
constexpr double kWeightNorm = 200;
/// Its reciprocal, times a code, is still finite.
constexpr double kLeastScale = 0x1p-120;
/// An int4 scale keeps the bits of a float from here up, without the sign.
constexpr int kNibbleScaleShift = 19;
constexpr std::int32_t kNanBits = 0x7fc00000;

int words_per_block(int bits) { return block_size_of(bits) * bits / 32; }

bool has_centres(const BlockWeight& weight) { return weight.channels.rank() == 2 && weight.channels.sizes()[0] == 2; }

Expr as_float(const Expr& x) { return cast(DType::float32, x); }
Expr as_int(const Expr& x) { return cast(DType::int32, x); }
Expr bits_of(const Expr& x) { return bitcast(DType::int32, x); }

Expr scale_in(const Expr& stored, int bits) {
  const Expr high = bits == 8 ? as_int(stored) << 16 : (as_int(stored) & 0xfff0) << (kNibbleScaleShift - 4);
  return bitcast(DType::float32, high);
}
/// An int4 weight that came with its scales keeps all but their last four bits, in an int32.
Expr scale_of(const BlockWeight& weight, const Expr& stored) {
  return weight.scales.dtype() == DType::int32 ? bitcast(DType::float32, stored & ~0xf) : scale_in(stored, weight.bits);
}

Expr zero_point_in(const Expr& stored) { return as_int(stored) & 0xf; }

/// The rows of a float32 buffer, cut into blocks and filled up with zeros. A place is a row's indices and then a block.
class Blocks {
 public:
  Blocks(const Buffer& x, int size) : size_(size), places_(x.sizes()) {
    const Size depth = std::exchange(places_.back(), ceil_div(x.sizes().back(), size));
    const Size missing = places_.back() * size - depth;
    const Sizes none(x.rank());
    values_ = missing == 0 ? x : padded(x, none, replaced(none, x.rank() - 1, missing), constant(x.dtype(), 0));
  }

  Expr at(Sizes place, const Size& position) const {
    place.back() = place.back() * size_ + position;
    return values_.at(place);
  }

  /// `element(place, index)` for each place, and each index in `extents`.
  using Element = std::function<Expr(const Sizes& place, const Sizes& index)>;
  Buffer define(std::string name, const Sizes& extents, const Element& element) const {
    const Sizes i = axes_for(joined(places_, extents));
    const auto middle = i.begin() + std::ssize(places_);
    return pointwise(std::move(name), i, element({i.begin(), middle}, {middle, i.end()}));
  }
  /// The same, combined over the last index.
  Buffer combine(Combine how, const Sizes& extents, const Element& term) const {
    const Buffer terms = define("terms", extents, term);
    return reduced(terms, {terms.rank() - 1}, how);
  }

  /// The bits of each block's largest magnitude. As integers they compare alike, and a NaN is the largest.
  Buffer peaks() const {
    return combine(Combine::plain_maximum, {size_},
                   [&](const Sizes& place, const Sizes& k) { return bits_of(abs(at(place, k[0]))); });
  }

  /// The value that each block's largest code must stand for: its peak, or more if a half's norm would pass `most`.
  Buffer reaches(const Buffer& peaks, double most) const {
    const int half = size_ / 2;
    const Buffer squares = combine(Combine::sum, {2, half}, [&](const Sizes& place, const Sizes& k) {
      const Expr value = at(place, k[0] * half + k[1]);
      return value * value;
    });
    const Sizes i = axes_for(places_);
    const Sizes r = inner_axes_for({2});
    const Expr peak = bitcast(DType::float32, peaks.at(i));
    // Beyond this range the squares would overflow or vanish.
    const Expr norm =
        select((peak > 0x1p-50) & (peak < 0x1p50), sqrt(squares.at(joined(i, r))), peak * std::sqrt(half));
    return sequential("reach", i, r, maximum(peak, norm * (kLargestCode / most)), Combine::maximum);
  }

 private:
  int size_;
  Sizes places_;
  Buffer values_;
};

/// The square root of each input channel's typical magnitude. With nothing known of the inputs, moving that much from
/// the weight to the input makes the error least.
Buffer channel_scales_of(const Buffer& weight) {
  constexpr double kLeast = 1.0 / 16;
  const auto share = [](const Expr& value, const Expr& mean_square) {
    const Expr ratio = value * value / mean_square;
    return select(ratio < kInfinity, ratio, 0);
  };
  const Buffer means = mean_of(map("share", share, weight, mean_square_of(weight, {1})), {0});
  return map("channel_scales", [](const Expr& mean) { return max(sqrt(sqrt(mean)), kLeast); }, means);
}

Buffer int8_scales_of(const Blocks& blocks) {
  // AVX2 adds two products in 16 bits, with inputs up to 255. So the sum of such two weights counts as a peak too.
  const int quarter = block_size_of(8) / kWordBytes;
  const Buffer halves = blocks.combine(Combine::plain_maximum, {2, quarter}, [&](const Sizes& place, const Sizes& k) {
    const Expr a = blocks.at(place, k[0] * 2 * quarter + k[1]);
    const Expr b = blocks.at(place, (k[0] * 2 + 1) * quarter + k[1]);
    return max(max(bits_of(abs(a)), bits_of(abs(b))), bits_of(abs(a + b)));
  });
  const auto rounded_up = [](const Expr& reach) {
    const Expr bits = bits_of(max(reach * (1 / kLargestCode), kLeastScale)) + 0xffff;
    return cast(DType::int16, select(reach < kInfinity, bits, kNanBits) >> 16);
  };
  return map("scales", rounded_up, blocks.reaches(reduced(halves, {2}, Combine::plain_maximum), kWeightNorm));
}

Expr nibble_of(const Expr& steps, const Expr& zero_point) {
  return min(max(round(steps) + zero_point, 0), kLargestNibble);
}

/// Tries a few scales around the one that just covers the block, since cutting off the ends can be worth finer steps.
Buffer int4_scales_of(const Blocks& blocks) {
  constexpr int kCandidates = 4;
  constexpr int kFinerCandidates = 2;
  const int size = block_size_of(4);
  const auto value = [&](const Sizes& place, const Sizes& k) { return blocks.at(place, k[0]); };
  const Buffer least = blocks.combine(Combine::minimum, {size}, value);
  const Buffer most = blocks.combine(Combine::maximum, {size}, value);
  const Buffer candidates = blocks.define("candidates", {kCandidates}, [&](const Sizes& place, const Sizes& k) {
    const Expr low = minimum(least.at(place), 0);
    const Expr high = maximum(most.at(place), 0);
    const Expr nearest =
        bits_of(max((high - low) * (1 / kLargestNibble), kLeastScale)) + (1 << (kNibbleScaleShift - 1));
    const Expr code = (nearest >> kNibbleScaleShift) + as_int(k[0] - kFinerCandidates);
    const Expr centre = (high + low) / (2 * scale_in(code << 4, 4));
    const Expr stored = (code << 4) | as_int(nibble_of(kLargestNibble / 2 - centre, 0));
    return select(high - low < kInfinity, stored, kNanBits >> (kNibbleScaleShift - 4));
  });
  const Buffer errors = blocks.combine(Combine::sum, {kCandidates, size}, [&](const Sizes& place, const Sizes& k) {
    const Expr stored = candidates.at(joined(place, {k[0]}));
    const Expr zero_point = as_float(zero_point_in(stored));
    const Expr steps = blocks.at(place, k[1]) * (1 / scale_in(stored, 4));
    const Expr error = nibble_of(steps, zero_point) - zero_point - steps;
    return error * error;
  });
  return blocks.define("scales", {}, [&](const Sizes& place, const Sizes&) {
    const auto candidate = [&](int k) { return candidates.at(joined(place, {k})); };
    Expr best = candidate(0);
    Expr least_error = errors.at(joined(place, {0}));
    for (int k = 1; k < kCandidates; ++k) {
      const Expr step = scale_in(candidate(k), 4) / scale_in(candidate(0), 4);
      const Expr error = errors.at(joined(place, {k})) * step * step;
      best = select(error < least_error, candidate(k), best);
      least_error = min(error, least_error);
    }
    return cast(DType::int16, best);
  });
}

Buffer words_of(const Blocks& blocks, const Buffer& scales, int bits) {
  const int count = words_per_block(bits);
  const Buffer words = blocks.define("words", {count}, [&](const Sizes& place, const Sizes& k) {
    const auto steps = [&](int run) {
      return blocks.at(place, run * count + k[0]) * (1 / scale_in(scales.at(place), bits));
    };
    if (bits == 8) return word_of([&](int byte) { return round(steps(byte)); });
    const auto nibble = [&](int run) {
      return as_int(nibble_of(steps(run), as_float(zero_point_in(scales.at(place)))));
    };
    return word_of([&](int byte) { return nibble(2 * byte) | (nibble(2 * byte + 1) << 4); });
  });
  return reshape(words, {scales.sizes()[0], scales.sizes()[1] * count});
}

}  // namespace

BlockWeight to_blocks(const Buffer& weight, int bits) {
  // The rows of a vocabulary have much in common, and beside so many one more product costs nothing.
  constexpr std::int64_t kFewestToCentre = 8192;
  Buffer rest = converted(weight, DType::float32);
  std::vector<Buffer> channels;
  if (provably_le(kFewestToCentre, weight.sizes()[0])) {
    const auto finite = [](const Expr& mean) { return select(abs(mean) < kInfinity, mean, 0); };
    channels.push_back(map("centres", finite, mean_of(rest, {0})));
    rest = map("centred", std::minus(), rest, channels[0]);
  }
  channels.insert(channels.begin(), channel_scales_of(rest));
  const Blocks blocks(map("levelled", std::divides(), rest, channels[0]), block_size_of(bits));
  const Buffer scales = bits == 8 ? int8_scales_of(blocks) : int4_scales_of(blocks);
  return {bits, words_of(blocks, scales, bits), scales, concatenate(channels, 0)};
}

TensorValue from_blocks(const Call& call, BlockWeight weight, const Sizes& sizes, DType dtype) {
  const int bits = weight.bits;
  const int count = words_per_block(bits);
  const Size depth = product(part(sizes, 1, static_cast<int>(sizes.size())));
  const Size blocks = ceil_div(depth, block_size_of(bits));
  expect(weight.words.dtype() == DType::int32 &&
             (weight.scales.dtype() == DType::int16 || (weight.scales.dtype() == DType::int32 && bits == 4)) &&
             weight.channels.dtype() == DType::float32,
         "the words, scales and channels must be int32, int16 and float32");
  call.require_sizes(weight.words, {sizes[0], blocks * count}, "the words");
  call.require_sizes(weight.scales, {sizes[0], blocks}, "the scales");
  call.require_sizes(weight.channels, {has_centres(weight) ? 2 : 1, depth}, "the channels");

  const Sizes i = axes_for({sizes[0], depth});
  const Size block = i[1] / block_size_of(bits);
  const Size run = i[1] / count - block * (32 / bits);
  const Expr word = weight.words(i[0], block * count + i[1] % count);
  const Expr stored = weight.scales(i[0], block);
  const Expr code = bits == 8 ? byte_of(word, run) : ((word >> as_int(run * 4)) & 0xf) - zero_point_in(stored);
  Expr value = as_float(code) * scale_of(weight, stored) * weight.channels(0, i[1]);
  if (has_centres(weight)) value = value + weight.channels(1, i[1]);
  weight.decoded = reshape(pointwise("weight", i, cast(dtype, value)), sizes);
  TensorValue result{weight.decoded};
  result.blocks = std::make_shared<const BlockWeight>(std::move(weight));
  return result;
}

const BlockWeight* blocks_in(const Value& weight) {
  const auto* tensor = weight.as<TensorValue>();
  return tensor && tensor->blocks && tensor->blocks->decoded == tensor->buffer ? tensor->blocks.get() : nullptr;
}

Value outputs_of(const Call& call, const Value& weight, const Span& span) {
  const Buffer whole = weight.as<TensorValue>()->buffer;
  const BlockWeight* blocks = blocks_in(weight);
  if (blocks == nullptr) return slice(whole, 0, span);
  const BlockWeight some{blocks->bits, slice(blocks->words, 0, span), slice(blocks->scales, 0, span), blocks->channels};
  return from_blocks(call, some, replaced(whole.sizes(), 0, span.length), whole.dtype());
}

Buffer multiply_by_blocks(const Buffer& x, const BlockWeight& weight) {
  // Adding this rounds to an integer, which is then in the low bits.
  constexpr double kRounder = 0x1.8p23;
  const int bits = weight.bits;
  const int steps = block_size_of(bits) / kWordBytes;
  const auto times_channels = [&, all = axes_for(x.sizes())](const char* name, int row) {
    return pointwise(name, all, as_float(x.at(all)) * weight.channels(row, all.back()));
  };
  const Blocks blocks(times_channels("levelled", 0), block_size_of(bits));
  // Nibbles are too small to pass 2^15.
  const Buffer reaches = bits == 8 ? blocks.reaches(blocks.peaks(), kInputNorm) : blocks.peaks();
  const auto reach = [&](const Sizes& place) { return bitcast(DType::float32, reaches.at(place)); };
  const Buffer codes = blocks.define("codes", {steps}, [&](const Sizes& place, const Sizes& k) {
    const Expr factor = kLargestCode / max(reach(place), kLeastScale);
    return word_of([&](int byte) { return bits_of(fma(blocks.at(place, byte * steps + k[0]), factor, kRounder)); });
  });

  const int count = words_per_block(bits);
  const Sizes i = axes_for(replaced(x.sizes(), x.rank() - 1, weight.words.sizes()[0]));
  const Sizes r = inner_axes_for(bits == 8 ? Sizes{weight.scales.sizes()[1], count, kWordBytes}
                                           : Sizes{weight.scales.sizes()[1], 2, count, kWordBytes});
  const Size& word = r[r.size() - 2];
  const Size nibble = bits == 8 ? Size() : r[1];
  const Sizes place = replaced(i, x.rank() - 1, r[0]);
  const Expr stored = weight.scales(i.back(), r[0]);
  Contraction product{r, codes.at(joined(place, {nibble * count + word})), weight.words(i.back(), r[0] * count + word),
                      ByteProducts{reach(place), scale_of(weight, stored) * (1 / kLargestCode), {}, true}};
  if (bits == 4) {
    product.right = (product.right >> as_int(nibble * 4)) & repeated_byte(0xf);
    product.bytes->zero_point = zero_point_in(stored);
  }
  Buffer sums = define("linear", DType::float32, {i, std::move(product)});
  if (!has_centres(weight)) return sums;
  // The sum comes first, so that adding it is the product's epilogue.
  const Buffer common = reduced(times_channels("common", 1), {x.rank() - 1}, Combine::sum);
  return pointwise("centred", i, common.at(erased(i, x.rank() - 1)) + sums.at(i));
}

}  // namespace tenfuse::ops
