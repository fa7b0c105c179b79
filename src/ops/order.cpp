#include "ops/order.h"

#include <bit>
#include <cmath>

#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

constexpr int kDigitBits = 8;
constexpr int kDigitValues = 1 << kDigitBits;
constexpr int kWordBits = 32;
constexpr int kDigits = kWordBits / kDigitBits;
constexpr std::int64_t kWordMask = 0xffff'ffff;
/// Up to here, comparing every pair in vectors is quicker than counting digits.
constexpr std::int64_t kShortRow = 96;

Sizes along(const Sizes& indices, const Size& position) {
  return replaced(indices, static_cast<int>(indices.size()) - 1, position);
}
Sizes rows_of(const Buffer& x) { return erased(x.sizes(), x.rank() - 1); }

/// Signed integers, whose rising order is the one that is wanted.
Buffer keys_of(const Buffer& x, bool descending) {
  const DType dtype = size_of(x.dtype()) == 8 ? DType::int64 : DType::int32;
  const Sizes i = axes_for(x.sizes());
  Expr key;
  if (is_float(x.dtype())) {
    const Expr value = widen(x.at(i));
    const Expr magnitude = bitcast(dtype, abs(value));
    key = select(is_nan(value), ~lowest(dtype), select(value < 0, -magnitude, magnitude));
  } else {
    key = cast(dtype, x.at(i));
  }
  return pointwise("keys", i, descending ? ~key : key);
}

Buffer sort_by_comparing(const Buffer& keys) {
  const Sizes i = axes_for(keys.sizes());
  const Sizes other = inner_axes_for({keys.sizes().back()});
  const Expr a = keys.at(along(i, other[0]));
  const Expr comes_first =
      (a < keys.at(i)) | (eq(a, keys.at(i)) & (cast(DType::int32, other[0]) < cast(DType::int32, i.back())));
  const Buffer ranks = sequential("ranks", i, other, cast(DType::int32, comes_first), Combine::sum);
  const Sizes r = inner_axes_for(keys.sizes());
  const Writes writes{r, along(r, to_index(ranks.at(r), 0, keys.sizes().back())), r.back(), nullptr, true};
  return updated("order", filled(keys.sizes(), constant(DType::int64, 0)), writes, {});
}

/// One row of a radix sort, from the lowest digit up. An item is a key above its position, and each digit moves the
/// items to the other of two sides.
Stmt sort_row(const Buffer& items, const Buffer& keys, const Sizes& row) {
  const Size& length = keys.sizes().back();
  const Buffer starts("starts", DType::int32, {kDigits * kDigitValues});
  const Buffer item("item", DType::int64, {});
  const Buffer place("place", DType::int32, {});
  const Size k = Size::symbol("k", 0, length);
  const auto bucket = [&](int digit) {
    return to_index((item() >> (kWordBits + digit * kDigitBits)) & (kDigitValues - 1), 0, kDigitValues) +
           digit * kDigitValues;
  };

  const Size every = Size::symbol("bucket", 0, kDigits * kDigitValues);
  std::vector<Stmt> steps{make_for(every, make_store(starts, {every}, 0))};
  const Expr as_unsigned = cast(DType::int64, keys.at(joined(row, {k})) ^ lowest(DType::int32));
  std::vector<Stmt> counting{make_store(item, {}, (as_unsigned << kWordBits) | Expr(k)),
                             make_store(items, joined(row, {0, k}), item())};
  for (int digit = 0; digit < kDigits; ++digit)
    counting.push_back(make_store(starts, {bucket(digit)}, starts(bucket(digit)) + 1));
  steps.push_back(make_for(k, make_block(std::move(counting))));

  const Size value = Size::symbol("value", 0, kDigitValues);
  const Buffer count("count", DType::int32, {});
  for (int digit = 0; digit < kDigits; ++digit) {
    const Size own = value + digit * kDigitValues;
    steps.push_back(make_store(place, {}, 0));
    steps.push_back(make_for(
        value, make_allocate(count, make_block({make_store(count, {}, starts(own)), make_store(starts, {own}, place()),
                                                make_store(place, {}, place() + count())}))));
    steps.push_back(make_for(
        k, make_block({make_store(item, {}, items.at(joined(row, {digit % 2, k}))),
                       make_store(place, {}, starts(bucket(digit))), make_store(starts, {bucket(digit)}, place() + 1),
                       make_store(items, joined(row, {1 - digit % 2, to_index(place(), 0, length)}), item())})));
  }
  return make_allocate(starts, make_allocate(item, make_allocate(place, make_block(std::move(steps)))));
}

