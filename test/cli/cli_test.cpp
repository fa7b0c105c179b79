// Runs the built command as a user would.

#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "io/pt2_archive.h"
#include "io/scratch.h"
#include "tenfuse/io.h"

namespace tenfuse::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr const char* kGraph = R"(graph(%x.1 : Float(2, 3), %y : Float(3)):
  %sum : Tensor = aten::add(%x.1, %y)
  %z : Tensor = aten::relu(%sum)
  return (%z, %sum)
)";

class Cli : public testing::Test {
 protected:
  Cli() {
    scratch.write("g.ir", kGraph);
    give({{"x", x}, {"y", y}});
  }

  /// Returns the exit status.
  int tenfuse(const std::string& arguments) {
    const std::string line = fmt::format("cd '{0}' && XDG_CACHE_HOME='{0}cache' '{1}' >stdout 2>stderr {2}",
                                         scratch.path(""), TENFUSE_COMMAND, arguments);
    const int status = std::system(line.c_str());
    out = scratch.read("stdout");
    err = scratch.read("stderr");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void give(const NamedTensors& tensors) const { save_tensors(scratch.path("in"), tensors); }

  /// The message of a run that must fail and write nothing.
  std::string refusal() {
    EXPECT_EQ(tenfuse("run g.ir --input in --output result"), 1);
    EXPECT_THAT(scratch.names(), Not(Contains("result")));
    return err;
  }

  Scratch scratch;
  Tensor x = Tensor::of(DType::float32, {2, 3}, {1, 2, 3, -4, -5, -6});
  Tensor y = Tensor::of(DType::float32, {3}, {0.5, 6, -4});
  std::string out;
  std::string err;
};

TEST_F(Cli, RunWritesEachOutputOnEveryBackend) {
  for (const std::string backend : {"llvm", "asmjit", "interp", "tiered"}) {
    ASSERT_EQ(tenfuse("run g.ir --input in --threads 2 --backend " + backend + " --output " + backend), 0) << err;
    const NamedTensors outputs = load_tensors(scratch.path(backend));
    ASSERT_EQ(outputs.size(), 2U);
    EXPECT_EQ(outputs.at("output_0").at(2), 0);
    EXPECT_EQ(outputs.at("output_1").at(2), -1);
    EXPECT_EQ(out, "");
  }
}

TEST_F(Cli, SaveWritesAModuleThatEveryCommandReads) {
  scratch.write("h.ir", "graph(%y : Float(3)):\n  %z = aten::neg(%y)\n  return (%z)\n");
  ASSERT_EQ(tenfuse("save g.ir h.ir -o m.tenfuse"), 0) << err;
  ASSERT_EQ(tenfuse("run m.tenfuse --entry h --input in --check --output result"), 0) << err;
  EXPECT_EQ(load_tensors(scratch.path("result")).at("output_0").at(1), -6);
  for (const std::string command : {"opt", "show", "bench --seconds 0.01", "compile -o m.o"})
    EXPECT_EQ(tenfuse(command + " m.tenfuse --entry g"), 0) << err;
  EXPECT_EQ(tenfuse("run m.tenfuse"), 1);
  EXPECT_THAT(err, HasSubstr("(--entry): g, h"));
  EXPECT_EQ(tenfuse("save g.ir ./g.ir -o twice.tenfuse"), 1);
  EXPECT_THAT(scratch.names(), Not(Contains("twice.tenfuse")));
}

TEST_F(Cli, RunSummarisesAndChecks) {
  ASSERT_EQ(tenfuse("run g.ir --input in --check"), 0) << err;
  EXPECT_THAT(out, AllOf(StartsWith("output_0: float32[2, 3] = [1.5, 8, 0, 0, 1, 0]\n"), HasSubstr("check passed")));
}

TEST_F(Cli, RandomInputsFollowTheSeed) {
  const auto summary = [&](const std::string& seed) { return tenfuse("run g.ir --seed " + seed) == 0 ? out : err; };
  EXPECT_EQ(summary("1"), summary("1"));
  EXPECT_NE(summary("1"), summary("2"));
}

TEST_F(Cli, RandomInputsKeepIndicesInRangeAndAvoidNan) {
  scratch.write("g.ir", R"(graph(%table : Float(5, 4), %ids : Long(100)):
    %rows : Tensor = aten::embedding(%table, %ids)
    %logs : Tensor = aten::log(%rows)
    return (%logs))");
  ASSERT_EQ(tenfuse("run g.ir --check"), 0) << err;
  EXPECT_THAT(out, AllOf(HasSubstr("float32[100, 4]"), Not(HasSubstr("NaN"))));
}

TEST_F(Cli, TheInputFileGivesTypesAndScalars) {
  scratch.write("g.ir", "graph(%x.1 : Tensor, %k : float):\n  %z : Tensor = aten::mul(%x.1, %k)\n  return (%z)");
  give({{"x", y}, {"k", Tensor::of(DType::float32, {}, {2})}});
  ASSERT_EQ(tenfuse("run g.ir --input in"), 0) << err;
  EXPECT_EQ(out, "output_0: float32[3] = [1, 12, -8]\n");
  EXPECT_EQ(tenfuse("run g.ir"), 1);
  EXPECT_THAT(err, StartsWith("g.ir:1:"));
}

TEST_F(Cli, AnArchivesBufferStartsFromItsStoredValue) {
  Pt2Archive archive{{node("aten.add_.Tensor", {{"self", tensor("b")}, {"other", tensor("x")}}, "sum"),
                      node("aten.neg.default", {{"self", tensor("b")}}, "y")}};
  scratch.write("net.pt2", zip_of(archive.entries()));
  const Tensor ones = Tensor::of(DType::float32, {2}, {1, 1});
  give({{"x", ones}});
  ASSERT_EQ(tenfuse("run net.pt2 --input in --check"), 0) << err;
  EXPECT_THAT(out, HasSubstr("[-11, -21]"));
  give({{"x", ones}, {"layer.b", ones}});
  ASSERT_EQ(tenfuse("run net.pt2 --input in"), 0) << err;
  EXPECT_THAT(out, HasSubstr("[-2, -2]"));
}

TEST_F(Cli, SizeSetsASymbol) {
  ASSERT_EQ(tenfuse("run g.ir --passes symbolize-shapes=x.0 --size absent=5"), 1);
  const std::size_t begin = err.find('[') + 1;
  const std::string symbol = err.substr(begin, err.find(']') - begin);
  ASSERT_EQ(tenfuse("run g.ir --passes symbolize-shapes=x.0 --size " + symbol + "=5"), 0) << err;
  EXPECT_THAT(out, HasSubstr("float32[5, 3]"));
}

TEST_F(Cli, BadInputsAreNamed) {
  give({{"x", x}, {"why", y}});
  EXPECT_THAT(refusal(), StartsWith("in: expected a tensor named 'y', float32[3]; found 'why', 'x'"));
  give({{"x", x}, {"y", Tensor::of(DType::int64, {3}, {1, 2, 3})}});
  EXPECT_THAT(refusal(), AllOf(StartsWith("g.ir:1:"), HasSubstr("float32[3]"), HasSubstr("int64[3]")));
  give({{"x", y}, {"y", y}});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("float32[2, 3]"), HasSubstr("float32[3]")));
  give({{"x", Tensor::of(DType::float32, {1, 3}, {1, 2, 3})}, {"y", y}});
  EXPECT_THAT(refusal(), HasSubstr("needs a dynamic dimension"));
}

