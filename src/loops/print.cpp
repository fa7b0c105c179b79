#include "loops/print.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "loops/walk.h"

namespace tenfuse {
namespace {

/// A longer value gets a name, which keeps lines short and printing linear.
constexpr std::size_t kLongestInlineValue = 64;

/// How tightly a piece of text holds together. Whatever C's order would make the reader look up gets brackets.
enum class Binding : std::uint8_t { comparison, bitwise, sum, product, prefix, primary };

struct Text {
  std::string text;
  Binding binding = Binding::primary;

  std::string within(Binding least) const { return binding < least ? "(" + text + ")" : text; }
};

template <typename Range, typename Format>
std::string joined(const Range& items, const Format& format) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + format(item);
  return text;
}

struct Infix {
  const char* sign;
  Binding binding;
};

std::optional<Infix> infix_of(Op op) {
  switch (op) {
    case Op::add: return Infix{"+", Binding::sum};
    case Op::sub: return Infix{"-", Binding::sum};
    case Op::mul: return Infix{"*", Binding::product};
    case Op::div: return Infix{"/", Binding::product};
    case Op::rem: return Infix{"%", Binding::product};
    case Op::bit_and: return Infix{"&", Binding::bitwise};
    case Op::bit_or: return Infix{"|", Binding::bitwise};
    case Op::bit_xor: return Infix{"^", Binding::bitwise};
    case Op::shl: return Infix{"<<", Binding::bitwise};
    case Op::shr: return Infix{">>", Binding::bitwise};
    case Op::lt: return Infix{"<", Binding::comparison};
    case Op::le: return Infix{"<=", Binding::comparison};
    case Op::eq: return Infix{"==", Binding::comparison};
    case Op::ne: return Infix{"!=", Binding::comparison};
    default: return std::nullopt;
  }
}

std::string callee_of(const Expr& expr) {
  if (expr->op == Op::cast) return std::string(name_of(expr->dtype));
  if (expr->op == Op::bitcast) return fmt::format("bitcast<{}>", name_of(expr->dtype));
  return std::string(expr->op == Op::math ? name_of(expr->function) : name_of(expr->op));
}

/// The values that `indices` take from data, added to `exprs`.
std::vector<Expr> with_data_of(const Sizes& indices, std::vector<Expr> exprs = {}) {
  for (const Size& index : indices) {
    for_each_leaf(index, [&](const Size& leaf) {
      if (!leaf.is_symbol()) exprs.push_back(expr_of(*atom_of(leaf)));
    });
  }
  return exprs;
}

/// The text of some expressions that share named values.
class ValuePrinter {
 public:
  struct Named {
    DType dtype;
    std::string assignment;
  };

  ValuePrinter(const std::vector<Expr>& roots, int& names_used) : names_used_(names_used) {
    std::vector<std::pair<Expr, bool>> pending;
    for (auto root = roots.rbegin(); root != roots.rend(); ++root) pending.emplace_back(*root, false);
    std::vector<Expr> order;
    while (!pending.empty()) {
      const auto [expr, is_complete] = pending.back();
      pending.pop_back();
      if (is_complete) order.push_back(expr);
      if (is_complete || ++entries_[expr.node().get()].uses > 1) continue;
      pending.emplace_back(expr, true);
      const std::vector<Expr> parts = with_data_of(expr->indices, expr->operands);
      for (auto part = parts.rbegin(); part != parts.rend(); ++part) pending.emplace_back(*part, false);
    }
    for (const Expr& root : roots) entries_[root.node().get()].is_root = true;
    for (const Expr& expr : order) add(expr);
  }

  const std::vector<Named>& named() const { return named_; }
  const Text& text(const Expr& expr) const { return entries_.at(expr.node().get()).text; }

  std::string text(const Size& size) const {
    if (!has_opaque(size)) return size.str();
    const auto as_symbol = [&](const Size& leaf) {
      if (leaf.is_symbol()) return leaf;
      return Size::symbol(text(expr_of(*atom_of(leaf))).within(Binding::primary), -Size::kUnbounded);
    };
    return map_leaves(size, as_symbol).str();
  }

  std::string text(const Sizes& sizes) const {
    return joined(sizes, [&](const Size& size) { return text(size); });
  }

  std::string element(const Buffer& buffer, const Sizes& indices) const {
    return fmt::format("{}[{}]", buffer.name(), text(indices));
  }

