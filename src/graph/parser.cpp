#include <algorithm>
#include <unordered_map>

#include "core/fail.h"
#include "core/stack.h"
#include "graph/constant_text.h"
#include "graph/ir.h"
#include "graph/limits.h"

namespace tenfuse {
namespace ir {
namespace {

constexpr std::size_t kMaxAttributes = 64;

struct Declaration {
  std::string_view name;
  Type type;
};

class Parser {
 public:
  Parser(std::string_view text, const std::string& file, const ParseOptions& options)
      : in_(text, file), types_(in_), constants_(in_, types_, options) {}

  void parse(Graph& graph) {
    try {
      while (in_.accept_word("symbol")) types_.declare_symbol();
      graph.param()->set_place(in_.place());
      if (!in_.accept_word("graph")) in_.expected("'graph(', as print(f.inlined_graph) begins");
      parse_block(graph, "return");
      if (!in_.at_end()) in_.expected("the end of the text after 'return'");
    } catch (const Error& error) {
      // Arithmetic on sizes does not know where it is.
      if (error.place().known()) throw;
      throw Error(in_.place(), error.message());
    }
  }

 private:
  /// `(inputs): nodes ENDING (outputs)`
  void parse_block(Block& block, std::string_view ending) {
    const Scanner::Nested nested(in_);
    const std::size_t outer_names = names_.size();
    in_.expect("(");
    in_.list_until(")", [&] {
      const Place place = in_.place();
      Declaration input = declaration(block.parent() == nullptr);
      if (!block.parent()) block.graph().input_places[std::string(input.name)] = place;
      define(input.name, block.add_input(std::move(input.type)), *block.param());
    });
    if (!block.parent()) tie_nnc_sizes(block);
    in_.expect(":");
    while (in_.at("%") || in_.at("=")) parse_node(block);
    block.result()->set_place(in_.place());
    if (!in_.accept(ending)) in_.expected(fmt::format("a node or '{}'", ending));
    in_.expect("(");
    block.result()->set_inputs(arguments(*block.result(), ")"));
    for (; block.parent() && names_.size() > outer_names; names_.pop_back()) values_.erase(names_.back());
  }

  /// NNC passes the value of `SS(-2)` in the int `%SS_2`.
  void tie_nnc_sizes(const Block& graph) const {
    for (Value* input : graph.inputs()) {
      const bool is_size = input->name().starts_with("SS_") && input->type() == Type(Type::Kind::integer);
      if (const auto symbol = is_size ? types_.find_symbol(input->name()) : std::nullopt)
        input->set_type(Type::symbolic_int(*symbol));
    }
  }

  /// `outputs = kind[attributes](inputs), scope: name`, and then its blocks.
  void parse_node(Block& block) {
    Node* node = block.append("");
    node->set_place(in_.place());
    std::vector<Declaration> outputs;
    in_.list_until("=", [&] { outputs.push_back(declaration()); });
    if (outputs.empty()) count_one();
    node->set_kind(kind());
    if (in_.accept("[")) parse_attributes(*node, outputs.size() == 1 ? outputs[0].type : Type());
    in_.expect("(");
    node->set_inputs(arguments(*node, ")"));
    if (in_.accept(",")) {
      if (!in_.at("scope:")) in_.expected("'scope:'");
      in_.until("");
    }
    while (in_.peek_word().starts_with("block")) {
      count_one();
      in_.word("a block");
      parse_block(node->add_block(), "->");
    }
    for (Declaration& output : outputs) define(output.name, node->add_output(std::move(output.type)), *node);
    if (node->is(kConstant) && outputs.size() == 1) check_constant(*node->output());
  }

  std::string kind() {
    if (in_.at("^")) fail_at(in_.place(), "this node calls a Python function, which cannot be compiled");
    Scanner ahead = in_;
    std::string name(in_.word("an op such as aten::add"));
    if (!in_.accept("::")) ahead.expected("an op such as aten::add");
    name += "::";
    name += in_.word("an op's name");
    return name;
  }

  void parse_attributes(Node& node, const Type& output_type) {
    in_.list_until("]", [&] {
      if (node.attributes().size() == kMaxAttributes) in_.expected("']'");
      const std::string_view name = in_.word("an attribute's name");
      in_.expect("=");
      node.set_attribute(name, constants_.constant(node.is(kConstant) && name == "value" ? output_type : Type()));
    });
  }

