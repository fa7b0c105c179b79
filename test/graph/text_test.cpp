#include <gmock/gmock.h>

#include <cmath>

#include "graph/ir.h"
#include "graph/limits.h"

namespace tenfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// In the form that PyTorch prints.
constexpr std::string_view kScript = R"(graph(%self : __torch__.nets.___torch_mangle_3.Gate,
      %x.1 : Float(2, *, strides=[4, 1], requires_grad=0, device=cpu),
      %mask : Tensor?,
      %steps : int):
  %4 : bool = prim::Constant[value=1]() # gate.py:10:4
  %5 : float = prim::Constant[value=-inf](), scope: __module.a/__module.a.b # gate.py:11:8
  %self.0.weight : Tensor = prim::GetAttr[name="weight"](%self)
  %7 : int[] = prim::Constant[value=annotate(List[int], [])]()
  %8 : str = prim::Constant[value="a \"#\"\n"]()
  %x : Tensor = prim::Loop(%steps, %4, %x.1) # <string>:3:9
    block0(%i : int, %x.7 : Tensor):
       = prim::If(%4)
        block0():
           = prim::RaiseException(%8)
          -> ()
        block1():
          -> ()
      -> (%4, %x.7)
  %12 : (Tensor, Tensor?[]) = prim::TupleConstruct(%x, %7)
  return (%12)
)";

constexpr std::string_view kPrinted = R"(graph(%self : __torch__.nets.___torch_mangle_3.Gate,
      %x.1 : Float(2, *, strides=[4, 1]),
      %mask : Tensor?,
      %steps : int):
  %4 : bool = prim::Constant[value=1]()
  %5 : float = prim::Constant[value=-inf]()
  %self.0.weight : Tensor = prim::GetAttr[name="weight"](%self)
  %7 : int[] = prim::Constant[value=[]]()
  %8 : str = prim::Constant[value="a \"#\"\012"]()
  %x : Tensor = prim::Loop(%steps, %4, %x.1)
    block0(%i : int, %x.7 : Tensor):
       = prim::If(%4)
        block0():
           = prim::RaiseException(%8)
          -> ()
        block1():
          -> ()
      -> (%4, %x.7)
  %12 : (Tensor, Tensor?[]) = prim::TupleConstruct(%x, %7)
  return (%12)
)";

