// f(cat(a, b), y)  =>  cat(f(a, y[:n]), f(b, y[n:]))

#include <map>
#include <unordered_map>

#include "passes/rewrite/cats.h"
#include "passes/rewrite/list_rules.h"

namespace tenfuse::passes {
namespace {

bool is_elementwise(Rewriter& r, const Node& node) {
  // The table calls `to` a view, because it may return its operand. `x.to(other)` does not read `other`'s elements.
  const bool is_cast =
      node.is("aten::to") && given(node, 1) && !node.input(1)->type().is_tensor() && !r.tensor(node.input(1));
  return node.outputs().size() == 1 && (is_cast || ops::traits_of(r.table(), node.kind()).elementwise) &&
         is_pure(node, r.table());
}

/// The node that alone reads `value`, through a list that it alone reads; or null.
const Node* only_list_reader(const Value* value) {
  if (value->uses().size() != 1 || !value->uses()[0].user->is(ir::kListConstruct)) return nullptr;
  const Value* list = value->uses()[0].user->output();
  return list->uses().size() == 1 ? list->uses()[0].user : nullptr;
}

/// `inner` as a cat whose operands can stand in its place among those of `outer`.
std::optional<Cat> as_nested(Rewriter& r, const Value* inner, const Cat& outer) {
  std::optional<Cat> cat = only_list_reader(inner) ? Cat::of(r, inner) : std::nullopt;
  const bool fits = cat && cat->axis == outer.axis && cat->type.dtype == outer.type.dtype &&
                    cat->type.sizes.size() == outer.type.sizes.size() && r.is_unchanging(inner) &&
                    r.is_unchanging(inner->node()->input(0));
  return fits ? cat : std::nullopt;
}

bool flatten_nested(Rewriter& r) {
  const std::optional<Cat> cat = Cat::of(r, r.result());
  if (!cat) return false;
  // The outermost does it all, which keeps a long chain linear.
  const Node* reader = only_list_reader(r.result());
  if (reader && reader->is("aten::cat") && reader->outputs().size() == 1 && reader->is_used()) {
    const std::optional<Cat> outer = Cat::of(r, reader->output());
    if (outer && as_nested(r, r.result(), *outer)) return false;
  }
  Values flat;
  for (Values pending(cat->operands.rbegin(), cat->operands.rend()); !pending.empty();) {
    Value* operand = pending.back();
    pending.pop_back();
    if (const std::optional<Cat> inner = as_nested(r, operand, *cat)) {
      pending.insert(pending.end(), inner->operands.rbegin(), inner->operands.rend());
    } else {
      flat.push_back(operand);
    }
  }
  return flat != cat->operands && r.replace(emit_cat(r.emitter(), std::move(flat), cat->axis));
}

class CatMover {
 public:
  CatMover(const ir::Graph& graph, const OpTable& table) : outlines_(graph, table) {}

  /// With no sizes nothing can be cut, so the user's other tensors must be 0-d.
  bool move_in_outline(Rewriter& r) {
    const Node& user = r.node();
    const std::optional<Outline> result = is_elementwise(r, user) ? outlines_.of(r.result()) : std::nullopt;
    if (!result || user.inputs().empty()) return false;
    const auto is_scalar = [&](const Value* input) {
      const ir::Type& type = r.inference().type(input);
      return outlines_.of(input) ? outlines_.of(input)->rank == 0 : !type.is_tensor() && !type.is(Kind::unknown);
    };
    const auto found = std::ranges::find_if_not(user.inputs(), is_scalar);
    if (found == user.inputs().end()) return false;
    Value* cat = *found;
    const Node& node = *cat->node();
    const auto fits = [&](const Value* input) { return input == cat || is_scalar(input); };
    if (!node.is("aten::cat") || Cat::of(r, cat) || !std::ranges::all_of(user.inputs(), fits)) return false;
    const Values* operands = stable_elements(r, given(node, 0));
    const std::optional<Outline> joined = outlines_.of(cat);
    const std::optional<std::int64_t> axis = given(node, 1) ? int_of(node.input(1)) : 0;
    const auto is_known = [&](const Value* operand) { return outlines_.of(operand).has_value(); };
    if (!operands || operands->empty() || !joined || !wrap_index(axis, joined->rank) ||
        !std::ranges::all_of(*operands, is_known))
      return false;
    if (!has_only_elementwise_users(r, cat) || !r.is_unchanging(cat) || !r.is_unchanging(node.input(0))) return false;

    Values pieces;
    for (Value* operand : *operands) {
      const Outline own = *outlines_.of(operand);
      const auto typed = [&](Value* fresh, DType dtype) {
        if (!r.tensor(fresh)) fresh->set_type(Outline{dtype, own.rank}.type());
        return fresh;
      };
      Values inputs = user.inputs();
      std::ranges::replace(
          inputs, cat,
          own.dtype == joined->dtype ? operand : typed(r.op("aten::to", {operand, joined->dtype}), joined->dtype));
      pieces.push_back(typed(r.emitter().like(user, std::move(inputs))->output(), result->dtype));
    }
    return r.replace_in_outline(emit_cat(r.emitter(), std::move(pieces), *wrap_index(axis, joined->rank)), *result);
  }

