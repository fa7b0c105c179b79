// Tails, strides, gathers and locals.

#include <fmt/core.h>

#include "codegen/harness.h"
#include "codegen/native.h"

namespace tenfuse::test {
namespace {

constexpr int kMaxN = 35;
const std::vector<std::int64_t> kCounts{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, kMaxN};

void add_patterns(PlanBuilder& builder, DType dtype, const Size& count, int lanes) {
  constexpr int kStride = 7;
  const Buffer x = builder.input(awkward_values(dtype, kMaxN * kStride));
  const Size size = x.sizes()[0];
  const auto output = [&](std::string_view pattern, const Size& elements) {
    return builder.output(fmt::format("{} of {} {}", pattern, count.str(), name_of(dtype)), dtype, elements);
  };
  // Each pattern ends at the last element of `x`.
  builder.add(vector_loop(count, lanes, [&](const Size& i) {
    const Size left = count - 1 - i;
    return make_block({make_store(output("copy", count), {i}, x(size - 1 - left)),
                       make_store(output("reverse", count), {left}, x(size - 1 - i)),
                       make_store(output("stride 2", count), {i}, x(size - 1 - 2 * left)),
                       make_store(output("stride 7", 3 * count), {3 * i + 2}, x(size - 1 - kStride * left)),
                       make_store(output("gather", count), {i}, x(size - 1 - left * left % 11)),
                       make_store(output("scatter", 37), {i * 5 % 37}, x(i))});
  }));
}

/// Where a store narrows its value, a back end may do both in one instruction.
void add_narrowing(PlanBuilder& builder, DType from, DType to, int count, int lanes) {
  const Buffer x = builder.input(awkward_values(from, count));
  const Buffer y = builder.output(fmt::format("{} {} as {}", count, name_of(from), name_of(to)), to, count);
  const Size i = Size::symbol("i", 0, count);
  builder.add(make_for(i, make_store(y, {i}, cast(to, x(i))), LoopKind::vector, lanes));
}

/// A local that is larger than several pages, and one that registers hold.
void add_locals(PlanBuilder& builder, int lanes) {
  constexpr int kLarge = 30'000;
  const Buffer x = builder.input(awkward_values(DType::int32, kMaxN));
  const Buffer large("large", DType::int32, {kLarge});
  const Buffer small("small", DType::int32, {lanes});
  const Size round = Size::symbol("round", 0, builder.n());
  const Stmt fill =
      vector_loop(kLarge, lanes, [&](const Size& i) { return make_store(large, {i}, cast(DType::int32, i)); });
  const Stmt clear = vector_loop(lanes, lanes, [&](const Size& i) { return make_store(small, {i}, x(i)); });
  const Stmt add = vector_loop(lanes, lanes, [&](const Size& i) {
    return make_store(small, {i}, select(x(i) < 3, small(i) + large(round * 800 + i), small(i)));
  });
  const Stmt finish =
      make_store(builder.output("locals", DType::int32, 1), {0}, small(0) + small(1) * small(lanes - 1));
  builder.add(make_allocate(large, make_allocate(small, make_block({fill, clear, make_for(round, add), finish}))));
}

PlanBuilder all_patterns(const Target& target) {
  PlanBuilder builder(target);
  for (const DType dtype : {DType::boolean, DType::float16, DType::float32, DType::int64}) {
    for (const Size& count : {builder.n(), Size(1), Size(6), Size(15)})
      add_patterns(builder, dtype, count, target.lanes());
  }
  add_patterns(builder, DType::float32, builder.n(), 4 * target.lanes());
  add_locals(builder, target.lanes());
  return builder;
}

TEST(Memory, NoAccessStraysOnTheHost) {
  const PlanBuilder builder = all_patterns(Target::host());
  for (const std::int64_t n : kCounts) builder.expect_same_bits(Backend::llvm, n);
}

TEST(Memory, ANarrowedTailWritesOnlyItsOwnBytes) {
  PlanBuilder builder(Target::host());
  const int lanes = Target::host().lanes();
  for (const auto& [from, to] :
       {std::pair(DType::int64, DType::int32), std::pair(DType::int64, DType::int8),
        std::pair(DType::int32, DType::int16), std::pair(DType::int16, DType::uint8),
        std::pair(DType::float32, DType::bfloat16), std::pair(DType::float32, DType::float16)}) {
    for (const int tail : {1, 2, 3}) add_narrowing(builder, from, to, lanes + tail, 2 * lanes);
  }
  builder.expect_same_bits(Backend::llvm, 0);
}

TEST(Memory, AArch64GivesTheInterpretersBits) {
  all_patterns(Target::named("aarch64-linux-gnu")).expect_same_bits_from_object(kCounts);
}

TEST(Memory, TailsAndLargeLocalsNeedNoLibrary) {
  const Scratch scratch;
  for (const Target& target : {Target::named("x86_64-linux-gnu", "x86-64-v4"), Target::named("x86_64-windows-msvc"),
                               Target::named("aarch64-windows-msvc"), Target::named("arm64-apple-macos")}) {
    PlanBuilder builder(target);
    for (const DType dtype : {DType::boolean, DType::float64}) {
      for (const Size& count : {builder.n(), Size(15)}) add_patterns(builder, dtype, count, target.lanes());
    }
    add_locals(builder, target.lanes());
    const jit::CompiledObject object = builder.object();
    EXPECT_EQ(shell(LLVM_TOOLS "/llvm-nm -u " + scratch.write("model.o", object.in_memory().object)), "")
        << target.triple;
    EXPECT_THAT(object.stack_bytes(), testing::AllOf(testing::Gt(120'000), testing::Lt(150'000))) << target.triple;
  }
}

}  // namespace
}  // namespace tenfuse::test
