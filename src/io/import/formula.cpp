#include "io/import/formula.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/fail.h"
#include "graph/limits.h"
#include "io/import/targets.h"

namespace tenfuse::io {
namespace {

/// Python's levels of precedence, from the loosest.
enum Level : std::uint8_t {
  kChoice,
  kOr,
  kAnd,
  kNot,
  kOrder,
  kBitOr,
  kXor,
  kBitAnd,
  kShift,
  kSum,
  kProduct,
  kSign,
  kPower
};

struct Infix {
  std::string_view sign;
  std::string_view function;
  Level level;
};

/// A sign comes before those that begin it.
constexpr Infix kInfixes[] = {
    {"or", "or_", kOr},     {"and", "and_", kAnd},        {"<<", "lshift", kShift},   {">>", "rshift", kShift},
    {"==", "eq", kOrder},   {"!=", "ne", kOrder},         {"<=", "le", kOrder},       {">=", "ge", kOrder},
    {"<", "lt", kOrder},    {">", "gt", kOrder},          {"|", "or_", kBitOr},       {"^", "xor", kXor},
    {"&", "and_", kBitAnd}, {"+", "add", kSum},           {"-", "sub", kSum},         {"**", "pow", kPower},
    {"*", "mul", kProduct}, {"//", "floordiv", kProduct}, {"/", "truediv", kProduct}, {"%", "mod", kProduct},
};

class FormulaParser {
 public:
  explicit FormulaParser(std::string_view text) : rest_(text) {}

  Formula parse() && {
    expression(kChoice);
    if (!rest_.empty()) refuse();
    return std::move(steps_);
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
    if (length == std::string_view::npos) refuse();
    return std::string(std::exchange(rest_, rest_.substr(length)).substr(0, length));
  }

  /// A name, which may hold `also`.
  std::string word(char also = '_') {
    const auto is_part = [&](char c) {
      const auto byte = static_cast<unsigned char>(c);
      return std::isalnum(byte) != 0 || c == '_' || byte > 127 || c == also;
    };
    if (rest_.empty() || !is_part(rest_[0])) refuse();
    return take(std::ranges::find_if_not(rest_, is_part) - rest_.begin());
  }

  std::optional<std::string> quoted() {
    if (!accept("'") && !accept("\"")) return std::nullopt;
    const char quote = *(rest_.data() - 1);
    std::string text = take(rest_.find(quote));
    rest_.remove_prefix(1);
    return text;
  }

  void push(ir::Constant value) { steps_.push_back({.constant = std::move(value)}); }
  void push_op(std::string kind, int operands) {
    steps_.push_back({.kind = FormulaStep::Kind::op, .name = std::move(kind), .operands = operands});
  }
  void push_call(std::string_view function, int operands) {
    const auto kind = number_op(function);
    if (!kind) fail("tenfuse lacks the function {}", function);
    push_op(*kind, operands);
  }

  /// The steps from `first` were `a`, and from `second` the condition. Reads `b`, and chooses.
  template <typename Reader>
  void choose(std::size_t first, std::size_t second, const Reader& read_other) {
    std::rotate(steps_.begin() + first, steps_.begin() + second, steps_.end());
    read_other();
    push_call("sym_ite", 3);
  }

  void expression(Level level) {
    if (++depth_ > ir::kMaxNesting) fail("it is nested more than {} deep", ir::kMaxNesting);
    const std::size_t first = steps_.size();
    operand();
    for (bool is_compared = false;;) {
      const std::string_view before = rest_;
      const auto* next = std::ranges::find_if(kInfixes, [&](const Infix& each) { return accept(each.sign); });
      if (next == std::end(kInfixes) || next->level < level) {
        rest_ = before;
        break;
      }
      // `a < b < c` does not mean `(a < b) < c`.
      if (next->level == kOrder && is_compared) refuse();
      is_compared = next->level == kOrder;
      expression(next->level == kPower ? kSign : static_cast<Level>(next->level + 1));
      push_call(next->function, 2);
    }
    if (const std::size_t second = steps_.size(); level == kChoice && accept("if ")) {
      expression(kOr);
      expect("else ");
      choose(first, second, [&] { expression(kChoice); });
    }
    --depth_;
  }

