// Objects with several entry points and levels, weights in a file, and what each system expects of them.

#include <fmt/core.h>

#include "codegen/harness.h"
#include "jit/graphs.h"

namespace tenfuse::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr std::int64_t kWidth = 256;

/// A layer of bytes, whose code differs with each level and each feature. `write` adds its result to `total`, which
/// starts at 0, 1, 2 and so on. `read` returns that plus its result, for any rows.
Models byte_layers(int seed = 0) {
  Models models;
  for (const bool writes : {false, true}) {
    std::vector<double> bytes(kWidth * kWidth * 4);
    for (int k = 0; k < std::ssize(bytes); ++k) bytes[k] = (k / 7 + seed) % 5 - 2;
    GraphBuilder b;
    const auto x =
        b.input("x", TensorType::contiguous(DType::int8, {writes ? 1 : Size::symbol("rows", 1, 9), 4 * kWidth}));
    const auto total = b.input("total", floats({1, kWidth}));
    const auto weight = b.op("aten::t", {b.weight("w", Tensor::of(DType::int8, {kWidth, 4 * kWidth}, bytes))});
    const auto y = b.op("aten::to", {b.op("aten::_int_mm", {x, weight}), DType::float32});
    Model& model = models[writes ? "write" : "read"];
    model.graph = b.finish({b.op(writes ? "aten::add_" : "aten::add", {total, y})});
    model.state = {{"total", counting({1, kWidth})}};
    model.output_names = {"sums"};
  }
  return models;
}

constexpr const char* kByteLayersProgram = R"(
#include <stdio.h>
#include <string.h>
#include "model.h"
#define ALIGNED __attribute__((aligned(64)))
static char state[MODEL_STATE_BYTES] ALIGNED, fork_of_state[MODEL_STATE_BYTES] ALIGNED;
static char workspace[MODEL_MAX_WORKSPACE_BYTES + 1] ALIGNED;
static int8_t x[MODEL_READ_X_MAX_ELEMENTS];
static float sums[MODEL_READ_SUMS_MAX_ELEMENTS];
int main(void) {
  const int64_t rows = MODEL_READ_ROWS_MAX;
  int status;
  memset(x, 1, sizeof x);
  if (model_init_state(state) || model_read_buffer_bytes(&rows, 1) != sizeof sums) return 1;
  if (model_read_workspace_bytes(&rows) > MODEL_READ_MAX_WORKSPACE_BYTES) return 2;
  memcpy(fork_of_state, state, model_state_bytes());
  status = model_write_run(state, x, sums, workspace, NULL);
  if (status != MODEL_OK) return !printf("%s %d", model_status_message(status), model_cpu_supported());
  if (model_read_run(state + 4, x, sums, rows, workspace, NULL) != MODEL_BAD_ARGUMENT) return 3;
  if (model_read_run(state, x, sums, rows, workspace, NULL)) return 4;
  printf("%s %g", model_cpu_level(), sums[7 * 256 + 9]);
  if (model_read_run(fork_of_state, x, sums, rows, workspace, NULL)) return 5;
  printf(" %g", sums[7 * 256 + 9]);
  return 0;
}
)";

/// What that prints after the level.
std::string expected_sums() {
  int sum = 0;
  for (int k = 9 * 4 * kWidth; k < 10 * 4 * kWidth; ++k) sum += k / 7 % 5 - 2;
  EXPECT_NE(sum, 0);
  return fmt::format(" {} {}", 9 + 2 * sum, 9 + sum);
}

class Shipping : public testing::Test {
 protected:
  /// Returns the program's path.
  std::string build(const std::string& triple, const std::string& cpus) {
    const ObjectOptions options{.targets = targets_named(triple, cpus)};
    save_object(object, byte_layers(), options);
    link_program(options.targets[0], scratch, scratch.write("main.c", kByteLayersProgram) + " " + object);
    return scratch.path("program");
  }
  static std::string emulated(const std::string& machine, const std::string& program) {
    return shell(fmt::format("(qemu-{} {} 2>/dev/null)", machine, program));
  }
  std::string inspect(const std::string& tool) const { return shell(LLVM_TOOLS "/llvm-" + tool + " " + object); }

  Scratch scratch;
  std::string object = scratch.path("model.o");
};

