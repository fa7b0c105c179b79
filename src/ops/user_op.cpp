#include "ops/user_op.h"

#include <algorithm>
#include <unordered_set>

#include "loops/nest/bounds.h"
#include "ops/build.h"

namespace tenfuse::ops {
namespace {

using Buffers = std::unordered_set<Buffer, BufferHash>;

void collect_operands(const Value& value, Buffers& operands) {
  if (const auto* tensor = value.as<TensorValue>()) {
    operands.insert(tensor->buffer);
    // `OpArguments::number` may give what a 0-d tensor is defined as.
    if (const Expr known = known_element(tensor->buffer); known.defined()) collect_operands(known, operands);
  } else if (const auto* number = value.as<Expr>()) {
    for_each_expr(*number, [&](const Expr& x) { operands.insert(x->buffer); });
  } else if (const auto* items = value.as<Values>()) {
    for (const Value& item : *items) collect_operands(item, operands);
  }
}

/// The reads of one definition.
class ReadChecker {
 public:
  ReadChecker(const Call& call, const Buffer& reader)
      : call_(call), reader_(reader), vars_(joined(reader->definition->axes, inner_axes_of(*reader->definition))) {
    for (const Size& var : vars_) {
      const bool is_fixed = bound_of(var.end(), vars_, Extreme::highest) == var.end();
      is_whole_box_ &= is_fixed;
      if (is_fixed) fewest_ = min(fewest_, var.end());
    }
    for_each_expr(*reader->definition, [&](const Expr& x) { is_whole_box_ &= x->op != Op::cases; });
  }

  Expr load(const Buffer& buffer, Sizes indices) const {
    Expr ok = number_expr(true);
    for (int axis = 0; axis < buffer.rank(); ++axis) {
      Size& index = indices[axis];
      const Size& size = buffer.sizes()[axis];
      if (provably_le(0, index) && provably_lt(index, size)) continue;
      const auto lowest = bound_of(index, vars_, Extreme::lowest);
      const auto highest = bound_of(index, vars_, Extreme::highest);
      const bool is_linear = std::ranges::all_of(terms_of(index), [](const Term& x) { return x.unit().is_symbol(); });
      if (is_whole_box_ && is_linear && lowest && highest) {
        call_.require_le(0, unless_empty(min(*lowest, size - 1 - *highest)),
                         "{} reads {} from {} to {} along axis {}, whose size is {}", reader_.name(), buffer.name(),
                         *lowest, *highest, axis, size);
        continue;
      }
      call_.require_le(0, unless_empty(size - 1), "{} reads {}, which is empty", reader_.name(), buffer.name());
      const Size clamped = max(min(index, size - 1), 0);
      ok = ok & eq(Expr(index - clamped), 0);
      index = clamped;
    }
    return call_.check(buffer.at(indices), ok, message("{} reads outside {}", reader_.name(), buffer.name()));
  }

 private:
  /// Not negative where `margin` is not, or where nothing is read.
  Size unless_empty(const Size& margin) const { return max(margin, -fewest_); }

  const Call& call_;
  const Buffer& reader_;
  Sizes vars_;
  /// Every read happens at every point of a box.
  bool is_whole_box_ = true;
  /// At most 0 where a loop is empty.
  Size fewest_ = 1;
};

}  // namespace

std::vector<Buffer> within_bounds(const Call& call, std::vector<Buffer> results) {
  Buffers operands;
  collect_operands(call.arguments(), operands);
  std::unordered_map<Buffer, Buffer, BufferHash> checked;
  const auto current = [&](const Buffer& buffer) {
    const auto found = checked.find(buffer);
    return found == checked.end() ? buffer : found->second;
  };
  const auto is_given = [&](const Buffer& buffer) { return operands.contains(buffer) || buffer->values; };
  for (const Buffer& buffer : topological_order(results, is_given)) {
    expect(buffer->definition != nullptr, "its function reads {}, which is neither an argument nor computed",
           buffer.name());
    const ReadChecker reads(call, buffer);
    Rewriter rewriter(
        [&](const Expr& x) { return x->op == Op::load ? reads.load(current(x->buffer), x->indices) : x; });
    Definition definition = *buffer->definition;
    rewrite(definition, rewriter);
    replace_operands(definition, current);
    checked[buffer] = define(buffer.name(), buffer.dtype(), std::move(definition), buffer.strides());
  }
  std::ranges::transform(results, results.begin(), current);
  return results;
}

}  // namespace tenfuse::ops
