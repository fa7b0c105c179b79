#include "loops/dot.h"

#include <algorithm>

namespace tenfuse {
namespace {

constexpr std::int32_t kLowHalf = 0xffff;

template <typename Field>
std::int64_t field_of(std::uint64_t word, unsigned position) {
  return static_cast<Field>(word >> (8 * sizeof(Field) * position));
}

/// Adds `term(k)` to each of the first `count` int16s.
template <typename Term>
std::uint64_t add_to_halves(std::uint64_t sum, unsigned count, const Term& term) {
  std::uint64_t result = 0;
  for (unsigned k = 0; k < count; ++k)
    result |= std::uint64_t{static_cast<std::uint16_t>(field_of<std::int16_t>(sum, k) + term(k))} << (16 * k);
  return result;
}

}  // namespace

Expr dot(Op op, const Expr& a, const Expr& b, const Expr& sum) {
  ExprNode node;
  node.op = op;
  node.dtype = sum_dtype_of(op);
  node.operands = {cast(DType::int32, a), cast(DType::int32, b), cast(node.dtype, sum)};
  return make_expr(std::move(node));
}

std::uint64_t apply_dot(Op op, std::uint64_t a, std::uint64_t b, std::uint64_t sum) {
  const bool is_unsigned = op == Op::dot4_unsigned || op == Op::dot2_twice;
  const auto product = [&](unsigned k) {
    if (op == Op::dot2) return field_of<std::int16_t>(a, k) * field_of<std::int16_t>(b, k);
    return (is_unsigned ? field_of<std::uint8_t>(a, k) : field_of<std::int8_t>(a, k)) * field_of<std::int8_t>(b, k);
  };
  const auto pair = [&](unsigned k) { return product(2 * k) + product(2 * k + 1); };
  switch (op) {
    case Op::dot2: return sum + pair(0);
    case Op::dot2_twice:
      return add_to_halves(sum, 2, [&](unsigned k) { return std::clamp<std::int64_t>(pair(k), INT16_MIN, INT16_MAX); });
    case Op::dot1_fourfold: return add_to_halves(sum, 4, product);
    default: return sum + pair(0) + pair(1);
  }
}

Expr total_of(Op op, const Expr& sum) {
  const auto add_halves = [](const Expr& word, const Expr& to) { return dot(Op::dot2, word, 0x10001, to); };
  if (op == Op::dot1_fourfold) return add_halves(sum, add_halves(sum >> 32, 0));
  return op == Op::dot2_twice ? add_halves(sum, 0) : sum;
}

Expr negated_sum(Op op, const Expr& sum) {
  return op == Op::dot2_twice ? (-sum & kLowHalf) | -(sum & ~kLowHalf) : -sum;
}

Expr repeated_byte(std::uint8_t value) { return cast(DType::int32, std::int64_t{0x01010101} * value); }

Expr byte_of(const Expr& word, const Size& position) { return (word << cast(DType::int32, 24 - position * 8)) >> 24; }

Expr word_of(const std::function<Expr(int)>& byte) {
  Expr word = cast(DType::int32, byte(kWordBytes - 1)) << 24;
  for (int k = 0; k < kWordBytes - 1; ++k) word = word | ((cast(DType::int32, byte(k)) & 0xff) << (8 * k));
  return word;
}

}  // namespace tenfuse
