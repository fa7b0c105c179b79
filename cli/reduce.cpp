#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "inputs.h"
#include "tenfuse/check.h"
#include "tenfuse/progress.h"
#include "tenfuse/shrink.h"

namespace tenfuse::cli {
namespace {

/// Larger constants go into the file of tensors.
constexpr PrintOptions kBrief{.max_elements = 32};

struct ReduceOptions {
  SourceOptions source;
  std::string output = "reduced";
  std::string command;
  CallOptions call;
  RandomOptions random;
};

void save_case(const TestCase& test, const std::string& stem) {
  NamedTensors tensors = test.graph.weights(kBrief);
  tensors.insert(test.tensors.begin(), test.tensors.end());
  save_tensors(stem + ".safetensors", tensors);
  save_graph(stem + ".ir", Graph::parse(test.graph.str(kBrief)));
}

/// Whether `run --check` would find a difference, or a fault of ours.
bool fails_check(const TestCase& test, const CompileOptions& base, const SourceOptions& given) {
  Source source{{.graph = test.graph}, base};
  source.options.pass_options.examples = test.tensors;
  try {
    const CompiledGraph compiled = compile(test.graph, source.options);
    const std::vector<Tensor> stored = gather_inputs(compiled, source, {.inputs = {given.input_place().file}}, {});
    std::vector<Tensor> inputs = spare_inputs(compiled, stored);
    std::vector<Tensor> reference_inputs = spare_inputs(compiled, stored);
    const auto agree = [](const Tensor& actual, const Tensor& expected) {
      return compare(actual, expected).mismatch.empty();
    };
    const std::vector<Tensor> outputs = compiled(inputs);
    const std::vector<Tensor> expected = run_reference(test.graph, reference_inputs, source.options);
    return !std::ranges::equal(outputs, expected, agree) || !std::ranges::equal(inputs, reference_inputs, agree);
  } catch (const std::logic_error&) {
    return true;
  }
}

/// Runs a user's command on candidates, which it writes into a folder of its own.
class CommandTest {
 public:
  explicit CommandTest(std::string command) : command_(std::move(command)) {
    folder_ = std::filesystem::temp_directory_path() / "tenfuse-reduce-XXXXXX";
    if (mkdtemp(folder_.data()) == nullptr) throw Error({folder_}, "cannot make this folder");
  }
  CommandTest(const CommandTest&) = delete;
  CommandTest& operator=(const CommandTest&) = delete;
  ~CommandTest() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  /// Whether the command ends as it did for the first case, and not with success.
  bool fails(const TestCase& test) {
    save_case(test, folder_ + "/case");
    const int status = run();
    constexpr int kNotFound = 127;
    if (!first_status_ && WIFEXITED(status) && WEXITSTATUS(status) == kNotFound) {
      throw Error(fmt::format("the shell did not find the command in '{}'", command_));
    }
    if (!first_status_) first_status_ = status;
    return status != 0 && status == first_status_;
  }

 private:
  int run() const {
    std::array<std::string, 6> words = {
        "sh", "-c", command_, "sh", folder_ + "/case.ir", folder_ + "/case.safetensors"};
    std::array<char*, words.size() + 1> arguments{};
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
      posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
    }
    pid_t child = 0;
    const int error = posix_spawn(&child, "/bin/sh", &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    int status = 0;
    if (error != 0 || waitpid(child, &status, 0) != child) throw Error("cannot run /bin/sh");
    return status;
  }

  std::string command_;
  std::string folder_;
  std::optional<int> first_status_;
};

/// The graph after `--passes`, with the tensors of `--input` or else random ones.
TestCase first_case(Source& source, const ReduceOptions& options) {
  CompileOptions& settings = source.options;
  run_passes(source.model.graph, std::exchange(settings.passes, ""), settings.pass_options);
  TestCase test{source.model.graph, settings.pass_options.examples};
  if (options.source.inputs.empty()) {
    const CompiledGraph compiled = compile(test.graph, {.backend = Backend::interp});
    const std::vector<Tensor> inputs = gather_inputs(compiled, source, options.source, options.random);
    for (std::size_t i = 0; i < inputs.size(); ++i) test.tensors.emplace(compiled.inputs()[i].name, inputs[i]);
  }
  test.tensors.insert(source.model.state.begin(), source.model.state.end());
  return test;
}

void reduce(const ReduceOptions& options) {
  Source source = load_source(options.source);
  options.call.apply_to(source.options);
  source.options.caching = Caching::off;
  const ProgressHandler progress = std::exchange(source.options.progress, nullptr);
  const TestCase start = first_case(source, options);

  std::optional<CommandTest> command;
  if (!options.command.empty()) command.emplace(options.command);
  int tries = 0;
  const TestCase smallest = shrink(start, [&](const TestCase& test) {
    ++tries;
    if (progress) progress(fmt::format("trying graph {}", tries), 0, 1);
    try {
      return command ? command->fails(test) : fails_check(test, source.options, options.source);
    } catch (const Error&) {
      // A smaller graph that is refused does not have the fault. The user's own needs the message.
      if (command || tries == 1) throw;
      return false;
    }
  });
  end_progress();
  save_case(smallest, options.output);
  fmt::print("{0}\nTried {1} graphs, and wrote {2}.ir and {2}.safetensors.\n", smallest.graph.str(kBrief), tries,
             options.output);
}

}  // namespace

void add_reduce(CLI::App& program) {
  Command command(program, "reduce", "Shrink a graph that fails `run --check`, or a command, for a bug report");
  const auto options = std::make_shared<ReduceOptions>();
  options->source.add_to(command);
  command.text("-o,--output", "STEM", options->output, "Write STEM.ir and STEM.safetensors (default: reduced)");
  command.text("--command", "COMMAND", options->command,
               "A shell command that fails, in place of --check; $1 is the graph and $2 its tensors");
  options->call.add_to(command);
  options->random.add_to(command);
  command.action([options] { reduce(*options); });
}

}  // namespace tenfuse::cli
