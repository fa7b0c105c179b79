#pragma once

// How a command declares its options. Only command.cpp sees the parser, which is slow to compile.

#include <functional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace tenfuse::cli {

/// `names` are as in "-o,--output", or a bare "GRAPH" for a positional argument; `kind` is the value's name in the
/// help. Each variable holds its default, and must live as long as the action.
class Command {
 public:
  Command(CLI::App& program, const std::string& name, const std::string& description);

  void text(const std::string& names, const std::string& kind, std::string& value, const std::string& help);
  void required(const std::string& names, const std::string& kind, std::string& value, const std::string& help);
  /// One or more.
  void required(const std::string& names, const std::string& kind, std::vector<std::string>& values,
                const std::string& help);
  /// May be given several times.
  void texts(const std::string& names, const std::string& kind, std::vector<std::string>& values,
             const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);
  void integer(const std::string& names, int& value, int least, int most, const std::string& help);
  void seconds(const std::string& names, double& value, const std::string& help);

  template <typename Value>
  void choice(const std::string& names, Value& value, const std::vector<std::pair<std::string, Value>>& choices,
              const std::string& help) {
    std::vector<std::string> words;
    for (const auto& each : choices) words.push_back(each.first);
    choose(names, words, help, [&value, choices](std::size_t index) { value = choices[index].second; });
  }

  /// Ends the command's help.
  void footer(const std::string& text);

  /// What the command does. It throws `Error` for bad input.
  void action(std::function<void()> run);

 private:
  void choose(const std::string& names, const std::vector<std::string>& words, const std::string& help,
              std::function<void(std::size_t)> chosen);

  CLI::App* app_;
};

void add_run(CLI::App& program);
void add_opt(CLI::App& program);
void add_show(CLI::App& program);
void add_compile(CLI::App& program);
void add_save(CLI::App& program);
void add_bench(CLI::App& program);
void add_reduce(CLI::App& program);
void add_cache(CLI::App& program);

/// In the order of the help.
inline constexpr void (*kCommands[])(CLI::App&) = {
    add_run, add_opt, add_show, add_compile, add_save, add_bench, add_reduce, add_cache,
};

/// Parses the arguments and runs the command. Returns 0, or 2 for bad usage.
int dispatch(int argc, char** argv);

}  // namespace tenfuse::cli
