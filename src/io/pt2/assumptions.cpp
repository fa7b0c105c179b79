#include "io/pt2/assumptions.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"
#include "graph/limits.h"
#include "io/pt2/arguments.h"
#include "io/pt2/codes.h"
#include "tenfuse/ops.h"

namespace tenfuse::io::pt2 {
namespace {

struct InfixOperator {
  std::string_view sign;
  std::string_view kind;
  /// A higher one binds more tightly.
  int level;
};

constexpr int kComparisonLevel = 2;
constexpr int kPowerLevel = 5;

/// A sign comes before those that begin it.
constexpr InfixOperator kInfixOperators[] = {
    {"or", "aten::__or__", 0},   {"and", "aten::__and__", 1}, {"==", "aten::eq", 2},       {"!=", "aten::ne", 2},
    {"<=", "aten::le", 2},       {">=", "aten::ge", 2},       {"<", "aten::lt", 2},        {">", "aten::gt", 2},
    {"+", "aten::add", 3},       {"-", "aten::sub", 3},       {"**", "aten::pow", 5},      {"*", "aten::mul", 4},
    {"//", "aten::floordiv", 4}, {"/", "aten::div", 4},       {"%", "aten::remainder", 4},
};

/// Python's arithmetic on the inputs' sizes, as nodes. Throws `Error` for anything else.
class ConditionReader {
 public:
  ConditionReader(std::string_view text, ir::Graph& graph, const ArgumentPaths& inputs, const Place& place)
      : rest_(text), graph_(graph), inputs_(inputs), place_(place) {}

  ir::Value* read() {
    ir::Value* condition = expression(0);
    if (!rest_.empty()) refuse();
    return condition;
  }

 private:
  [[noreturn]] void refuse() const { fail("cannot read it at \"{:.30}\"", rest_); }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  std::string take(std::size_t length) {
    if (length == 0 || length == std::string_view::npos) refuse();
    return std::string(std::exchange(rest_, rest_.substr(length)).substr(0, length));
  }

  /// A name or a number, with the characters of `also`.
  std::string word(std::string_view also) {
    const auto is_part = [&](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c > 127 || also.find(static_cast<char>(c)) != std::string_view::npos;
    };
    return take(std::ranges::find_if_not(rest_, is_part) - rest_.begin());
  }

  ir::Value* op(std::string_view kind, ir::Values operands) {
    ir::Node* node = graph_.append(kind, std::move(operands));
    node->set_place(place_);
    return node->add_output();
  }

  ir::Value* expression(int level) {
    if (++depth_ > ir::kMaxNesting) fail("it is nested more than {} deep", ir::kMaxNesting);
    ir::Value* value = operand();
    for (bool is_compared = false;;) {
      const std::string_view before = rest_;
      const auto* next = std::ranges::find_if(kInfixOperators, [&](const auto& each) { return accept(each.sign); });
      if (next == std::end(kInfixOperators)) break;
      if (next->level < level) {
        rest_ = before;
        break;
      }
      // `a < b < c` does not mean `(a < b) < c`.
      if (next->level == kComparisonLevel && std::exchange(is_compared, true)) refuse();
      value = op(next->kind, {value, expression(std::min(next->level + 1, kPowerLevel))});
    }
    --depth_;
    return value;
  }

  ir::Value* operand() {
    if (accept("-")) return op("aten::neg", {expression(kPowerLevel)});
    if (accept("(")) {
      ir::Value* value = expression(0);
      expect(")");
      return value;
    }
    const std::string name = word(".");
    if (name == "not") return op("aten::__not__", {expression(kComparisonLevel)});
    if (name == "True" || name == "False") return graph_.append_constant({name == "True"});
    if (name == "L") return input();
    return accept("(") ? call(kind_of(name)) : number(name);
  }

  ir::Value* number(const std::string& digits) {
    const auto reads_as = [&](auto& value) {
      const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
      return error == std::errc() && end == digits.data() + digits.size();
    };
    if (std::int64_t integer = 0; reads_as(integer)) return graph_.append_constant({Size(integer)});
    if (double real = 0; reads_as(real)) return graph_.append_constant({real});
    refuse();
  }

  ir::Value* call(const std::string& kind) {
    if (!OpTable().contains(kind)) fail("tenfuse lacks the function {}", kind);
    ir::Value* value = expression(0);
    if (accept(")")) return op(kind, {value});
    // Only min and max have more than one argument, and they take any number.
    while (accept(",")) value = op(kind, {value, expression(0)});
    expect(")");
    return value;
  }

  /// What follows the `L` of `L['batch'].ids.size()[0]`, or of an int.
  ir::Value* input() {
    ArgumentPaths::Path path;
    while (!accept(".size()[")) {
      if (accept("['") || accept("[\"")) {
        const char quote = *(rest_.data() - 1);
        path.push_back(take(rest_.find(quote)));
        expect(std::string{quote, ']'});
      } else if (accept("[")) {
        path.push_back(word("-"));
        expect("]");
      } else if (accept(".")) {
        path.push_back(word(""));
      } else {
        return inputs_.find(path);
      }
    }
    ir::Value* axis = number(word(""));
    expect("]");
    return op("aten::size", {inputs_.find(path), axis});
  }

  std::string_view rest_;
  ir::Graph& graph_;
  const ArgumentPaths& inputs_;
  const Place& place_;
  int depth_ = 0;
};

/// No value depends on how an input lies in memory.
bool is_about_layout(std::string_view guard) {
  return guard.find(".stride()") != std::string_view::npos || guard.find(".storage_offset()") != std::string_view::npos;
}

}  // namespace

void add_assumptions(const Json& program, Model& model, const std::string& path, const WarningHandler& warn) {
  const auto guards = program.find("guards_code");
  if (!guards || guards->elements().empty()) return;
  ir::Graph& graph = ir_of(model.graph);
  const ArgumentPaths inputs(model, program["graph_module"].find("treespec_namedtuple_fields"));
  const Place place{path};
  for (const Json& guard : guards->elements()) {
    const std::string& text = guard.string();
    if (is_about_layout(text)) continue;
    try {
      ir::Value* holds = ConditionReader(text, graph, inputs, place).read();
      const std::string fault = fmt::format("the export assumed {}; export it with an example of these sizes", text);
      graph.append("aten::_assert_scalar", {holds, graph.append_constant({fault})})->set_place(place);
    } catch (const Error& error) {
      if (warn) warn(place, fmt::format("the export assumed {}, which calls do not check: {}", text, error.message()));
    }
  }
}

}  // namespace tenfuse::io::pt2
