#include "passes/rewrite/list_rules.h"
#include "passes/rewrite/splits.h"

namespace tenfuse::passes {
namespace {

bool slice_parts(Rewriter& r) {
  Emitter emitter = r.emitter();
  const std::optional<Values> parts = emit_parts(r.node(), emitter);
  if (parts) replace_split(r.node(), *parts, emitter);
  return parts.has_value();
}

}  // namespace

bool split_to_slices(Graph& graph, const PassOptions& options) {
  static const Rule kRules[] = {{"*(x)", slice_parts}};
  if (!Rewriter(graph, options).sweep(kRules)) return false;
  // Once the lists are gone, so are the parts that nothing uses.
  Rewriter(graph, options).sweep(list_rules());
  return true;
}

}  // namespace tenfuse::passes
