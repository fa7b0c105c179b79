#include "passes/rewrite/cats.h"

namespace tenfuse::passes {
namespace {

bool prune(Rewriter& r) {
  const std::optional<Cat> cat = Cat::of(r, r.result());
  if (!cat) return false;
  Values kept = cat->operands;
  std::erase_if(kept, [&](const Value* operand) { return is_empty(*r.tensor(operand)); });
  if (kept.size() == cat->operands.size()) return false;
  if (kept.empty()) return r.replace(r.op("aten::full", {cat->type.sizes, 0, cat->type.dtype}));

  // An empty operand took part in promotion. One operand of the result's dtype brings the others along.
  DType dtype = r.tensor(kept[0])->dtype;
  for (const Value* operand : kept) dtype = promote(dtype, r.tensor(operand)->dtype);
  if (dtype != cat->type.dtype) kept[0] = r.emitter().cast(kept[0], cat->type.dtype);
  return r.replace(emit_cat(r.emitter(), std::move(kept), cat->axis));
}

}  // namespace

bool prune_empty(Graph& graph, const PassOptions& options) {
  static const Rule kRules[] = {{"aten::cat|aten::concat|aten::concatenate", prune}};
  return Rewriter(graph, options).sweep(kRules);
}

}  // namespace tenfuse::passes
