// Copies that move, repeat or pad elements.

#include <algorithm>

#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

Buffer contiguous(const Buffer& x) { return restrided(x, contiguous_strides(x.sizes())); }

/// The amounts before and after each axis, from argument 1, which lists pairs from the last axis on.
std::pair<Sizes, Sizes> margins(const Call& call) {
  const Buffer x = call.tensor(0);
  const Sizes pad = call.sizes(1);
  expect(pad.size() % 2 == 0 && std::ssize(pad) <= 2 * x.rank(), "the padding {} does not fit the sizes {}", pad,
         x.sizes());
  Sizes before(x.rank());
  Sizes after(x.rank());
  for (std::size_t k = 0; 2 * k < pad.size(); ++k) {
    const std::size_t axis = x.rank() - 1 - k;
    before[axis] = pad[2 * k];
    after[axis] = pad[2 * k + 1];
    call.require_le(0, x.sizes()[axis] + before[axis] + after[axis],
                    "the padding {} cuts off more than the sizes {} hold", pad, x.sizes());
  }
  return {before, after};
}

Value pad_with(const Call& call, const Expr& value) {
  const auto [before, after] = margins(call);
  const Buffer x = call.tensor(0);
  const Buffer result = padded(x, before, after, value);
  // Where nothing is added, eager copies a slice, in its order of axes.
  const bool only_cuts = std::ranges::all_of(call.sizes(1), [](const Size& amount) { return provably_le(amount, 0); });
  return only_cuts ? restrided(result, strides_like(Buffer("slice", x.dtype(), result.sizes(), x.strides()))) : result;
}

enum class Border : std::uint8_t { reflect, replicate, circular };

Value pad_from_inside(const Call& call, Border border) {
  const auto [before, after] = margins(call);
  Buffer x = call.tensor(0);
  const MemoryFormat format = border == Border::circular ? MemoryFormat::contiguous : suggested_format(x);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    Size front = before[axis];
    if (border == Border::circular) {
      // What is cut off does not wrap around.
      x = slice(x, axis, {max(-front, 0), x.sizes()[axis] + min(front, 0) + min(after[axis], 0)});
      front = max(front, 0);
    }
    const Size size = x.sizes()[axis];
    const Size widest =
        border == Border::replicate ? Size(1) : max(front, after[axis]) + (border == Border::reflect ? 1 : 0);
    call.require_le(widest, size, "the padding {} is too wide for the sizes {}", call.sizes(1), call.tensor(0).sizes());
    const Sizes i = axes_for(replaced(x.sizes(), axis, call.tensor(0).sizes()[axis] + before[axis] + after[axis]));
    const Size inside = i[axis] - front;
    Sizes sources = {0, inside, size - 1};
    if (border == Border::reflect) sources = {-inside, inside, (size - 1) * 2 - inside};
    if (border == Border::circular) sources = {inside + size, inside, inside - size};
    std::vector<Expr> values;
    for (const Size& source : sources) values.push_back(x.at(replaced(i, axis, source)));
    x = pointwise("pad", i, cases(i[axis], {front, front + size}, values));
  }
  return restrided(x, strides_in(format, x.sizes()));
}

Value pad(Call& call) {
  const std::string& mode = call.text(2);
  const DType dtype = call.tensor(0).dtype();
  if (mode == "constant") return pad_with(call, call.is_none(3) ? constant(dtype, 0) : call.number(3, dtype));
  if (mode == "reflect") return pad_from_inside(call, Border::reflect);
  if (mode == "replicate") return pad_from_inside(call, Border::replicate);
  expect(mode == "circular", "the mode must be 'constant', 'reflect', 'replicate' or 'circular', not '{}'", mode);
  return pad_from_inside(call, Border::circular);
}

Value flip(Call& call) {
  const Buffer x = call.tensor(0);
  const Axes axes = wrap_axes(call.integers(1), x.rank());
  if (x.rank() == 0) return x;
  const Sizes i = axes_for(x.sizes());
  Sizes source = i;
  for (const int axis : axes) source[axis] = x.sizes()[axis] - 1 - i[axis];
  return pointwise("flip", i, x.at(source), strides_like(x));
}

