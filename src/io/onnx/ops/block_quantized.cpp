// ONNX Runtime's weights of 2, 4 or 8 bits, with a scale for each block of a row.

#include <bit>
#include <cstring>

#include "core/interrupt.h"
#include "io/onnx/ops/families.h"
#include "ops/blocks.h"

namespace tenfuse::io::onnx {
namespace {

int bits_of(Node& n) {
  const std::int64_t bits = n.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("'bits' must be 2, 4 or 8, not {}", bits);
  return static_cast<int>(bits);
}

/// The first `count` codes along the last axis, where each byte holds several, its low bits first.
Array unpack_codes(const Array& bytes, int bits, const Size& count) {
  if (bits == 8) return narrow(bytes, -1, 0, count);
  const Array shifts = cast(bytes.builder().iota(8 / bits) * bits, bytes.dtype());
  const Array codes = elementwise(
      "aten::bitwise_and", elementwise("aten::bitwise_right_shift", unsqueeze(bytes, -1), shifts), (1 << bits) - 1);
  return narrow(reshape(codes, replaced(bytes.sizes(), -1, bytes.size(-1) * (8 / bits))), -1, 0, count);
}

/// The weight of `MatMulNBits`, of [outputs, depth].
class PackedWeight {
 public:
  explicit PackedWeight(Node& n)
      : bits_(bits_of(n)),
        outputs_(n.count("N")),
        depth_(n.count("K")),
        block_(n.count("block_size")),
        blocks_((depth_ - 1) / block_ + 1),
        codes_(reshape(n[1], {outputs_, blocks_, Size(block_) * bits_ / 8})),
        scales_(reshape(n[2], {outputs_, blocks_})),
        zero_points_(n.optional(3)) {
    if (codes_.dtype() != DType::uint8 || block_ % 8 != 0)
      fail("the weight must be uint8, in blocks of 8 codes or more");
    if (zero_points_)
      zero_points_ =
          reshape(zero_points_, {outputs_, has_whole_zero_points() ? ceil_div(blocks_, 8 / bits_) : blocks_});
    stored_ = {n[1].values(), n[2].values(), n.optional(3) ? n[3].values() : std::nullopt};
  }

  Array decoded() const {
    const Array scales = unsqueeze(widened(scales_), 2);
    Array zero = 1 << (bits_ - 1);
    if (zero_points_)
      zero = unsqueeze(
          cast(has_whole_zero_points() ? unpack_codes(zero_points_, bits_, blocks_) : zero_points_, scales.dtype()), 2);
    const Array values = (cast(unpack_codes(codes_, bits_, block_), scales.dtype()) - zero) * scales;
    return cast(narrow(reshape(values, {outputs_, Size(blocks_) * block_}), 1, 0, depth_), scales_.dtype());
  }

  bool fits_tiles() const {
    return bits_ == 4 && block_ % kTileBlock == 0 && has_whole_zero_points() && stored_[0] && stored_[1] &&
           (stored_[2] || !zero_points_);
  }

  /// In the format of `quantize="int4"`, with scales of 32 bits. A layer that gets it multiplies integers.
  Array in_blocks() const {
    Builder& b = codes_.builder();
    const std::int64_t count = (depth_ - 1) / kTileBlock + 1;
    const Tensor words = Tensor::empty(DType::int32, {outputs_, count * kTileWords});
    const Tensor scales = Tensor::empty(DType::int32, {outputs_, count});
    const Tensor codes = stored_[0]->contiguous();
    for (std::int64_t row = 0; row < outputs_; ++row) {
      count_toward_interrupt();
      for (std::int64_t k = 0; k < count; ++k) {
        interleave(codes.data_as<std::uint8_t>() + (row * blocks_ * block_ + k * kTileBlock) / 2,
                   words.data_as<std::uint32_t>() + (row * count + k) * kTileWords);
        scales.data_as<std::uint32_t>()[row * count + k] = scale_with_zero_point(row, k * kTileBlock / block_);
      }
    }
    return b.op("tenfuse::from_blocks", {b.constant(words), b.constant(scales), b.full({1, depth_}, 1, DType::float32),
                                         4, Sizes{outputs_, depth_}, scales_.dtype(), "MatMulNBits"});
  }

