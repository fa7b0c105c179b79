#include "support/check_graph.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <thread>

#include "core/fail.h"
#include "graph/ir.h"
#include "ops/evaluate.h"
#include "ops/reference.h"
#include "passes/pipeline.h"
#include "tenfuse/aot.h"
#include "tenfuse/check.h"

namespace tenfuse::test {
namespace {

/// The outputs, and then the inputs as the graph left them.
using Results = std::vector<Tensor>;

Results results_of(std::vector<Tensor> outputs, const std::vector<Tensor>& inputs) {
  outputs.insert(outputs.end(), inputs.begin(), inputs.end());
  return outputs;
}

/// Real threads that never spin, so that seven of them suit a small machine.
class FreshThreads final : public ThreadPool {
 public:
  int size() const override { return 7; }
  void run(int count, Task task, void* closure) override {
    std::vector<std::jthread> threads;
    for (int index = count - 1; index >= 0; --index) threads.emplace_back(task, closure, index);
  }
};

CompileOptions options_for(Backend backend, bool fuse = true) {
  return {.backend = backend,
          .threads = 1,
          .pool = std::make_shared<FreshThreads>(),
          .caching = Caching::off,
          .fuse = fuse,
          .pass_options = {.exact = true}};
}

Results run_op_by_op(const RandomGraph& source, MathLibrary math) {
  Graph graph = source.graph();
  prepare(graph, {});
  const std::vector<Tensor> inputs = source.input_tensors();
  return results_of(ops::run_reference(ops::program_of(ir_of(graph), {}), inputs, math), inputs);
}

Results run_compiled(const RandomGraph& source, const CompiledGraph& compiled, int threads) {
  const std::vector<Tensor> inputs = source.input_tensors();
  if (!source.data_sizes.empty()) return results_of(compiled(inputs, threads), inputs);
  std::vector<Tensor> outputs;
  for (const TensorType& type : compiled.outputs()) {
    outputs.push_back(guarded_tensor(type.dtype, source.shape_of(type.sizes), source.shape_of(type.strides)));
    Random random(0);
    fill(outputs.back(), {}, random);
  }
  compiled.call_into(inputs, outputs, threads);
  return results_of(outputs, inputs);
}

Results run_object_file(const RandomGraph& source, const CompiledGraph& compiled, const Results& like) {
  const std::string stem = std::filesystem::temp_directory_path() / fmt::format("tenfuse-fuzz-{}", getpid());
  compile_object(source.graph(), "model", Target::named(""), options_for(Backend::llvm)).save(stem + ".o");
  // NOLINTNEXTLINE(bugprone-command-processor)
  const int status = std::system(fmt::format("ld -shared -z defs -o '{0}.so' '{0}.o'", stem).c_str());
  const std::shared_ptr<void> library(dlopen((stem + ".so").c_str(), RTLD_NOW), [](void* handle) {
    if (handle != nullptr) dlclose(handle);
  });
  for (const char* extension : {".o", ".h", ".so"}) std::filesystem::remove(stem + extension);
  ensure(status == 0 && library != nullptr, "the object file does not link on its own");
  const auto bytes =
      reinterpret_cast<std::size_t (*)(const std::int64_t*)>(dlsym(library.get(), "model_workspace_bytes"));
  const auto call = reinterpret_cast<int (*)(void* const*, const std::int64_t*, void*, const void*)>(
      dlsym(library.get(), "model_call"));

  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<void*> buffers;
  for (const Tensor& input : source.input_tensors()) {
    inputs.emplace_back(guarded_tensor(input.dtype(), input.sizes())).copy_from(input);
    buffers.push_back(inputs.back().data());
  }
  for (std::size_t k = 0; k < compiled.outputs().size(); ++k)
    buffers.push_back(outputs.emplace_back(guarded_tensor(like[k].dtype(), like[k].sizes())).data());
  // Only a graph with sizes from data reads these, and the capacity.
  Shape found_sizes(64);
  buffers.push_back(found_sizes.data());
  Substitution ints;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (const auto& symbol = compiled.inputs()[k].value) ints.emplace_back(*symbol, *inputs[k].data_as<std::int64_t>());
  }
  Shape sizes;
  for (const Size& symbol : compiled.symbols()) sizes.push_back(source.shape_of({substitute(symbol, ints)})[0]);
  sizes.push_back(1 << 18);
  const Tensor workspace = guarded_tensor(DType::uint8, {ceil_div(bytes(sizes.data()), 64).constant() * 64});
  if (const int code = call(buffers.data(), sizes.data(), workspace.data(), nullptr)) fail("it returned {}", code);
  return results_of(outputs, inputs);
}

void expect_alike(const Results& actual, const Results& expected, bool exactly) {
  ensure(actual.size() == expected.size(), "the number of results differs");
  for (std::size_t k = 0; k < actual.size(); ++k) {
    const std::string difference =
        exactly ? bit_difference(actual[k], expected[k]) : compare(actual[k], expected[k]).mismatch;
    if (!difference.empty()) throw std::domain_error(fmt::format("result {}: {}", k, difference));
  }
}

RandomGraph without_dead_nodes(RandomGraph graph) {
  std::set<int> live(graph.outputs.begin(), graph.outputs.end());
  for (auto k = std::ssize(graph.nodes) - 1; k >= 0; --k) {
    const RandomGraph::Node& node = graph.nodes[k];
    const bool is_in_place = node.kind.ends_with("_") && !node.kind.ends_with("__");
    if (is_in_place || std::ranges::any_of(node.results, [&](int result) { return live.contains(result); })) {
      for (const int variable : variables_in(node.arguments)) live.insert(variable);
    } else {
      graph.nodes.erase(graph.nodes.begin() + k);
    }
  }
  return graph;
}

/// Graphs with one output fewer, with an earlier output, or with inputs in the place of one node.
std::vector<RandomGraph> smaller_than(const RandomGraph& graph) {
  std::vector<RandomGraph> candidates;
  if (graph.control != RandomGraph::Control::none) candidates.emplace_back(graph).control = RandomGraph::Control::none;
  for (std::size_t k = 0; k < graph.nodes.size(); ++k) {
    for (const int result : graph.nodes[k].results) {
      if (graph.outputs == std::vector{result} || graph.nodes[k].results.front() + 2 < result) continue;
      RandomGraph& cut = candidates.emplace_back(graph);
      cut.outputs = {result};
      cut.nodes.resize(k + 1);
    }
  }
  for (std::size_t k = 0; graph.outputs.size() > 1 && k < graph.outputs.size(); ++k) {
    std::erase(candidates.emplace_back(graph).outputs, graph.outputs[k]);
  }
  for (std::size_t k = 0; k + (graph.data_sizes.empty() ? 0 : 1) < graph.nodes.size(); ++k) {
    RandomGraph& cut = candidates.emplace_back(graph);
    for (const int result : graph.nodes[k].results) cut.variables[result].source = RandomGraph::Source::input;
    cut.nodes.erase(cut.nodes.begin() + k);
  }
  return candidates;
}

}  // namespace