TEST_F(Shipping, EachX86ProcessorGetsItsLevelOrAStatusAndAllShareTheWeights) {
  const std::string program = build("x86_64-linux-gnu", "x86-64-v3,alderlake,x86-64-v4,cascadelake,znver4");
  EXPECT_THAT(scratch.read("model.h"), HasSubstr("(cascadelake, x86-64-v4, alderlake, x86-64-v3)"));
  EXPECT_THAT(inspect("size -A"), ContainsRegex("\\.rodata +26[2-4][0-9]{3} "));
  EXPECT_EQ(emulated("x86_64 -cpu Haswell", program), "x86-64-v3" + expected_sums());
  EXPECT_EQ(emulated("x86_64 -cpu core2duo", program),
            "this processor lacks instructions that the model was compiled for 0");
  const Target host = Target::host();
  if (host.instruction_set == InstructionSet::neon) return;
  const std::array<std::array<std::string, 2>, 2> best{{{"x86-64-v3", "alderlake"}, {"x86-64-v4", "cascadelake"}}};
  EXPECT_EQ(shell(program), best[host.lanes() == 16][host.features.size()] + expected_sums());
}

TEST_F(Shipping, AnAArch64ObjectAsksForTheDotProduct) {
  std::string program = build("aarch64-linux-gnu", "generic,cortex-a76");
  EXPECT_EQ(emulated("aarch64 -cpu cortex-a53", program), "generic" + expected_sums());
  EXPECT_EQ(emulated("aarch64 -cpu max", program), "cortex-a76" + expected_sums());
  program = build("aarch64-linux-gnu", "cortex-a76");
  EXPECT_THAT(emulated("aarch64 -cpu cortex-a53", program), HasSubstr("this processor lacks"));
}

TEST_F(Shipping, NativeIsThisMachinesLevel) {
  const Target native = Target::named("", "native");
  EXPECT_EQ(std::pair(native.lanes(), native.features), std::pair(Target::host().lanes(), Target::host().features));
  const char* other = native.instruction_set == InstructionSet::neon ? "x86_64-linux-gnu" : "aarch64-linux-gnu";
  EXPECT_THAT([&] { Target::named(other, "native"); }, FailsWith("this machine's CPU is not one for"));
}

