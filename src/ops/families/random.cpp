// Random numbers from a counter. Argument 0 is the state, a seed and a count of earlier ops, which the importer keeps.
// An element's bits follow from those two and from its position alone.

#include <cmath>
#include <numbers>

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/options.h"
#include "ops/order.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

/// Two int32s.
using Words = std::array<Expr, 2>;

Words words_in(const Expr& wide) { return {cast(DType::int32, wide), cast(DType::int32, wide >> 32)}; }
Expr top_bits(const Expr& word, int count) { return (word >> (32 - count)) & ((std::int64_t{1} << count) - 1); }
Expr as_wide(const Words& words) {
  return (cast(DType::int64, words[1]) << 32) | (cast(DType::int64, words[0]) & 0xffff'ffffLL);
}

/// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011).
Words threefry(const Words& key, const Words& counter) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr std::int32_t kParity = 0x1bd11bda;
  constexpr int kRounds = 20;
  const std::array schedule{key[0], key[1], key[0] ^ key[1] ^ kParity};
  Expr a = counter[0] + key[0];
  Expr b = counter[1] + key[1];
  for (int round = 0; round < kRounds; ++round) {
    const int by = kRotations[round % kRotations.size()];
    a = a + b;
    b = ((b << by) | top_bits(b, by)) ^ a;
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    a = a + schedule[injection % 3];
    b = b + (schedule[(injection + 1) % 3] + injection);
  }
  return {a, b};
}

/// The random numbers for one element of a result.
class Draw {
 public:
  Draw(const Call& call, const Sizes& sizes) : axes_(axes_for(sizes)), position_(ravel(axes_, sizes)) {
    const Buffer state = call.tensor(0);
    expect(state.dtype() == DType::int64, "the state must be int64");
    call.require_sizes(state, {2}, "the state");
    require_non_negative(call, sizes);
    const Words key = threefry(words_in(state(0)), words_in(state(1)));
    key_ = {scalar_buffer(key[0]).at({}), scalar_buffer(key[1]).at({})};
  }

  const Sizes& axes() const { return axes_; }
  Buffer result(const Expr& value, Sizes strides = {}) const {
    return pointwise("random", axes_, value, std::move(strides));
  }

  /// The positions of the second stream are negative.
  Words bits(bool second_stream = false) const {
    return threefry(key_, words_in(Expr(second_stream ? -1 - position_ : position_)));
  }

  /// From 0 to below 1, also once it is rounded to `dtype`.
  Expr uniform(DType dtype, bool second_stream = false) const {
    expect(is_float(dtype), "expected a floating-point dtype, found {}", dtype);
    if (dtype == DType::float64)
      return cast(dtype, as_wide(bits(second_stream)) & ((std::int64_t{1} << 53) - 1)) * 0x1p-53;
    const int count = dtype == DType::float32 ? 24 : dtype == DType::float16 ? 11 : 8;
    return cast(DType::float32, top_bits(bits()[second_stream ? 1 : 0], count)) * std::ldexp(1.0, -count);
  }

  Expr exponential(DType dtype) const {
    return -log1p(-(uniform(math_dtype(dtype)) + (dtype == DType::float64 ? 0x1p-55 : 0x1p-26)));
  }

  /// By Box and Muller.
  Expr normal(DType dtype) const {
    return sqrt(2 * exponential(dtype)) * cos(2 * std::numbers::pi * uniform(math_dtype(dtype), true));
  }

  Expr happens(const Expr& chance) const {
    const DType dtype = chance.dtype() == DType::float64 ? DType::float64 : DType::float32;
    return uniform(dtype) < cast(dtype, chance);
  }

  Expr below(const Size& count) const { return (as_wide(bits()) & Size::kUnbounded) % Expr(count); }

 private:
  Sizes axes_;
  Size position_;
  Words key_;
};

using Distribution = Expr (*)(const Call& call, const Draw& draw, DType dtype);

void add_factories(Registry& ops, std::string_view name, std::string_view like_name, Distribution value) {
  ops.add_closure(with_options(message("{}(Tensor state, int[] size", name)), Kind::plain, [value](Call& call) {
    const DType dtype = option_dtype(call, 2, call.is_none(2) ? call.default_float() : DType::float32);
    const Draw draw(call, call.sizes(1));
    return draw.result(cast(dtype, value(call, draw, dtype)));
  });
  ops.add_closure(with_options(message("{}(Tensor state, Tensor self", like_name), kFormat), Kind::plain,
                  [value](Call& call) {
                    const Buffer model = call.tensor(1);
                    const DType dtype = option_dtype(call, 2, model.dtype());
                    const Draw draw(call, model.sizes());
                    return draw.result(cast(dtype, value(call, draw, dtype)),
                                       strides_like(model, format_or(call, 6, MemoryFormat::preserve)));
                  });
}

/// An op that gives a tensor like argument 1.
void add_refill(Registry& ops, std::string_view name, std::string_view parameters, Distribution value) {
  ops.add_closure(message("{}(Tensor state, Tensor self{}, *, Any generator=None) -> Tensor", name, parameters),
                  Kind::plain, [value](Call& call) {
                    const Buffer model = call.tensor(1);
                    const Draw draw(call, model.sizes());
                    return draw.result(cast(model.dtype(), value(call, draw, model.dtype())), strides_like(model));
                  });
}

Expr with_chance(const Call& call, const Draw& draw, const Expr& chance) {
  return call.check(draw.happens(chance), (chance >= 0) & (chance <= 1), "a probability must be from 0 to 1");
}

Buffer integers(const Call& call, const Size& low, const Size& high, const Sizes& sizes, DType dtype) {
  call.require_le(low + 1, high, "the range from {} to {} is empty", low, high);
  const Draw draw(call, sizes);
  return draw.result(cast(dtype, draw.below(high - low) + low));
}