 private:
  struct Entry {
    int uses = 0;
    bool is_root = false;
    Text text;
  };

  void add(const Expr& expr) {
    Entry& entry = entries_.at(expr.node().get());
    entry.text = spell(expr);
    const bool is_trivial = expr->op == Op::constant || (expr->op == Op::index && expr->indices.front().is_symbol());
    const bool is_long = !entry.is_root && entry.text.text.size() > kLongestInlineValue;
    if (is_trivial || (entry.uses == 1 && !is_long)) return;
    const std::string name = fmt::format("t{}", names_used_++);
    named_.push_back({expr->dtype, name + " = " + entry.text.text});
    entry.text = {name};
  }

  Text spell(const Expr& expr) const {
    const std::vector<Expr>& operands = expr->operands;
    if (const std::optional<Infix> infix = infix_of(expr->op)) {
      const bool is_arithmetic = infix->binding >= Binding::sum;
      const Binding left = is_arithmetic ? infix->binding : Binding::sum;
      const Binding right = is_arithmetic ? static_cast<Binding>(static_cast<int>(left) + 1) : left;
      return {fmt::format("{} {} {}", text(operands[0]).within(left), infix->sign, text(operands[1]).within(right)),
              infix->binding};
    }
    const auto arguments = [&] { return joined(operands, [&](const Expr& operand) { return text(operand).text; }); };
    switch (expr->op) {
      case Op::constant: return {constant_text(expr->dtype, expr->value), Binding::prefix};
      case Op::index:
        return {text(expr->indices.front()), expr->indices.front().is_symbol() ? Binding::primary : Binding::sum};
      case Op::load: return {element(expr->buffer, expr->indices)};
      case Op::neg: return {"-" + text(operands[0]).within(Binding::primary), Binding::prefix};
      case Op::bit_not:
        return {(expr->dtype == DType::boolean ? "!" : "~") + text(operands[0]).within(Binding::primary),
                Binding::prefix};
      case Op::cases:
        return {fmt::format("cases({}, {{{}}}, {})", text(expr->indices.front()),
                            text(Sizes(expr->indices.begin() + 1, expr->indices.end())), arguments())};
      default: return {fmt::format("{}({})", callee_of(expr), arguments())};
    }
  }

  int& names_used_;
  std::unordered_map<const ExprNode*, Entry> entries_;
  std::vector<Named> named_;
};

std::string declaration_of(const Buffer& buffer) {
  const auto text = [](const Size& size) { return size.str(); };
  return fmt::format("{} {}[{}]", name_of(buffer.dtype()), buffer.name(), joined(buffer.sizes(), text));
}

std::string keyword_of(const For& loop) {
  switch (loop.kind) {
    case LoopKind::unrolled: return "unrolled for";
    case LoopKind::vector: return fmt::format("vector<{}> for", loop.lanes);
    case LoopKind::parallel: return "parallel for";
    default: return "for";
  }
}

class StmtPrinter {
 public:
  std::string str() && { return std::move(text_); }

  void print(const Stmt& stmt) {
    std::visit([&](const auto& form) { print(form); }, stmt->form);
  }

  void print_inside(const std::string& head, const Stmt& body) {
    line(head + " {");
    ++depth_;
    print(body);
    --depth_;
    line("}");
  }

 private:
  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + "\n"; }

  ValuePrinter name_values(const std::vector<Expr>& roots) {
    ValuePrinter values(roots, names_used_);
    for (const auto& [dtype, assignment] : values.named()) line(fmt::format("{} {};", name_of(dtype), assignment));
    return values;
  }

  void print(const std::vector<const Store*>& stores) {
    std::vector<Expr> roots;
    for (const Store* store : stores) {
      roots = with_data_of(store->indices, std::move(roots));
      roots.push_back(store->value);
    }
    const ValuePrinter values = name_values(roots);
    for (const Store* store : stores) {
      line(fmt::format("{}{} = {};", store->traffic != 0 ? "streaming " : "",
                       values.element(store->buffer, store->indices), values.text(store->value).text));
    }
  }

  void print(const Store& store) { print(std::vector{&store}); }

