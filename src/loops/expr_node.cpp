// Making nodes: folding, hashing and structural equality.

#include "loops/expr_node.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/fail.h"
#include "core/hash.h"
#include "core/interrupt.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

bool is_constant(const Expr& expr) { return expr->op == Op::constant; }

/// Whether `expr` is this constant, to the bit.
bool is_value(const Expr& expr, double value) {
  return is_constant(expr) && expr->value == convert(DType::float64, expr->dtype, Scalar::of_double(value));
}

/// Whether a cast from `from` to `to` loses nothing.
bool is_exact(DType from, DType to) {
  if (from == DType::boolean) return true;
  if (is_float(from)) return is_float(to) && size_of(to) > size_of(from);
  if (is_float(to)) return size_of(to) >= 2 * size_of(from);
  return size_of(to) > size_of(from);
}

/// The one value that is left of a `cases`, after dropping from the node those that cannot be chosen.
std::optional<Expr> prune_cases(ExprNode& node) {
  const Size position = node.indices[0];
  const auto bounds = std::span(node.indices).subspan(1);
  // Bounds do not decrease, so those that are decided form a prefix and a suffix.
  const auto first = std::ranges::partition_point(bounds, [&](const Size& b) { return provably_le(b, position); });
  const auto last = std::partition_point(first, bounds.end(), [&](const Size& b) { return !provably_lt(position, b); });
  Sizes indices{position};
  std::vector<Expr> values;
  for (auto bound = first; bound != last; ++bound) {
    if (indices.size() > 1 && indices.back() == *bound) continue;
    indices.push_back(*bound);
    values.push_back(node.operands[bound - bounds.begin()]);
  }
  values.push_back(node.operands[last - bounds.begin()]);
  if (values.size() == 1) return values[0];
  node.indices = std::move(indices);
  node.operands = std::move(values);
  return std::nullopt;
}

std::optional<Expr> fold_identity(const ExprNode& node) {
  const auto& x = node.operands;
  const bool real = is_float(node.dtype);
  switch (node.op) {
    case Op::cast:
      if (x[0]->dtype == node.dtype) return x[0];
      if (x[0]->op == Op::cast && x[0]->operands[0]->dtype == node.dtype && is_exact(node.dtype, x[0]->dtype)) {
        return x[0]->operands[0];
      }
      // A small integer needs no rounding on its way through a narrow float.
      if (x[0]->op == Op::cast && is_narrow_float(x[0]->dtype) && node.dtype == DType::float32 &&
          size_of(x[0]->operands[0]->dtype) == 1) {
        return cast(node.dtype, x[0]->operands[0]);
      }
      break;
    case Op::bitcast:
      if (x[0]->dtype == node.dtype) return x[0];
      break;
    case Op::add:
      // A float's -0.0 + 0 is +0.0, so only -0.0 changes nothing.
      if (is_value(x[1], -0.0)) return x[0];
      if (is_value(x[0], -0.0)) return x[1];
      break;
    case Op::sub:
      if (is_value(x[1], 0)) return x[0];
      break;
    case Op::mul:
      if (is_value(x[0], 1)) return x[1];
      [[fallthrough]];
    case Op::div:
      if (is_value(x[1], 1)) return x[0];
      break;
    case Op::bit_and:
    case Op::bit_or:
      if (node.dtype != DType::boolean) break;
      if (is_value(x[0], node.op == Op::bit_and ? 1 : 0)) return x[1];
      if (is_value(x[1], node.op == Op::bit_and ? 1 : 0)) return x[0];
      break;
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round:
      if (!real) return x[0];
      break;
    case Op::select:
    case Op::rarely:
      if (is_constant(x[0])) return x[0]->value.bits != 0 ? x[1] : x[2];
      break;
    case Op::checked:
      if (is_value(x[1], 1)) return x[0];
      break;
    default: break;
  }
  return std::nullopt;
}

std::optional<Expr> fold(ExprNode& node) {
  if (node.op == Op::cases) return prune_cases(node);
  if (node.op == Op::index && node.indices[0].is_constant()) {
    return make_constant(DType::int64, Scalar::of_integer(node.indices[0].constant()));
  }
  if (auto simpler = fold_identity(node)) return simpler;
  if (node.op < Op::cast || node.op > Op::select || !std::ranges::all_of(node.operands, is_constant)) {
    return std::nullopt;
  }
  std::array<Scalar, 3> values{};
  std::ranges::transform(node.operands, values.begin(), [](const Expr& operand) { return operand->value; });
  return make_constant(node.dtype,
                       apply(node.op, node.dtype, node.operands[0]->dtype, values[0], values[1], values[2]));
}

using NodePairs = std::set<std::pair<const ExprNode*, const ExprNode*>>;

bool same_node(const ExprNode& a, const ExprNode& b, NodePairs& seen) {
  if (&a == &b) return true;
  if (a.hash != b.hash || a.op != b.op || a.dtype != b.dtype || a.function != b.function || a.value != b.value ||
      a.buffer != b.buffer || a.indices != b.indices || a.message != b.message) {
    return false;
  }
  if (a.operands.size() > 1 && !seen.emplace(&a, &b).second) return true;
  return std::ranges::equal(a.operands, b.operands,
                            [&](const Expr& x, const Expr& y) { return same_node(*x.node(), *y.node(), seen); });
}

}  // namespace

bool ExprNode::equals(const OpaqueValue& other) const {
  NodePairs seen;
  return same_node(*this, static_cast<const ExprNode&>(other), seen);
}

bool ExprNode::mentions(const Size& symbol) const { return tenfuse::mentions(Expr(shared_from_this()), symbol); }

Size ExprNode::substituted(const Substitution& substitution, const Size& begin, const Size& end) const {
  return to_index(substitute(Expr(shared_from_this()), substitution), begin, end);
}

bool same(const Expr& a, const Expr& b) { return a->equals(*b.node()); }

Expr expr_of(const Atom& opaque) { return Expr(std::static_pointer_cast<const ExprNode>(opaque.value)); }

Buffer make_buffer(BufferNode node) {
  node.hash = mix(mix(node.hash, node.name), static_cast<std::uint64_t>(node.dtype));
  return Buffer(std::make_shared<const BufferNode>(std::move(node)));
}

Buffer as_tile(const Buffer& buffer) {
  auto node = std::make_shared<BufferNode>(*buffer.node());
  node->is_tile = true;
  return Buffer(std::move(node));
}

Expr make_expr(ExprNode node) {
  count_toward_interrupt();
  if (auto folded = fold(node)) return *std::move(folded);
  const auto tag = static_cast<std::uint64_t>(node.op) << 16U | static_cast<std::uint64_t>(node.dtype) << 8U |
                   static_cast<std::uint64_t>(node.function);
  node.hash = mix(mix(1, tag), node.buffer.defined() ? node.buffer->hash : node.value.bits);
  node.symbol_mask = 0;
  for (const Expr& operand : node.operands) {
    node.hash = mix(node.hash, operand->hash);
    node.symbol_mask |= operand->symbol_mask;
  }
  for (const Size& index : node.indices) {
    node.hash = mix(node.hash, index.hash());
    node.symbol_mask |= symbol_mask_of(index);
  }
  return Expr(std::make_shared<const ExprNode>(std::move(node)));
}

Expr make_constant(DType dtype, Scalar value) {
  ExprNode node;
  node.dtype = dtype;
  node.value = value;
  return make_expr(std::move(node));
}

}  // namespace tenfuse
