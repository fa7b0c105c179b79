#include "lower/fixture.h"

#include <cstring>

#include "core/layout.h"
#include "graph/ir.h"
#include "jit/executable.h"
#include "loops/walk.h"
#include "ops/evaluate.h"
#include "tenfuse/check.h"

namespace tenfuse {
namespace {

std::vector<Tensor> copies_of(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> copies;
  for (const Tensor& tensor : tensors) {
    copies.push_back(Tensor::empty(tensor.dtype(), tensor.sizes()));
    copies.back().copy_from(tensor);
  }
  return copies;
}

/// The outputs, and then the inputs as the call leaves them.
template <typename Function>
std::vector<Tensor> results_of(const std::vector<Tensor>& inputs, Function call) {
  const std::vector<Tensor> given = copies_of(inputs);
  std::vector<Tensor> results = call(given);
  results.insert(results.end(), given.begin(), given.end());
  return copies_of(results);
}

bool stores_in_vectors(const Stmt& stmt, const Kernel& kernel) {
  if (const auto* store = as<Store>(stmt)) {
    return store->value->op == Op::constant || std::ranges::count(kernel.buffers, store->buffer) == 0;
  }
  if (const auto* loop = as<For>(stmt); loop && loop->kind == LoopKind::vector) return true;
  bool all = true;
  map_children(stmt, [&](const Stmt& child) {
    all &= stores_in_vectors(child, kernel);
    return child;
  });
  return all;
}

}  // namespace

LoweringTest::Value LoweringTest::input(Sizes sizes, DType dtype, Sizes strides) {
  if (strides.empty()) strides = contiguous_strides(sizes);
  inputs_.push_back({dtype, std::move(sizes), std::move(strides)});
  return builder_.input("x" + std::to_string(inputs_.size()), inputs_.back());
}

LoweringTest::Value LoweringTest::weight(Shape sizes, DType dtype) { return random_tensor(dtype, sizes); }

Tensor LoweringTest::random_tensor(DType dtype, const Shape& sizes) {
  std::vector<double> values(product(to_sizes(sizes)).constant());
  for (double& value : values) {
    value = is_float(dtype) ? std::uniform_real_distribution(-1.0, 1.0)(random_) : random_() % 4;
    if (dtype != DType::int8 && dtype != DType::uint8) continue;
    value = (value == 0 ? 0 : value == 1 ? 255 : random_() % 256) - (dtype == DType::int8 ? 128.0 : 0.0);
  }
  return Tensor::of(dtype, sizes, values);
}

Plan LoweringTest::check(const std::vector<Value>& outputs, const std::vector<std::int64_t>& sizes) {
  const Graph graph = builder_.finish(outputs);
  Graph optimized = graph;
  optimize(optimized, {.exact = true}, quantize);
  const TensorProgram program = ops::program_of(ir_of(optimized), OpTable());
  const auto load = [&](const Target& target, Backend backend, bool fuse) {
    return CompiledGraph(std::make_shared<const jit::Executable>(
        lower(program, {.target = target, .fuse = fuse}), CompileOptions{.backend = backend, .caching = Caching::off}));
  };
  const Target host = Target::host();
  const Target avx2 = Target::named("x86_64-linux-gnu", "x86-64-v3");
  const CompiledGraph native = load(host, Backend::llvm, true);
  std::vector<std::pair<const char*, CompiledGraph>> others = {
      {"7 threads", native},
      {"the interpreter", load(host, Backend::interp, true)},
      {"no fusion", load(host, Backend::llvm, false)},
      {"the AVX-512 schedule", load(Target::named("x86_64-linux-gnu", "x86-64-v4"), Backend::llvm, true)},
      {"the NEON schedule", load(Target::named("aarch64-linux-gnu"), Backend::llvm, true)}};
  if (host.instruction_set != avx2.instruction_set)
    others.emplace_back("the AVX2 schedule", load(avx2, Backend::llvm, true));
  for (const auto& [triple, cpu] : {std::pair("x86_64-linux-gnu", "alderlake"),
                                    {"x86_64-linux-gnu", "znver4"},
                                    {"aarch64-linux-gnu", "cortex-a76"}}) {
    // Only a plan with integer tiles keeps a feature.
    const Target target = Target::named(triple, cpu);
    if (lower(program, {.target = target}).target.features.empty()) break;
    others.emplace_back(cpu, load(target, Backend::llvm, true));
    if (target.instruction_set == InstructionSet::neon)
      others.emplace_back("asmjit", load(Target::named("x86_64-linux-gnu"), Backend::asmjit, true));
  }

  for (const std::int64_t size : sizes) {
    std::vector<Tensor> inputs;
    for (const TensorType& type : inputs_) {
      Shape shape;
      for (const Size& each : type.sizes) shape.push_back(substitute(each, {{n, size}}).constant());
      inputs.push_back(random_tensor(type.dtype, shape));
    }
    const auto expected =
        results_of(inputs, [&](const auto& given) { return run_reference(graph, given, {.quantize = quantize}); });
    const auto actual = results_of(inputs, [&](const auto& given) { return native(given, 1); });
    for (std::size_t k = 0; k < expected.size(); ++k) {
      EXPECT_EQ(compare(actual[k], expected[k]).mismatch, "") << "result " << k << " with n = " << size;
    }
    for (const auto& [name, other] : others) {
      const auto again = results_of(inputs, [&, &other = other](const auto& given) { return other(given, 7); });
      for (std::size_t k = 0; k < actual.size(); ++k) {
        EXPECT_EQ(std::memcmp(again[k].data(), actual[k].data(), actual[k].span_bytes()), 0)
            << "result " << k << " from " << name << " with n = " << size;
      }
    }
  }
  return lower(program, {.target = avx2});
}

int LoweringTest::count(const Plan& plan, Op op) {
  int total = 0;
  for (const Launch& step : launches_in(plan.steps)) {
    for_each_expr(plan.kernels[step.kernel].body, [&](const Expr& expr) { total += expr->op == op ? 1 : 0; });
  }
  return total;
}

bool LoweringTest::is_vectorised(const Plan& plan) {
  return std::ranges::all_of(launches_in(plan.steps), [&](const Launch& step) {
    return stores_in_vectors(plan.kernels[step.kernel].body, plan.kernels[step.kernel]);
  });
}

}  // namespace tenfuse