Verdict check_graph(const RandomGraph& graph, std::uint64_t llvm_every) {
  std::string way = "reference";
  try {
    Results expected;
    try {
      expected = run_op_by_op(graph, MathLibrary::own);
    } catch (const Error& refusal) {
      // The compiled graph may skip the element that fails, but must stay within its memory.
      way = "refused inputs";
      try {
        run_compiled(graph, compile(graph.graph(), options_for(Backend::asmjit)), 1);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      }
      return {Verdict::Kind::refused, refusal.what()};
    }
    const auto run_on = [&](Backend backend, bool fuse) {
      return run_compiled(graph, compile(graph.graph(), options_for(backend, fuse)), 1);
    };
    way = "libm";
    if (graph.nodes.size() == 1) expect_alike(expected, run_op_by_op(graph, MathLibrary::libm), false);
    way = "interp";
    const Results interpreted = run_on(Backend::interp, true);
    expect_alike(interpreted, expected, true);
    way = "asmjit";
    const CompiledGraph compiled = compile(graph.graph(), options_for(Backend::asmjit));
    expect_alike(run_compiled(graph, compiled, 1), interpreted, true);
    way = "threads";
    for (const int threads : {2, 7}) expect_alike(run_compiled(graph, compiled, threads), interpreted, true);
    way = "unfused";
    expect_alike(run_on(Backend::asmjit, false), interpreted, true);
    way = "llvm";
    if (graph.seed % llvm_every == 0) expect_alike(run_on(Backend::llvm, true), interpreted, true);
    way = "object file";
    const bool is_plain = graph.control == RandomGraph::Control::none && graph.data_sizes.empty();
    if (graph.seed % ((is_plain ? 16 : 2) * llvm_every) == 0)
      expect_alike(run_object_file(graph, compiled, interpreted), interpreted, true);
    return {};
  } catch (const std::exception& error) {
    return {Verdict::Kind::failed, fmt::format("{}: {}", way, error.what())};
  }
}

RandomGraph shrink(RandomGraph graph, const std::function<bool(const RandomGraph&)>& fails) {
  const auto size_of = [](const RandomGraph& of) { return std::tuple(of.nodes.size(), of.outputs.size(), of.control); };
  for (bool has_shrunk = true; has_shrunk;) {
    has_shrunk = false;
    for (RandomGraph& candidate : smaller_than(graph)) {
      candidate = without_dead_nodes(std::move(candidate));
      has_shrunk = size_of(candidate) < size_of(graph) && fails(candidate);
      if (!has_shrunk) continue;
      graph = std::move(candidate);
      break;
    }
  }
  return graph;
}

}  // namespace tenfuse::test
