#include <algorithm>
#include <cctype>
#include <filesystem>

#include "source.h"
#include "tenfuse/aot.h"
#include "tenfuse/progress.h"

namespace tenfuse::cli {
namespace {

struct CompileArguments {
  std::vector<std::string> graphs;
  SourceOptions source;
  std::string output;
  ObjectOptions object{.name = ""};
  std::string triple;
  std::string cpus;
};

/// The file's name, made an identifier.
std::string name_for(const std::string& path) {
  std::string name = std::filesystem::path(path).stem();
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return !name.empty() && std::isalpha(name[0]) != 0 ? name : "model_" + name;
}

void write_object(const CompileArguments& given) {
  ObjectOptions object = given.object;
  object.targets = targets_named(given.triple, given.cpus);
  if (object.name.empty()) object.name = name_for(given.output);
  for (const std::string& graph : given.graphs) protect_graph(graph, given.output);
  Sources sources = load_sources(given.graphs, given.source);
  save_object(given.output, std::move(sources.models), object, sources.options);
  end_progress();
}

}  // namespace

void add_compile(CLI::App& program) {
  Command command(program, "compile", "Write an object file and a C header that need no runtime");
  const auto given = std::make_shared<CompileArguments>();
  command.required("GRAPH", "FILE", given->graphs,
                   "A graph or a saved module; or each entry point, named after its file");
  given->source.add_options_to(command);
  command.required("-o,--output", "MODEL.o", given->output,
                   "The object file, or a library MODEL.so; MODEL.h goes beside it");
  command.text("--name", "NAME", given->object.name, "What each C name starts with (default: MODEL)");
  command.text("--target", "TRIPLE", given->triple, "Such as aarch64-linux-gnu (default: this machine's)");
  command.text("--cpu", "CPU,...", given->cpus,
               "Levels to pick from at run time, or native (default: x86-64-v3, or generic AArch64)");
  command.text("--weights", "FILE", given->object.weights, "Write the weights to this file instead of into the object");
  command.text("--linker", "PROGRAM", given->object.linker, "For a .so (default: ld, or TRIPLE-ld)");
  command.action([given] { write_object(*given); });
}

}  // namespace tenfuse::cli
