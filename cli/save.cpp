#include "source.h"
#include "tenfuse/module.h"
#include "tenfuse/progress.h"

namespace tenfuse::cli {
namespace {

struct SaveOptions {
  std::vector<std::string> graphs;
  SourceOptions source;
  std::string output;
};

void save_module(const SaveOptions& given) {
  for (const std::string& graph : given.graphs) protect_graph(graph, given.output);
  Sources sources = load_sources(given.graphs, given.source);
  // Compiling proves that the file will load.
  Module(std::move(sources.models), sources.options).save(given.output);
  end_progress();
}

}  // namespace

void add_save(CLI::App& program) {
  Command command(program, "save", "Write a module whose entry points share their weights and state");
  const auto options = std::make_shared<SaveOptions>();
  command.required("GRAPH", "FILE", options->graphs, "Each entry point, which is named after its file");
  options->source.add_options_to(command);
  command.required("-o,--output", "M.tenfuse", options->output, "The module's file");
  command.action([options] { save_module(*options); });
}

}  // namespace tenfuse::cli