  void operand() {
    if (accept("-")) {
      expression(kSign);
      return push_call("neg", 1);
    }
    if (accept("(")) {
      expression(kChoice);
      return expect(")");
    }
    if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) return number(rest_);
    const std::string name = word('.');
    if (name == "not") {
      expression(kNot);
      return push_call("not_", 1);
    }
    if (name == "L") return input();
    if (name == "True" || name == "true" || name == "False" || name == "false") return push({name.size() == 4});
    if (name == "inf" || name == "math.inf" || name == "oo" || name == "int_oo") return push({HUGE_VAL});
    expect("(");
    call(name);
    expect(")");
  }

  /// Takes it off the front of `text`. An int that is too large counts as a float.
  void number(std::string_view& text) {
    std::int64_t integer = 0;
    double real = 0;
    const auto as_integer = std::from_chars(text.begin(), text.end(), integer);
    const auto as_real = std::from_chars(text.begin(), text.end(), real);
    if (as_real.ec != std::errc()) refuse();
    text.remove_prefix(as_real.ptr - text.begin());
    push(as_integer.ec == std::errc() && as_integer.ptr == as_real.ptr ? ir::Constant{Size(integer)}
                                                                       : ir::Constant{real});
  }

  void call(const std::string& function) {
    if (const auto text = quoted()) {
      std::string_view digits = *text;
      if (function == "Symbol" && !text->empty()) {
        steps_.push_back({.kind = FormulaStep::Kind::symbol, .name = *text});
      } else if (function == "Float") {
        number(digits);
        push_call(function, 1);
      } else {
        refuse();
      }
      // The rest are keywords, such as `integer=True`.
      take(rest_.find(')'));
      return;
    }
    if (function == "Integer") return number(rest_);
    if (function == "Piecewise") return pieces();
    expression(kChoice);
    if (function == "ModularIndexing") {
      for (const char* step : {"floordiv", "mod"}) {
        expect(",");
        expression(kChoice);
        push_call(step, 2);
      }
      return;
    }
    if (function == "TruncToFloat") {
      push_call("int", 1);
      return push_call("float", 1);
    }
    int count = 1;
    for (; accept(","); ++count) expression(kChoice);
    // Sums, products, extremes and conjunctions take any number.
    const int arity = number_op(function) == "python::if_else" ? count : std::min(count, 2);
    for (int left = std::max(count - arity, 0); left >= 0; --left) push_call(function, arity);
  }

  /// `ExprCondPair(a, condition), ..., ExprCondPair(b, true)`
  void pieces() {
    if (++depth_ > ir::kMaxNesting) refuse();
    expect("ExprCondPair(");
    const std::size_t first = steps_.size();
    expression(kChoice);
    expect(",");
    if (!accept("true)")) {
      const std::size_t second = steps_.size();
      expression(kChoice);
      expect("),");
      choose(first, second, [&] { pieces(); });
    }
    --depth_;
  }

  /// What follows the `L` of `L['batch'].ids.size()[0]`, or of an int.
  void input() {
    FormulaStep step{.kind = FormulaStep::Kind::input};
    for (;;) {
      if (accept(".size()[")) {
        steps_.push_back(std::move(step));
        number(rest_);
        expect("]");
        return push_op("aten::size", 2);
      }
      if (accept("[")) {
        const auto key = quoted();
        step.path.push_back(key ? *key : word('-'));
        expect("]");
      } else if (accept(".")) {
        step.path.push_back(word());
      } else {
        return steps_.push_back(std::move(step));
      }
    }
  }

  std::string_view rest_;
  Formula steps_;
  int depth_ = 0;
};

}  // namespace

Formula parse_formula(std::string_view text) {
  if (text.size() > kMaxFormulaBytes) fail("it has {} bytes, and the limit is {}", text.size(), kMaxFormulaBytes);
  return FormulaParser(text).parse();
}

}  // namespace tenfuse::io
