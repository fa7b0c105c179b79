// Loop rerolling: like pieces of a cut loop become one loop over a table, so that a cat of many operands is compiled
// once.
//
//   for i < 3: y[i] = a[i]        =>    for k < 2:
//   for i < 5: y[3 + i] = b[i]            for i < widths[k]: y[offsets[k] + i] = operands[k][i]

#include "lower/schedule/reroll.h"

#include <algorithm>

#include "core/hash.h"

namespace tenfuse {
namespace {

/// The one data-dependent term of an index, if it is a plain value.
const Term* lone_opaque_term(const Size& index) {
  const Term* found = nullptr;
  for (const Term& term : terms_of(index)) {
    if (!term.atom->has_opaque) continue;
    if (found || term.atom->kind != Atom::Kind::opaque) return nullptr;
    found = &term;
  }
  return found;
}

Buffer table_of(DType dtype, const std::vector<Scalar>& values) {
  const Tensor tensor = Tensor::empty(dtype, {std::ssize(values)});
  BufferNode node{"table", dtype, {values.size()}, {1}, tensor};
  for (std::size_t k = 0; k < values.size(); ++k) {
    store_scalar(dtype, tensor.data_as<char>() + k * size_of(dtype), values[k]);
    node.hash = mix(node.hash, values[k].bits);
  }
  return make_buffer(std::move(node));
}

template <typename Item, typename Function>
auto each(const std::vector<Item>& items, Function function) {
  std::vector<std::decay_t<decltype(function(items[0]))>> results;
  results.reserve(items.size());
  for (const Item& item : items) results.push_back(function(item));
  return results;
}

class Roller {
 public:
  explicit Roller(Size which) : which_(std::move(which)) {}

  Expr roll(const std::vector<Expr>& exprs) {
    const Expr& first = exprs[0];
    if (std::ranges::all_of(exprs, [&](const Expr& expr) { return same(expr, first); })) return first;
    Expr& rolled = known_[each(exprs, [](const Expr& expr) { return expr.node().get(); })];
    if (!rolled.defined()) rolled = roll_node(exprs);
    return rolled;
  }

  Size roll(const Sizes& indices) {
    if (std::ranges::count(indices, indices[0]) == std::ssize(indices)) return indices[0];
    Size rolled = look_up(each(indices, offset_of), which_);
    const Term* opaque = lone_opaque_term(indices[0]);
    for (const Term& term : terms_of(indices[0])) {
      const auto twins = each(indices, [&](const Size& index) {
        if (&term == opaque) return *lone_opaque_term(index);
        return *std::ranges::find(terms_of(index), term.atom->hash, [](const Term& x) { return x.atom->hash; });
      });
      const Size factor =
          &term == opaque ? to_index(roll(each(twins, [](const Term& x) { return expr_of(*x.atom); }))) : term.unit();
      rolled = rolled + factor * look_up(each(twins, [](const Term& x) { return x.coefficient; }), which_);
    }
    return rolled;
  }

  Sizes roll_indices(const std::vector<Sizes>& lists) {
    Sizes indices;
    for (std::size_t k = 0; k < lists[0].size(); ++k)
      indices.push_back(roll(each(lists, [&](const Sizes& x) { return x[k]; })));
    return indices;
  }

 private:
  Expr roll_node(const std::vector<Expr>& exprs) {
    const Expr& first = exprs[0];
    if (first->op == Op::constant)
      return table_of(first->dtype, each(exprs, [](const Expr& x) { return x->value; }))(which_);
    Sizes indices = roll_indices(each(exprs, [](const Expr& x) { return x->indices; }));
    const auto buffers = each(exprs, [](const Expr& x) { return x->buffer; });
    if (std::ranges::count(buffers, first->buffer) != std::ssize(buffers)) {
      BufferNode node{"operands", first->dtype, {buffers.size(), Size::kUnbounded}, {0, 1}};
      node.members = buffers;
      for (const Buffer& buffer : buffers) node.hash = mix(node.hash, buffer->hash);
      return make_buffer(std::move(node))(which_, indices[0]);
    }
    std::vector<Expr> operands;
    for (std::size_t k = 0; k < first->operands.size(); ++k) {
      operands.push_back(roll(each(exprs, [&](const Expr& x) { return x->operands[k]; })));
    }
    return with_children(first, std::move(operands), std::move(indices));
  }

  Size which_;
  std::map<std::vector<const ExprNode*>, Expr> known_;
};

}  // namespace

int StructureNumbering::of(const Expr& expr) {
  if (const auto found = known_.find(expr.node().get()); found != known_.end()) return found->second.second;
  std::vector<int> parts{static_cast<int>(expr->op), static_cast<int>(expr->dtype), static_cast<int>(expr->function)};
  // A loop can be cut only at bounds that are written out.
  if (expr->op == Op::cases) parts.push_back(exactly(opaque_size(expr.node(), 0, Size::kUnbounded)));
  for (const Expr& operand : expr->operands) parts.push_back(of(operand));
  for (const Size& index : expr->indices) parts.push_back(of(index));
  const BufferNode* buffer = arguments_.is_argument(expr->buffer) ? nullptr : expr->buffer.node();
  const int result = number({expr->message, buffer, std::move(parts)});
  known_[expr.node().get()] = {expr, result};
  return result;
}

int StructureNumbering::of(const Size& index) {
  const Term* opaque = lone_opaque_term(index);
  std::vector<int> parts{opaque != nullptr ? of(expr_of(*opaque->atom)) : -1};
  for (const Term& term : terms_of(index)) {
    // A stride of 1 must stay known, for the sake of vectors.
    if (&term != opaque) parts.insert(parts.end(), {exactly(term.unit()), term.coefficient == 1 ? 1 : 0});
  }
  return number({"index", nullptr, std::move(parts)});
}

std::optional<int> StructureNumbering::of(const Stmt& body) {
  int result = -1;
  for (const Stmt& stmt : statements_of(body)) {
    const auto* store = as<Store>(stmt);
    if (!store) return std::nullopt;
    std::vector<int> parts{result, of(store->value)};
    for (const Size& index : store->indices) parts.push_back(of(index));
    result = number({"store", store->buffer.node(), std::move(parts)});
  }
  return result;
}

Stmt reroll(const std::vector<Stmt>& bodies, const Size& which) {
  Roller roller(which);
  const auto lists = each(bodies, statements_of);
  std::vector<Stmt> stores;
  for (std::size_t k = 0; k < lists[0].size(); ++k) {
    const auto twins = each(lists, [&](const std::vector<Stmt>& list) { return as<Store>(list[k]); });
    stores.push_back(make_store(twins[0]->buffer,
                                roller.roll_indices(each(twins, [](const Store* x) { return x->indices; })),
                                roller.roll(each(twins, [](const Store* x) { return x->value; }))));
  }
  return make_block(std::move(stores));
}

Size look_up(const std::vector<std::int64_t>& values, const Size& which) {
  const std::int64_t step = values[1] - values[0];
  const auto uneven = std::ranges::adjacent_find(values, [&](std::int64_t a, std::int64_t b) { return b - a != step; });
  if (uneven == values.end()) return which * step + values[0];
  const auto [low, high] = std::ranges::minmax(values);
  return to_index(table_of(DType::int64, each(values, Scalar::of_integer))(which), low, high + 1);
}

}  // namespace tenfuse
