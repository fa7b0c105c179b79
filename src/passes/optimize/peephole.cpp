#include <cmath>

#include "core/fail.h"
#include "graph/spelling.h"
#include "passes/rewrite/list_rules.h"

namespace tenfuse::passes {
namespace {

bool is_none(const Value* value) {
  return value->type().is(Kind::none) || (value->constant() && value->constant()->is_none());
}

bool cannot_be_none(const Value* value) {
  const ir::Type& type = value->type();
  if (value->constant()) return !is_none(value) && !type.is(Kind::named);
  return !type.is(Kind::none) && !type.is(Kind::optional) && !type.is(Kind::unknown) &&
         (!type.is(Kind::named) || type.is_module());
}

bool is_subtype(const ir::Type& type, const ir::Type& wider) {
  if (type == wider || wider.is(Kind::unknown)) return true;
  if (wider.is(Kind::optional)) {
    return type.is(Kind::none) || is_subtype(type.is(Kind::optional) ? type.elements()[0] : type, wider.elements()[0]);
  }
  if (wider.is(Kind::number)) return type.is(Kind::integer) || type.is(Kind::floating);
  if (wider.is(Kind::integer)) return type.is(Kind::integer) && !wider.symbol();
  if (!type.is_tensor() || !wider.is_tensor()) return false;
  const ir::PartialTensor a = type.partial();
  const ir::PartialTensor b = wider.partial();
  return (!b.dtype || (a.dtype == b.dtype && a.quantized == b.quantized)) && (!b.sizes || a.sizes == b.sizes) &&
         (!b.strides || a.strides == b.strides) && !b.quantization && a.device == b.device;
}

/// Values of type None, the inputs of blocks among them, become the constant.
bool fold_none(const ir::Block& block) {
  bool changed = false;
  for (Node* node = block.param(); node != block.result(); node = node->next()) {
    for (const auto& inner : node->blocks()) changed |= fold_none(*inner);
    for (Value* output : node->outputs()) {
      if (!output->type().is(Kind::none) || output->constant() || !output->is_used()) continue;
      output->replace_uses_with(node->owner().insert_constant(node->next(), {}));
      changed = true;
    }
  }
  return changed;
}

bool skip_first_sum(Rewriter& r) {
  if (r.options().exact || !r["size"] || !cannot_be_none(r["size"]) || !r.is_unchanging(r["x"])) return false;
  r.node().set_input(0, r["x"]);
  return true;
}

bool unwrap_number(Rewriter& r) {
  Value* n = r["n"];
  const ir::Type& type = n->type();
  if (!r.is_unchanging(r["tensor"])) return false;
  if (r.node().is("aten::ScalarImplicit")) return r.forward(n);
  if (r.node().is("aten::IntImplicit") && type.is(Kind::floating)) {
    fail_at(r.node().place(), "aten::IntImplicit: expected an int, found a float; int() truncates it");
  }
  const bool wants_int = is_any(r.node(), {"aten::Int", "aten::IntImplicit"});
  if (type.is(wants_int ? Kind::integer : Kind::floating)) return r.forward(n);
  if (r.node().is("aten::IntImplicit")) return false;
  return r.forward(r.emitter().op(wants_int ? "aten::Int" : "aten::Float", {n}, r.result()->type()));
}

bool forward_condition(Rewriter& r) {
  const auto& blocks = r.node().blocks();
  bool changed = false;
  for (Value* output : r.node().outputs()) {
    const std::optional<bool> if_true = bool_of(blocks[0]->outputs()[output->index()]);
    const std::optional<bool> if_false = bool_of(blocks[1]->outputs()[output->index()]);
    if (!output->is_used() || !if_true || !if_false || if_true == if_false) continue;
    Value* condition = r["condition"];
    changed |= r.forward(output, *if_true ? condition : r.emitter().op("aten::__not__", {condition}, output->type()));
  }
  return changed;
}

bool fold_none_test(Rewriter& r) {
  Value* a = r["a"];
  Value* b = r["b"];
  if (!b || (!is_none(a) && !is_none(b))) return false;
  const Value* other = is_none(a) ? b : a;
  return (is_none(other) || cannot_be_none(other)) && r.fold({is_none(other) == r.node().is("aten::__is__")});
}

/// Whether `x OP number` is `x` to the bit, given that the dtype stays.
bool is_neutral(const Node& node, double number, bool is_real) {
  if (node.is("aten::mul")) return number == 1;
  if (node.is("aten::div")) return number == 1 && !given(node, 2);
  if (number != 0 || (given(node, 2) && number_of(node.input(2)) != 1)) return false;
  // -0.0 + 0.0 is +0.0, so only -0.0 can be added to a float, and only +0.0 taken from it.
  return !is_real || std::signbit(number) == node.is("aten::add");
}

bool drop_neutral_operand(Rewriter& r, Value* x, const Value* other) {
  const std::optional<double> number = number_of(other);
  if (!number) return false;
  if (const TensorType* type = r.tensor(x)) {
    return !type->quantization && is_neutral(r.node(), *number, is_float(type->dtype)) && r.is_unchanging(other) &&
           r.share(x);
  }
  const Kind kind = x->type().kind();
  return (kind == Kind::integer || kind == Kind::floating) && r.inference().type(r.result()).is(kind) &&
         is_neutral(r.node(), *number, kind == Kind::floating) && r.forward(x);
}

std::span<const Rule> plain_rules() {
  static const Rule kRules[] = {
      {"aten::_grad_sum_to_size(x, size)",
       [](Rewriter& r) { return r["size"] && is_none(r["size"]) && r.forward(r["x"]); }},
      {"aten::_grad_sum_to_size(aten::_grad_sum_to_size(x), size)", skip_first_sum},
      {"aten::t(aten::t(x))", [](Rewriter& r) { return r.forward(r["x"]); }},
      {"aten::Int|aten::Float|aten::IntImplicit|aten::FloatImplicit|aten::ScalarImplicit(tensor=prim::NumToTensor(n))",
       unwrap_number},
      {"prim::If(condition)", forward_condition},
      {"aten::__is__|aten::__isnot__(a, b)", fold_none_test},
      {"aten::_unwrap_optional|prim::unchecked_unwrap_optional(x)",
       [](Rewriter& r) { return cannot_be_none(r["x"]) && r.forward(r["x"]); }},
      {"prim::unchecked_cast(x)",
       [](Rewriter& r) { return is_subtype(r["x"]->type(), r.result()->type()) && r.forward(r["x"]); }},
      {"aten::add|aten::sub|aten::mul|aten::div(x, n)",
       [](Rewriter& r) { return drop_neutral_operand(r, r["x"], r["n"]); }},
      {"aten::add|aten::mul(n, x)", [](Rewriter& r) { return r["x"] && drop_neutral_operand(r, r["x"], r["n"]); }},
  };
  return kRules;
}

ir::PartialTensor facts_of(Rewriter& r, const Value* x) {
  return x ? r.inference().type(x).partial() : ir::PartialTensor{};
}

bool drop_expand(Rewriter& r) {
  const std::optional<Sizes> sizes = ir::all_known(facts_of(r, r["x"]).sizes);
  const ops::Value* target = r["sizes"] ? r.inference().known(r["sizes"]) : nullptr;
  const std::optional<ir::Constant> list = target ? to_constant(*target) : std::nullopt;
  const std::optional<Sizes> wanted = list ? list->as_ints() : std::nullopt;
  const auto keeps = [](const Size& size, const Size& to) { return to == -1 || provably_equal(size, to); };
  return sizes && wanted && std::ranges::equal(*sizes, *wanted, keeps) && r.forward(r["x"]);
}

bool drop_type_as(Rewriter& r) {
  const ir::PartialTensor x = facts_of(r, r["x"]);
  const ir::PartialTensor y = facts_of(r, r["y"]);
  return x.dtype && x.dtype == y.dtype && x.quantized == y.quantized && x.device == y.device && r.forward(r["x"]);
}

bool fold_size(Rewriter& r) {
  const std::optional<ir::PartialSizes> sizes = facts_of(r, r["x"]).sizes;
  if (!sizes) return false;
  if (r.node().is("aten::dim")) return r.fold({Size(sizes->size())});
  if (!r["axis"]) {
    const std::optional<Sizes> all = ir::all_known(sizes);
    return all && r.inference().is_stable(r.result()) && r.fold(ir::Constant::of_ints(*all));
  }
  const std::optional<std::size_t> axis = wrap_index(int_of(r["axis"]), sizes->size());
  return axis && (*sizes)[*axis] && r.fold({*(*sizes)[*axis]});
}

/// A type that has a dtype is on the CPU unless it names another device.
bool fold_property(Rewriter& r) {
  const ir::PartialTensor x = facts_of(r, r["x"]);
  if (!x.dtype) return false;
  if (r.node().is("prim::dtype")) return r.fold({Size(ir::code_of(*x.dtype, x.quantized))});
  if (r.node().is("prim::device")) return r.fold({x.device.empty() ? "cpu" : x.device});
  return r.fold({r.node().is("prim::is_cuda") ? x.device.starts_with("cuda") : is_float(*x.dtype)});
}

std::span<const Rule> shape_rules() {
  static const Rule kRules[] = {
      {"aten::expand(x, sizes)", drop_expand},
      {"aten::type_as(x, y)", drop_type_as},
      {"aten::size|aten::dim(x, axis)", fold_size},
      {"prim::dtype|prim::device|prim::is_cuda|aten::is_floating_point(x)", fold_property},
  };
  return kRules;
}

std::vector<Rule> rules_for(Shapes shapes) {
  std::vector<Rule> rules;
  for (const std::span<const Rule> group :
       {plain_rules(), list_rules(), shapes == Shapes::trust ? shape_rules() : std::span<const Rule>()}) {
    rules.insert(rules.end(), group.begin(), group.end());
  }
  return rules;
}

}  // namespace

bool peephole(Graph& graph, const PassOptions& options, Shapes shapes) {
  static const std::vector<Rule> kAllRules = rules_for(Shapes::trust);
  static const std::vector<Rule> kRulesWithoutShapes = rules_for(Shapes::ignore);
  const bool found_none = fold_none(ir_of(graph));
  if (found_none) dce(graph, options);
  return Rewriter(graph, options).sweep_to_fixed_point(shapes == Shapes::trust ? kAllRules : kRulesWithoutShapes) ||
         found_none;
}

}  // namespace tenfuse::passes
