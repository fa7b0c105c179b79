#include "source.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "tenfuse/progress.h"

namespace tenfuse::cli {
namespace {

constexpr int kMaxThreads = 1024;

constexpr std::pair<const char*, Backend> kBackends[] = {
    {"llvm", Backend::llvm}, {"asmjit", Backend::asmjit}, {"interp", Backend::interp}, {"tiered", Backend::tiered}};

/// A command ends, so it may map its files.
LoadOptions load_options(const SourceOptions& given) {
  return {.mmap = true, .accept_rounded = given.accept_rounded, .entry = given.entry};
}

/// The name, which may be empty, and the file.
std::pair<std::string, std::string> split_input(const std::string& input) {
  const std::size_t equals = input.find('=');
  std::error_code unknown;
  if (equals == std::string::npos || std::filesystem::exists(input, unknown)) return {"", input};
  return {input.substr(0, equals), input.substr(equals + 1)};
}

NamedTensors load_inputs(const SourceOptions& given, const std::vector<const Model*>& models) {
  std::vector<std::string> names;
  std::vector<std::string> arguments;
  for (const Model* model : models) {
    for (const std::string& name : model->graph.input_names()) {
      names.push_back(name);
      if (!model->state.contains(name)) arguments.push_back(name);
    }
    std::ranges::move(model->graph.unbound_keys(), std::back_inserter(names));
  }
  LoadOptions load = load_options(given);
  load.wanted = [&](std::string_view name) {
    return std::ranges::any_of(names,
                               [&](const std::string& each) { return each == name || without_number(each) == name; });
  };
  NamedTensors all;
  for (const std::string& input : given.inputs) {
    auto [name, path] = split_input(input);
    const NamedTensors tensors = load_tensors(path, load);
    if (!name.empty() && tensors.size() != 1)
      throw Error({path}, fmt::format("expected one tensor to call '{}', found {}", name, tensors.size()));
    // An array has no name of its own to go by.
    const bool is_only_argument = given.inputs.size() == 1 && arguments.size() == 1 && path.ends_with(".npy");
    if (name.empty() && is_only_argument) name = arguments[0];
    for (const auto& [own, tensor] : tensors) {
      if (const auto [added, is_new] = all.emplace(name.empty() ? own : name, tensor); !is_new)
        throw Error({path}, fmt::format("an earlier --input has a tensor named '{}' too", added->first));
    }
  }
  return all;
}

CompileOptions compile_options(const SourceOptions& given, const std::vector<const Model*>& models) {
  return {.passes = given.passes,
          .pass_options = {.examples = load_inputs(given, models), .exact = given.exact},
          .progress = terminal_progress(),
          .quantize = given.quantize};
}

}  // namespace

void protect_graph(const std::string& graph, const std::string& output) {
  std::error_code missing;
  if (std::filesystem::equivalent(graph, output, missing))
    throw Error({output}, "the output would replace the graph; give it another name");
}

Place SourceOptions::input_place() const { return {inputs.size() == 1 ? split_input(inputs[0]).second : graph}; }

void SourceOptions::add_to(Command& command) {
  command.required("GRAPH", "FILE", graph, "A .pt2 archive, an ONNX model, a saved module, or TorchScript IR text");
  add_options_to(command);
}

void SourceOptions::add_options_to(Command& command) {
  command.text("--entry", "NAME", entry, "The entry point, of a module that has several");
  command.texts("-i,--input", "[NAME=]FILE", inputs,
                "Inputs and weights, as .safetensors, .npz or .npy; they also fill in missing types");
  command.text("--passes", "A,B=ARG,...", passes, "Passes to run first; `tenfuse opt --help` lists them");
  command.choice("--quantize", quantize, kQuantizeFormats, "Round the large weights, and run their layers on integers");
  command.flag("--exact", exact, "Leave out the rewrites that round differently");
  command.flag("--accept-rounded", accept_rounded,
               "Take constants that PyTorch printed with too few digits as they stand");
}

std::string_view without_number(std::string_view name) {
  const std::size_t dot = name.find_last_not_of("0123456789");
  return dot < name.size() - 1 && name[dot] == '.' ? name.substr(0, dot) : name;
}

Source load_source(const SourceOptions& given) {
  Source source{load_model(given.graph, load_options(given))};
  source.options = compile_options(given, {&source.model});
  source.options.pass_options.exact |= source.model.exact;
  return source;
}

Sources load_sources(const std::vector<std::string>& graphs, const SourceOptions& given) {
  Sources sources;
  std::vector<const Model*> models;
  for (const std::string& path : graphs) {
    Models loaded = given.entry.empty() ? load_models(path, load_options(given))
                                        : Models{{given.entry, load_model(path, load_options(given))}};
    for (auto& [entry, model] : loaded) {
      const std::string name = entry.empty() ? std::filesystem::path(path).stem().string() : entry;
      const auto [added, is_new] = sources.models.try_emplace(name, std::move(model));
      if (!is_new) throw Error({path}, "two entry points would be called '" + name + "'; rename one of the files");
      models.push_back(&added->second);
    }
  }
  sources.options = compile_options(given, models);
  return sources;
}

void CallOptions::add_to(Command& command) {
  command.choice<Backend>("--backend", backend, {std::begin(kBackends), std::end(kBackends)},
                          fmt::format("All give the same bits (default: {})", name_of(backend)));
  command.integer("--threads", threads, 1, kMaxThreads, "The most threads to use (default: one for each core)");
}

void CallOptions::apply_to(CompileOptions& options) const {
  options.backend = backend;
  options.threads = threads;
}

std::string_view name_of(Backend backend) {
  return std::ranges::find(kBackends, backend, &std::pair<const char*, Backend>::second)->first;
}

}  // namespace tenfuse::cli
