// The way from a graph to each product: a callable graph, an object file, a stage as text, the reference's answer.

#include "tenfuse/compile.h"

#include <filesystem>

#include "codegen/capacity.h"
#include "codegen/native.h"
#include "codegen/object.h"
#include "codegen/spare_memory.h"
#include "core/fail.h"
#include "core/stack.h"
#include "graph/ir.h"
#include "io/file.h"
#include "io/write_files.h"
#include "jit/executable.h"
#include "jit/process.h"
#include "ops/evaluate.h"
#include "ops/reference.h"
#include "passes/pipeline.h"
#include "tenfuse/aot.h"
#include "tenfuse/check.h"

namespace tenfuse {
namespace {

void report(const CompileOptions& options, std::string_view stage) {
  if (options.progress) options.progress(stage, 0, 1);
}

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

Plan plan_of(Graph& graph, const CompileOptions& options, const Target& target, LoweringTrace* trace = nullptr) {
  run_all_passes(graph, options);
  report(options, "fusing and scheduling");
  return lower(meaning_of(graph, options), {target, options.contiguous, options.fuse}, trace);
}

/// Runs a compile on enough stack, and turns a lack of memory into an `Error`.
template <typename Work>
auto as_a_compile(const Work& work) {
  std::optional<decltype(work())> result;
  try {
    with_stack(kCompilerStackBytes, [&] { result.emplace(work()); });
  } catch (const std::bad_alloc&) {
    fail("out of memory while compiling the graph");
  }
  return *std::move(result);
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

/// A header is replaced only if a compile wrote it.
void protect_foreign_header(const std::string& path) {
  std::error_code unknown;
  if (!std::filesystem::is_regular_file(path, unknown)) return;
  const io::File file = io::read_file(path, io::Access::read_only);
  if (!file.bytes.empty() && !codegen::is_generated_header(file.bytes))
    fail_at({path}, "tenfuse did not write this header, and will not replace it; give the object another name");
}

}  // namespace

CompiledGraph compile(Graph graph, const CompileOptions& options) {
  return as_a_compile([&] {
    const Plan plan = plan_of(graph, options, Target::host());
    std::vector<Place> places;
    for (const ir::Value* input : ir_of(graph).inputs()) places.push_back(ir_of(graph).place_of(input));
    return CompiledGraph(
        std::make_shared<const jit::Executable>(plan, options, std::move(places), quantized_weights_of(graph)));
  });
}

ObjectFile compile_object(Graph graph, const std::string& name, const Target& target, const CompileOptions& options) {
  codegen::check_model_name(name);
  jit::check_thread_count(options.threads);
  CompileOptions contiguous = options;
  contiguous.contiguous = true;
  return as_a_compile([&] {
    const Plan plan = codegen::with_capacity(plan_of(graph, contiguous, target));
    const Backend backend = Target::has_host() ? Backend::tiered : Backend::interp;
    const jit::FixedMemory memory = jit::run_setup(plan, {backend, Caching::off, options.threads, options.progress},
                                                   {options.threads, options.pool.get()});
    report(options, "compiling with LLVM");
    const jit::CompileScope scope;
    codegen::Object object = codegen::write_object(plan, name, [&](const Slot& slot) {
      const std::size_t bytes =
          slot.kind == Slot::Kind::constant ? plan.constants[slot.index].span_bytes() : plan.prepared_bytes[slot.index];
      return std::string_view(static_cast<const char*>(memory.address_of(slot)), bytes);
    });
    return ObjectFile{std::move(object.bytes), codegen::write_header(plan, name, object.stack_bytes)};
  });
}

void ObjectFile::save(const std::string& path) const {
  const std::string header_path = std::filesystem::path(path).replace_extension(".h");
  // A device has no place beside it.
  std::error_code unknown;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path, unknown);
  if (path.empty() || header_path == path || is_directory(status) || is_other(status)) {
    fail("cannot write the object to '{}': expected a file's name such as model.o, with model.h beside it", path);
  }
  protect_foreign_header(header_path);
  io::write_files({{path, {object}}, {header_path, {header}}});
}

std::string show(Graph graph, ShowStage stage, const CompileOptions& options, const std::optional<Target>& target) {
  return as_a_compile([&] {
    if (stage <= ShowStage::program) run_all_passes(graph, options);
    if (stage == ShowStage::graph) return graph.str({.max_elements = 64});
    if (stage == ShowStage::dot) return graph.dot();
    if (stage == ShowStage::program) return to_string(meaning_of(graph, options));
    LoweringTrace trace;
    const Plan plan =
        plan_of(graph, options, target ? *target : Target::host(), stage < ShowStage::loops ? &trace : nullptr);
    if (stage < ShowStage::loops) return stage == ShowStage::nests ? trace.nests : trace.fusion;
    return stage == ShowStage::loops ? to_string(plan) : show_code(plan, stage, target ? "" : codegen::host_cpu());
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
