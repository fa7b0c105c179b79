#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "loops/print.h"
#include "loops/simplify.h"
#include "nest/random_nest.h"
#include "tenfuse/compiled_nest.h"

namespace tenfuse::test {
namespace {

/// What one try of a primitive may draw on.
struct Draw {
  LoopNest& nest;
  Random& random;
  /// The stages, and the buffers that primitives have made.
  std::vector<Buffer>& buffers;

  Loop loop() const { return nest.loops().empty() ? Loop{"none"} : random.one_of(nest.loops()); }
  Buffer buffer() const { return random.one_of(buffers); }
  std::int64_t factor() const { return random.one_of({1, 2, 3, 4, 4, 8, 8, 16}); }
  Remainder remainder() const { return random.one_of({Remainder::tail, Remainder::mask}); }

  /// Up to `count` loops that follow each other around one store.
  std::vector<Loop> nested(std::int64_t count, const Buffer& written) const {
    const std::vector<Loop> loops = nest.loops_of(written);
    count = std::min(count, std::ssize(loops));
    const auto first = loops.begin() + random.between(0, std::ssize(loops) - count);
    return count == 0 ? std::vector{loop()} : std::vector(first, first + count);
  }

  void make_buffer(Buffer (LoopNest::*primitive)(const Buffer&, const Loop&), bool in_own_loops) const {
    const Buffer target = buffer();
    const Loop place = in_own_loops ? nested(1, target).front() : loop();
    buffers.push_back((nest.*primitive)(target, place));
  }
};

using Primitive = void (*)(const Draw&);

const std::vector<std::pair<std::string, Primitive>> kPrimitives = {
    {"split",
     [](const Draw& d) { std::apply(&LoopNest::split, std::tuple{&d.nest, d.loop(), d.factor(), d.remainder()}); }},
    {"tile",
     [](const Draw& d) {
       const std::vector<Loop> loops = d.nested(2, d.buffer());
       std::apply(&LoopNest::tile,
                  std::tuple{&d.nest, loops.front(), loops.back(), d.factor(), d.factor(), d.remainder()});
     }},
    {"reorder",
     [](const Draw& d) {
       std::vector<Loop> loops = d.nested(4, d.buffer());
       d.random.shuffle(loops);
       if (loops.size() > 2 && d.random.percent(50)) loops.pop_back();
       d.nest.reorder(loops);
     }},
    {"flatten", [](const Draw& d) { d.nest.flatten(d.nested(2, d.buffer())); }},
    {"fuse",
     [](const Draw& d) {
       const std::vector<Loop> first = d.nest.loops_of(d.buffer());
       const std::vector<Loop> second = d.nest.loops_of(d.buffer());
       const auto [a, b] = std::ranges::mismatch(first, second);
       const Loop one = a != first.end() ? *a : d.loop();
       d.nest.fuse(one, b != second.end() ? *b : d.loop());
     }},
    {"distribute", [](const Draw& d) { d.nest.distribute(d.loop()); }},
    {"slice_head", [](const Draw& d) { std::apply(&LoopNest::slice_head, std::tuple{&d.nest, d.loop(), d.factor()}); }},
    {"slice_tail", [](const Draw& d) { std::apply(&LoopNest::slice_tail, std::tuple{&d.nest, d.loop(), d.factor()}); }},
    {"normalize", [](const Draw& d) { d.nest.normalize(d.loop()); }},
    {"unroll", [](const Draw& d) { d.nest.unroll(d.loop()); }},
    {"vectorize", [](const Draw& d) { d.nest.vectorize(d.loop()); }},
    {"vectorize by",
     [](const Draw& d) {
       const Loop loop = d.loop();
       d.nest.vectorize(loop, d.factor());
     }},
    {"parallelize", [](const Draw& d) { d.nest.parallelize(d.loop()); }},
    {"compute_inline", [](const Draw& d) { d.nest.compute_inline(d.buffer()); }},
    {"compute_at", [](const Draw& d) { d.make_buffer(&LoopNest::compute_at, false); }},
    {"rfactor",
     [](const Draw& d) {
       if (is_float(d.buffers.front().dtype())) throw Error("it would round differently");
       for (const Buffer& buffer : std::vector(d.buffers)) {
         if (buffer->definition && buffer->definition->is<Reduction>())
           return d.buffers.push_back(d.nest.rfactor(buffer, d.nested(1, buffer).front()));
       }
       throw Error("there is no reduction");
     }},
    {"cache_reads", [](const Draw& d) { d.make_buffer(&LoopNest::cache_reads, false); }},
    {"cache_writes", [](const Draw& d) { d.make_buffer(&LoopNest::cache_writes, true); }},
    {"keep_in_registers", [](const Draw& d) { d.make_buffer(&LoopNest::keep_in_registers, true); }},
    {"shrink", [](const Draw& d) { d.buffers.push_back(d.nest.shrink(d.buffer())); }},
    {"remove_dead_stores", [](const Draw& d) { d.nest.remove_dead_stores(); }},
};

void expect_same_bits(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, const char* way) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t k = 0; k < actual.size(); ++k) EXPECT_EQ(bit_difference(actual[k], expected[k]), "") << way;
}