Buffer sort_words(const Buffer& keys) {
  constexpr int kCyclesPerItem = 24;
  constexpr int kCyclesPerRow = 2500;
  const Size& length = keys.sizes().back();
  const Buffer items = fill_by_rows(
      {"items", DType::int64, joined(rows_of(keys), {2, length})}, {keys}, keys.rank() - 1,
      length * kCyclesPerItem + kCyclesPerRow,
      [](const std::vector<Buffer>& buffers, const Sizes& row) { return sort_row(buffers[0], buffers[1], row); });
  const Sizes i = axes_for(keys.sizes());
  return pointwise("order", i, items.at(inserted(i, keys.rank() - 1, 0)) & kWordMask);
}

Buffer sort_keys(const Buffer& keys) {
  if (provably_le(keys.sizes().back(), kShortRow)) return sort_by_comparing(keys);
  if (keys.dtype() == DType::int32) return sort_words(keys);
  const Buffer by_low =
      sort_words(map("low", [](const Expr& key) { return cast(DType::int32, key) ^ lowest(DType::int32); }, keys));
  const auto high = [](const Expr& key) { return cast(DType::int32, key >> kWordBits); };
  return at_positions(by_low, sort_words(map("high", high, at_positions(keys, by_low))));
}

Buffer first_of(const Buffer& x, const Size& count) { return slice(x, x.rank() - 1, {0, count}); }

/// The first few lie in as many chunks, those with the least minima. So only the minima and those chunks are sorted.
Buffer sort_first_keys(const Buffer& keys, const Size& count, std::int64_t chunk) {
  const Size& length = keys.sizes().back();
  const Size chunks = ceil_div(length, chunk);
  const Sizes c = axes_for(along(keys.sizes(), chunks));
  const Sizes within = inner_axes_for({min(length - c.back() * chunk, chunk)});
  const Reduction least{within, keys.at(along(c, c.back() * chunk + within[0])), Reducer::minimum(keys.dtype()),
                        ReductionOrder::lanes};
  const Buffer best =
      converted(first_of(sort_keys(define("minima", keys.dtype(), {c, least})), min(count, chunks)), DType::int32);
  // In their own order, which keeps the whole stable.
  const Buffer chosen = at_positions(best, sort_keys(best));

  const Sizes j = axes_for(joined(chosen.sizes(), {chunk}));
  const Sizes place = erased(j, keys.rank());
  const Size position = to_index(chosen.at(place), 0, chunks) * chunk + j.back();
  const Expr key =
      select(Expr(position) < length, keys.at(along(place, min(position, length - 1))), ~lowest(keys.dtype()));
  const Buffer order =
      sort_keys(reshape(pointwise("candidates", j, key), along(keys.sizes(), chosen.sizes().back() * chunk)));

  const Sizes i = axes_for(along(keys.sizes(), count));
  const Expr which = order.at(i) >> std::countr_zero(static_cast<std::uint64_t>(chunk));
  const Expr first = cast(DType::int64, chosen.at(along(i, to_index(which, 0, chosen.sizes().back())))) * chunk;
  return pointwise("order", i, first + (order.at(i) & (chunk - 1)));
}

}  // namespace

Buffer fill_by_rows(const Buffer& result, std::vector<Buffer> operands, int row_axes, const Size& row_cycles,
                    const RowBody& body) {
  Routine routine{
      .parameters = {result}, .rows = make_axes(part(result.sizes(), 0, row_axes), "row"), .row_cycles = row_cycles};
  for (Buffer& operand : operands) {
    operand = restrided(operand, contiguous_strides(operand.sizes()));
    routine.parameters.emplace_back(operand.name(), operand.dtype(), operand.sizes());
    routine.sizes = joined(std::move(routine.sizes), operand.sizes());
  }
  routine.operands = std::move(operands);
  routine.body = body(routine.parameters, routine.rows);
  return define(result.name(), result.dtype(), {axes_for(result.sizes()), std::move(routine)});
}

