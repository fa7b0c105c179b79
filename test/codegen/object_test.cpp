// Graphs as object files, used from C and C++.

#include <fmt/core.h>

#include <cmath>

#include "codegen/harness.h"
#include "jit/graphs.h"
#include "tenfuse/aot.h"
#include "tenfuse/check.h"
#include "tenfuse/io.h"

namespace tenfuse::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kExample = SOURCE_DIRECTORY "/examples/classify";

/// `gelu(linear(x))` with weights, and then a softmax.
Graph layer_graph(const Size& rows) {
  const auto wavy = [](const Shape& sizes) {
    Tensor tensor = counting(sizes);
    for (std::int64_t k = 0; k < tensor.numel(); ++k) tensor.data_as<float>()[k] = std::sin(static_cast<float>(k)) / 4;
    return tensor;
  };
  GraphBuilder b;
  const auto y = b.op("aten::linear",
                      {b.input("x", floats({rows, 70})), b.weight("w", wavy({50, 70})), b.weight("b", wavy({50}))});
  return b.finish({b.op("aten::softmax", {b.op("aten::gelu", {y}), -1})});
}

/// Layers of int8, of int4 and of whole bytes. Every other output has weights of one size, which with equal inputs make
/// the largest sums.
Graph quantized_layers() {
  const Shape sizes{150, 192};
  std::vector<double> reals(sizes[0] * sizes[1]);
  std::vector<double> bytes(reals.size());
  for (std::size_t k = 0; k < reals.size(); ++k) {
    const std::size_t output = k / sizes[1];
    reals[k] = output % 2 == 0 ? std::sin(static_cast<double>(k * k)) : output % 4 == 1 ? 1 : -1;
    bytes[k] = std::floor(reals[k] * 127.5);
  }
  GraphBuilder b;
  const auto x = b.input("x", floats({Size::symbol("rows"), sizes[1]}));
  std::vector<GraphBuilder::Value> parts;
  for (const int bits : {8, 4}) {
    const auto blocks = b.op("tenfuse::to_blocks", {Tensor::of(DType::float32, sizes, reals), bits}, 3);
    const auto weight = b.op("tenfuse::from_blocks", {blocks[0], blocks[1], blocks[2], bits,
                                                      b.list({sizes[0], sizes[1]}), DType::float32, "w"});
    parts.push_back(b.op("aten::linear", {x, weight}));
  }
  for (const DType dtype : {DType::int8, DType::uint8}) {
    const auto weight = b.op("aten::t", {Tensor::of(DType::int8, sizes, bytes)});
    parts.push_back(b.op("aten::to", {b.op("aten::_int_mm", {b.op("aten::to", {x, dtype}), weight}), DType::float32}));
  }
  return b.finish({b.op("aten::cat", {b.list(parts), 1})});
}

class Object : public testing::TestWithParam<Target> {
 protected:
  std::string add(const Graph& graph, const std::string& name) {
    compile_object(graph, name, target).save(scratch.path(name + ".o"));
    return scratch.path(name + ".o");
  }
  std::string run(const std::string& source, const std::string& objects) {
    return shell(link_program(target, scratch,
                              fmt::format("-pthread -I {} {} {}", kExample, scratch.write("main.c", source), objects)));
  }

  Target target = GetParam();
  Scratch scratch;
};

INSTANTIATE_TEST_SUITE_P(Targets, Object, testing::ValuesIn(runnable_targets()), target_label);

TEST_P(Object, GivesTheJitsBitsOnAnyThreads) {
  const Graph graph = layer_graph(Size::symbol("rows"));
  const std::string printed = run(R"(
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "layer.h"
#include "pthread_for.h"
static float x[101 * 70], alone[101 * 50], shared[101 * 50];
static int loops;
static void counted_for(void* pool, int count, void (*task)(void*, int), void* closure) {
  ++*(int*)pool;
  pthread_for(NULL, count, task, closure);
}
int main(void) {
  const int64_t rows = 101;
  const tenfuse_threads threads = {counted_for, &loops, 3};
  void* workspace;
  if (posix_memalign(&workspace, 64, layer_workspace_bytes(&rows))) return 1;
  for (int k = 0; k < 101 * 70; ++k) x[k] = (float)(k % 17) - 8;
  if (layer_run(x, alone, rows, workspace, NULL) || layer_run(x, shared, rows, workspace, &threads)) return 2;
  if (loops == 0 || memcmp(alone, shared, sizeof alone) != 0) return 3;
  fwrite(alone, sizeof alone, 1, stdout);
  return 0;
}
)",
                                  add(graph, "layer"));
  const Tensor x = counting({101, 70});
  for (int k = 0; k < 101 * 70; ++k) x.data_as<float>()[k] = static_cast<float>(k % 17) - 8;
  const Tensor expected = compile(graph, kUncached)({x})[0];
  EXPECT_TRUE(printed == std::string(expected.data_as<char>(), expected.span_bytes()));
}

