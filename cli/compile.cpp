#include <algorithm>
#include <cctype>
#include <filesystem>

#include "progress.h"
#include "source.h"
#include "tenfuse/aot.h"

namespace tenfuse::cli {
namespace {

struct ObjectOptions {
  SourceOptions source;
  std::string output;
  std::string name;
  std::string triple;
  std::string cpu;
};

/// The file's name, made an identifier.
std::string name_for(const std::string& path) {
  std::string name = std::filesystem::path(path).stem();
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return !name.empty() && std::isalpha(name[0]) != 0 ? name : "model_" + name;
}

void write_object(const ObjectOptions& options) {
  const Target target = Target::named(options.triple, options.cpu);
  options.source.protect_from(options.output);
  Source source = load_source(options.source);
  const std::string name = options.name.empty() ? name_for(options.output) : options.name;
  compile_object(std::move(source.model.graph), name, target, source.options).save(options.output);
  end_progress();
}

}  // namespace

void add_compile(CLI::App& program) {
  Command command(program, "compile", "Write an object file and a C header that need no runtime");
  const auto options = std::make_shared<ObjectOptions>();
  options->source.add_to(command);
  command.required("-o,--output", "MODEL.o", options->output, "The object file; MODEL.h goes beside it");
  command.text("--name", "NAME", options->name, "What each C name starts with (default: MODEL)");
  command.text("--target", "TRIPLE", options->triple, "Such as aarch64-linux-gnu (default: this machine's)");
  command.text("--cpu", "CPU", options->cpu, "Such as x86-64-v4 (default: x86-64-v3, or generic AArch64)");
  command.action([options] { write_object(*options); });
}

}  // namespace tenfuse::cli
