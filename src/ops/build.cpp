#include "ops/build.h"

#include <algorithm>

namespace tenfuse::ops {
namespace {

DType bits_dtype(DType dtype) {
  if (is_narrow_float(dtype)) return DType::int16;
  return dtype == DType::float32 ? DType::int32 : DType::int64;
}

/// Of two sizes that must be equal, the one that later proofs can do more with.
Size plainer(const Size& a, const Size& b) {
  return b.is_constant() || (b.is_symbol() && !a.is_constant() && !a.is_symbol()) ? b : a;
}

}  // namespace

double largest_float(DType dtype) {
  switch (dtype) {
    case DType::float16: return 0x1.ffcp15;
    case DType::bfloat16: return 0x1.fep127;
    case DType::float32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

Expr lowest(DType dtype) { return Reducer::maximum(dtype).identity; }

void expect_float(const Buffer& x) {
  expect(is_float(x.dtype()), "expected a floating-point tensor, found {}", x.dtype());
}

void expect_same_dtype(const Buffer& a, const Buffer& b) {
  expect(a.dtype() == b.dtype(), "expected operands of one dtype, found {} and {}", a.dtype(), b.dtype());
}

void expect_rank(const Buffer& x, int rank, const char* what) {
  expect(x.rank() == rank, "{} must be {}-d, not {}", what, rank, x.sizes());
}

void expect_channels(const Buffer& x) {
  expect_float(x);
  expect(x.rank() >= 2, "expected a batch and a channel dimension, found {}", x.sizes());
}

Expr constant(DType dtype, double value) {
  return make_constant(dtype, convert(DType::float64, dtype, Scalar::of_double(value)));
}

std::optional<double> constant_of(const Expr& x) {
  if (x->op != Op::constant) return std::nullopt;
  return convert(x.dtype(), DType::float64, x->value).as_double();
}

std::optional<Size> size_in(const Expr& x) {
  if (x.dtype() != DType::int64) return std::nullopt;
  if (x->op == Op::constant) return Size(x->value.as_integer());
  if (x->op == Op::index && !has_opaque(x->indices[0])) return x->indices[0];
  return std::nullopt;
}

Expr widen(const Expr& x) { return cast(math_dtype(x.dtype()), x); }

Expr copysign(const Expr& magnitude, const Expr& sign) {
  const DType bits = bits_dtype(magnitude.dtype());
  return bitcast(magnitude.dtype(), (bitcast(bits, magnitude) & ~lowest(bits)) | (bitcast(bits, sign) & lowest(bits)));
}

Expr sign_bit(const Expr& x) { return (is_float(x.dtype()) ? bitcast(bits_dtype(x.dtype()), x) : x) < 0; }

bool is_empty(const Sizes& sizes) {
  return std::ranges::any_of(sizes, [](const Size& size) { return size.as_constant() == 0; });
}

Sizes replaced(Sizes sizes, int axis, const Size& size) {
  sizes.at(axis) = size;
  return sizes;
}

Sizes inserted(Sizes sizes, int axis, const Size& size) {
  sizes.insert(sizes.begin() + axis, size);
  return sizes;
}

Sizes erased(Sizes sizes, int axis) {
  sizes.erase(sizes.begin() + axis);
  return sizes;
}

Sizes part(const Sizes& sizes, int begin, int end) { return {sizes.begin() + begin, sizes.begin() + end}; }

Sizes joined(Sizes front, const Sizes& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Buffer pointwise(std::string name, Sizes axes, Expr value, Sizes strides) {
  const DType dtype = value.dtype();
  return define(std::move(name), dtype, {std::move(axes), Pointwise{std::move(value)}}, std::move(strides));
}

Buffer scalar_buffer(Expr value) { return pointwise("number", {}, std::move(value)); }

Buffer filled(const Sizes& sizes, Expr value, Sizes strides) {
  return pointwise("full", axes_for(sizes), std::move(value), std::move(strides));
}

Expr known_element(const Buffer& x) {
  const auto& definition = x->definition;
  if (x.rank() != 0 || !definition || !definition->is<Pointwise>()) return {};
  const Expr value = term_of(*definition);
  return value->op == Op::constant || size_in(value) ? value : Expr();
}

Expr element(const Buffer& x, const Sizes& indices) {
  if (Expr known = known_element(x); known.defined()) return known;
  Sizes own(indices.end() - x.rank(), indices.end());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (is_one(x.sizes()[axis])) own[axis] = 0;
  }
  return x.at(std::move(own));
}

Buffer converted(const Buffer& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return map("to", [dtype](const Expr& value) { return cast(dtype, value); }, x);
}

Buffer restrided(const Buffer& x, const Sizes& strides) {
  if (x.strides() == strides) return x;
  const Sizes i = axes_for(x.sizes());
  return pointwise(x.name(), i, x.at(i), strides);
}

Sizes broadcast(const Call& call, const Sizes& a, const Sizes& b) {
  Sizes sizes = a.size() >= b.size() ? a : b;
  const Sizes& shorter = a.size() >= b.size() ? b : a;
  auto size = sizes.end() - std::ssize(shorter);
  for (const Size& other : shorter) {
    if (is_one(*size)) {
      *size = other;
    } else if (!is_one(other)) {
      call.require_equal(*size, other, "the sizes {} and {} do not broadcast", a, b);
      *size = plainer(*size, other);
    }
    ++size;
  }
  return sizes;
}

void require_broadcasts(const Call& call, const Buffer& x, const Sizes& sizes) {
  constexpr const char* kFault = "the sizes {} do not broadcast to {}";
  expect(x.sizes().size() <= sizes.size(), kFault, x.sizes(), sizes);
  auto size = sizes.end() - x.rank();
  for (const Size& own : x.sizes()) {
    if (!is_one(own)) call.require_equal(own, *size, kFault, x.sizes(), sizes);
    ++size;
  }
}

void require_non_negative(const Call& call, const Sizes& sizes) {
  for (const Size& size : sizes) call.require_le(0, size, "a size is negative in {}", sizes);
}

void require_groups(const Call& call, const Size& channels, const Size& groups) {
  call.require_le(1, groups, "the number of groups must be positive, not {}", groups);
  call.require_equal(channels / groups * groups, channels, "{} channels do not divide into {} groups", channels,
                     groups);
}

Buffer updated(std::string name, const Buffer& base, const Writes& writes, Sizes strides) {
  const Update update{base,
                      writes.inner_axes,
                      writes.target,
                      cast(base.dtype(), writes.value),
                      {{.combine = writes.combine}, base.dtype()},
                      writes.distinct_targets};
  return define(std::move(name), base.dtype(), {axes_for(base.sizes()), update}, std::move(strides));
}

}  // namespace tenfuse::ops
