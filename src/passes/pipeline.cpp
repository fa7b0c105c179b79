#include "passes/pipeline.h"

#include "passes/driver.h"
#include "passes/optimize/fold_batch_norm.h"
#include "passes/optimize/fold_constants.h"
#include "passes/optimize/stack_experts.h"
#include "passes/prepare/check_compilable.h"
#include "passes/prepare/containers.h"
#include "passes/prepare/functionalize.h"
#include "passes/prepare/inputs.h"
#include "passes/prepare/specialize.h"

namespace tenfuse {

using namespace passes;

bool prepare(Graph& graph, const PassOptions& options) {
  ir::Graph& code = ir_of(graph);
  const OpTable& table = table_of(options);
  std::vector<Error> problems;
  Driver driver(graph, options);

  driver.run("annotate-input-shapes", [&] {
    const bool settled = settle_inputs(graph, options.examples);
    return complete_input_types(code) || settled;
  });
  // This is also fixup-types and split-to-slices: in a script each of the three waits for the others.
  driver.run("fold-constants", [&] {
    bool changed = specialize(code, table, Splits::to_slices, problems);
    changed |= flatten_outputs(code);
    return dce(graph, options) || changed;
  });
  driver.run("remove-unused-self", [&] { return remove_unused_self(graph); });
  require_compilable(code, table, std::move(problems));
  driver.run("functionalize", [&] {
    if (!functionalize(code, table)) return false;
    dce(graph, options);
    return true;
  });
  return driver.changed();
}

bool try_prepare(Graph& graph, const PassOptions& options) {
  Graph prepared = graph;
  try {
    prepare(prepared, {.ops = options.ops, .examples = options.examples});
  } catch (const Error&) {
    return false;
  }
  graph = std::move(prepared);
  return true;
}

bool passes::functionalize(Graph& graph, const PassOptions& options) {
  bool has_writes = false;
  ir::for_each_node(ir_of(graph), [&](const Node* node) { has_writes |= is_in_place(*node, table_of(options)); });
  return has_writes && prepare(graph, {.ops = options.ops, .examples = options.examples});
}

bool optimize(Graph& graph, const PassOptions& options) { return optimize(graph, options, Quantize::none); }

bool optimize(Graph& graph, const PassOptions& options, Quantize format) {
  const bool prepared = prepare(graph, options);
  Driver driver(graph, options);
  driver.run("prune-empty", prune_empty);
  driver.run("remove-no-ops", remove_no_ops);
  driver.run("fold-constants", fold_small_tensors);
  driver.run("peephole", [&] { return peephole(graph, options); });
  // Before merge-linears, which looks for layers that read the same value.
  driver.run("cse", cse);
  driver.run("fuse-attention", fuse_attention);
  driver.run("stack-experts", stack_experts);
  driver.run("fuse-dequantize", fuse_dequantize);
  driver.run("fold-batch-norm", [&] { return fold_batch_norm_sparingly(graph, options); });
  // Before merge-linears: a weight is rounded best on its own.
  driver.run("quantize", [&] { return quantize(graph, format, options); });
  driver.run("merge-linears", merge_linears);
  driver.run("winograd", winograd);
  // move-cat-after-use and fuse-addmm would add nothing: lowering cuts loops at a cat's seams, and fuses a sum into the
  // product before it.
  return driver.changed() || prepared;
}

}  // namespace tenfuse