Buffer rolled(const Buffer& x, int axis, const Size& shift) {
  const Size& size = x.sizes()[axis];
  if (size == 0) return x;
  const Size moved = shift % max(size, 1);
  const Sizes i = axes_for(x.sizes());
  const Expr wrapped = x.at(replaced(i, axis, i[axis] + size - moved));
  return pointwise("roll", i, cases(i[axis], {moved}, {wrapped, x.at(replaced(i, axis, i[axis] - moved))}),
                   strides_in(suggested_format(x), x.sizes()));
}

Value roll(Call& call) {
  Buffer x = call.tensor(0);
  const Sizes shifts = call.sizes(1);
  const Shape dims = call.integers(2);
  if (dims.empty() && shifts.size() == 1)
    return contiguous(reshape(rolled(reshape(x, {product(x.sizes())}), 0, shifts[0]), x.sizes()));
  expect(!shifts.empty() && shifts.size() == dims.size() && x.rank() > 0, "the shifts {} do not fit the dims {}",
         shifts, dims);
  for (std::size_t k = 0; k < dims.size(); ++k) x = rolled(x, wrap_axis(dims[k], x.rank()), shifts[k]);
  return x;
}

/// `x` repeated along `axis`: as a whole where `inner` is 0, and element by element where it is 1.
Buffer repeated(const Buffer& x, int axis, const Size& times, int inner) {
  const Buffer copies = expand(unsqueeze(x, axis + inner), inserted(x.sizes(), axis + inner, times));
  return reshape(copies, replaced(x.sizes(), axis, x.sizes()[axis] * times));
}

Value repeat(const Call& call, const Sizes& times) {
  Buffer x = call.tensor(0);
  expect(std::ssize(times) >= x.rank(), "the repeats {} are fewer than the dimensions of {}", times, x.sizes());
  require_non_negative(call, times);
  while (x.rank() < std::ssize(times)) x = unsqueeze(x, 0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_one(times[axis])) x = repeated(x, axis, times[axis], 0);
  }
  return contiguous(x);
}

Value repeat_interleave(Call& call) {
  const Buffer given = call.tensor(0);
  const Buffer x = call.is_none(2) || given.rank() == 0 ? reshape(given, {product(given.sizes())}) : given;
  require_non_negative(call, {call.size(1)});
  return contiguous(repeated(x, call.is_none(2) ? 0 : call.axis(2, x.rank()), call.size(1), 1));
}

Value triangle(const Call& call, bool lower) {
  const Buffer x = call.tensor(0);
  expect(x.rank() >= 2, "expected a matrix or a batch of matrices, found {}", x.sizes());
  const Sizes i = axes_for(x.sizes());
  const Size diagonal = i[x.rank() - 2] + min(max(call.size(1), -x.sizes()[x.rank() - 2]), x.sizes().back());
  const Expr zero = constant(x.dtype(), 0);
  return pointwise(
      call.label(), i,
      lower ? cases(i.back(), {diagonal + 1}, {x.at(i), zero}) : cases(i.back(), {diagonal}, {zero, x.at(i)}));
}

Value diff(Call& call) {
  Buffer x = call.tensor(0);
  expect(x.rank() > 0, "the tensor must not be 0-d");
  const int axis = call.axis(2, x.rank());
  const std::int64_t order = call.integer(1);
  constexpr std::int64_t kMaxOrder = 1000;
  expect(order >= 0 && order <= kMaxOrder, "the order must be from 0 to {}, not {}", kMaxOrder, order);
  if (order == 0) return restrided(x, strides_like(x));
  Values parts = {call[3], x, call[4]};
  std::erase_if(parts, [](const Value& part) { return part.is_none(); });
  if (parts.size() > 1) x = call.apply("aten::cat", {parts, axis});
  for (std::int64_t k = 0; k < order && x.sizes()[axis] != 0; ++k) {
    const Size length = max(x.sizes()[axis] - 1, 0);
    x = call.apply(x.dtype() == DType::boolean ? "aten::logical_xor" : "aten::sub",
                   {slice(x, axis, {1, length}), slice(x, axis, {0, length})});
  }
  return x;
}

