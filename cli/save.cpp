#include <filesystem>

#include "progress.h"
#include "source.h"
#include "tenfuse/module.h"

namespace tenfuse::cli {
namespace {

struct SaveOptions {
  std::vector<std::string> graphs;
  std::string output;
  std::string input;
  Quantize quantize = Quantize::none;
  bool exact = false;
  bool accept_rounded = false;
};

void save_module(const SaveOptions& given) {
  const LoadOptions load{.mmap = true, .accept_rounded = given.accept_rounded};
  Models models;
  for (const std::string& path : given.graphs) {
    SourceOptions{.graph = path}.protect_from(given.output);
    for (auto& [entry, model] : load_models(path, load)) {
      const std::string name = entry.empty() ? std::filesystem::path(path).stem().string() : entry;
      if (!models.try_emplace(name, std::move(model)).second)
        throw Error({path}, "two entry points would be called '" + name + "'; rename one of the files");
    }
  }
  // Compiling proves that the file will load.
  CompileOptions options{
      .pass_options = {.exact = given.exact}, .progress = terminal_progress(), .quantize = given.quantize};
  if (!given.input.empty()) options.pass_options.examples = load_tensors(given.input, load);
  Module(std::move(models), options).save(given.output);
  end_progress();
}

}  // namespace

void add_save(CLI::App& program) {
  Command command(program, "save", "Write a module whose entry points share their weights and state");
  const auto options = std::make_shared<SaveOptions>();
  command.required("GRAPH", "FILE", options->graphs, "Each entry point, which is named after its file");
  command.required("-o,--output", "M.tenfuse", options->output, "The module's file");
  command.text("-i,--input", "IN.safetensors", options->input, "The weights and types that IR text leaves open");
  add_quantize(command, options->quantize);
  command.flag("--exact", options->exact, "Leave out the rewrites that round differently, wherever it is loaded");
  command.flag("--accept-rounded", options->accept_rounded,
               "Take constants that PyTorch printed with too few digits as they stand");
  command.action([options] { save_module(*options); });
}

}  // namespace tenfuse::cli
