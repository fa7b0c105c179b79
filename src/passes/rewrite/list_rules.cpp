#include "passes/rewrite/list_rules.h"

namespace tenfuse::passes {
namespace {

bool fold_length(Rewriter& r) {
  const Values* elements = stable_elements(r, r["list"]);
  return elements && r.fold({Size(elements->size())});
}

bool fold_index(Rewriter& r) {
  const Values* elements = stable_elements(r, r["list"]);
  const auto position = elements ? wrap_index(int_of(r["index"]), elements->size()) : std::nullopt;
  return position && r.forward((*elements)[*position]);
}

bool fold_unpacking(Rewriter& r) {
  const Values* elements = stable_elements(r, r["list"]);
  if (!elements || elements->size() != r.node().outputs().size()) return false;
  bool changed = false;
  for (Value* output : r.node().outputs()) changed |= r.forward(output, (*elements)[output->index()]);
  return changed;
}

/// The same for a list that is one constant, as a folded `size()` is.
bool fold_constant_list(Rewriter& r) {
  const auto* elements = r["list"]->constant()->as<ir::Constant::List>();
  if (!elements || !r.inference().is_stable(r["list"])) return false;
  if (r.node().is("aten::len")) return r.fold({Size(elements->size())});
  if (r.node().is("aten::__getitem__")) {
    const auto position = wrap_index(int_of(r["index"]), elements->size());
    return position && r.fold((*elements)[*position]);
  }
  if (elements->size() != r.node().outputs().size()) return false;
  for (Value* output : r.node().outputs()) r.forward(output, r.emitter().constant((*elements)[output->index()]));
  return true;
}

}  // namespace

const Values* stable_elements(Rewriter& r, const Value* list) {
  const bool is_constructed = list && is_any(*list->node(), {ir::kListConstruct, ir::kTupleConstruct});
  return is_constructed && r.inference().is_stable(list) ? &list->node()->inputs() : nullptr;
}

std::span<const Rule> list_rules() {
  static const Rule kRules[] = {
      {"aten::len(list)", fold_length},
      {"aten::__getitem__|prim::TupleIndex(list, index)", fold_index},
      {"prim::ListUnpack|prim::TupleUnpack(list)", fold_unpacking},
      {"aten::len|aten::__getitem__|prim::ListUnpack(list=prim::Constant, index)", fold_constant_list},
  };
  return kRules;
}

}  // namespace tenfuse::passes
