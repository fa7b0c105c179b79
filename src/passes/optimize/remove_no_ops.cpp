#include "passes/rewrite/cats.h"
#include "passes/rewrite/list_rules.h"
#include "passes/rewrite/splits.h"

namespace tenfuse::passes {
namespace {

/// Null where the op refuses its arguments; saying so is the job of fixup-types.
std::optional<ops::Evaluation> try_evaluate(Rewriter& r, const Node& node) {
  try {
    return r.inference().evaluate(node);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// For the ops that keep every element in its place whenever they keep the sizes and the dtype.
bool drop_identity(Rewriter& r) {
  const TensorType* before = r.tensor(r["x"]);
  const TensorType* after = r.tensor(r.result());
  if (!before || !after || !same_layout(*before, *after)) return false;
  const std::optional<ops::Evaluation> evaluation = try_evaluate(r, r.node());
  if (!evaluation || !evaluation->guards.empty()) return false;
  return evaluation->aliases ? r.forward(r["x"]) : r.share(r["x"]);
}

bool drop_dropout(Rewriter& r) { return (bool_of(r["train"]) == false || number_of(r["p"]) == 0) && r.forward(r["x"]); }

bool drop_cat(Rewriter& r) {
  std::optional<Cat> cat = Cat::of(r, r.result());
  if (!cat) return false;
  if (cat->operands.size() > 1)
    std::erase_if(cat->operands, [&](const Value* operand) { return is_empty(*r.tensor(operand)); });
  return cat->operands.size() == 1 && r.share(cat->operands[0]);
}

bool drop_split(Rewriter& r) {
  if (r["x"]->node()->is("aten::_jagged_to_padded_dense_forward")) return false;
  const ops::Value* list = r.inference().known(r.result());
  const bool has_one_part = r.node().is("prim::ConstantChunk")
                                ? r.node().outputs().size() == 1
                                : list && list->as<ops::Values>() && list->as<ops::Values>()->size() == 1;
  Emitter emitter = r.emitter();
  const std::optional<Values> parts = has_one_part ? emit_parts(r.node(), emitter) : std::nullopt;
  if (parts) replace_split(r.node(), *parts, emitter);
  return parts.has_value();
}

/// Beside a tensor with dimensions, a 0-d tensor does not widen the dtype that an op computes in, and half and bfloat16
/// ops read it unrounded. So it must not matter to the dtype either way.
bool promotes_alike(Rewriter& r, const Node& user, const Value* expanded, const Value* source) {
  const TensorType& type = *r.tensor(source);
  if (!type.sizes.empty() || r.tensor(expanded)->sizes.empty()) return true;
  bool is_absorbed = false;
  for (const Value* input : user.inputs()) {
    const TensorType* other = input == expanded ? nullptr : r.tensor(input);
    if (!other || other->sizes.empty()) continue;
    if (is_narrow_float(other->dtype) && other->dtype != type.dtype) return false;
    is_absorbed |= promote(other->dtype, type.dtype) == other->dtype;
  }
  return is_absorbed;
}

/// Whether `user` gives the same result from what is expanded.
bool broadcasts_alike(Rewriter& r, Node& user, Value* expanded, Value* source) {
  if (user.outputs().size() != 1 || !ops::traits_of(r.table(), user.kind()).elementwise) return false;
  const std::optional<ops::Evaluation> with = try_evaluate(r, user);
  if (!with || !promotes_alike(r, user, expanded, source)) return false;
  const Values inputs = user.inputs();
  Values trial = inputs;
  std::ranges::replace(trial, expanded, source);
  user.set_inputs(std::move(trial));
  const std::optional<ops::Evaluation> without = try_evaluate(r, user);
  user.set_inputs(inputs);
  const auto type_of = [](const ops::Evaluation& evaluation) {
    return evaluation.results[0].as<ops::TensorValue>()->type();
  };
  return without && with->results[0].as<ops::TensorValue>() && same_layout(type_of(*with), type_of(*without));
}

bool drop_needless_expand(Rewriter& r) {
  Value* source = r["x"];
  if (!r.tensor(source) || !r.tensor(r.result()) || source->node()->is("prim::NumToTensor")) return false;
  const std::vector<ir::Use> uses = r.result()->uses();
  return std::ranges::all_of(uses,
                             [&](const ir::Use& use) { return broadcasts_alike(r, *use.user, r.result(), source); }) &&
         r.forward(source);
}

}  // namespace

bool remove_no_ops(Graph& graph, const PassOptions& options) {
  static const Rule kRules[] = {
      {"aten::alias|aten::detach|aten::lift_fresh(x)", [](Rewriter& r) { return r.forward(r["x"]); }},
      {"aten::dropout|aten::feature_dropout|aten::alpha_dropout|aten::feature_alpha_dropout(x, p, train)",
       drop_dropout},
      {"aten::to|aten::_to_copy|aten::type_as|aten::contiguous|aten::clone|aten::lift_fresh_copy|aten::alias_copy|"
       "aten::detach_copy|aten::view|aten::view_as|aten::view_copy|aten::_unsafe_view|aten::reshape|aten::reshape_as|"
       "aten::flatten|aten::squeeze|aten::expand|aten::expand_as|aten::expand_copy|aten::broadcast_to|aten::slice|"
       "aten::slice_copy|aten::narrow(x)",
       drop_identity},
      {"aten::cat|aten::concat|aten::concatenate", drop_cat},
      {"aten::split|aten::split_with_sizes|aten::chunk|aten::split_copy|aten::split_with_sizes_copy|prim::"
       "ConstantChunk(x)",
       drop_split},
      {"aten::expand|aten::expand_as|aten::broadcast_to(x)", drop_needless_expand},
  };
  bool changed = false;
  // A split's one part reaches its users through a list.
  for (Rewriter rewriter(graph, options); rewriter.sweep(kRules); rewriter.sweep(list_rules())) changed = true;
  return changed;
}

}  // namespace tenfuse::passes