TEST_P(Object, IntegerTilesGiveTheDefinitionsBitsInAnyBatch) {
  const Graph graph = quantized_layers();
  const std::string printed = run(R"(
#include <stdio.h>
#include <string.h>
#include "layers.h"
static float x[13 * 192], all[13 * 600], one[600];
static char workspace[1 << 20] __attribute__((aligned(64)));
int main(void) {
  for (int k = 0; k < 13 * 192; ++k) x[k] = (float)(k < 192 ? -128 : k < 384 ? 127 : k < 576 ? -1 : k * k % 251 - 125);
  if (layers_run(x, all, 13, workspace, NULL)) return 1;
  for (int row = 0; row < 13; ++row) {
    if (layers_run(x + row * 192, one, 1, workspace, NULL) || memcmp(one, all + row * 600, sizeof one) != 0) return 2;
  }
  fwrite(all, sizeof all, 1, stdout);
  return 0;
}
)",
                                  add(graph, "layers"));
  const Tensor x = counting({13, 192});
  for (int k = 0; k < 13 * 192; ++k)
    x.data_as<float>()[k] = static_cast<float>(k < 192 ? -128 : k < 384 ? 127 : k < 576 ? -1 : k * k % 251 - 125);
  static const Tensor expected = run_reference(graph, {x})[0];
  EXPECT_TRUE(printed == std::string(expected.data_as<char>(), expected.span_bytes()));
}

TEST(Targets, IntegerTilesUseEachProcessorsInstruction) {
  for (const auto& [triple, cpu, instruction] : {std::tuple("x86_64-linux-gnu", "x86-64-v3", "vpmaddubsw\t%ymm"),
                                                 {"x86_64-linux-gnu", "x86-64-v4", "vpmaddubsw\t%zmm"},
                                                 {"x86_64-linux-gnu", "alderlake", "{vex}\tvpdpbusd\t%ymm"},
                                                 {"x86_64-linux-gnu", "cascadelake", "\tvpdpbusd\t%zmm"},
                                                 {"aarch64-linux-gnu", "generic", "smlal"},
                                                 {"aarch64-linux-gnu", "cortex-a76", "sdot"}}) {
    const std::string code = show(quantized_layers(), ShowStage::assembly, {}, Target::named(triple, cpu));
    EXPECT_NE(code.find(instruction), std::string::npos) << cpu;
  }
}

TEST_P(Object, TwoModelsLinkTogetherAndNameTheirFailures) {
  const std::string objects =
      add(lookup_graph(Size::symbol("n", 1, 5)), "lookup") + " " + add(affine_graph(floats({2})), "affine");
  const std::string printed = run(R"(
#include <stdio.h>
#include "affine.h"
#include "lookup.h"
static char workspace[4096] __attribute__((aligned(64)));
int main(void) {
  const float table[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  const int64_t rows[2] = {3, 4};
  float row[4], y[AFFINE_OUTPUT_0_ELEMENTS];
  if (lookup_run(table, rows, row, 1, workspace, NULL) || affine_run(row, y, NULL, NULL)) return 1;
  printf("%g %g\n", y[0], y[1]);
  if (lookup_run(table, rows, row, 0, workspace, NULL) != LOOKUP_BAD_SIZES) return 2;
  if (lookup_run(table, rows, row, 5, workspace, NULL) != LOOKUP_BAD_SIZES) return 3;
  if (lookup_call(NULL, NULL, workspace, NULL) != LOOKUP_BAD_SIZES) return 4;
  if (affine_call(NULL, NULL, NULL, NULL) != AFFINE_BAD_ARGUMENT) return 5;
  puts(lookup_status_message(lookup_run(table, rows, row, 2, workspace, NULL)));
  return 0;
}
)",
                                  objects);
  EXPECT_THAT(printed, testing::StartsWith("13 15\naten::index_select"));
}

TEST_P(Object, TheExampleClassifies) {
  const std::string object = add(load_graph(std::string(kExample) + "/strokes.pt2"), "strokes");
  EXPECT_THAT(shell(link_program(target, scratch, fmt::format("-pthread {}/classify.c {}", kExample, object))),
              HasSubstr("20 of 20 right"));
}

TEST_P(Object, CompilingTwiceGivesTheSameBytes) {
  const ObjectFile first = compile_object(layer_graph(9), "layer", target);
  const ObjectFile second = compile_object(layer_graph(9), "layer", target);
  EXPECT_TRUE(first.object == second.object);
  EXPECT_EQ(first.header, second.header);
}