std::string replaced(std::string_view original, std::string_view from, std::string_view to) {
  std::string text(original);
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string repeated(std::string_view piece, int count) { return replaced(std::string(count, '@'), "@", piece); }

std::string error_of(std::string_view text) {
  try {
    Graph::parse(text, "g.ir");
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string constant_graph(const std::string& type, const std::string& value) {
  return "graph():\n  %c : " + type + " = prim::Constant[value=" + value + "]()\n  return (%c)\n";
}

Tensor tensor_of(const Graph& graph) { return *ir_of(graph).outputs()[0]->constant()->as<Tensor>(); }

std::vector<double> values_of(const std::string& type, const std::string& value) {
  const Tensor tensor = tensor_of(Graph::parse(constant_graph(type, value), "", {.accept_rounded = true}));
  std::vector<double> values;
  for (std::int64_t i = 0; i < tensor.numel(); ++i) values.push_back(tensor.at(i));
  return values;
}

Graph graph_of(const Tensor& constant) {
  GraphBuilder builder;
  return builder.finish({builder.weight("w", constant)});
}

TEST(Text, ReadsWhatPyTorchPrints) { EXPECT_EQ(Graph::parse(kScript).str(), kPrinted); }

TEST(Text, PrintingAndParsingAgainChangesNothing) { EXPECT_EQ(Graph::parse(kPrinted).str(), kPrinted); }

TEST(Text, HowTheFileWasSavedDoesNotMatter) {
  const std::string text(kScript);
  for (const std::string& variant :
       {replaced(text, "\n", "\r\n"), replaced(text, "\n", "\r"), "\xEF\xBB\xBF" + text, replaced(text, "  ", "\t"),
        replaced(text, "\n", "\n\n"), "    " + replaced(text, "\n", "\n    "), text.substr(0, text.size() - 1),
        "# a comment\n" + text, replaced(text, "  ", "\xC2\xA0\xC2\xA0")}) {
    EXPECT_EQ(Graph::parse(variant).str(), kPrinted);
  }
  EXPECT_THAT(error_of(std::string("\xFF\xFEg\0r\0", 6)), HasSubstr("UTF-16"));
}

TEST(Text, TypesPrintAsTheyWereRead) {
  for (const std::string type :
       {"Tensor", "Half", "Tensor(2, *)", "Long(device=cpu)", "BFloat16(2, 3)", "Bool(0, strides=[1], device=cpu)",
        "Float(2, device=cuda:1)", "QUInt8(4, strides=[1])",
        "QInt8(4, strides=[1], scale=0.1, zero_point=-3, device=cpu)", "Scalar", "Device", "NoneType", "float[][]",
        "(int, (bool, str))?", "Dict(str, Tensor)", "Sym(n)"}) {
    const std::string text = "graph(%x : " + type + "):\n  return (%x)\n";
    EXPECT_EQ(Graph::parse(text).str(), text);
  }
}

TEST(Text, SymbolicSizesKeepTheirRangesAndArithmetic) {
  const Size n = Size::symbol("n", 2, 65);
  const Size m = Size::symbol("m");
  const Size k = Size::symbol("k", -Size::kUnbounded);
  const Sizes sizes = {2 * n + 1, n * m,      (n + m) / 3,         m % 5,   min(n, m),
                       max(k, 0), 70 - n / 2, 9 - 2 * (m / 2) + m, -(k / 3)};
  GraphBuilder builder;
  const Graph graph = builder.finish({builder.input("x", {DType::float32, sizes, sizes})});
  EXPECT_THAT(graph.str(), HasSubstr("symbol n in [2, 65)\n"));
  EXPECT_EQ(Graph::parse(graph.str()).input_types(), graph.input_types());
}

TEST(Text, LiteralsMayStandAmongTheArguments) {
  EXPECT_EQ(Graph::parse("graph(%a : Tensor): %c = aten::f([%a, None], [2, -1], 0.5, True, \"s\") return (%c)").str(),
            R"(graph(%a : Tensor):
  %1 : NoneType = prim::Constant()
  %2 = prim::ListConstruct(%a, %1)
  %3 : int = prim::Constant[value=2]()
  %4 : int = prim::Constant[value=-1]()
  %5 : int[] = prim::ListConstruct(%3, %4)
  %6 : float = prim::Constant[value=0.5]()
  %7 : bool = prim::Constant[value=1]()
  %8 : str = prim::Constant[value="s"]()
  %c = aten::f(%2, %5, %6, %7, %8)
  return (%c)
)");
}

TEST(Text, ReadsPyTorchsTensorConstants) {
  EXPECT_THAT(values_of("Double(requires_grad=0, device=cpu)", "{1e+20}"), ElementsAre(1e20));
  EXPECT_TRUE(std::signbit(values_of("Double()", "{-0}")[0]));
  EXPECT_TRUE(std::isnan(values_of("Double()", "{nan}")[0]));
  EXPECT_THAT(values_of("Long(1, 2)", " 1  2 [ CPULongType{1,2} ]"), ElementsAre(1, 2));
  EXPECT_THAT(values_of("Tensor", "-1.5000  0.2500 [ CPUFloatType{2} ]"), ElementsAre(-1.5, 0.25));
  EXPECT_THAT(values_of("Float(2)", "100000 *  0.0100  2.0000 [ CPUFloatType{2} ]"), ElementsAre(1000, 200000));
  EXPECT_THAT(values_of("Tensor", "(1,.,.) =    1  2  (2,.,.) =    3  4 [ CPUIntType{2,1,2} ]"),
              ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(values_of("Tensor", "Columns 1 to 2-1  2  Columns 3 to 3 3 [ CPUIntType{1,3} ]"), ElementsAre(-1, 2, 3));
  EXPECT_THAT(values_of("Float(2, 2, strides=[1, 2])", "{1, 2, 3, 4}"), ElementsAre(1, 2, 3, 4));
}

TEST(Text, RefusesAConstantThatMayHaveLostDigits) {
  EXPECT_THAT(error_of(constant_graph("Double()", "{0.123457}")), HasSubstr("2:40: PyTorch printed 0.123457"));
  EXPECT_THAT(error_of(constant_graph("Tensor", "0.1235 2.0000 [ CPUFloatType{2} ]")), HasSubstr("four decimals"));
  EXPECT_THAT(values_of("Double()", "{0.123457}"), ElementsAre(0.123457));
  EXPECT_NO_THROW(Graph::parse(constant_graph("Double()", "{0.5}")));
  EXPECT_NO_THROW(Graph::parse(constant_graph("Tensor", "1 2 [ CPUFloatType{2} ]")));
  EXPECT_NO_THROW(Graph::parse(graph_of(Tensor::of(DType::float64, {}, {0.123457})).str()));
  EXPECT_THAT(error_of(constant_graph("Float(20)", "<Tensor>")), HasSubstr(".pt2"));
}

TEST(Text, ConstantsLoseNoBit) {
  for (const DType dtype :
       {DType::boolean, DType::int8, DType::int64, DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const int count : {0, 1, 7, 100}) {
      std::vector<double> values;
      for (int i = 0; i < count; ++i) values.push_back(i == 2 ? -0.0 : std::pow(-3.7, i % 30) / 7);
      const Tensor original = Tensor::of(dtype, {count}, values);
      const Tensor parsed = tensor_of(Graph::parse(graph_of(original).str()));
      ASSERT_EQ(parsed.type(), original.type());
      EXPECT_EQ(std::string_view(parsed.data_as<char>(), parsed.span_bytes()),
                std::string_view(original.data_as<char>(), original.span_bytes()));
    }
  }
}

TEST(Text, LargeConstantsCanBeKeptApart) {
  const Graph graph = graph_of(Tensor::of(DType::float32, {3}, {1, 2, 3}));
  const PrintOptions brief{.max_elements = 2};
  EXPECT_THAT(graph.str(brief), HasSubstr("[value=<Tensor \"w\">]"));
  Graph parsed = Graph::parse(graph.str(brief));
  EXPECT_THROW(parsed.bind_weights({{"w", Tensor::of(DType::float32, {1}, {1})}}), Error);
  EXPECT_TRUE(parsed.bind_weights(graph.weights(brief)));
  EXPECT_EQ(parsed.str(), graph.str());
}

TEST(Text, ErrorsSayWhereWhatWasExpectedAndWhatWasFound) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "g.ir:1:1: expected 'graph(', as print(f.inlined_graph) begins, found the end of the text"},
      {"graph(%x : Tensor):\n  %y = aten::neg(%z)\n  return (%y)",
       "g.ir:2:18: expected a value that is defined above, found %z"},
      {"graph(%x : Tensor):\r\n  %y = aten::neg(%x\r\n  return (%y)", "g.ir:3:3: expected ',' or ')', found 'return'"},
      {"graph(%x : Tensor):\n  %y = neg(%x)", "g.ir:2:8: expected an op such as aten::add, found 'neg'"},
      {"graph(%x : Tensor):\n  %y = aten::neg(x)", "g.ir:2:18: expected a value such as %x, found 'x'"},
      {"graph(%x : Tensor):\n  %x = aten::neg(%x)\n  return (%x)",
       "g.ir:2:3: expected a new name, found %x a second time"},
      {"graph(%x : Tensor):\n", "g.ir:2:1: expected a node or 'return', found the end of the text"},
      {"graph(%x : ComplexFloat(2)):", "g.ir:1:12: expected a type"},
      {"graph(%x : Float(2, 3, strides=[1])):", "g.ir:1:17: expected 2 strides, one for each size, found 1"},
      {"graph(%x : Float(-2)):", "g.ir:1:18: expected a size or a stride of 0 or more, found -2"},
      {"graph(%x : Float(99999999999999999999)):", "g.ir:1:18: expected an int of at most 64 bits"},
      {"graph(): return () extra", "g.ir:1:20: expected the end of the text"},
      {"graph(%c : bool):\n = prim::If(%c)\n block0(): -> ()\n return ()",
       "g.ir:2:2: prim::If: expected 2 blocks, found 1"},
      {"graph(%c : bool): = prim::If(%c) block0(): %y = aten::f() -> () block1(): -> () return (%y)",
       "defined above, found %y"},
      {constant_graph("Float(3)", "{1, 2}"), "expected 3 values for the sizes [3], found 2"},
      {constant_graph("Byte()", "{300}"), "expected a value that uint8 holds, found 300"},
      {constant_graph("Byte(1)", "<Tensor bytes=zz>"), "expected the hexadecimal bytes of uint8 values"},
      {constant_graph("str", "\"open"), "to close this string"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(error_of(text), HasSubstr(message));
}

TEST(Text, NoPrefixOfAGraphCrashes) {
  for (std::size_t length = 0; length + 2 < kScript.size(); ++length)
    EXPECT_THAT(error_of(kScript.substr(0, length)), HasSubstr("g.ir:"));
}

TEST(Text, InputPastALimitIsRefused) {
  const int deep = 100'000;
  for (const std::string& text :
       {"graph(%x : " + repeated("(", deep), "graph(%x : int" + repeated("[]", deep),
        "graph(%x : Float(" + repeated("(", deep), "graph(%x : Float(" + repeated("-", deep),
        "graph(): %x = aten::f(" + repeated("[", deep), constant_graph("Any", repeated("[", deep)),
        "graph(%c : bool):" + repeated("= prim::If(%c) block0():", deep)}) {
    EXPECT_THAT(error_of(text), HasSubstr("nested more than 200 deep"));
  }
  EXPECT_THAT(error_of("graph(%x : Float(" + repeated("1, ", 65) + ")):"), HasSubstr("at most 64 dimensions"));
  EXPECT_THAT(error_of("graph(%x : Float(" + repeated("(a + b + c + d) * ", 40) + "1)):"),
              HasSubstr("at most 64 terms"));
  EXPECT_THAT(error_of("graph(%x : Float(4294967296 * 4294967296)):"), HasSubstr("g.ir:1:"));
  std::string many = "graph():\n";
  for (int i = 0; i <= ir::kMaxNodes; ++i) many += "= a::b()\n";
  EXPECT_THAT(error_of(many), HasSubstr("at most 1000000 nodes"));
}

}  // namespace
}  // namespace tenfuse