TEST_F(Cli, BadGraphsAreNamedWithTheirPlace) {
  scratch.write("g.ir", "graph(%x : Float(2, 3)):\n  %z : Tensor = aten::frobnicate(%x)\n  return (%z)\n");
  EXPECT_THAT(refusal(), AllOf(StartsWith("g.ir:2:"), HasSubstr("aten::frobnicate")));
  scratch.write("g.ir", "graph(%x : Float(2, 3)):\n  %z : Tensor aten::neg(%x)\n");
  EXPECT_THAT(refusal(), AllOf(StartsWith("g.ir:2:"), HasSubstr("expected")));
  scratch.write("g.ir", std::string("\x1b[32m") + kGraph);
  EXPECT_THAT(refusal(), HasSubstr("colour code"));
  scratch.write("g.ir", scratch.read("in"));
  EXPECT_THAT(refusal(), StartsWith("g.ir: not a graph"));
}

TEST_F(Cli, AnOutputDoesNotReplaceTheGraph) {
  for (const char* arguments : {"run g.ir -o ./g.ir", "compile g.ir -o g.ir"}) {
    EXPECT_EQ(tenfuse(arguments), 1);
    EXPECT_THAT(err, HasSubstr("would replace the graph"));
    EXPECT_EQ(scratch.read("g.ir"), kGraph);
  }
}