Buffer sorted_positions(const Call& call, const Buffer& x, bool descending, const Size& count) {
  constexpr std::int64_t kUsualChunk = 32;
  constexpr std::int64_t kLengthPerWanted = 12;
  const Size& length = x.sizes().back();
  call.require_le(length, INT32_MAX, "a row of {} elements is too long to sort", length);
  if (is_empty(x.sizes()) || count == 0) return filled(along(x.sizes(), count), constant(DType::int64, 0));
  const Buffer keys = keys_of(x, descending);
  if (provably_le(length, kShortRow) || !count.is_constant() || provably_lt(length / kLengthPerWanted, count))
    return first_of(sort_keys(keys), count);
  // Then both sorts have about as much to do.
  const double balanced = length.is_constant() ? std::sqrt(estimate(length / count)) : kUsualChunk;
  return sort_first_keys(keys, count, std::int64_t{1} << std::lround(std::log2(balanced)));
}

Buffer at_positions(const Buffer& x, const Buffer& positions) {
  if (is_empty(positions.sizes())) return filled(positions.sizes(), constant(x.dtype(), 0));
  const Sizes i = axes_for(positions.sizes());
  return pointwise("picked", i, x.at(along(i, to_index(positions.at(i), 0, x.sizes().back()))));
}

Buffer insertion_points(const Buffer& sorted, const Buffer& values, bool after_equals) {
  constexpr int kCyclesPerStep = 8;
  constexpr std::int64_t kLongestRow = std::int64_t{1} << 40;
  const Size& length = sorted.sizes().back();
  const auto steps = static_cast<int>(
      std::bit_width(static_cast<std::uint64_t>(std::clamp<std::int64_t>(interval_of(length).high, 0, kLongestRow))));
  const auto search = [&](const std::vector<Buffer>& buffers, const Sizes& i) {
    const Buffer low("low", DType::int64, {});
    const Buffer high("high", DType::int64, {});
    const Buffer next("next", DType::int64, {});
    const Expr middle = (low() + high()) >> 1;
    const Expr pivot = buffers[1].at(joined(part(i, 0, sorted.rank() - 1), {to_index(middle, 0, length)}));
    const Expr goes_left = after_equals ? pivot > buffers[2].at(i) : pivot >= buffers[2].at(i);
    const Stmt halve =
        make_block({make_store(next, {}, select(goes_left, low(), middle + 1)),
                    make_store(high, {}, select(goes_left, middle, high())), make_store(low, {}, next())});
    const Stmt all = make_block({make_store(low, {}, 0), make_store(high, {}, length),
                                 make_for(Size::symbol("halving", 0, steps), make_if(low() < high(), halve)),
                                 make_store(buffers[0], i, low())});
    return make_allocate(low, make_allocate(high, make_allocate(next, all)));
  };
  return fill_by_rows({"points", DType::int64, values.sizes()}, {sorted, values}, values.rank(), steps * kCyclesPerStep,
                      search);
}

Expr count_of_true(const Buffer& mask) { return reduced(converted(mask, DType::int64), {0}, Combine::sum).at({}); }

Buffer running_count(const Call& call, const Buffer& mask) {
  return call.apply("aten::cumsum", {converted(mask, DType::int64), 0});
}

Buffer true_positions(const Call& call, const Buffer& mask, const Size& count) {
  const Sizes r = inner_axes_for(mask.sizes());
  // All others go to one place past the end.
  const Expr place = select(mask.at(r), min(running_count(call, mask).at(r) - 1, Expr(count)), Expr(count));
  const Buffer none = filled({count + 1}, constant(DType::int64, -1));
  return slice(updated("positions", none, {r, {to_index(place, 0, count + 1)}, r[0]}, {}), 0, {0, count});
}

}  // namespace tenfuse::ops
