#include <fmt/core.h>

#include "source.h"

namespace tenfuse::cli {
namespace {

struct OptOptions {
  SourceOptions source;
  bool print_after_each = false;
};

std::string pass_list() {
  std::string text = "Passes:";
  for (const PassInfo& pass : list_passes()) {
    text += fmt::format("\n  {:<33} {}", fmt::format("{}{}", pass.name, pass.argument), pass.help);
  }
  return text;
}

void opt(const OptOptions& options) {
  Source source = load_source(options.source);
  PassOptions& pass_options = source.options.pass_options;
  if (options.print_after_each) {
    pass_options.after_pass = [](std::string_view pass, const Graph& graph) {
      fmt::print(stderr, "# after {}\n{}\n", pass, graph.str({.max_elements = 64}));
    };
  }
  Graph& graph = source.model.graph;
  if (options.source.passes.empty()) {
    optimize(graph, pass_options, options.source.quantize);
  } else {
    run_passes(graph, options.source.passes, pass_options);
    passes::quantize(graph, options.source.quantize, pass_options);
  }
  fmt::print("{}", graph.str());
}

}  // namespace

void add_opt(CLI::App& program) {
  Command command(program, "opt", "Run the standard pipeline, or --passes alone, and print IR text that parses again");
  const auto options = std::make_shared<OptOptions>();
  options->source.add_to(command);
  command.flag("--print-after-each", options->print_after_each,
               "Print the graph to stderr after each pass that changes it");
  command.footer(pass_list());
  command.action([options] { opt(*options); });
}

}  // namespace tenfuse::cli