TEST_F(Cli, CompileReplacesOnlyItsOwnHeader) {
  scratch.write("net.h", "int mine;\n");
  EXPECT_EQ(tenfuse("compile g.ir -o net.o"), 1);
  EXPECT_THAT(err, StartsWith("net.h: tenfuse did not write this header"));
  EXPECT_EQ(scratch.read("net.h"), "int mine;\n");
  EXPECT_THAT(scratch.names(), Not(Contains("net.o")));

  for (int time = 0; time < 2; ++time) EXPECT_EQ(tenfuse("compile g.ir -o model.o"), 0) << err;
}

TEST_F(Cli, OutputsAreNotWrittenUnderAnotherFormatsName) {
  EXPECT_EQ(tenfuse("run g.ir -o y.csv"), 1);
  EXPECT_THAT(err, HasSubstr("not written in that format"));
  EXPECT_THAT(scratch.names(), Not(Contains("y.csv")));
}

TEST_F(Cli, ATensorThatTheGraphDoesNotTakeMayHaveAnyDtype) {
  scratch.write("g.ir", "graph(%x : Char(2)):\n  %y : Tensor = aten::neg(%x)\n  return (%y)\n");
  const std::string header = R"({"x":{"dtype":"I8","shape":[2],"data_offsets":[0,2]},)"
                             R"("other":{"dtype":"U16","shape":[1],"data_offsets":[2,4]}})";
  const std::uint64_t length = header.size();
  scratch.write("in", std::string(reinterpret_cast<const char*>(&length), 8) + header + "\1\2\3\4");
  ASSERT_EQ(tenfuse("run g.ir --input in --output result"), 0) << err;
  EXPECT_EQ(load_tensors(scratch.path("result")).begin()->second.at(1), -2);
}

TEST_F(Cli, RoundedConstantsAreTakenOnlyOnRequest) {
  scratch.write("g.ir", R"(graph(%x : Float(3)):
    %c : Float(3, strides=[1], requires_grad=0, device=cpu) = prim::Constant[value= 0.3333  0.6667  1.2346 [ CPUFloatType{3} ]]()
    %y : Tensor = aten::mul(%x, %c)
    return (%y))");
  EXPECT_EQ(tenfuse("run g.ir"), 1);
  EXPECT_THAT(err, AllOf(StartsWith("g.ir:2:"), HasSubstr("digits may be lost"), HasSubstr("--accept-rounded")));
  EXPECT_EQ(tenfuse("run g.ir --accept-rounded"), 0) << err;
}

TEST_F(Cli, BadUsageIsStatusTwo) {
  for (const char* arguments :
       {"", "fly", "run", "run g.ir --threads 0", "run g.ir --backend gcc", "show g.ir --stage"}) {
    EXPECT_EQ(tenfuse(arguments), 2) << arguments;
    EXPECT_THAT(err, HasSubstr("--help"));
  }
}

TEST_F(Cli, OptPrintsTextThatRunsTheSame) {
  ASSERT_EQ(tenfuse("run g.ir --input in"), 0);
  const std::string expected = out;
  ASSERT_EQ(tenfuse("opt g.ir --print-after-each"), 0) << err;
  EXPECT_THAT(err, StartsWith("# after "));
  scratch.write("again.ir", out);
  ASSERT_EQ(tenfuse("run again.ir --input in"), 0) << err;
  EXPECT_EQ(out, expected);
}

TEST_F(Cli, OptRunsPassesAloneAndListsThem) {
  ASSERT_EQ(tenfuse("opt g.ir --passes remove-output=0"), 0) << err;
  EXPECT_THAT(out, HasSubstr("return (%sum)"));
  EXPECT_EQ(tenfuse("opt g.ir --passes nonsense"), 1);
  ASSERT_EQ(tenfuse("opt --help"), 0);
  EXPECT_THAT(out, AllOf(HasSubstr("move-cat-after-use"), HasSubstr("trim=")));
}

TEST_F(Cli, ShowPrintsEachStage) {
  for (const auto& [stage, sign] : {std::pair("graph", "aten::relu"),
                                    {"dot", "digraph"},
                                    {"loops", "for "},
                                    {"llvm", "fadd"},
                                    {"asm --target x86_64-linux-gnu", "vadd"},
                                    {"asm --target aarch64-linux-gnu", "fadd"}}) {
    scratch.write("big.ir", "graph(%x : Float(999)):\n %s = aten::add(%x, %x)\n %z = aten::relu(%s)\n return (%z)");
    ASSERT_EQ(tenfuse(std::string("show big.ir --stage ") + stage), 0) << err;
    EXPECT_THAT(out, HasSubstr(sign));
  }
}

