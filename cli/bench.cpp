#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "inputs.h"
#include "tenfuse/progress.h"

namespace tenfuse::cli {
namespace {

struct BenchOptions {
  SourceOptions source;
  CallOptions call{.backend = Backend::llvm};
  RandomOptions random;
  double seconds = 1;
  bool json = false;
};

/// All the calls of one kernel within the graph.
struct KernelTime {
  StepProfile step;
  int calls = 0;
  double share = 0;
};

struct Results {
  double load_seconds = 0;
  double compile_seconds = 0;
  double call_seconds = 0;
  double unfused_seconds = 0;
  int threads = 1;
  /// From the steps on one thread: the speed-up that is predicted for each number of threads, and the one measured.
  std::map<int, double> predicted;
  double speedup = 1;
  std::vector<KernelTime> kernels;
  std::vector<QuantizedWeight> quantized;
};

constexpr int kRounds = 15;

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - begin_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point begin_ = Clock::now();
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Calls for at least `seconds`, in batches that grow, so that reading the clock costs nothing.
double time_one_call(const CompiledGraph& compiled, const std::vector<Tensor>& inputs, double seconds,
                     int threads = 0) {
  std::vector<TensorView> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), view_of);
  std::vector<TensorView> outputs(compiled.outputs().size());
  const Stopwatch stopwatch;
  for (std::int64_t calls = 0;;) {
    for (const std::int64_t end = calls + calls / 4 + 1; calls < end; ++calls) {
      compiled.call_views(views, outputs, threads);
      for (const TensorView& output : outputs) release_output(output.data);
    }
    if (const double spent = stopwatch.seconds(); spent >= seconds) return spent / static_cast<double>(calls);
  }
}

/// Copies each input that the call would otherwise copy every time, unless its strides leave no room for the values.
void lay_out(const CompiledGraph& compiled, std::vector<Tensor>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = compiled.inputs()[i].type;
    if (type == inputs[i].type() || type.quantization || !std::ranges::all_of(type.strides, &Size::is_constant))
      continue;
    Shape strides;
    for (const Size& stride : type.strides) strides.push_back(stride.constant());
    const Tensor laid = Tensor::empty(type.dtype, inputs[i].sizes(), strides);
    if (std::cmp_less(laid.span_bytes(), laid.numel() * size_of(type.dtype))) continue;
    laid.copy_from(inputs[i]);
    inputs[i] = laid;
  }
}

/// Each step with its median time.
std::vector<StepProfile> time_steps(const CompiledGraph& compiled, const std::vector<Tensor>& inputs, int threads) {
  std::vector<std::vector<StepProfile>> rounds(kRounds);
  for (auto& round : rounds) round = compiled.profile(spare_inputs(compiled, inputs), threads);
  std::vector<StepProfile> steps = rounds[0];
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::vector<double> samples;
    for (const auto& round : rounds) samples.push_back(round[i].seconds);
    steps[i].seconds = median(samples);
  }
  return steps;
}

/// A step that was timed on one thread waits for the thread with the most tasks. Memory is taken to keep up.
double predict_speedup(const std::vector<StepProfile>& steps, int threads) {
  // Starting and joining a team, for each doubling of its size.
  constexpr double kBarrierSeconds = 1e-6;
  double alone = 0;
  double shared = 0;
  for (const StepProfile& step : steps) {
    const int used = std::min(threads, step.most_threads);
    const auto tasks = static_cast<double>(step.tasks);
    alone += step.seconds;
    shared += step.seconds * std::ceil(tasks / used) / tasks + (used > 1 ? kBarrierSeconds * std::log2(threads) : 0);
  }
  return shared > 0 ? alone / shared : 1;
}

/// The slowest first.
std::vector<KernelTime> sum_by_kernel(const std::vector<StepProfile>& steps) {
  std::vector<KernelTime> kernels;
  double total = 0;
  for (const StepProfile& step : steps) {
    auto kernel = std::ranges::find(kernels, step.kernel, [](const KernelTime& each) { return each.step.kernel; });
    if (kernel == kernels.end()) {
      kernel = kernels.insert(kernel, {step});
      kernel->step.seconds = 0;
    }
    ++kernel->calls;
    kernel->step.seconds += step.seconds;
    total += step.seconds;
  }
  for (KernelTime& kernel : kernels) kernel.share = total > 0 ? kernel.step.seconds / total : 0;
  std::ranges::stable_sort(kernels, std::greater(), &KernelTime::share);
  return kernels;
}

