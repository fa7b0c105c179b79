#pragma once

// What the ways to a callable graph, a module and an object file share.

#include "core/fail.h"
#include "core/proof_cache.h"
#include "core/stack.h"
#include "lower/plan.h"
#include "tenfuse/compile.h"
#include "tenfuse/io.h"

namespace tenfuse::jit {

inline void report(const CompileOptions& options, std::string_view stage) {
  if (options.progress) options.progress(stage, 0, 1);
}

/// Runs a compile on enough stack, and turns a lack of memory into an `Error`.
template <typename Work>
auto as_a_compile(const Work& work) {
  std::optional<decltype(work())> result;
  try {
    with_stack(kCompilerStackBytes, [&] {
      const ProofCache proofs;
      result.emplace(work());
    });
  } catch (const std::bad_alloc&) {
    fail("out of memory while compiling the graph");
  }
  return *std::move(result);
}

/// Runs all the passes on the graph, and returns its meaning.
TensorProgram optimised_program(Graph& graph, const CompileOptions& options);

/// For calls in this process.
Plan plan_for_calls(const TensorProgram& program, const CompileOptions& options);

/// From `ShowStage::program` on.
std::string show(const TensorProgram& program, ShowStage stage, const CompileOptions& options,
                 const std::optional<Target>& target);

/// Runs the options' own passes, takes what the graphs leave open from their examples, and links the models.
void edit_and_link(Models& models, const CompileOptions& options);
/// Without what `edit_and_link` has done.
CompileOptions options_for_linked(const Model& model, CompileOptions options);

/// By key.
NamedTensors state_of(const Models& models);

}  // namespace tenfuse::jit
