// Every operation of the loop IR, in every dtype, on every target.

#include <fmt/core.h>

#include "codegen/harness.h"
#include "loops/dot.h"
#include "loops/print.h"

namespace tenfuse::test {
namespace {

/// Every pair of awkward values.
constexpr int kValues = 23;
constexpr int kPairs = kValues * kValues;

using Results = std::vector<std::pair<std::string, Expr>>;

Results every_operation(const Expr& a, const Expr& b) {
  const DType dtype = a.dtype();
  Results results{{"eq", eq(a, b)}, {"ne", ne(a, b)}, {"select", select(eq(a, b), a, b)}};
  const auto add = [&](const Results& more) { results.insert(results.end(), more.begin(), more.end()); };
  for (const DType to : kDTypes) add({{fmt::format("cast to {}", name_of(to)), cast(to, a)}});
  if (!is_float(dtype)) add({{"and", a & b}, {"or", a | b}, {"xor", a ^ b}, {"not", ~a}});
  if (dtype == DType::boolean) return results;
  add({{"add", a + b}, {"sub", a - b}, {"mul", a * b}, {"div", a / b}, {"fma", fma(a, b, a)}, {"neg", -a}});
  add({{"abs", abs(a)}, {"min", min(a, b)}, {"max", max(a, b)}, {"lt", a < b}, {"le", a <= b}});
  add({{"max with 0", max(a, 0)}, {"min from 0", min(0, a)}, {"div by 7", a / 7}, {"negated fma", -fma(a, b, -a)}});
  if (is_float(dtype)) {
    add({{"sqrt", sqrt(a)}, {"floor", floor(a)}, {"ceil", ceil(a)}, {"trunc", trunc(a)}, {"round", round(a)}});
    add({{"mul and add", a * b + a}});
  } else {
    add({{"rem", a % b}, {"shl", a << b}, {"shr", a >> b}});
  }
  for (Op op = Op::dot2; dtype == DType::int32 && is_dot(op); op = static_cast<Op>(static_cast<int>(op) + 1))
    add({{std::string(name_of(op)), dot(op, a, b, dot(op, ~b, a * 37, a))}});
  return results;
}

Results every_math_function(const Expr& a, const Expr& b) {
  Results results;
  for (int k = 0; k <= static_cast<int>(MathFunction::fmod); ++k) {
    const auto function = static_cast<MathFunction>(k);
    results.emplace_back(name_of(function),
                         make_math(function, function >= MathFunction::pow ? std::vector{a, b} : std::vector{a}));
  }
  return results;
}

void add_kernel(PlanBuilder& builder, DType dtype, int lanes, Results (*operations)(const Expr&, const Expr&)) {
  // Whole vectors only: memory_test.cpp has the tails.
  constexpr int kSize = (kPairs + 15) / 16 * 16;
  const Buffer a = builder.input(awkward_values(dtype, kSize));
  const Buffer b = builder.input(awkward_values(dtype, kSize, kValues));
  builder.add(vector_loop(kSize, lanes, [&](const Size& i) {
    std::vector<Stmt> stores;
    for (const auto& [name, value] : operations(a(i), b(i))) {
      const std::string label = fmt::format("{} of {} in {} lanes", name, name_of(dtype), lanes);
      stores.push_back(make_store(builder.output(label, value.dtype(), kSize), {i}, value));
    }
    return make_block(stores);
  }));
}

PlanBuilder all_kernels(const Target& target) {
  PlanBuilder builder(target);
  for (const DType dtype : kDTypes) {
    for (const int lanes : {1, target.lanes()}) add_kernel(builder, dtype, lanes, every_operation);
  }
  for (const DType dtype : {DType::float32, DType::float64})
    add_kernel(builder, dtype, target.lanes(), every_math_function);
  return builder;
}

TEST(Operations, LlvmGivesTheInterpretersBits) { all_kernels(Target::host()).expect_same_bits(Backend::llvm, 0); }

TEST(Operations, ShortVectorsGiveTheInterpretersBits) {
  PlanBuilder builder(Target::host());
  for (const DType dtype : kDTypes) {
    for (const int lanes : {2, 4}) add_kernel(builder, dtype, lanes, every_operation);
  }
  builder.expect_same_bits(Backend::llvm, 0);
}

TEST(Operations, ObjectsGiveTheInterpretersBits) {
  for (const Target& target : runnable_targets()) {
    SCOPED_TRACE(target.cpu);
    all_kernels(target).expect_same_bits_from_object({0});
  }
}

class ObjectFormat : public testing::TestWithParam<std::pair<const char*, const char*>> {};

TEST_P(ObjectFormat, NoOperationNeedsALibrary) {
  const Scratch scratch;
  const PlanBuilder builder = all_kernels(Target::named(GetParam().first, GetParam().second));
  const std::string path = scratch.write("model.o", builder.object().in_memory().object);
  const std::string symbols = shell(LLVM_TOOLS "/llvm-nm " + path);
  EXPECT_THAT(symbols, testing::ContainsRegex(" T _?model_call\n"));
  EXPECT_THAT(symbols, testing::Not(testing::ContainsRegex(" [UDBCd] ")));
}

INSTANTIATE_TEST_SUITE_P(
    Targets, ObjectFormat,
    testing::Values(std::pair("x86_64-linux-gnu", "x86-64-v4"), std::pair("x86_64-linux-gnu", "znver4"),
                    std::pair("x86_64-linux-gnu", "alderlake"), std::pair("x86_64-apple-macos", ""),
                    std::pair("x86_64-windows-msvc", ""), std::pair("arm64-apple-macos", "apple-m1"),
                    std::pair("aarch64-windows-msvc", ""), std::pair("aarch64-none-elf", "cortex-a53")));

}  // namespace
}  // namespace tenfuse::test
