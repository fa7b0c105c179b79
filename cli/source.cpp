#include "source.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "progress.h"

namespace tenfuse::cli {
namespace {

constexpr int kMaxThreads = 1024;

constexpr std::pair<const char*, Backend> kBackends[] = {
    {"llvm", Backend::llvm}, {"asmjit", Backend::asmjit}, {"interp", Backend::interp}, {"tiered", Backend::tiered}};

}  // namespace

void SourceOptions::protect_from(const std::string& output) const {
  std::error_code missing;
  if (std::filesystem::equivalent(graph, output, missing))
    throw Error({output}, "the output would replace the graph; give it another name");
}

void SourceOptions::add_to(Command& command) {
  command.required("GRAPH", "FILE", graph, "A .pt2 archive, a saved module, or TorchScript IR text");
  command.text("--entry", "NAME", entry, "The entry point, of a module that has several");
  command.text("-i,--input", "IN.safetensors", input, "Inputs and weights by name; they also fill in missing types");
  command.text("--passes", "A,B=ARG,...", passes, "Passes to run first; `tenfuse opt --help` lists them");
  add_quantize(command, quantize);
  command.flag("--exact", exact, "Leave out the rewrites that round differently");
  command.flag("--accept-rounded", accept_rounded,
               "Take constants that PyTorch printed with too few digits as they stand");
}

void add_quantize(Command& command, Quantize& format) {
  command.choice("--quantize", format, kQuantizeFormats, "Round the large weights, and run their layers on integers");
}

std::string_view without_number(std::string_view name) {
  const std::size_t dot = name.find_last_not_of("0123456789");
  return dot < name.size() - 1 && name[dot] == '.' ? name.substr(0, dot) : name;
}

Source load_source(const SourceOptions& given) {
  // A command ends, so it may map its files.
  LoadOptions load{.mmap = true, .accept_rounded = given.accept_rounded, .entry = given.entry};
  Source source{load_model(given.graph, load)};
  std::vector<std::string> names = source.model.graph.input_names();
  std::ranges::move(source.model.graph.unbound_keys(), std::back_inserter(names));
  load.wanted = [&](std::string_view name) {
    return std::ranges::any_of(names,
                               [&](const std::string& each) { return each == name || without_number(each) == name; });
  };
  source.options.passes = given.passes;
  source.options.quantize = given.quantize;
  source.options.pass_options.exact = given.exact || source.model.exact;
  if (!given.input.empty()) source.options.pass_options.examples = load_tensors(given.input, load);
  source.options.progress = terminal_progress();
  return source;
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