TEST(Assembly, AMatmulsInnerLoopIsFmasWithNoSpill) {
  GraphBuilder b;
  const Graph graph =
      b.finish({b.op("aten::linear", {b.input("x", floats({96, 128})), b.weight("w", counting({192, 128}))})});
  for (const Target& target : {Target::named("x86_64-linux-gnu"), Target::named("x86_64-linux-gnu", "x86-64-v4"),
                               Target::named("aarch64-linux-gnu")}) {
    std::istringstream assembly(show(graph, ShowStage::assembly, {}, target));
    int most_fmas = 0;
    int fmas = 0;
    std::string loop;
    for (std::string line; std::getline(assembly, line);) {
      if (line.starts_with(".LBB")) std::tie(fmas, loop) = std::pair(0, "");
      loop += line + "\n";
      if (line.starts_with("\tvfmadd") || (line.starts_with("\tfmla") && line.find(".4s") != std::string::npos)) ++fmas;
      if (fmas == 0 || !(line.starts_with("\tjne") || line.starts_with("\tb.ne"))) continue;
      EXPECT_THAT(loop, Not(testing::ContainsRegex("%rsp|\\[sp|\\[x29")));
      most_fmas = std::max(most_fmas, std::exchange(fmas, 0));
    }
    EXPECT_GE(most_fmas, 12) << target.triple << " " << target.cpu;
  }
}

TEST(Header, AwkwardNamesStayText) {
  GraphBuilder b;
  GraphBuilder::Value sum = 1;
  for (const char* name :
       {"x.1", "x", "X", "class", "0", "workspace", "output_0", "a*/b/*", "size_t", "linux", "NULL", "\xc3\xa9"}) {
    sum = b.op("aten::add", {b.input(name, floats({Size::symbol("restrict")})), sum});
  }
  const Scratch scratch;
  compile_object(b.finish({sum}), "model").save(scratch.path("model.o"));
  EXPECT_THAT(scratch.read("model.h"), HasSubstr("model_run(const float* x,"));
  const std::string source = scratch.write(
      "main.c", "#include \"model.h\"\n#include \"model.h\"\nint main(void) { return !model_cpu_supported(); }\n");
  for (const char* compiler : {"cc -std=c99", "cc -std=gnu11", "c++ -std=c++20 -x c++"}) {
    shell(fmt::format("{} -pedantic -Wall -Wextra -Werror {} -x none {} -o {}", compiler, source,
                      scratch.path("model.o"), scratch.path("program")));
  }
}

TEST(ObjectErrors, BadNamesAndTargetsAreRefused) {
  const Graph graph = affine_graph(floats({2}));
  for (const char* name : {"", "2d", "my-model"}) {
    EXPECT_THAT([&] { compile_object(graph, name); }, FailsWith("must be a C identifier"));
  }
  for (const char* triple : {"x86_64-plan10", "x86_64-linux-gnux32", "aarch64", "riscv64-linux-gnu"}) {
    EXPECT_THAT([&] { compile_object(graph, "m", Target::named(triple)); }, FailsWith("unknown target"));
  }
  EXPECT_THAT([&] { compile_object(graph, "m", Target::named("aarch64-linux-gnu", "z80")); },
              FailsWith("unknown CPU 'z80'"));
}

TEST(Targets, AnyOfLlvmsProcessorsWithAvx2HasItsLevel) {
  for (const char* cpu : {"haswell", "znver1", "alderlake", "raptorlake", "knl"})
    EXPECT_EQ(Target::named("x86_64-linux-gnu", cpu).lanes(), 8) << cpu;
  for (const char* cpu : {"znver4", "graniterapids"})
    EXPECT_EQ(Target::named("x86_64-linux-gnu", cpu).lanes(), 16) << cpu;
  for (const char* cpu : {"nehalem", "z80"})
    EXPECT_THAT([&] { Target::named("x86_64-linux-gnu", cpu); }, FailsWith("unknown CPU"));
}

#if defined(__x86_64__)
TEST(Targets, AnObjectAsksForTheFeaturesThatItUses) {
  const Scratch scratch;
  const std::string main =
      scratch.write("main.c", "int model_cpu_supported(void);\nint main(void) { return model_cpu_supported(); }\n");
  const Target target = Target::named("x86_64-linux-gnu", "alderlake");
  for (const bool has_bytes : {false, true}) {
    const Graph graph = has_bytes ? quantized_layers() : affine_graph(floats({2}));
    const std::string object = scratch.write("model.o", compile_object(graph, "model", target).object);
    const std::string program = link_program(target, scratch, main + " " + object);
    EXPECT_EQ(shell("qemu-x86_64 -cpu Haswell " + program + " 2>/dev/null; echo $?"), has_bytes ? "0\n" : "1\n");
  }
}
#endif

TEST(ObjectErrors, AFailedSaveLeavesEarlierFiles) {
  const Scratch scratch;
  const ObjectFile file = compile_object(affine_graph(floats({2})), "model");
  scratch.write("model.o", "earlier");
  std::filesystem::create_directory(scratch.path("model.h"));
  EXPECT_THAT([&] { file.save(scratch.path("model.o")); }, FailsWith("model.h"));
  EXPECT_EQ(scratch.read("model.o"), "earlier");
  std::filesystem::create_directory(scratch.path("folder"));
  EXPECT_THAT([&] { file.save(scratch.path("folder")); }, FailsWith("expected a file's name"));
  EXPECT_THAT([&] { file.save(scratch.path("other.h")); }, FailsWith("expected a file's name"));
  EXPECT_THAT([&] { file.save(scratch.path("missing/model.o")); }, FailsWith("missing/model.o"));
}

}  // namespace
}  // namespace tenfuse::test
