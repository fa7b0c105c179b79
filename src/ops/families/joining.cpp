// Cutting tensors apart and putting them together.

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// The tensor of argument 0, and its axis that an argument names.
struct Cut {
  Buffer x;
  int axis;

  Cut(const Call& call, int dim) : x(call.tensor(0)), axis(call.axis(dim, x.rank())) {
    expect(x.rank() > 0, "the tensor must not be 0-d");
  }
  const Size& size() const { return x.sizes()[axis]; }
};

std::int64_t part_count(const Size& count) {
  if (!count.is_constant())
    fail_on_symbol(message("the number of parts is {}, but must be known when the graph is compiled", count));
  expect(count.constant() <= kMaxParts, "{} parts are more than the limit of {}", count, kMaxParts);
  return count.constant();
}

Values equal_parts(const Cut& cut, const Size& length, std::int64_t count) {
  Values parts;
  for (std::int64_t k = 0; k < count; ++k) {
    parts.emplace_back(slice(cut.x, cut.axis, {length * k, k + 1 < count ? length : cut.size() - length * k}));
  }
  return parts;
}

Value split(Call& call) {
  const Cut cut(call, 2);
  const Size length = call.size(1);
  if (cut.size() == 0 && provably_le(0, length)) return equal_parts(cut, 0, 1);
  call.require_le(1, length, "the split size must be positive, not {}", length);
  // An exact quotient can be a constant where a rounded one is not.
  const Size exact = cut.size() / length;
  return equal_parts(cut, length, part_count(exact * length == cut.size() ? exact : ceil_div(cut.size(), length)));
}

/// For a symbolic size, where the graph tells the number of parts.
Value split_into(Call& call) {
  const Cut cut(call, 2);
  const Size length = call.size(1);
  const std::int64_t count = part_count(call.size(3));
  const Size last = cut.size() - length * (Size(count) - 1);
  constexpr const char* kFault = "a size of {} does not give {} parts of {}";
  call.require_le(1, min(last, count), kFault, cut.size(), count, length);
  call.require_le(last, length, kFault, cut.size(), count, length);
  return equal_parts(cut, length, count);
}

Value split_with_sizes(Call& call) {
  const Cut cut(call, 2);
  const Sizes lengths = call.sizes(1);
  require_non_negative(call, lengths);
  Values parts;
  Size start;
  for (const Size& length : lengths) {
    parts.emplace_back(slice(cut.x, cut.axis, {start, length}));
    start = start + length;
  }
  call.require_equal(start, cut.size(), "the sizes {} do not add up to {}", lengths, cut.size());
  return parts;
}

Value chunk(Call& call) {
  const Cut cut(call, 2);
  std::int64_t count = part_count(call.size(1));
  expect(count > 0, "the number of chunks must be positive, not {}", count);
  const Size length = ceil_div(cut.size(), count);
  if (cut.size().is_constant() && cut.size() != 0) {
    count = ceil_div(cut.size(), length).constant();
  } else if (length * count != cut.size()) {
    call.require_le(length * (count - 1) + min(cut.size(), 1), cut.size(), "a size of {} gives fewer than {} chunks",
                    cut.size(), count);
  }
  return equal_parts(cut, length, count);
}

Value split_in_sections(Call& call) {
  const Cut cut(call, 2);
  const std::int64_t count = part_count(call.size(1));
  expect(count > 0, "the number of sections must be positive, not {}", count);
  const auto start = [&](std::int64_t k) { return cut.size() / count * k + min(cut.size() % count, k); };
  Values parts;
  for (std::int64_t k = 0; k < count; ++k)
    parts.emplace_back(slice(cut.x, cut.axis, {start(k), start(k + 1) - start(k)}));
  return parts;
}

Value split_at_indices(Call& call) {
  Values parts;
  Value start = 0;
  for (const Size& end : call.sizes(1)) {
    parts.push_back(call.invoke("aten::slice", {call[0], call[2], start, end}));
    start = end;
  }
  parts.push_back(call.invoke("aten::slice", {call[0], call[2], start}));
  return parts;
}

