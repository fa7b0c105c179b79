#include "lower/nest.h"

#include <algorithm>

namespace tenfuse {

NestProgram::~NestProgram() {
  placements.clear();
  while (!nests.empty()) nests.pop_back();
}

void NestProgram::place(const Buffer& buffer, Slot slot, Sizes strides) {
  Size elements = product(buffer.sizes());
  // A packed buffer's rows may be longer than its sizes say, and an input's axes may interleave.
  for (int axis = 0; axis < buffer.rank() && elements != 0; ++axis) {
    if (buffer.sizes()[axis] != 1) elements = max(elements, buffer.sizes()[axis] * strides[axis]);
  }
  if (elements != 0) elements = max(elements, span_of(buffer.sizes(), strides));
  placements[buffer] = {static_cast<int>(allocations.size()), std::move(strides)};
  allocations.push_back({slot, elements * size_of(buffer.dtype())});
}

int NestProgram::allocation_of(const Buffer& buffer) const {
  int allocation = placements.at(buffer).allocation;
  while (allocations[allocation].merged_into >= 0) allocation = allocations[allocation].merged_into;
  return allocation;
}

Size NestProgram::address_of(const Buffer& buffer, const Sizes& indices) const {
  const Sizes& strides = strides_of(buffer);
  Size address = placements.at(buffer).offset;
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    if (buffer.sizes()[axis] != 1) address = address + indices[axis] * strides[axis];
  }
  return address;
}

bool NestProgram::is_constant(const Buffer& buffer) const {
  const Slot::Kind kind = allocations[allocation_of(buffer)].slot.kind;
  return kind == Slot::Kind::constant || kind == Slot::Kind::prepared;
}

void for_each_load(const Nest& nest, const std::function<void(const Expr&)>& visit) {
  for_each_expr(nest.definition, [&](const Expr& expr) {
    if (expr->op == Op::load) visit(expr);
  });
}

int count_ops(const Nest& nest, Op op) {
  int count = 0;
  for_each_expr(nest.definition, [&](const Expr& expr) { count += expr->op == op ? 1 : 0; });
  return count;
}

Sizes extents_of(const Sizes& vars) {
  Sizes extents;
  extents.reserve(vars.size());
  for (const Size& var : vars) extents.push_back(var.end());
  return extents;
}

Size NestProgram::elements_of(const Sizes& vars) const {
  constexpr std::int64_t kLongestChunk = 4096;
  constexpr std::int64_t kTypicalRow = 32;
  Size count = 1;
  for (const Size& var : vars) {
    bool ragged = has_opaque(var.end());
    for_each_leaf(var.end(), [&](const Size& leaf) { ragged |= std::ranges::count(symbols, leaf) == 0; });
    const std::int64_t most = interval_of(var.end()).high;
    count = count * (!ragged ? var.end() : most <= kLongestChunk ? most : kTypicalRow);
  }
  return count;
}

double iterations_of(const Sizes& vars) {
  double count = 1;
  for (const Size& var : vars) count *= std::max(estimate(var.end()), var.end().is_constant() ? 0.0 : 1.0);
  return count;
}

Sizes indices_of(const Sizes& axes) {
  Sizes indices = axes;
  for (Size& index : indices) {
    if (index.end() == 1) index = 0;
  }
  return indices;
}

std::pair<Nest, Expr> extract(const Nest& parent, const Sizes& vars, const Expr& value) {
  const Sizes axes = make_axes(extents_of(vars), "i");
  const Definition definition{axes, Pointwise{substitute(value, zip(vars, indices_of(axes)))}};
  Nest nest{.buffer = define(parent.buffer.name() + ".operand", value.dtype(), definition),
            .definition = definition,
            .required = true,
            .origins = parent.origins};
  Expr load = nest.buffer.at(vars);
  return {std::move(nest), std::move(load)};
}

void convert_first(const Nest& parent, Expr& operand, const AddNest& add) {
  if (operand->op != Op::cast || operand->operands[0]->op != Op::load) return;
  const Expr load = operand->operands[0];
  const Sizes axes = make_axes(load->buffer.sizes(), "i");
  Nest converted = extract(parent, axes, cast(operand.dtype(), load->buffer.at(axes))).first;
  converted.required = false;
  operand = converted.buffer.at(load->indices);
  add(std::move(converted), {});
}

}  // namespace tenfuse
