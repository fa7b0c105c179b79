#include <fmt/core.h>

#include "source.h"
#include "tenfuse/progress.h"

namespace tenfuse::cli {
namespace {

struct ShowOptions {
  SourceOptions source;
  ShowStage stage = ShowStage::loops;
  std::string triple;
  std::string cpu;
};

void print_stage(const ShowOptions& options) {
  std::optional<Target> target;
  if (!options.triple.empty() || !options.cpu.empty()) target = Target::named(options.triple, options.cpu);
  Source source = load_source(options.source);
  const std::string text = show(std::move(source.model.graph), options.stage, source.options, target);
  end_progress();
  fmt::print("{}", text);
}

}  // namespace

void add_show(CLI::App& program) {
  Command command(program, "show", "Print what the compiler makes of a graph");
  const auto options = std::make_shared<ShowOptions>();
  options->source.add_to(command);
  command.choice("--stage", options->stage, kShowStages, "What to print (default: loops)");
  command.text("--target", "TRIPLE", options->triple, "Such as aarch64-linux-gnu (default: this machine)");
  command.text("--cpu", "CPU", options->cpu, "Such as x86-64-v4");
  command.action([options] { print_stage(*options); });
}

}  // namespace tenfuse::cli