Value unbind(Call& call) {
  const Cut cut(call, 1);
  Values parts;
  for (std::int64_t k = 0, count = part_count(cut.size()); k < count; ++k)
    parts.emplace_back(select(cut.x, cut.axis, k));
  return parts;
}

/// The form of a splitting op whose parts are fresh and contiguous.
void add_copying_form(Registry& ops, std::string_view copying, const std::string& name, std::string_view parameters) {
  ops.add_closure(message("{}({}) -> Tensor[]", copying, parameters), Kind::selection, [name](Call& call) {
    Values parts = std::get<Values>(call.invoke(name, call.arguments()).form);
    for (Value& part : parts) part = call.invoke("aten::lift_fresh_copy", {part});
    return parts;
  });
}

Buffer cat(const Call& call, std::vector<Buffer> parts, std::int64_t dim) {
  expect(!parts.empty(), "expected at least one tensor");
  DType dtype = parts.front().dtype();
  MemoryFormat format = suggested_format(parts.front());
  for (const Buffer& x : parts) {
    expect(x.rank() > 0, "0-d tensors cannot be concatenated");
    dtype = promote(dtype, x.dtype());
    if (suggested_format(x) != format) format = MemoryFormat::contiguous;
  }
  // An empty 1-d tensor goes with operands of any rank.
  std::erase_if(parts, [](const Buffer& x) { return x.rank() == 1 && x.sizes()[0] == 0; });
  if (parts.empty()) return filled({0}, constant(dtype, 0));

  const Sizes first = parts.front().sizes();
  const int axis = wrap_axis(dim, static_cast<int>(first.size()));
  for (Buffer& x : parts) {
    constexpr const char* kFault = "the sizes {} and {} must match, except in dimension {}";
    expect(x.sizes().size() == first.size(), kFault, first, x.sizes(), axis);
    for (int other = 0; other < x.rank(); ++other) {
      if (other != axis) call.require_equal(first[other], x.sizes()[other], kFault, first, x.sizes(), axis);
    }
    x = converted(x, dtype);
  }
  return concatenate(parts, axis, format);
}

Value stack(Call& call) {
  std::vector<Buffer> parts = call.tensors(0);
  expect(!parts.empty(), "expected at least one tensor");
  const Sizes sizes = parts.front().sizes();
  const int axis = call.axis(1, parts.front().rank() + 1);
  MemoryFormat format = suggested_format(parts.front());
  for (Buffer& x : parts) {
    call.require_sizes(x, sizes, "each tensor");
    if (suggested_format(x) != format) format = MemoryFormat::contiguous;
    x = unsqueeze(x, axis);
  }
  const Buffer stacked = cat(call, parts, axis);
  if (std::cmp_equal(axis, sizes.size())) return stacked;
  // Eager concatenates along an axis that the operands have, and views the result.
  const Sizes merged = replaced(sizes, axis, sizes[axis] * parts.size());
  const Buffer whole("cat", stacked.dtype(), merged, strides_in(format, merged));
  return restrided(stacked, view_strides(whole, stacked.sizes()).value_or(stacked.strides()));
}

/// Argument 0's tensors with leading axes added up to `rank`.
std::vector<Buffer> of_rank(const Call& call, int rank) {
  std::vector<Buffer> parts = call.tensors(0);
  expect(!parts.empty(), "expected at least one tensor");
  for (Buffer& x : parts) {
    while (x.rank() < rank) x = unsqueeze(x, 0);
  }
  return parts;
}

Value broadcast_tensors(Call& call) {
  Sizes sizes;
  for (const Buffer& x : call.tensors(0)) sizes = broadcast(call, sizes, x.sizes());
  Values results;
  for (const Buffer& x : call.tensors(0)) results.emplace_back(expand(x, sizes));
  return results;
}