  bool move(Rewriter& r) {
    const Node& user = r.node();
    const TensorType* result = r.tensor(r.result());
    if (!result || result->quantization || is_empty(*result) || !is_elementwise(r, user)) return false;
    for (const Value* input : user.inputs()) {
      if (input->type().is_tensor() && !r.tensor(input)) return false;
    }
    return std::ranges::any_of(user.inputs(), [&](const Value* input) {
      const std::optional<Cat> cat = Cat::of(r, input);
      return cat && has_only_elementwise_users(r, input) && move(r, *cat);
    });
  }

 private:
  /// Otherwise the cat would be needed anyway.
  bool has_only_elementwise_users(Rewriter& r, const Value* cat) {
    const auto [entry, is_new] = verdicts_.try_emplace(cat->id());
    if (is_new)
      entry->second =
          std::ranges::all_of(cat->uses(), [&](const ir::Use& use) { return is_elementwise(r, *use.user); });
    return entry->second;
  }

  static bool move(Rewriter& r, const Cat& cat) {
    const Node& user = r.node();
    const Sizes sizes = r.tensor(r.result())->sizes;
    const std::size_t from_end = cat.type.sizes.size() - cat.axis;
    // A cat of length 1 may be broadcast along its own axis.
    if (from_end > sizes.size() || !provably_equal(sizes[sizes.size() - from_end], cat.type.sizes[cat.axis]))
      return false;

    const Sizes bounds = bounds_of(r, cat);
    std::vector<Values> columns;
    for (Value* input : user.inputs()) {
      std::optional<Values> pieces = cut(r, input, from_end, bounds);
      if (!pieces) return false;
      columns.push_back(*std::move(pieces));
    }
    Values results;
    std::map<std::vector<int>, Value*> computed;
    for (std::size_t k = 0; k + 1 < bounds.size(); ++k) {
      Values inputs;
      std::vector<int> ids;
      for (const Values& column : columns) ids.push_back(inputs.emplace_back(column[k])->id());
      Value*& piece = computed[ids];
      if (!piece) piece = r.emitter().like(user, std::move(inputs))->output();
      results.push_back(piece);
    }
    return r.replace(emit_cat(r.emitter(), std::move(results), sizes.size() - from_end));
  }

  /// Where each operand that is not empty begins, and where the last ends.
  static Sizes bounds_of(Rewriter& r, const Cat& cat) {
    Sizes bounds = {0};
    for (const Value* operand : cat.operands) {
      if (!is_empty(*r.tensor(operand))) bounds.push_back(bounds.back() + r.tensor(operand)->sizes[cat.axis]);
    }
    return bounds;
  }

  /// What `input` gives to each piece of the result.
  static std::optional<Values> cut(Rewriter& r, Value* input, std::size_t from_end, const Sizes& bounds) {
    const TensorType* type = r.tensor(input);
    if (!type || type->sizes.size() < from_end) return Values(bounds.size() - 1, input);
    const std::size_t axis = type->sizes.size() - from_end;
    if (!provably_equal(type->sizes[axis], bounds.back())) {
      return type->sizes[axis] == 1 ? std::optional(Values(bounds.size() - 1, input)) : std::nullopt;
    }
    Values pieces;
    const std::optional<Cat> cat = Cat::of(r, input);
    if (cat && cat->axis == axis && same_sizes(bounds_of(r, *cat), bounds)) {
      if (!r.is_unchanging(input) || !r.is_unchanging(input->node()->input(0))) return std::nullopt;
      // f of a half is not f of a float, so each operand is promoted first.
      std::unordered_map<const Value*, Value*> casts;
      for (Value* operand : cat->operands) {
        if (is_empty(*r.tensor(operand))) continue;
        Value*& piece = casts[operand];
        if (!piece) piece = r.emitter().cast(operand, cat->type.dtype);
        pieces.push_back(piece);
      }
      return pieces;
    }
    for (std::size_t k = 0; k + 1 < bounds.size(); ++k)
      pieces.push_back(r.emitter().slice(input, axis, bounds[k], bounds[k + 1]));
    return pieces;
  }

  Outlines outlines_;
  std::unordered_map<int, bool> verdicts_;
};

}  // namespace

bool move_cat_after_use(Graph& graph, const PassOptions& options) {
  CatMover mover(ir_of(graph), table_of(options));
  const Rule rules[] = {{"aten::cat", flatten_nested},
                        {"*", [&](Rewriter& r) { return mover.move(r) || mover.move_in_outline(r); }}};
  return Rewriter(graph, options).sweep_to_fixed_point(rules);
}

}  // namespace tenfuse::passes
