#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "inputs.h"
#include "tenfuse/check.h"
#include "tenfuse/progress.h"

namespace tenfuse::cli {
namespace {

struct RunOptions {
  SourceOptions source;
  std::string output;
  CallOptions call;
  bool check = false;
  RandomOptions random;
};

std::string output_name(const Source& source, std::size_t index) {
  const std::vector<std::string>& names = source.model.output_names;
  // A pass may change the outputs.
  const bool is_named = source.model.outputs_go_by_name && source.options.passes.empty() && index < names.size();
  return is_named ? names[index] : fmt::format("output_{}", index);
}

std::string element(const Tensor& values, std::int64_t position) {
  // A double cannot hold every int64.
  if (values.dtype() == DType::int64) return fmt::to_string(values.data_as<std::int64_t>()[position]);
  return fmt::format("{:.{}g}", values.at(position), is_float(values.dtype()) ? 6 : 10);
}

std::string summary(const Tensor& tensor) {
  constexpr std::int64_t kShown = 6;
  const Tensor values = tensor.contiguous();
  const std::int64_t count = values.numel();
  std::vector<std::string> shown;
  for (std::int64_t i = 0; i < std::min(count, kShown); ++i) shown.push_back(element(values, i));
  std::string text =
      fmt::format("{} = [{}{}]", tensor.type().str(), fmt::join(shown, ", "), count > kShown ? ", ..." : "");
  if (count <= kShown) return text;

  double least = INFINITY;
  double most = -least;
  double sum = 0;
  std::int64_t nans = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double value = values.at(i);
    nans += std::isnan(value) ? 1 : 0;
    if (std::isnan(value)) continue;
    least = std::min(least, value);
    most = std::max(most, value);
    sum += value;
  }
  if (nans < count)
    text += fmt::format("  min {:.6g}, mean {:.6g}, max {:.6g}", least, sum / static_cast<double>(count - nans), most);
  return nans > 0 ? fmt::format("{}  {} NaN", text, nans) : text;
}

/// Compares the outputs, and the inputs that were changed, with what the reference makes of `untouched`.
void check(const Source& source, const CompiledGraph& compiled, const std::vector<Tensor>& untouched,
           const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, const std::string& path) {
  if (source.options.progress) source.options.progress("running the reference", 0, 1);
  const std::vector<Tensor> expected = run_reference(source.model.graph, untouched, source.options);
  end_progress();
  std::string mismatches;
  double max_error = 0;
  const auto judge = [&](const std::string& name, const Tensor& actual, const Tensor& reference) {
    const Comparison comparison = compare(actual, reference);
    if (!comparison.mismatch.empty()) mismatches += fmt::format("\n  {}: {}", name, comparison.mismatch);
    max_error = std::max(max_error, comparison.max_error);
  };
  for (std::size_t i = 0; i < outputs.size(); ++i) judge(output_name(source, i), outputs[i], expected.at(i));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (compiled.inputs()[i].written) judge(compiled.inputs()[i].name, inputs[i], untouched[i]);
  }
  if (!mismatches.empty()) {
    throw Error({path}, fmt::format("check failed:{}\n`tenfuse reduce` shrinks the graph for a report.", mismatches));
  }
  fmt::print("check passed: the largest difference from the reference is {:.3g}\n", max_error);
}

/// A name that promises another format would mislead whoever opens the file.
void check_output_name(const std::filesystem::path& path) {
  for (const char* other : {".pt",   ".pth", ".pt2",  ".pkl", ".pickle", ".json",    ".csv", ".tsv", ".txt", ".h5",
                            ".hdf5", ".mat", ".onnx", ".pb",  ".gguf",   ".parquet", ".png", ".jpg", ".wav", ".raw"}) {
    if (path.extension() == other)
      throw Error({path}, "the outputs are not written in that format; name the file .safetensors, .npz or .npy");
  }
}

void run(const RunOptions& options) {
  check_output_name(options.output);
  protect_graph(options.source.graph, options.output);
  Source source = load_source(options.source);
  options.call.apply_to(source.options);
  const CompiledGraph compiled = compile(source.model.graph, source.options);
  end_progress();
  const std::vector<Tensor> inputs = gather_inputs(compiled, source, options.source, options.random);
  const std::vector<Tensor> untouched = options.check ? spare_inputs(compiled, inputs) : inputs;
  const std::vector<Tensor> outputs = call(compiled, inputs, options.source);

  NamedTensors named;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (options.output.empty()) fmt::print("{}: {}\n", output_name(source, i), summary(outputs[i]));
    named.emplace(output_name(source, i), outputs[i]);
  }
  if (options.check) check(source, compiled, untouched, inputs, outputs, options.source.graph);
  if (!options.output.empty()) save_tensors(options.output, named);
}

}  // namespace

void add_run(CLI::App& program) {
  Command command(program, "run", "Compile a graph and run it once");
  const auto options = std::make_shared<RunOptions>();
  options->source.add_to(command);
  command.text("-o,--output", "FILE", options->output,
               "Save the outputs as .safetensors, .npz or .npy, instead of printing a summary");
  options->call.add_to(command);
  command.flag("--check", options->check, "Compare with the unoptimised graph on the interpreter");
  options->random.add_to(command);
  command.action([options] { run(*options); });
}

}  // namespace tenfuse::cli