 private:
  static constexpr std::int64_t kTileBlock = ops::block_size_of(4);
  static constexpr std::int64_t kTileWords = kTileBlock / 8;

  bool has_whole_zero_points() const { return !zero_points_ || zero_points_.dtype() == DType::uint8; }

  /// Nibble r of word k is element `4 * r + k` of the block.
  static void interleave(const std::uint8_t* bytes, std::uint32_t* words) {
    for (std::int64_t k = 0; k < kTileWords; ++k) {
      words[k] = 0;
      for (unsigned r = 0; r < 8; ++r) words[k] |= (bytes[2 * r + k / 2] >> (k % 2 * 4) & 0xfU) << (4 * r);
    }
  }

  std::uint32_t scale_with_zero_point(std::int64_t row, std::int64_t block) const {
    const auto scale = std::bit_cast<std::uint32_t>(static_cast<float>(stored_[1]->at(row * blocks_ + block)));
    const unsigned pair =
        stored_[2] ? static_cast<unsigned>(stored_[2]->at(row * ((blocks_ + 1) / 2) + block / 2)) : 0x88;
    return (scale & ~0xfU) | (pair >> (block % 2 * 4) & 0xfU);
  }

  int bits_;
  std::int64_t outputs_;
  std::int64_t depth_;
  std::int64_t block_;
  std::int64_t blocks_;
  Array codes_;
  Array scales_;
  Array zero_points_;
  /// Those three, where they are constants.
  std::array<std::optional<Tensor>, 3> stored_;
};

Results matmul_n_bits(Node& n) {
  const PackedWeight weight(n);
  // This level lets the input be rounded to bytes.
  constexpr std::int64_t kInt8Accuracy = 4;
  const bool takes_bytes = n.integer("accuracy_level", 0) == kInt8Accuracy && weight.fits_tiles();
  return call("aten::linear", pinned(n[0], -1, n.count("K")),
              {takes_bytes ? weight.in_blocks() : weight.decoded(), n.optional(5)});
}

Results gather_block_quantized(Node& n) {
  const int axis = n[0].axis(n.integer("gather_axis", 0));
  const int last = n[0].rank() - 1;
  if (n[0].axis(n.integer("quantize_axis", 1)) != last || axis == last)
    fail("the blocks must lie along the last axis, and another must be gathered");
  const auto rows = [&](const Array& x) { return take(x, axis, from_front(n[1], x.size(axis))); };
  // Tensors of int4 and uint4 have a byte for each code by now.
  const int bits = bits_of(n);
  const bool is_packed = !n[0].holds_nibbles();
  const auto codes = [&](const Array& x, const Size& count) {
    return cast(unpack_codes(rows(x), is_packed ? bits : 8, count), DType::float32);
  };
  const Size width = n[0].size(last) * (is_packed ? 8 / bits : 1);
  const auto each = [&](const Array& x) {
    return narrow(repeat_each(x, -1, n.count("block_size", 128)), -1, 0, width);
  };
  const Array zero = n.optional(3) ? each(codes(n[3], n[2].size(last))) : Array(is_packed ? 1 << (bits - 1) : 0);
  return cast((codes(n[0], width) - zero) * each(cast(rows(n[2]), DType::float32)), n[2].dtype());
}

}  // namespace

void add_block_quantized(Meanings& ops) {
  ops.add("com.microsoft.MatMulNBits", matmul_n_bits);
  ops.add("com.microsoft.GatherBlockQuantized", gather_block_quantized);
}

}  // namespace tenfuse::io::onnx