/// Splits the last three axes into five, reorders those, and merges them into three again.
Value shuffle_pixels(const Call& call, bool spreads) {
  const Buffer x = call.tensor(0);
  const std::int64_t factor = call.integer(1);
  expect(x.rank() >= 3 && factor > 0, "expected 3 or more dimensions and a positive factor, found {} and {}", x.sizes(),
         factor);
  const int c = x.rank() - 3;
  const Sizes batch = part(x.sizes(), 0, c);
  const Size area = Size(factor) * factor;
  const Size channels = spreads ? x.sizes()[c] / area : x.sizes()[c];
  const Size height = spreads ? x.sizes()[c + 1] : x.sizes()[c + 1] / factor;
  const Size width = spreads ? x.sizes()[c + 2] : x.sizes()[c + 2] / factor;
  const Sizes deep = joined(batch, {channels * area, height, width});
  const Sizes wide = joined(batch, {channels, height * factor, width * factor});
  call.require_sizes(x, spreads ? deep : wide, "for this factor, the input");
  const Sizes split =
      spreads ? Sizes{channels, factor, factor, height, width} : Sizes{channels, height, factor, width, factor};
  Axes order = axes_from(0, c + 1);
  for (const int axis : spreads ? Axes{3, 1, 4, 2} : Axes{2, 4, 1, 3}) order.push_back(c + axis);
  const Sizes& sizes = spreads ? wide : deep;
  return restrided(reshape(permute(reshape(x, joined(batch, split)), order), sizes),
                   strides_in(suggested_format(x), sizes));
}

Value channel_shuffle(Call& call) {
  const Buffer x = call.tensor(0);
  expect(x.rank() > 2, "expected more than 2 dimensions, found {}", x.sizes());
  const Buffer grouped = call.apply("aten::unflatten", {x, 1, Sizes{call.size(1), -1}});
  return in_format_of(x, reshape(transpose(grouped, 1, 2), x.sizes()));
}

}  // namespace

void add_rearranging(Registry& ops) {
  ops.add("aten::pad(Tensor self, int[] pad, str mode='constant', float? value=None) -> Tensor", pad);
  ops.add("aten::constant_pad_nd(Tensor self, int[] pad, Scalar value=0) -> Tensor",
          [](Call& call) { return pad_with(call, call.number(2, call.tensor(0).dtype())); });
  const auto padding = [](const char* name) {
    return message("{}(Tensor self, int[{}] padding) -> Tensor", name, 2 * rank_in(name));
  };
  for (const char* name : {"aten::reflection_pad1d", "aten::reflection_pad2d", "aten::reflection_pad3d"})
    ops.add(padding(name), [](Call& call) { return pad_from_inside(call, Border::reflect); });
  for (const char* name : {"aten::replication_pad1d", "aten::replication_pad2d", "aten::replication_pad3d"})
    ops.add(padding(name), [](Call& call) { return pad_from_inside(call, Border::replicate); });
  ops.add("aten::flip(Tensor self, int[] dims) -> Tensor", Kind::selection, flip);
  ops.add("aten::roll(Tensor self, int[1] shifts, int[1] dims=[]) -> Tensor", Kind::selection, roll);
  ops.add("aten::repeat(Tensor self, int[] repeats) -> Tensor", Kind::selection,
          [](Call& call) { return repeat(call, call.sizes(1)); });
  ops.add("aten::tile(Tensor self, int[] dims) -> Tensor", Kind::selection, [](Call& call) {
    Sizes times = call.sizes(1);
    while (std::ssize(times) < call.tensor(0).rank()) times = inserted(std::move(times), 0, 1);
    return repeat(call, times);
  });
  ops.add("aten::repeat_interleave(Tensor self, int repeats, int? dim=None, *, int? output_size=None) -> Tensor",
          Kind::selection, repeat_interleave);
  ops.add("aten::tril(Tensor self, int diagonal=0) -> Tensor", [](Call& call) { return triangle(call, true); });
  ops.add("aten::triu(Tensor self, int diagonal=0) -> Tensor", [](Call& call) { return triangle(call, false); });
  ops.add("aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor", diff);
  ops.add("aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", Kind::selection,
          [](Call& call) { return shuffle_pixels(call, true); });
  ops.add("aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", Kind::selection,
          [](Call& call) { return shuffle_pixels(call, false); });
  ops.add("aten::channel_shuffle(Tensor self, int groups) -> Tensor", Kind::selection, channel_shuffle);
}

}  // namespace tenfuse::ops
