// Checks many random graphs, each batch in a process of its own so that a crash or a hang is a finding like any other.
// A failing graph is cut down and saved with its inputs, as `tenfuse run GRAPH --input FILE` takes them.

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "support/check_graph.h"
#include "tenfuse/io.h"

namespace tenfuse::test {
namespace {

constexpr unsigned kSecondsForOneGraph = 60;
constexpr std::uint64_t kBatch = 200;

/// What a child process tells its parent.
struct Progress {
  std::uint64_t seed = 0;
  std::uint64_t agreed = 0;
  std::uint64_t refused = 0;
  std::array<char, 1024> failure{};
};

class Campaign {
 public:
  Campaign(std::filesystem::path directory, std::uint64_t llvm_every, std::string favourite)
      : directory_(std::move(directory)),
        llvm_every_(llvm_every),
        favourite_(std::move(favourite)),
        progress_(*new (mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
                      Progress) {}

  /// Returns the number of failures.
  std::uint64_t run(std::uint64_t first, std::uint64_t count) {
    std::uint64_t failures = 0;
    for (progress_.seed = first; progress_.seed < first + count;) {
      const std::uint64_t end = std::min(first + count, progress_.seed + kBatch);
      const std::string failure = isolated([&] {
        for (; progress_.seed < end; ++progress_.seed) {
          const Verdict verdict = check(random_graph(progress_.seed, favourite_));
          if (verdict.kind == Verdict::Kind::failed) return verdict.message;
          ++(verdict.kind == Verdict::Kind::agreed ? progress_.agreed : progress_.refused);
        }
        return std::string();
      });
      if (!failure.empty()) {
        ++failures;
        report(progress_.seed++, failure);
      }
      fmt::print("{} graphs agreed, {} were refused, {} failed\n", progress_.agreed, progress_.refused, failures);
      std::fflush(stdout);
    }
    return failures;
  }

 private:
  Verdict check(const RandomGraph& graph) const {
    alarm(kSecondsForOneGraph);
    return check_graph(graph, llvm_every_);
  }

  /// What `work` returns or throws in a child process, or how that process died.
  std::string isolated(const std::function<std::string()>& work) {
    std::fflush(stdout);
    progress_.failure = {};
    const pid_t child = fork();
    if (child == 0) {
      const auto tell = [&](const std::string& text) {
        text.copy(progress_.failure.data(), progress_.failure.size() - 1);
      };
      try {
        tell(work());
      } catch (const std::exception& error) {
        tell(fmt::format("generator: {}", error.what()));
      }
      std::fflush(stdout);
      _exit(0);
    }
    int status = 0;
    if (waitpid(child, &status, 0) != child) return "fork: no child process";
    return WIFSIGNALED(status) ? fmt::format("{}: the process died", strsignal(WTERMSIG(status)))
                               : progress_.failure.data();
  }

  void report(std::uint64_t seed, const std::string& failure) {
    const std::string reduced = isolated([&] {
      std::string message = failure;
      const RandomGraph graph = shrink(random_graph(seed, favourite_), [&](const RandomGraph& candidate) {
        const std::string found = isolated([&] {
          const Verdict verdict = check(candidate);
          return verdict.kind == Verdict::Kind::failed ? verdict.message : "";
        });
        const bool is_alike = found.starts_with(failure.substr(0, failure.find(':') + 1));
        if (is_alike) message = found;
        return is_alike;
      });
      progress_.failure = {};
      save(graph);
      for (const RandomGraph::Node& node : graph.nodes) message += " | " + node.kind;
      return message;
    });
    fmt::print("seed {}: {}\n", seed, reduced);
  }

  void save(const RandomGraph& source) const {
    const Graph graph = source.graph();
    const std::string stem = directory_ / std::to_string(source.seed);
    std::filesystem::create_directories(directory_);
    std::ofstream(stem + ".ir") << graph.str();
    NamedTensors inputs;
    for (const Tensor& input : source.input_tensors()) inputs.emplace(graph.input_names()[inputs.size()], input);
    save_tensors(stem + ".safetensors", inputs);
  }

  std::filesystem::path directory_;
  std::uint64_t llvm_every_;
  std::string favourite_;
  Progress& progress_;
};

}  // namespace
}  // namespace tenfuse::test

int main(int argc, char** argv) {
  std::uint64_t seed = 1;
  std::uint64_t count = 1000;
  std::string directory = "failures";
  std::uint64_t llvm_every = 1;
  std::string favourite;
  CLI::App app("Compares every way to run random graphs");
  app.add_option("--seed", seed, "The first graph's seed")->capture_default_str();
  app.add_option("--count", count, "How many graphs")->capture_default_str();
  app.add_option("--failures", directory, "Where failing graphs go")->capture_default_str();
  app.add_option("--llvm-every", llvm_every, "Gives LLVM one graph in so many")->check(CLI::PositiveNumber);
  app.add_option("--op", favourite, "An op to favour, such as aten::gelu")
      ->check(CLI::IsMember(tenfuse::test::tensor_ops()).description(""));
  CLI11_PARSE(app, argc, argv);
  return tenfuse::test::Campaign(directory, llvm_every, favourite).run(seed, count) == 0 ? 0 : 1;
}