/// Tries primitives at random, and returns the names of those that were accepted.
std::vector<std::string> schedule_at_random(LoopNest& nest, const RandomNest& given, Random& random) {
  std::vector<Buffer> buffers = given.stages;
  std::vector<std::string> accepted;
  for (std::int64_t tries = random.between(4, 20); tries > 0 && nest.loops().size() < 24; --tries) {
    // A shrink needs a fuse before it.
    const bool has_fused = !accepted.empty() && accepted.back() == "fuse" && random.percent(70);
    const auto& [name, primitive] = has_fused            ? kPrimitives[kPrimitives.size() - 2]
                                    : random.percent(10) ? kPrimitives[4]
                                                         : random.one_of(kPrimitives);
    const LoopTree* before = &nest.nest();
    try {
      primitive({nest, random, buffers});
      accepted.push_back(name);
    } catch (const Error&) {
      EXPECT_EQ(&nest.nest(), before) << name;
    }
  }
  return accepted;
}

TEST(RandomSchedules, AreRefusedOrKeepEveryBit) {
  const Seeds seeds(200);
  std::map<std::string, std::uint64_t> counts;
  for (std::uint64_t seed = seeds.first; seed < seeds.first + seeds.count && !HasFailure(); ++seed) {
    SCOPED_TRACE("TENFUSE_FUZZ_SEED=" + std::to_string(seed));
    Random random(seed);
    const RandomNest given(random);
    LoopNest nest(given.outputs);
    const std::vector<Tensor> expected = interpret(nest.nest(), nest.nest().closed(), given);
    std::string history;
    for (const std::string& name : schedule_at_random(nest, given, random)) {
      ++counts[name];
      history += name + "; ";
    }
    SCOPED_TRACE(history + "\n" + nest.str());
    EXPECT_NO_THROW({
      expect_same_bits(interpret(nest.nest(), nest.nest().closed(), given), expected, "the interpreter");
      expect_same_bits(interpret(nest.nest(), nest.nest().peeled().closed(), given), expected, "the printed loops");
      for (const Backend backend : {Backend::interp, Backend::llvm, Backend::asmjit}) {
        const CompiledNest compiled(nest, given.inputs, {.backend = backend, .threads = 2, .caching = Caching::off});
        expect_same_bits(compiled(given.tensors), expected, backend == Backend::interp ? "kernels" : "machine code");
      }
    });
  }
  // A library that refused everything would pass the rest.
  for (const auto& [name, primitive] : kPrimitives) EXPECT_GE(counts[name], seeds.count / 150) << name;
}

TEST(RandomSchedules, TheAutomaticOneKeepsEveryBit) {
  const Seeds seeds(150);
  for (std::uint64_t seed = seeds.first; seed < seeds.first + seeds.count && !HasFailure(); ++seed) {
    Random random(seed);
    const RandomNest given(random);
    LoopNest nest(given.outputs);
    SCOPED_TRACE("TENFUSE_FUZZ_SEED=" + std::to_string(seed) + "\n" + nest.str());
    const std::vector<Tensor> expected = interpret(nest.nest(), nest.nest().closed(), given);
    nest.auto_schedule();
    for (const Backend backend : {Backend::interp, Backend::asmjit}) {
      const NestOptions options{.backend = backend, .caching = Caching::off};
      EXPECT_NO_THROW(
          expect_same_bits(CompiledNest(nest, given.inputs, options)(given.tensors), expected, "automatic"));
    }
  }
}

TEST(Simplifier, KeepsValuesAndIsIdempotent) {
  const Seeds seeds(300);
  std::uint64_t changed = 0;
  for (std::uint64_t seed = seeds.first; seed < seeds.first + seeds.count && !HasFailure(); ++seed) {
    Random random(~seed);
    const RandomNest given(random);
    LoopNest nest(given.outputs);
    schedule_at_random(nest, given, random);
    const Stmt before = nest.nest().closed();
    const Stmt after = simplify(before);
    SCOPED_TRACE("TENFUSE_FUZZ_SEED=" + std::to_string(seed) + "\n" + to_string(before));
    expect_same_bits(interpret(nest.nest(), after, given), interpret(nest.nest(), before, given), "simplified");
    EXPECT_EQ(simplify(after), after);
    changed += after != before ? 1 : 0;
  }
  EXPECT_GE(changed, seeds.count / 3);
}

}  // namespace
}  // namespace tenfuse::test