Value normal_around(Call& call) {
  const Elementwise x(call, {1, 2}, Takes::floats);
  const Draw draw(call, broadcast(call, x.operand(0).sizes(), x.operand(1).sizes()));
  return x.result(fma(draw.normal(x.dtype()), call.check(x[1], x[1] >= 0, "a deviation is negative"), x[0]));
}

Values drop_out(const Call& call) {
  const Buffer x = call.tensor(1);
  expect_float(x);
  const double rate = call.is_none(3) || call.flag(3) ? call.real(2) : 0;
  expect(rate >= 0 && rate <= 1, "the probability must be from 0 to 1, not {}", rate);
  const Draw draw(call, x.sizes());
  const Buffer kept = draw.result(~draw.happens(constant(DType::float32, rate)), strides_like(x));
  const double scale = rate == 1 ? 0 : 1 / (1 - rate);
  const auto dropped = [&](const Expr& value, const Expr& keeps) {
    return cast(x.dtype(), widen(value) * (cast(math_dtype(x.dtype()), keeps) * scale));
  };
  return {map("dropout", dropped, x, kept), kept};
}

Value multinomial(Call& call) {
  const Buffer given = call.tensor(1);
  expect_float(given);
  expect(given.rank() == 1 || given.rank() == 2, "expected 1 or 2 dimensions, found {}", given.sizes());
  const int last = given.rank() - 1;
  const Size count = call.size(2);
  call.require_le(1, min(count, given.sizes().back()), "there must be something to draw");
  const Buffer wide = widened(given);
  const Buffer peaks = reduced_keeping(wide, {last}, Combine::maximum);
  const auto checked_weight = [&](const Expr& weight, const Expr& most) {
    return call.check(weight, (weight >= 0) & (most > 0) & (most < kInfinity),
                      "the probabilities must be finite, not negative and not all 0");
  };
  const Buffer weights = map("weights", checked_weight, wide, peaks);
  if (call.flag(3) && !is_one(count)) {
    const Buffer ends = call.apply("aten::cumsum", {converted(weights, DType::float64), last});
    const Draw draw(call, replaced(given.sizes(), last, count));
    const Expr total = ends.at(replaced(draw.axes(), last, given.sizes().back() - 1));
    return insertion_points(ends, draw.result((1 - draw.uniform(DType::float64)) * total), false);
  }
  // A race of exponential clocks, each as quick as its weight.
  call.require_le(count, given.sizes().back(), "{} samples are more than there are, without replacement", count);
  const Draw draw(call, given.sizes());
  return sorted_positions(call, draw.result(weights.at(draw.axes()) / draw.exponential(wide.dtype())), true, count);
}

}  // namespace

void add_random(Registry& ops) {
  add_factories(ops, "random::rand", "random::rand_like",
                [](const Call&, const Draw& draw, DType dtype) { return draw.uniform(dtype); });
  add_factories(ops, "random::randn", "random::randn_like",
                [](const Call&, const Draw& draw, DType dtype) { return draw.normal(dtype); });
  ops.add(with_options("random::randint(Tensor state, int high, int[] size"), [](Call& call) -> Value {
    return integers(call, 0, call.size(1), call.sizes(2), option_dtype(call, 3, DType::int64));
  });
  ops.add(with_options("random::randint(Tensor state, int low, int high, int[] size"), [](Call& call) -> Value {
    return integers(call, call.size(1), call.size(2), call.sizes(3), option_dtype(call, 4, DType::int64));
  });
  ops.add(with_options("random::randperm(Tensor state, int n"), [](Call& call) -> Value {
    const Draw draw(call, {call.size(1)});
    return converted(sorted_positions(call, draw.result(as_wide(draw.bits())), false, call.size(1)),
                     option_dtype(call, 2, DType::int64));
  });
  add_refill(ops, "random::uniform", ", float from=0., float to=1.",
             [](const Call& call, const Draw& draw, DType dtype) {
               const Expr from = call.number(2, math_dtype(dtype));
               return fma(draw.uniform(dtype), call.number(3, from.dtype()) - from, from);
             });
  add_refill(ops, "random::normal_functional", ", float mean=0., float std=1.",
             [](const Call& call, const Draw& draw, DType dtype) {
               return fma(draw.normal(dtype), call.number(3, math_dtype(dtype)), call.number(2, math_dtype(dtype)));
             });
  add_refill(ops, "random::exponential", ", float lambd=1.", [](const Call& call, const Draw& draw, DType dtype) {
    return draw.exponential(dtype) / call.number(2, math_dtype(dtype));
  });
  add_refill(ops, "random::bernoulli", "", [](const Call& call, const Draw& draw, DType) {
    return with_chance(call, draw, call.tensor(1).at(draw.axes()));
  });
  add_refill(ops, "random::bernoulli", ", Tensor p", [](const Call& call, const Draw& draw, DType) {
    require_broadcasts(call, call.tensor(2), call.tensor(1).sizes());
    return with_chance(call, draw, element(call.tensor(2), draw.axes()));
  });
  ops.add("random::normal(Tensor state, Tensor mean, Tensor std=1., *, Any generator=None) -> Tensor", normal_around);
  ops.add(
      "random::multinomial(Tensor state, Tensor self, int num_samples, bool replacement=False, *, Any generator=None) "
      "-> Tensor",
      multinomial);
  ops.add("random::dropout(Tensor state, Tensor input, float p, bool train) -> Tensor",
          [](Call& call) { return drop_out(call)[0]; });
  ops.add("random::native_dropout(Tensor state, Tensor input, float p, bool? train) -> (Tensor, Tensor)",
          [](Call& call) -> Value { return drop_out(call); });
}

}  // namespace tenfuse::ops
