#include "graph/ir.h"
#include "io/pt2_archive.h"
#include "io/scratch.h"
#include "tenfuse/io.h"

namespace tenfuse::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Pt2 : public testing::Test {
 protected:
  Model load(int method = ZIP_CM_STORE) const {
    scratch.write("net.pt2", zip_of(archive.entries(), method));
    return load_model(path);
  }
  auto loading() const {
    return [this] { load(); };
  }

  Scratch scratch;
  std::string path = scratch.path("net.pt2");
  Pt2Archive archive{{node("aten.sub.Tensor", {{"other", tensor("b")}, {"self", tensor("x")}}, "y", 7)}};
};

TEST_F(Pt2, OrdersArgumentsAndFindsTheUsersLine) {
  const Model model = load();
  const ir::Node* sub = ir_of(model.graph).outputs().at(0)->node();
  EXPECT_EQ(sub->kind(), "aten::sub");
  EXPECT_EQ(sub->input(0)->name(), "x");
  EXPECT_EQ(sub->place().str(), "net.py:7");
  EXPECT_THAT(model.graph.input_names(), ElementsAre("x"));
  EXPECT_TRUE(model.state.empty());
}

TEST_F(Pt2, ReadsAStridedWeightCompressedOrNot) {
  archive.b = meta(integer(2), 3, 1);
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    const Tensor b = load(method).graph.weights({.max_elements = 0}).at("layer.b");
    EXPECT_THAT((std::vector{b.at(0), b.at(1)}), ElementsAre(20, 50));
  }
}

TEST_F(Pt2, ABufferWrittenThroughAViewIsAnInput) {
  archive.nodes.push_back(node("aten.unsqueeze.default", {{"self", tensor("b")}, {"dim", integer(0)}}, "view"));
  archive.nodes.push_back(node("aten.add_.Tensor", {{"self", tensor("view")}, {"other", tensor("x")}}, "sum"));
  const Model model = load();
  EXPECT_THAT(model.graph.input_names(), ElementsAre("x", "layer.b"));
  EXPECT_EQ(model.state.at("layer.b").at(1), 20);
}

TEST_F(Pt2, AFunctionalProgramWritesItsBuffer) {
  archive.more_outputs = {tagged("buffer_mutation", R"({"arg":{"name":"y"},"buffer_name":"layer.b"})")};
  const Model model = load();
  EXPECT_THAT(model.graph.str(), HasSubstr("aten::copy_(%layer.b"));
  EXPECT_EQ(ir_of(model.graph).outputs().size(), 1U);
}

TEST_F(Pt2, ADynamicSizeStartsAtZero) {
  archive.x =
      meta(R"json({"as_expr":{"expr_str":"Add(Mul(Integer(2), Symbol('s1', positive=True)), Integer(1))"}})json");
  archive.ranges = R"({"s1":{"min_val":2,"max_val":50}})";
  EXPECT_EQ(ir_of(load().graph).inputs().at(0)->tensor()->sizes.at(0), 2 * Size::symbol("s1", 0, 51) + 1);
}

TEST_F(Pt2, AssertsWhatTheExportAssumedOrRefusesTheModel) {
  archive.x = meta(R"json({"as_expr":{"expr_str":"Symbol('s1', positive=True)"}})json");
  archive.guards = {"L['x'].size()[0] % 3 == 2", "L['x'].stride()[0] == 1"};
  EXPECT_THAT(load().graph.str(), AllOf(HasSubstr("aten::remainder"), HasSubstr("aten::_assert_scalar")));
  for (const char* guard : {"1 < L['x'].size()[0] < 5", "math.gamma(L['x'].size()[0]) > 2", "L['y'].size()[0] > 2"}) {
    archive.guards = {guard};
    EXPECT_THAT(loading(), FailsWith("which calls could not check"));
  }
}

TEST_F(Pt2, ListsEveryMissingOpAtOnce) {
  archive.nodes.push_back(node("my.first.default", {{"self", tensor("y")}}, "p", 8));
  archive.nodes.push_back(node("my.second.default", {{"self", tensor("p")}}, "q", 9));
  archive.nodes.push_back(node("my.second.default", {{"self", tensor("q")}}, "r", 10));
  EXPECT_THAT(loading(), AllOf(FailsWith("net.py:8: my::first\n"), FailsWith("net.py:9: my::second (2 uses)")));
}

TEST_F(Pt2, RefusesANewerSchema) {
  archive.major = 9;
  EXPECT_THAT(loading(), FailsWith("has schema 9.99, and this tenfuse reads schema 8; upgrade"));
}

TEST_F(Pt2, RefusesAPickle) {
  archive.pickled = true;
  EXPECT_THAT(loading(), FailsWith("'layer.b' is a pickle"));
}

TEST_F(Pt2, RefusesAWeightPastItsEntry) {
  archive.b = meta(integer(2), 3, 2);
  EXPECT_THAT(loading(), FailsWith("'layer.b' is float32[2], but has only 20 bytes"));
}

TEST_F(Pt2, RefusesAnUndefinedValue) {
  archive.nodes.clear();
  EXPECT_THAT(loading(), FailsWith("'y' is used before it is defined"));
}

TEST_F(Pt2, NoticesAChangedByteAndACutFile) {
  load();
  std::string bytes = scratch.read("net.pt2");
  EXPECT_THAT([&] { load_model(scratch.write("cut", bytes.substr(0, 900))); }, FailsWith("damaged or cut short"));
  bytes.at(bytes.find(archive.entries().at("net/data/weights/w"))) ^= 1;
  EXPECT_THAT([&] { load_model(scratch.write("flip", bytes)); }, FailsWith("damaged in net/data/weights/w"));
}

TEST_F(Pt2, SaysWhatOtherArchivesAre) {
  scratch.write("net.pt2", zip_of({{"net/archive_format", "pt2"}, {"net/data/aotinductor/model/a.so", "code"}}));
  EXPECT_THAT([&] { load_model(path); }, FailsWith("AOTInductor package"));
  scratch.write("net.pt2", zip_of({{"net/data.pkl", "pickle"}}));
  EXPECT_THAT([&] { load_model(path); }, FailsWith("torch.save"));
}

}  // namespace
}  // namespace tenfuse::test