  /// Neighbouring stores share their named values, up to one that reads what an earlier one wrote.
  void print(const Block& block) {
    std::vector<const Store*> stores;
    const auto reads_stores = [&](const Stmt& stmt) {
      bool reads = false;
      for_each_access(stmt, [&](const Access& access, bool is_write) {
        reads |= !is_write && std::ranges::any_of(stores, [&](auto* store) { return store->buffer == access.buffer; });
      });
      return reads;
    };
    for (const Stmt& stmt : block.stmts) {
      const auto* store = as<Store>(stmt);
      if (store == nullptr || reads_stores(stmt)) print(std::exchange(stores, {}));
      if (store == nullptr) {
        print(stmt);
      } else {
        stores.push_back(store);
      }
    }
    print(stores);
  }

  void print(const For& loop) {
    const ValuePrinter values = name_values(with_data_of({loop.var.begin(), loop.var.end()}));
    print_inside(fmt::format("{} ({} in {}..{})", keyword_of(loop), loop.var.name(), values.text(loop.var.begin()),
                             values.text(loop.var.end())),
                 loop.body);
  }

  void print(const If& branch) {
    print_inside(fmt::format("if ({})", name_values({branch.condition}).text(branch.condition).text), branch.body);
  }

  void print(const Allocate& allocation) {
    line(declaration_of(allocation.buffer) + ";");
    print(allocation.body);
  }

  void print(const Prefetch& hint) { line(fmt::format("prefetch({}[{}]);", hint.buffer.name(), hint.index.str())); }

  void print(const Call& call) {
    const std::string sizes = name_values(with_data_of(call.sizes)).text(call.sizes);
    line(fmt::format("external({}{}{});", joined(call.buffers, [](const Buffer& buffer) { return buffer.name(); }),
                     sizes.empty() ? "" : ", ", sizes));
  }

  std::string text_;
  std::size_t depth_ = 0;
  int names_used_ = 0;
};

}  // namespace

std::string_view name_of(Op op) {
  constexpr std::array kNames{
      "constant",      "index", "load", "cast", "bitcast", "add",    "sub",    "mul",     "div",           "rem",
      "fma",           "neg",   "abs",  "sqrt", "floor",   "ceil",   "trunc",  "round",   "min",           "max",
      "and",           "or",    "xor",  "not",  "shl",     "shr",    "dot2",   "dot4",    "dot4_unsigned", "dot2_twice",
      "dot1_fourfold", "lt",    "le",   "eq",   "ne",      "select", "rarely", "checked", "cases",         "math",
      "parameter"};
  static_assert(kNames.size() == static_cast<std::size_t>(Op::parameter) + 1);
  return kNames.at(static_cast<std::size_t>(op));
}

std::string constant_text(DType dtype, Scalar value) {
  if (dtype == DType::boolean) return value.bits != 0 ? "true" : "false";
  if (!is_float(dtype)) return std::to_string(value.as_integer());
  std::string text =
      dtype == DType::float64 ? fmt::format("{}", value.as_double()) : fmt::format("{}", value.as_float());
  if (text.find('n') != std::string::npos) return text;  // inf or nan
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  if (is_narrow_float(dtype)) return fmt::format("{}({})", name_of(dtype), text);
  return dtype == DType::float32 ? text + "f" : text;
}

std::string to_string(const Expr& expr) {
  if (!expr.defined()) return "undefined";
  int names_used = 0;
  const ValuePrinter values({expr}, names_used);
  if (values.named().empty()) return values.text(expr).text;
  return fmt::format("let {} in {}", joined(values.named(), [](const auto& named) { return named.assignment; }),
                     values.text(expr).text);
}

std::string to_string(const Stmt& stmt) {
  StmtPrinter printer;
  printer.print(stmt);
  return std::move(printer).str();
}

std::string to_string(const Kernel& kernel) {
  std::string parameters = joined(kernel.buffers, declaration_of);
  for (const Size& symbol : kernel.symbols) parameters += (parameters.empty() ? "int64 " : ", int64 ") + symbol.name();
  StmtPrinter printer;
  const std::string turn = kernel.turn == 0 ? "" : fmt::format(", backward at odd {}", kernel.turn.str());
  printer.print_inside(fmt::format("kernel {}({}){}", kernel.name, parameters, turn), kernel.body);
  return std::move(printer).str();
}

std::string Expr::str() const { return to_string(*this); }

std::string ExprNode::text() const {
  const std::string text = to_string(Expr(shared_from_this()));
  return op == Op::load && !text.starts_with("let ") ? text : "(" + text + ")";
}

}  // namespace tenfuse