Results measure(const BenchOptions& options) {
  Results results;
  const Stopwatch stopwatch;
  Source source = load_source(options.source);
  results.load_seconds = stopwatch.seconds();
  options.call.apply_to(source.options);
  source.options.caching = Caching::off;
  const CompiledGraph fused = compile(source.model.graph, source.options);
  results.compile_seconds = stopwatch.seconds() - results.load_seconds;
  results.quantized = fused.quantized_weights();
  source.options.fuse = false;
  const CompiledGraph unfused = compile(source.model.graph, source.options);
  fused.wait_for_final_tier();
  unfused.wait_for_final_tier();

  std::vector<Tensor> inputs = gather_inputs(fused, source, options.source, options.random);
  call(fused, spare_inputs(fused, inputs), options.source);
  lay_out(fused, inputs);
  results.kernels = sum_by_kernel(time_steps(fused, inputs, 0));
  for (const KernelTime& kernel : results.kernels) results.threads = std::max(results.threads, kernel.step.threads);
  const std::vector<StepProfile> alone = time_steps(fused, inputs, 1);
  for (const int threads : {results.threads, 2, 4, 8, 16, 32, 64}) {
    if (threads > 1) results.predicted[threads] = predict_speedup(alone, threads);
  }

  // In turns, so that a change in the machine's load falls on both.
  std::vector<double> fused_times;
  std::vector<double> unfused_times;
  std::vector<double> speedups;
  const double turn = options.seconds / (3 * kRounds);
  for (int round = 0; round < kRounds; ++round) {
    if (source.options.progress) source.options.progress("timing", round, kRounds);
    fused_times.push_back(time_one_call(fused, inputs, turn));
    speedups.push_back(results.threads > 1 ? time_one_call(fused, inputs, turn, 1) / fused_times.back() : 1);
    unfused_times.push_back(time_one_call(unfused, inputs, turn));
  }
  end_progress();
  results.call_seconds = median(fused_times);
  results.unfused_seconds = median(unfused_times);
  results.speedup = median(speedups);
  return results;
}

std::string duration(double seconds) {
  for (const auto& [unit, scale] : {std::pair("ns", 1e9), {"us", 1e6}, {"ms", 1e3}}) {
    if (seconds * scale < 999.5) return fmt::format("{:.3g} {}", seconds * scale, unit);
  }
  return fmt::format("{:.3g} s", seconds);
}

/// As in "add, mul x3".
std::string tally(const std::vector<std::string>& ops) {
  std::vector<std::string> parts;
  for (auto op = ops.begin(); op != ops.end(); ++op) {
    if (std::find(ops.begin(), op, *op) != op) continue;
    const std::string name = op->starts_with("aten::") ? op->substr(op->rfind(':') + 1) : *op;
    const auto count = std::ranges::count(ops, *op);
    parts.push_back(count > 1 ? fmt::format("{} x{}", name, count) : name);
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

void print_table(const Results& results, Backend backend) {
  fmt::print("load      {:>9}\n", duration(results.load_seconds));
  fmt::print("compile   {:>9}  {}, no cache\n", duration(results.compile_seconds), name_of(backend));
  fmt::print("one call  {:>9}  on {} thread{}\n", duration(results.call_seconds), results.threads,
             results.threads == 1 ? "" : "s");
  fmt::print("op by op  {:>9}  fused is {:.2f}x as fast\n", duration(results.unfused_seconds),
             results.unfused_seconds / results.call_seconds);
  std::vector<std::string> gains;
  for (const auto& [threads, gain] : results.predicted) gains.push_back(fmt::format("{:.1f}x on {}", gain, threads));
  fmt::print("threads   {:>8.1f}x  as fast as one; predicted {}\n", results.speedup, fmt::join(gains, ", "));
  fmt::print("\n share       time  calls  ops in the kernel\n");
  for (const KernelTime& kernel : results.kernels) {
    fmt::print("{:5.1f}%  {:>9}  {:5}  {}\n", 100 * kernel.share, duration(kernel.step.seconds), kernel.calls,
               kernel.step.ops.empty() ? kernel.step.kernel : tally(kernel.step.ops));
  }
  if (!results.quantized.empty()) fmt::print("\nquantized weights\n");
  for (const auto& [name, format, sizes] : results.quantized)
    fmt::print("  {}[{}]  {}\n", format, fmt::join(sizes, ", "), name);
}

void print_json(const Results& results, Backend backend) {
  auto kernels = nlohmann::ordered_json::array();
  for (const KernelTime& kernel : results.kernels) {
    kernels.push_back({{"name", kernel.step.kernel},
                       {"ops", kernel.step.ops},
                       {"backend", name_of(kernel.step.backend)},
                       {"calls", kernel.calls},
                       {"tasks", kernel.step.tasks},
                       {"seconds", kernel.step.seconds},
                       {"share", kernel.share}});
  }
  auto quantized = nlohmann::ordered_json::array();
  for (const auto& [name, format, sizes] : results.quantized)
    quantized.push_back({{"name", name}, {"format", format}, {"sizes", sizes}});
  nlohmann::ordered_json predicted;
  for (const auto& [threads, gain] : results.predicted) predicted[std::to_string(threads)] = gain;
  const nlohmann::ordered_json report = {{"backend", name_of(backend)},
                                         {"threads", results.threads},
                                         {"load_seconds", results.load_seconds},
                                         {"compile_seconds", results.compile_seconds},
                                         {"call_seconds", results.call_seconds},
                                         {"unfused_seconds", results.unfused_seconds},
                                         {"speedup", results.speedup},
                                         {"predicted_speedups", predicted},
                                         {"kernels", kernels},
                                         {"quantized", quantized}};
  fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace

void add_bench(CLI::App& program) {
  Command command(program, "bench", "Time the compile, a call and each kernel, beside running op by op");
  const auto options = std::make_shared<BenchOptions>();
  options->source.add_to(command);
  options->call.add_to(command);
  options->random.add_to(command);
  command.seconds("--seconds", options->seconds, "How long to time calls for");
  command.flag("--json", options->json, "Print JSON");
  command.action([options] { (options->json ? print_json : print_table)(measure(*options), options->call.backend); });
}

}  // namespace tenfuse::cli