Value meshgrid(Call& call) {
  const std::vector<Buffer> lines = of_rank(call, 1);
  expect(call.text(1) == "ij" || call.text(1) == "xy", "indexing must be 'ij' or 'xy', not '{}'", call.text(1));
  const bool swaps = call.text(1) == "xy" && lines.size() > 1;
  const auto axis_of = [&](std::size_t k) { return static_cast<int>(swaps && k < 2 ? 1 - k : k); };
  Sizes sizes(lines.size());
  for (std::size_t k = 0; k < lines.size(); ++k) {
    expect_rank(lines[k], 1, "each tensor");
    sizes[axis_of(k)] = lines[k].sizes()[0];
  }
  Values grids;
  for (std::size_t k = 0; k < lines.size(); ++k) {
    grids.emplace_back(
        expand(reshape(lines[k], replaced(Sizes(sizes.size(), 1), axis_of(k), lines[k].sizes()[0])), sizes));
  }
  return grids;
}

}  // namespace

void add_joining(Registry& ops) {
  constexpr std::string_view kSplit = "Tensor self, int split_size, int dim=0";
  constexpr std::string_view kSplitWithSizes = "Tensor self, int[] split_sizes, int dim=0";
  ops.add(message("aten::split({}) -> Tensor[]", kSplit), Kind::view, split);
  ops.alias("aten::unsafe_split", "aten::split");
  ops.add("tenfuse::split_into(Tensor self, int split_size, int dim, int count) -> Tensor[]", Kind::view, split_into);
  ops.add("aten::split(Tensor self, int[] split_size, int dim=0) -> Tensor[]", Kind::view, split_with_sizes);
  ops.add(message("aten::split({}) -> Tensor[]", kSplitWithSizes), Kind::view, split_with_sizes);
  ops.add(message("aten::split_with_sizes({}) -> Tensor[]", kSplitWithSizes), Kind::view, split_with_sizes);
  ops.alias("aten::unsafe_split_with_sizes", "aten::split_with_sizes");
  ops.add("aten::chunk(Tensor self, int chunks, int dim=0) -> Tensor[]", Kind::view, chunk);
  ops.alias("aten::unsafe_chunk", "aten::chunk");
  ops.add("aten::tensor_split(Tensor self, int sections, int dim=0) -> Tensor[]", Kind::view, split_in_sections);
  ops.add("aten::tensor_split(Tensor self, int[] indices, int dim=0) -> Tensor[]", Kind::view, split_at_indices);
  ops.add("aten::unbind(Tensor self, int dim=0) -> Tensor[]", Kind::view, unbind);
  add_copying_form(ops, "aten::split_copy", "aten::split", kSplit);
  add_copying_form(ops, "aten::split_with_sizes_copy", "aten::split_with_sizes", kSplitWithSizes);
  add_copying_form(ops, "aten::unbind_copy", "aten::unbind", "Tensor self, int dim=0");

  ops.add("aten::cat(Tensor[] tensors, int dim=0) -> Tensor",
          [](Call& call) -> Value { return cat(call, call.tensors(0), call.integer(1)); });
  ops.alias("aten::concat", "aten::cat");
  ops.alias("aten::concatenate", "aten::cat");
  ops.add("aten::stack(Tensor[] tensors, int dim=0) -> Tensor", stack);
  ops.add("aten::hstack(Tensor[] tensors) -> Tensor", [](Call& call) -> Value {
    const std::vector<Buffer> parts = of_rank(call, 1);
    return cat(call, parts, parts.front().rank() == 1 ? 0 : 1);
  });
  ops.add("aten::vstack(Tensor[] tensors) -> Tensor",
          [](Call& call) -> Value { return cat(call, of_rank(call, 2), 0); });
  ops.add("aten::broadcast_tensors(Tensor[] tensors) -> Tensor[]", broadcast_tensors);
  ops.add("aten::meshgrid(Tensor[] tensors, *, str indexing='ij') -> Tensor[]", meshgrid);
}

}  // namespace tenfuse::ops