TEST_F(Shipping, OnlyItsOwnWeightsFileIsAccepted) {
  save_object(object, byte_layers(1), {.weights = scratch.path("other")});
  save_object(object, byte_layers(), {.weights = scratch.path("own")});
  const std::string own = scratch.read("own");
  EXPECT_EQ(own.size(), 64 + kWidth * sizeof(float) + kWidth * kWidth * 4);
  EXPECT_LT(scratch.read("model.o").size(), own.size() / 4);
  scratch.write("newer", std::string(own).replace(8, 1, "\2"));
  scratch.write("short", own.substr(0, own.size() - 1));
  const std::string program = link_program(Target::named(""), scratch, object + " " + scratch.write("main.c", R"(
#include <stdio.h>
#include <string.h>
#include "model.h"
#define ALIGNED __attribute__((aligned(64)))
static char weights[MODEL_WEIGHTS_BYTES] ALIGNED, state[MODEL_STATE_BYTES] ALIGNED, workspace[1 << 16] ALIGNED;
static int8_t x[MODEL_WRITE_X_ELEMENTS];
static float sums[MODEL_WRITE_SUMS_ELEMENTS];
int main(int argc, char** argv) {
  const size_t bytes = fread(weights, 1, sizeof weights, fopen(argv[argc - 1], "rb"));
  if (model_write_run(NULL, state, x, sums, workspace, NULL) != MODEL_BAD_WEIGHTS) return 1;
  printf("%d ", model_check_weights(weights, bytes));
  printf("%d ", model_init_state(weights, state));
  printf("%d ", model_write_run(weights, state, x, sums, workspace, NULL));
  return !printf("%g", sums[9]);
}
)"));
  EXPECT_EQ(shell(program + " " + scratch.path("own")), "0 0 0 9");
  EXPECT_EQ(shell(program + " " + scratch.path("other")), "4 4 4 0");
  EXPECT_EQ(shell(program + " " + scratch.path("newer")), "4 4 4 0");
  EXPECT_THAT(shell(program + " " + scratch.path("short")), testing::StartsWith("4 "));
}

TEST_F(Shipping, AFailureLeavesNoFileAndReplacesNone) {
  const std::string theirs = scratch.write("model.safetensors", "the user's own");
  EXPECT_THAT([&] { save_object(object, byte_layers(), {.weights = theirs}); }, FailsWith("tenfuse did not write"));
  EXPECT_THAT([&] { save_object(object, byte_layers(), {.weights = scratch.path("./model.h")}); },
              FailsWith("would replace the object or its header"));
  EXPECT_THAT([&] { save_object(object, byte_layers(), {.weights = scratch.path("absent/w")}); },
              FailsWith("absent/w"));
  const std::string library = scratch.path("model.so");
  EXPECT_THAT([&] { save_object(library, byte_layers(), {.linker = "no-such-ld"}); }, FailsWith("linker 'no-such-ld'"));
  EXPECT_THAT([&] { save_object(library, byte_layers(), {.linker = "false"}); }, FailsWith("false' failed"));
  EXPECT_THAT([&] { save_object(library, byte_layers(), {.targets = {Target::named("arm64-apple-macos")}}); },
              FailsWith("a .so is not for"));
  EXPECT_THAT(scratch.names(), testing::ElementsAre("model.safetensors"));
  EXPECT_EQ(scratch.read("model.safetensors"), "the user's own");
}

TEST_F(Shipping, EveryFormatHoldsTheWeightsAndUnwindTables) {
  for (const char* triple : {"x86_64-linux-gnu", "aarch64-linux-android", "x86_64-apple-macos", "arm64-apple-macos",
                             "x86_64-windows-msvc", "aarch64-windows-msvc"}) {
    SCOPED_TRACE(triple);
    const std::vector<Target> targets = targets_named(triple, triple[0] == 'x' ? "" : "cortex-a76");
    save_object(object, byte_layers(), {.targets = targets, .weights = scratch.path("weights")});
    save_object(object, byte_layers(), {.targets = targets});
    EXPECT_NE(scratch.read("model.o").find(scratch.read("weights")), std::string::npos);
    EXPECT_EQ(inspect("nm -u"), "");
    EXPECT_THAT(inspect("objdump -h"), ContainsRegex("eh_frame|compact_unwind|pdata"));
    EXPECT_THAT(inspect("objdump -d --no-leading-addr"),
                AllOf(HasSubstr("model_read_run"), Not(ContainsRegex("[\t ][xw]18"))));
  }
}

TEST_F(Shipping, ObjectsAreMarkedForControlFlowProtection) {
  save_object(object, byte_layers(), {.targets = {Target::named("x86_64-linux-gnu")}});
  EXPECT_THAT(inspect("readelf -n"), HasSubstr("IBT, SHSTK"));
  EXPECT_THAT(inspect("objdump -d --no-show-raw-insn"), ContainsRegex("kernel[0-9]+>:\n[ 0-9a-f]+:[ \t]+endbr64"));
  save_object(object, byte_layers(), {.targets = {Target::named("aarch64-linux-gnu")}});
  EXPECT_THAT(inspect("readelf -n"), HasSubstr("BTI, PAC"));
  const std::string start = scratch.write("start.c", R"(
#include "model.h"
static char state[MODEL_STATE_BYTES] __attribute__((aligned(64))), workspace[1 << 16] __attribute__((aligned(64)));
static int8_t x[1024];
static float y[256];
void _start(void) {
  register long status __asm__("x0") = model_init_state(state) || model_write_run(state, x, y, workspace, 0) || y[9] != 9;
  __asm__ volatile("mov x8, 93; svc 0" : : "r"(status));
}
)");
  shell(
      fmt::format("aarch64-linux-gnu-gcc -O1 -mbranch-protection=standard -nostdlib -static "
                  "-Wl,-z,force-bti,--fatal-warnings {} {} -o {}",
                  start, object, scratch.path("program")));
  EXPECT_EQ(emulated("aarch64 -cpu max", scratch.path("program")), "");
}

TEST_F(Shipping, ALargeFrameOnWindowsIsProbedFirst) {
  GraphBuilder b;
  std::vector<GraphBuilder::Value> parts;
  for (int k = 0; k < 600; ++k) parts.push_back(b.input(fmt::format("x{}", k), floats({2})));
  const Graph graph = b.finish({b.op("aten::cat", {b.list(parts), 0})});
  for (const char* triple : {"x86_64-windows-msvc", "aarch64-windows-msvc"}) {
    compile_object(graph, "model", Target::named(triple)).save(object);
    EXPECT_EQ(inspect("nm -u"), "");
    EXPECT_THAT(inspect("objdump -dr --disassemble-symbols=model_run"), HasSubstr("__chkstk")) << triple;
  }
}

}  // namespace
}  // namespace tenfuse::test
