#include "command.h"

#include <CLI/CLI.hpp>

namespace tenfuse::cli {

Command::Command(CLI::App& program, const std::string& name, const std::string& description)
    : app_(program.add_subcommand(name, description)) {
  app_->footer("");
}

void Command::text(const std::string& names, const std::string& kind, std::string& value, const std::string& help) {
  app_->add_option(names, value, help)->type_name(kind)->capture_default_str();
}

void Command::required(const std::string& names, const std::string& kind, std::string& value, const std::string& help) {
  app_->add_option(names, value, help)->type_name(kind)->required();
}

void Command::required(const std::string& names, const std::string& kind, std::vector<std::string>& values,
                       const std::string& help) {
  app_->add_option(names, values, help)->type_name(kind)->required();
}

void Command::texts(const std::string& names, const std::string& kind, std::vector<std::string>& values,
                    const std::string& help) {
  app_->add_option(names, values, help)->type_name(kind)->allow_extra_args(false);
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
}

void Command::integer(const std::string& names, int& value, int least, int most, const std::string& help) {
  app_->add_option(names, value, help)->type_name("N")->check(CLI::Range(least, most).description(""));
}

void Command::seconds(const std::string& names, double& value, const std::string& help) {
  constexpr double kDay = 86400;
  app_->add_option(names, value, help)
      ->type_name("SECONDS")
      ->check(CLI::Range(0.0, kDay).description(""))
      ->capture_default_str();
}

void Command::choose(const std::string& names, const std::vector<std::string>& words, const std::string& help,
                     std::function<void(std::size_t)> chosen) {
  const auto take = [words, chosen = std::move(chosen)](const std::string& word) {
    chosen(std::ranges::find(words, word) - words.begin());
  };
  app_->add_option_function<std::string>(names, take, help)
      ->type_name(CLI::detail::join(words, "|"))
      ->check(CLI::IsMember(words).description(""));
}

void Command::footer(const std::string& text) { app_->footer(text); }

void Command::action(std::function<void()> run) { app_->callback(std::move(run)); }

int dispatch(int argc, char** argv) {
  CLI::App program("Fuses PyTorch graphs and compiles them for CPUs.", "tenfuse");
  program.set_version_flag("--version", "tenfuse " TENFUSE_VERSION);
  program.require_subcommand(0, 1);
  program.get_formatter()->column_width(36);
  program.footer(
      "A GRAPH is an archive of torch.export.save, or TorchScript IR text.\nEach command has its own --help.");
  for (const auto add : kCommands) add(program);
  constexpr int kBadUsage = 2;
  try {
    program.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return program.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (!program.get_subcommands().empty()) return 0;
  std::cerr << program.help();
  return kBadUsage;
}

}  // namespace tenfuse::cli