  /// A constant without a value is None, or else a function that we never call.
  static void check_constant(Value& value) {
    using enum Type::Kind;
    const Type& type = value.type();
    if (const Tensor* tensor = value.constant()->as<Tensor>(); tensor && !type.partial().sizes) {
      value.set_type(Type::of(tensor->type()));
    }
    const bool may_be_none = type.is(none) || type.is(optional) || type.is(named) || type.is(unknown);
    if (value.constant()->is_none() ? !may_be_none : type.is(none)) {
      fail_at(value.node()->place(), "prim::Constant: expected a value of type {}, found {}", type.str(),
              constant_text(*value.constant()));
    }
  }

  Declaration declaration(bool is_input = false) {
    count_one();
    const std::string_view name = in_.value_name();
    return {name, !in_.accept(":") ? Type() : is_input ? types_.input_type() : types_.type()};
  }

  /// `user`'s inputs, up to the bracket that closes them.
  Values arguments(Node& user, std::string_view close) {
    const Scanner::Nested nested(in_);
    Values values;
    in_.list_until(close, [&] {
      if (values.size() == kMaxNodes) fail_at(in_.place(), "a node has at most {} inputs", kMaxNodes);
      values.push_back(at_literal() ? literal(user) : named_value());
    });
    return values;
  }

  Value* named_value() {
    const Place& place = in_.place();
    const int line = place.line;
    const int column = place.column;
    const std::string_view name = in_.value_name();
    const auto found = values_.find(name);
    if (found == values_.end())
      fail_at({place.file, line, column}, "expected a value that is defined above, found %{}", name);
    return found->second;
  }

  bool at_literal() const {
    if (in_.at("%")) return false;
    const std::string_view word = in_.peek_word();
    return in_.at_number() || in_.at("[") || in_.at("\"") || word == "None" || word == "True" || word == "False";
  }

  /// For graphs written by hand: `aten::cat([%a, %b], 1)` stands for three nodes.
  Value* literal(Node& user) {
    count_one();
    Value* value = nullptr;
    if (in_.accept("[")) {
      Values elements = arguments(user, "]");
      const auto is_int = [](const Value* element) { return element->type().is(Type::Kind::integer); };
      const Type type = std::ranges::all_of(elements, is_int) ? Type::list(Type(Type::Kind::integer)) : Type();
      value = user.owner().insert(&user, kListConstruct, std::move(elements))->add_output(type);
    } else {
      value = user.owner().insert_constant(&user, constants_.constant({}));
    }
    value->node()->set_place_from(user);
    return value;
  }

  void define(std::string_view name, Value* value, const Node& node) {
    if (!values_.emplace(name, value).second)
      fail_at(node.place(), "expected a new name, found %{} a second time", name);
    names_.push_back(name);
    value->set_name(std::string(name));
  }

  void count_one() {
    if (++count_ > kMaxNodes) fail_at(in_.place(), "a graph has at most {} nodes and values", kMaxNodes);
  }

  Scanner in_;
  TypeParser types_;
  ConstantParser constants_;
  std::unordered_map<std::string_view, Value*> values_;
  /// The keys of `values_` in order of definition, so that a block's can be dropped at its end.
  std::vector<std::string_view> names_;
  int count_ = 0;
};

/// Refuses a text that is too long before any memory is spent on it.
void check_size(std::string_view text, const std::string& file) {
  check_text_bytes(text.size(), file);
  int lines_with_an_op = 0;
  for (std::size_t at = text.find("::"); at != std::string_view::npos; at = text.find("::", text.find('\n', at))) {
    if (++lines_with_an_op > kMaxNodes) fail_at({file}, "a graph has at most {} nodes and values", kMaxNodes);
  }
}

}  // namespace
}  // namespace ir

Graph Graph::parse(std::string_view text, const std::string& file, const ParseOptions& options) {
  ir::check_size(text, file);
  Graph graph;
  with_stack(kCompilerStackBytes, [&] {
    ir::Parser(text, file, options).parse(ir_of(graph));
    ir::verify(ir_of(graph));
  });
  return graph;
}

}  // namespace tenfuse
