#include "ops/table.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "ops/families/families.h"
#include "ops/harness.h"

namespace tenfuse::ops {
namespace {

OpTable table_from_the_manual() {
  OpTable ops;
  ops.add("my::scaled_square(Tensor x, float by=2.) -> Tensor", [](const OpArguments& arguments) {
    const Buffer x = arguments.tensor(0);
    const Expr by = arguments.number(1, x.dtype());
    return std::vector{compute("scaled_square", x.sizes(), [&](const Sizes& i) { return x.at(i) * x.at(i) * by; })};
  });
  return ops;
}

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

TEST(Table, UsersAddOpsToTheirOwnCopy) {
  const OpTable ops = table_from_the_manual();
  EXPECT_TRUE(holds(run_all("my::scaled_square", {row(float32, {3})}, ops).at(0), float32, {18}));
  EXPECT_TRUE(holds(run_all("my::scaled_square_", {row(float32, {3}), 1}, ops).at(0), float32, {9}));
  EXPECT_TRUE(ops.contains("my::scaled_square") && ops.contains("aten::add_"));
  EXPECT_FALSE(OpTable().contains("my::scaled_square"));
}

TEST(Table, AUsersMistakesAreErrors) {
  const OpFunction nothing = [](const OpArguments&) { return std::vector<Buffer>(); };
  for (const char* schema : {"", "f(Tensor x) -> Tensor", "my::f(Tensor x)", "my::f(Tensor) -> Tensor",
                             "my::f(Thing x) -> Tensor", "my::f(int x=oops) -> Tensor", "my::f)( -> Tensor"}) {
    EXPECT_TRUE(fails([&] { OpTable().add(schema, nothing); }, "cannot add the op")) << schema;
  }
  EXPECT_TRUE(fails([&] { op("my::f", {}, OpTable().add("my::f() -> Tensor", nothing)); },
                    "my::f: its function gave 0 results"));
}

TEST(Table, ErrorsSayWhatWasExpectedAndFound) {
  EXPECT_TRUE(refuses("aten::no_such_op", {}, "unknown op"));
  EXPECT_TRUE(refuses("aten::t", {counting({2}), "x"}, "expected (Tensor self), found (float32[2], str)"));
}

TEST(Table, NamedArgumentsGoInTheSchemasOrder) {
  const std::vector<std::string> names = {"", "dtype", "dim"};
  const auto order = order_arguments({}, "aten::sum", names).value();
  ASSERT_EQ(order.size(), 4U);
  EXPECT_EQ(std::get<int>(order[1]), 2);
  EXPECT_FALSE(std::get<bool>(std::get<Value>(order[2]).form));
  EXPECT_EQ(std::get<int>(order[3]), 1);
  EXPECT_FALSE(order_arguments({}, "aten::neg", names).has_value());
}

TEST(Table, TraitsAndTwins) {
  EXPECT_TRUE(traits_of({}, "aten::relu").elementwise);
  EXPECT_FALSE(traits_of({}, "aten::max").elementwise);
  EXPECT_TRUE(traits_of({}, "aten::slice").view);
  EXPECT_EQ(pure_twin({}, "aten::__ior__"), "aten::__or__");
  EXPECT_EQ(pure_twin({}, "aten::__is__"), std::nullopt);
}

/// The names of each family, as Markdown.
std::string op_list() {
  constexpr std::size_t kWidth = 120;
  std::string text;
  for (const Family& family : kFamilies) {
    Registry ops;
    family.add(ops);
    std::set<std::string_view> names;
    for (const Entry& entry : ops.entries()) {
      const std::string_view name = name_in(entry.text());
      names.insert(name.starts_with("aten::") ? name.substr(name.rfind(':') + 1) : name);
    }
    text += message("\n### {}\n\n", family.title);
    std::size_t line = text.size();
    for (const std::string_view name : names) {
      if (text.size() > line) text += text.size() - line + name.size() + 3 > kWidth ? '\n' : ' ';
      if (text.back() == '\n') line = text.size();
      text += message("`{}`", name);
    }
    text += '\n';
  }
  return text;
}

TEST(Manual, ListsTheTableAndShowsTheTestedExample) {
  const std::string path = SOURCE_DIRECTORY "/docs/ops.md";
  const std::string page = text_of(path);
  constexpr std::string_view kMark = "<!-- The rest is generated from the table. -->\n";
  ASSERT_NE(page.find(kMark), std::string::npos);
  const std::string current = page.substr(0, page.find(kMark) + kMark.size()) + op_list();
  if (std::getenv("TENFUSE_UPDATE_DOCS")) std::ofstream(path) << current;
  EXPECT_TRUE(text_of(path) == current) << "run this test with TENFUSE_UPDATE_DOCS=1";

  std::istringstream example(page.substr(page.find("```cpp\n") + 7));
  const std::string source = text_of(SOURCE_DIRECTORY "/test/ops/table_test.cpp");
  for (std::string line; std::getline(example, line) && line != "```";)
    EXPECT_NE(source.find(line), std::string::npos) << line;
}

TEST(Table, EachOpsFullNameIsInItsFamilysSource) {
  std::string sources;
  for (const auto& file : std::filesystem::directory_iterator(SOURCE_DIRECTORY "/src/ops/families"))
    sources += text_of(file.path());
  for (const std::string& name : OpTable().names()) {
    const auto has = [&](const char* next) { return sources.find('"' + name + next) != std::string::npos; };
    EXPECT_TRUE(has("\"") || has("(") || has("{")) << name;
  }
}

}  // namespace
}  // namespace tenfuse::ops
