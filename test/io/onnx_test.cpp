#include <gmock/gmock.h>

#include <regex>
#include <set>

#include "io/onnx/node.h"
#include "onnx_file.h"
#include "scratch.h"
#include "tenfuse/io.h"

namespace tenfuse::test::onnx {
namespace {

class OnnxFile : public testing::Test {
 protected:
  auto loading(const std::string& bytes) {
    return [path = scratch_.write("model", bytes)] { return load_model(path); };
  }

  const std::string add_ = field(1, node("Add", {"x", "w"}, "y"));
  Scratch scratch_;
};

TEST_F(OnnxFile, IsToldByItsContentAndKeepsItsNames) {
  const Model read = loading(model(add_ + ports()))();
  EXPECT_EQ(read.graph.input_types().at(0)->str(), "float32[n]");
  EXPECT_THAT(read.argument_names, testing::ElementsAre("x"));
  EXPECT_THAT(read.output_names, testing::ElementsAre("y"));
}

TEST_F(OnnxFile, WeightsKeepTheirValuesAtAnyAlignment) {
  std::vector<float> values(100);
  for (std::size_t k = 0; k < values.size(); ++k) values[k] = 0.25F + static_cast<float>(k);
  const std::string data(reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size());
  for (const char* name : {"", "a", "ab", "abc"}) {
    const Tensor weight = loading(model(field(2, name) + add_ + ports(100, data)))().graph.weights({0}).at("w");
    EXPECT_EQ(std::string(weight.data_as<char>(), weight.span_bytes()), data);
  }
}

TEST_F(OnnxFile, IsRefusedWhereverItIsCut) {
  const std::string whole = model(add_ + ports());
  for (std::size_t length = 1; length < whole.size(); ++length)
    EXPECT_THAT(loading(whole.substr(0, length)), FailsWith("damaged")) << length;
}

TEST_F(OnnxFile, WeightsMustHaveTheirBytes) {
  EXPECT_THAT(loading(model(add_ + ports(1'000'000'000))), FailsWith("'w' needs 4000000000 bytes, and has 4"));
  EXPECT_THAT(loading(model(add_ + ports(INT64_MAX))), FailsWith("the limit is"));
  EXPECT_THAT(loading(model(add_ + ports(-1))), FailsWith("damaged"));
}

TEST_F(OnnxFile, LimitsAreStated) {
  EXPECT_THAT(loading(model(add_ + ports(), 99)), FailsWith("has opset 99"));

  const std::string path = scratch_.write("huge", model(add_ + ports()));
  std::filesystem::resize_file(path, io::onnx::kMaxOnnxBytes + 1);
  EXPECT_THAT([&] { load_model(path); }, FailsWith("at most 2147483648 bytes"));

  const std::string many = field(5, field(8, std::string(io::onnx::kMaxOnnxValues, '\1')));
  EXPECT_THAT(loading(model(field(1, node("Relu", {"x"}, "y", many)) + ports())), FailsWith("at most 5000000"));

  std::string nested = add_;
  for (int depth = 0; depth <= io::onnx::kMaxOnnxDepth; ++depth) nested = field(1, field(5, field(6, nested)));
  EXPECT_THAT(loading(model(nested + ports())), FailsWith("nest at most 32 deep"));
}

TEST_F(OnnxFile, FunctionsMayNotRecurOrExplode) {
  const std::string calling = model(field(1, node("f0", {"x"}, "y")) + ports());
  EXPECT_THAT(loading(calling + function("f0", {node("f0", {"x"}, "y")})), FailsWith("f0 calls itself"));

  std::string doubling = calling + function("f30", {node("Neg", {"x"}, "y")});
  for (int k = 0; k < 30; ++k) {
    const std::string next = fmt::format("f{}", k + 1);
    doubling += function(fmt::format("f{}", k), {node(next, {"x"}, "h"), node(next, {"h"}, "y")});
  }
  EXPECT_THAT(loading(doubling), FailsWith("more than 1000000 nodes"));
}

TEST_F(OnnxFile, NamesStayOneLineOfText) {
  EXPECT_THAT(loading(model(field(1, node("Nope", {"x"}, "y", field(3, "a\nb\xff"))) + ports())),
              FailsWith(R"(Nope 'a\nb\xff': the op Nope)"));
}

TEST(OnnxManual, ListsEveryOp) {
  std::ostringstream page;
  page << std::ifstream(SOURCE_DIRECTORY "/docs/onnx.md").rdbuf();
  const std::string list = page.str().substr(page.str().find("## The ops"));
  const std::size_t runtime = list.find("### In com.microsoft");
  std::set<std::string> listed;
  const std::regex name("`(\\w+)`");
  for (std::sregex_iterator each(list.begin(), list.end(), name), end; each != end; ++each)
    listed.insert((std::cmp_greater(each->position(), runtime) ? "com.microsoft." : "") + each->str(1));
  std::set<std::string> known;
  for (const auto& [op, meaning] : io::onnx::meanings().all()) known.insert(op);
  EXPECT_THAT(listed, testing::ContainerEq(known));
}

}  // namespace
}  // namespace tenfuse::test::onnx
