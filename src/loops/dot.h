#pragma once

// Sums of products of the small integers that an int32, a word, holds. Each is one or two instructions on some target.
// The first of a word's integers is in its low bits.
//
//   Op              a             b          The sum
//   dot2            2 x int16     2 x int16  int32
//   dot4            4 x int8      4 x int8   int32
//   dot4_unsigned   4 x uint8     4 x int8   int32
//   dot2_twice      4 x uint8     4 x int8   2 x int16: each takes one pair of products, whose sum saturates
//   dot1_fourfold   4 x int8      4 x int8   4 x int16 in an int64: each takes one product
//
// The sums wrap. So partial sums in 16 bits may overflow, as long as the last one fits.

#include "loops/expr_node.h"

namespace tenfuse {

inline constexpr int kWordBytes = 4;

constexpr DType sum_dtype_of(Op op) { return op == Op::dot1_fourfold ? DType::int64 : DType::int32; }

/// `sum` plus the products of the words `a` and `b`.
Expr dot(Op op, const Expr& a, const Expr& b, const Expr& sum);
/// The same on scalars, before it wraps to the sum's dtype.
std::uint64_t apply_dot(Op op, std::uint64_t a, std::uint64_t b, std::uint64_t sum);

/// What a sum of this op stands for, as one int32.
Expr total_of(Op op, const Expr& sum);
/// The sum that stands for the opposite.
Expr negated_sum(Op op, const Expr& sum);

/// The word with this value in each byte.
Expr repeated_byte(std::uint8_t value);
/// One signed byte of a word, as an int32.
Expr byte_of(const Expr& word, const Size& position);
/// The word of the low bytes of four integers.
Expr word_of(const std::function<Expr(int position)>& byte);

}  // namespace tenfuse