TEST_F(Cli, ShowSaysWhyNeighboursWereNotFused) {
  scratch.write("g.ir", R"(graph(%x : Float(32, 64), %w : Float(64, 64)):
    %y = aten::matmul(%x, %w)
    %positive = aten::relu(%y)
    %z = aten::softmax(%positive, 1)
    %sums = aten::cumsum(%z, 0)
    return (%sums))");
  const auto stage = [&](const std::string& name) { return tenfuse("show g.ir --stage " + name) == 0 ? out : err; };
  EXPECT_THAT(stage("program"),
              HasSubstr("float32 matmul[i0 < 32, i1 < 64] = contract(r0 < 64: x[i0, r0], w[r0, i1])"));
  EXPECT_THAT(stage("nests"), HasSubstr("GEMM: tiles of 6 x "));
  EXPECT_THAT(stage("fusion"),
              AllOf(HasSubstr("not fused with group 0: only elementwise work can follow a matrix product"),
                    HasSubstr("not fused with group 1: it needs all of its operands in memory first"),
                    HasSubstr("not inlined: its readers would compute each element several times")));
  EXPECT_THAT(stage("linear"), AllOf(HasSubstr("in registers, a tile"), HasSubstr("= fma float32x")));
}

TEST_F(Cli, BenchReportsTheFusedOps) {
  ASSERT_EQ(tenfuse("bench g.ir --json --seconds 0.01"), 0) << err;
  const auto report = nlohmann::json::parse(out);
  EXPECT_GT(report.at("call_seconds").get<double>(), 0);
  ASSERT_EQ(report.at("kernels").size(), 1U);
  EXPECT_THAT(report.at("kernels")[0].at("ops").dump(), AllOf(HasSubstr("add"), HasSubstr("relu")));
  ASSERT_EQ(tenfuse("bench g.ir --input in --seconds 0.01"), 0) << err;
  EXPECT_THAT(out, AllOf(HasSubstr("op by op"), HasSubstr("100.0%")));
}

TEST_F(Cli, BenchPredictsHowAGraphScales) {
  const auto predicted = [&](const std::string& graph) {
    scratch.write("scaled.ir", graph);
    EXPECT_EQ(tenfuse("bench scaled.ir --json --seconds 0.01"), 0) << err;
    return nlohmann::json::parse(out).at("predicted_speedups").at("8").get<double>();
  };
  EXPECT_EQ(predicted("graph(%x : Float(4)):\n  %y = aten::tanh(%x)\n  return (%y)\n"), 1);
  // Each row is one task.
  const double gain = predicted("graph(%x : Float(3, 300000)):\n  %y = aten::cumsum(%x, 1)\n  return (%y)\n");
  EXPECT_THAT(gain, AllOf(testing::Gt(2), testing::Le(3)));
}

/// Whether `text` begins as `pattern` does, where "..." stands for anything.
bool matches(std::string_view text, std::string_view pattern) {
  for (bool is_first = true;; is_first = false) {
    const std::size_t gap = pattern.find("...");
    const std::size_t found = text.find(pattern.substr(0, gap));
    if (found == std::string_view::npos || (is_first && found != 0)) return false;
    if (gap == std::string_view::npos) return true;
    text.remove_prefix(found + gap);
    pattern.remove_prefix(gap + 3);
  }
}

TEST_F(Cli, TheManualsExamplesPrintWhatItShows) {
  std::filesystem::create_symlink(TENFUSE_SOURCE "/examples", scratch.path("examples"));
  std::filesystem::create_symlink(TENFUSE_SOURCE "/docs/cli.md", scratch.path("page"));
  const std::string page = scratch.read("page");
  const std::string prompt = "\n$ tenfuse ";
  ASSERT_THAT(page, HasSubstr(prompt));
  for (std::size_t at = page.find(prompt); at != std::string::npos; at = page.find(prompt, at)) {
    at += prompt.size();
    const std::size_t shown = page.find('\n', at) + 1;
    ASSERT_EQ(tenfuse(page.substr(at, shown - 1 - at)), 0) << err;
    EXPECT_PRED2(matches, out, page.substr(shown, page.find("\n```", shown) - shown));
  }
}

}  // namespace
}  // namespace tenfuse::test
