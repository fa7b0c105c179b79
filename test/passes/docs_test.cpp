// The examples in docs/passes.md and docs/graphs.md.

#include <fstream>
#include <sstream>

#include "passes/check_pass.h"
#include "passes/rewrite/rewriter.h"

namespace tenfuse {
namespace {

using testing::HasSubstr;

std::string read(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(std::string(SOURCE_DIRECTORY) + "/" + path).rdbuf();
  return text.str();
}

std::vector<std::string> code_blocks(const std::string& page, const std::string& language) {
  const std::string fence = "```" + language + "\n";
  std::vector<std::string> blocks;
  for (std::size_t at = page.find(fence); at != std::string::npos; at = page.find(fence, at)) {
    at += fence.size();
    blocks.push_back(page.substr(at, page.find("```", at) - at));
  }
  return blocks;
}

std::vector<ir::Type> types_of(const Graph& graph) {
  std::vector<ir::Type> types;
  for (const ir::Node* node = ir_of(graph).param(); node; node = node->next()) {
    if (node->is(ir::kConstant) || node->is(ir::kListConstruct)) continue;
    for (const ir::Value* output : node->outputs()) types.push_back(output->type());
  }
  return types;
}

void check_example(const std::string& passes, const std::string& before, const std::string& expected) {
  const PassOptions options{.examples = {{"x", Tensor::empty(DType::float32, {2, 3})}}};
  if (!expected.starts_with("graph")) {
    EXPECT_EQ(refusal(passes, before) + "\n", expected);
    return;
  }
  check_pass(passes, before, expected, Results::not_compared, options);
  const std::vector<ir::Type> shown = types_of(Graph::parse(expected));
  const std::vector<ir::Type> found = types_of(Graph::parse(after(passes, before, options)));
  for (std::size_t i = 0; i < shown.size(); ++i) {
    if (shown[i].is(ir::Type::Kind::unknown)) continue;
    EXPECT_EQ(found.at(i).str(), shown[i].str()) << passes;
  }
}

TEST(Docs, EachPassHasAnExampleThatHolds) {
  const std::string marker = "# --passes ";
  std::vector<std::string> shown;
  for (const std::string& block : code_blocks(read("docs/passes.md"), "python")) {
    const std::size_t middle = block.find(marker);
    const std::size_t end = block.find('\n', middle);
    const std::string line = block.substr(middle + marker.size(), end - middle - marker.size());
    check_example(line.substr(0, line.find(", ")), block.substr(0, middle), block.substr(end + 1));
    shown.push_back(line.substr(0, line.find_first_of(",=")));
  }
  for (const PassInfo& pass : list_passes()) EXPECT_THAT(shown, testing::Contains(pass.name));
}

TEST(Docs, TheGraphsCompile) {
  const std::vector<std::string> graphs = code_blocks(read("docs/graphs.md"), "python");
  ASSERT_FALSE(graphs.empty());
  for (const std::string& text : graphs) EXPECT_EQ(run_graph(Graph::parse(text), 1).size(), 2U);
}

TEST(Docs, TheCodeStandsInThisFile) {
  const auto squeezed = [](std::string text) {
    std::erase(text, ' ');
    return text;
  };
  for (const char* page : {"docs/graphs.md", "docs/passes.md"}) {
    EXPECT_THAT(squeezed(read("test/passes/docs_test.cpp")), HasSubstr(squeezed(code_blocks(read(page), "cpp").at(0))));
  }
}

TEST(Docs, TheBuilderExampleRuns) {
  GraphBuilder b;
  const auto x = b.input("x", TensorType::contiguous(DType::float32, {Size::symbol("n"), 4}));
  const auto halves = b.unpack(b.op("aten::chunk", {x, 2, -1}), 2);
  const auto y = b.op("aten::mul", {b.op("aten::sigmoid", {halves[0]}), halves[1]});
  Graph graph = b.finish({y});
  EXPECT_THAT(outputs_for(graph.str(), {Tensor::of(DType::float32, {1, 4}, {0, 0, 2, 6})})[0],
              testing::ElementsAre(1, 3));
}

using passes::Rewriter;
using passes::Rule;

bool drop_double_negation(Graph& graph, const PassOptions& options) {
  static const Rule kRules[] = {{"aten::neg(aten::neg(x))", [](Rewriter& r) { return r.share(r["x"]); }}};
  return Rewriter(graph, options).sweep(kRules);
}

TEST(Docs, TheExamplePassWorks) {
  Graph graph =
      Graph::parse("graph(%x : Float(2)): %a = aten::neg(%x) %b = aten::neg(%a) %y = aten::exp(%b) return (%y)");
  EXPECT_TRUE(drop_double_negation(graph, {}));
  EXPECT_EQ(outline(graph), outline(Graph::parse("graph(%x): %y = aten::exp(%x) return (%y)")));
}

}  // namespace
}  // namespace tenfuse
