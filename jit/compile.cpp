// The way from a graph to each product: a callable graph, a stage as text, the reference's answer.

#include "tenfuse/compile.h"

#include "codegen/native.h"
#include "codegen/spare_memory.h"
#include "graph/ir.h"
#include "jit/compiling.h"
#include "jit/executable.h"
#include "jit/process.h"
#include "ops/evaluate.h"
#include "ops/reference.h"
#include "passes/pipeline.h"
#include "tenfuse/check.h"

namespace tenfuse {
namespace {

using jit::as_a_compile;
using jit::report;

void run_first_passes(Graph& graph, const CompileOptions& options) {
  if (!options.passes.empty()) run_passes(graph, options.passes, options.pass_options);
}

void run_all_passes(Graph& graph, const CompileOptions& options) {
  report(options, "optimising the graph");
  run_first_passes(graph, options);
  optimize(graph, options.pass_options, options.quantize);
}

TensorProgram meaning_of(const Graph& graph, const CompileOptions& options) {
  const OpTable* table = options.pass_options.ops;
  return ops::program_of(ir_of(graph), table != nullptr ? *table : OpTable());
}

Plan plan_of(const TensorProgram& program, const CompileOptions& options, const Target& target,
             LoweringTrace* trace = nullptr) {
  report(options, "fusing and scheduling");
  return lower(program, {target, options.contiguous, options.fuse}, trace);
}

std::string show_code(const Plan& plan, ShowStage stage, const std::string& cpu) {
  std::vector<linear::Function> functions = linearize(plan);
  std::erase_if(functions, [](const linear::Function& function) { return function.name.empty(); });
  if (stage == ShowStage::linear) {
    std::string text;
    for (const linear::Function& function : functions) text += to_string(function) + "\n";
    return text;
  }
  const jit::CompileScope scope;
  codegen::require_spare_memory(functions);
  return codegen::NativeCompiler(plan.target, cpu)
      .module(functions, stage == ShowStage::llvm ? codegen::Output::llvm_ir : codegen::Output::assembly);
}

}  // namespace

TensorProgram jit::optimised_program(Graph& graph, const CompileOptions& options) {
  run_all_passes(graph, options);
  return meaning_of(graph, options);
}

Plan jit::plan_for_calls(const TensorProgram& program, const CompileOptions& options) {
  // The interpreter runs any target's plan, on any processor.
  const bool needs_host = options.backend != Backend::interp || Target::has_host();
  return plan_of(program, options, needs_host ? Target::host() : Target::named(""));
}

std::string jit::show(const TensorProgram& program, ShowStage stage, const CompileOptions& options,
                      const std::optional<Target>& target) {
  if (stage == ShowStage::program) return to_string(program);
  LoweringTrace trace;
  const Plan plan =
      plan_of(program, options, target ? *target : Target::host(), stage < ShowStage::loops ? &trace : nullptr);
  if (stage < ShowStage::loops) return stage == ShowStage::nests ? trace.nests : trace.fusion;
  return stage == ShowStage::loops ? to_string(plan) : show_code(plan, stage, target ? "" : codegen::host_cpu());
}

CompiledGraph compile(Graph graph, const CompileOptions& options) {
  return as_a_compile([&] {
    const Plan plan = jit::plan_for_calls(jit::optimised_program(graph, options), options);
    std::vector<Place> places;
    for (const ir::Value* input : ir_of(graph).inputs()) places.push_back(ir_of(graph).place_of(input));
    return CompiledGraph(
        std::make_shared<const jit::Executable>(plan, options, std::move(places), quantized_weights_of(graph)));
  });
}

std::string show(Graph graph, ShowStage stage, const CompileOptions& options, const std::optional<Target>& target) {
  return as_a_compile([&] {
    if (stage >= ShowStage::program) return jit::show(jit::optimised_program(graph, options), stage, options, target);
    run_all_passes(graph, options);
    return stage == ShowStage::graph ? graph.str({.max_elements = 64}) : graph.dot();
  });
}

std::vector<Tensor> run_reference(Graph graph, const std::vector<Tensor>& inputs, const CompileOptions& options) {
  return as_a_compile([&] {
    if (options.quantize == Quantize::none) {
      run_first_passes(graph, options);
      prepare(graph, options.pass_options);
      return ops::run_reference(meaning_of(graph, options), inputs);
    }
    // A last bit before a layer can move its rounded input by a whole step, so all before it must be the same.
    run_all_passes(graph, options);
    return ops::run_reference(meaning_of(graph, options), inputs, MathLibrary::own);
  });
}

}  // namespace tenfuse
