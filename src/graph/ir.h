#pragma once

// The graph IR: TorchScript's, in static single assignment, with use lists.
//
// A node has a kind such as "aten::add", with no overload name, and positional inputs whose trailing defaults may be
// left out. Every argument is a value: a number, a list of ints or None is the output of a prim::Constant, and any
// other list that of a prim::ListConstruct. An op with several results has several outputs; one that returns a list
// has one, which prim::ListUnpack takes apart.

#include <functional>
#include <span>
#include <string_view>

#include "graph/type.h"
#include "tenfuse/error.h"
#include "tenfuse/graph.h"

namespace tenfuse::ir {

class Block;
class Graph;
class Node;

inline constexpr std::string_view kConstant = "prim::Constant";
inline constexpr std::string_view kListConstruct = "prim::ListConstruct";
inline constexpr std::string_view kListUnpack = "prim::ListUnpack";
inline constexpr std::string_view kTupleConstruct = "prim::TupleConstruct";
inline constexpr std::string_view kTupleUnpack = "prim::TupleUnpack";
inline constexpr std::string_view kGetAttr = "prim::GetAttr";
inline constexpr std::string_view kIf = "prim::If";
inline constexpr std::string_view kLoop = "prim::Loop";
/// The two nodes that bound each block: one produces its inputs, the other uses its outputs.
inline constexpr std::string_view kParam = "prim::Param";
inline constexpr std::string_view kReturn = "prim::Return";

/// The attribute that lists the symbols which a node gives their values. Such a node stays, used or not.
inline constexpr std::string_view kDataSizes = "sizes";

struct Use {
  Node* user = nullptr;
  int index = 0;
};

class Value {
 public:
  Value(Node* node, int index, Type type, int id) : node_(node), index_(index), id_(id), type_(std::move(type)) {}

  /// The producer, and the position among its outputs.
  Node* node() const { return node_; }
  int index() const { return index_; }
  /// Unique in the graph and below `Graph::value_count()`: an index for side tables.
  int id() const { return id_; }

  const Type& type() const { return type_; }
  void set_type(Type type) { type_ = std::move(type); }
  /// Null unless the type is a complete tensor type.
  const TensorType* tensor() const { return type_.tensor(); }

  /// Without the `%`. It may be empty or repeated: the printer makes names unique.
  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }

  /// In no particular order.
  const std::vector<Use>& uses() const { return uses_; }
  bool is_used() const { return !uses_.empty(); }
  void replace_uses_with(Value* other);

  /// Null unless a prim::Constant produces this.
  const Constant* constant() const;

 private:
  friend class Node;
  Node* node_;
  int index_;
  int id_;
  Type type_;
  std::string name_;
  std::vector<Use> uses_;
};

using Values = std::vector<Value*>;

struct Attribute {
  std::string name;
  Constant value;
};

class Node {
 public:
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  const std::string& kind() const { return kind_; }
  bool is(std::string_view kind) const { return kind_ == kind; }
  void set_kind(std::string_view kind) { kind_ = kind; }

  const Values& inputs() const { return inputs_; }
  Value* input(std::size_t index) const { return inputs_.at(index); }
  void add_input(Value* value);
  void set_input(std::size_t index, Value* value);
  void set_inputs(Values values);
  void remove_input(std::size_t index);

  const Values& outputs() const { return outputs_; }
  Value* output(std::size_t index = 0) const { return outputs_.at(index); }
  Value* add_output(Type type = {}, std::string name = {});
  /// The output must have no use.
  void remove_output(std::size_t index);

  /// prim::Constant has "value" (absent for None) and, if it is a weight, "key"; prim::GetAttr has "name".
  const std::vector<Attribute>& attributes() const { return attributes_; }
  const Constant* attribute(std::string_view name) const;
  void set_attribute(std::string_view name, Constant value);

  const std::vector<std::unique_ptr<Block>>& blocks() const { return blocks_; }
  Block& add_block();

  /// Where the node comes from: a line of IR text, or of the Python that was exported.
  Place place() const;
  void set_place(const Place& place);
  void set_place_from(const Node& other);

  Block& owner() const { return *owner_; }
  /// Within the block, from its `param()` to its `result()`.
  Node* next() const { return next_; }
  Node* previous() const { return previous_; }
  void move_before(Node* position);

  /// Whether an output has a use.
  bool is_used() const;
  /// Removes and frees this node, whose outputs must have no use.
  void destroy();

 private:
  friend class Block;
  friend class Value;
  Node(Block* owner, std::string_view kind) : kind_(kind), owner_(owner) {}
  void attach(std::size_t index);
  void detach(std::size_t index);
  void release_inputs();
  void unlink();
  void link_before(Node* position);

  std::string kind_;
  Values inputs_;
  /// For each input, where this use stands in its use list.
  std::vector<int> use_positions_;
  Values outputs_;
  std::vector<Attribute> attributes_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::shared_ptr<const std::string> file_;
  int line_ = 0;
  int column_ = 0;
  Block* owner_;
  Node* previous_ = nullptr;
  Node* next_ = nullptr;
};

class Block {
 public:
  /// The body of a loop over a block may destroy the current node or earlier ones, and insert before the current one.
  class Iterator {
   public:
    explicit Iterator(Node* node) : node_(node), next_(node->next()) {}
    Node* operator*() const { return node_; }
    Iterator& operator++() { return *this = Iterator(next_); }
    bool operator==(const Iterator& other) const { return node_ == other.node_; }

   private:
    Node* node_;
    Node* next_;
  };

  Block(Graph* graph, Node* parent);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  Graph& graph() const { return *graph_; }
  /// Null for the graph's own block.
  Node* parent() const { return parent_; }
  Node* param() const { return param_; }
  Node* result() const { return result_; }

  const Values& inputs() const { return param_->outputs(); }
  const Values& outputs() const { return result_->inputs(); }
  Value* add_input(Type type, std::string name = {}) { return param_->add_output(std::move(type), std::move(name)); }
  void add_output(Value* value) { result_->add_input(value); }

  Iterator begin() const { return Iterator(param_->next()); }
  Iterator end() const { return Iterator(result_); }

  /// A node with no outputs yet, before `position` or at the end.
  Node* insert(Node* position, std::string_view kind, Values inputs = {});
  Node* append(std::string_view kind, Values inputs = {}) { return insert(result_, kind, std::move(inputs)); }
  Value* insert_constant(Node* position, Constant value);
  Value* append_constant(Constant value) { return insert_constant(result_, std::move(value)); }

 private:
  Graph* graph_;
  Node* parent_;
  Node* param_;
  Node* result_;
};

/// A graph is its outermost block.
class Graph : public Block {
 public:
  Graph() : Block(this, nullptr) {}

  int value_count() const { return value_count_; }
  std::unique_ptr<Graph> clone() const;

  /// Where an input is declared, or any other value is produced.
  Place place_of(const Value* value) const;
  /// By the input's name.
  std::map<std::string, Place> input_places;

 private:
  friend class Node;
  int value_count_ = 0;
  std::shared_ptr<const std::string> last_file_;
};

/// Calls `visit` on every node in order, on those in a node's blocks before the node itself.
void for_each_node(const Block& block, const std::function<void(Node*)>& visit);

/// Copies the nodes of `source` before `position`, with `arguments` for its inputs, and returns the copies of its
/// outputs. Values from outside `source` are used as they are.
Values inline_block(const Block& source, const Values& arguments, Node* position);

/// Empty for a node without that attribute.
Sizes data_sizes_of(const Node& node);

/// The symbols that the graph's types and constants mention, in order of first appearance.
Sizes symbols_of(const Graph& graph);

/// Throws `Error` unless every value is defined before its uses, the use lists are right, and the structural nodes
/// (constants, tuples, prim::If, prim::Loop) are well formed.
void verify(const Graph& graph);

}  // namespace tenfuse::ir

namespace tenfuse {

/// The way between the public `Graph` and the IR.
struct detail::GraphAccess {
  static ir::Graph& of(const Graph& graph) { return *graph.ir_; }
};

inline ir::Graph& ir_of(Graph& graph) { return detail::GraphAccess::of(graph); }
inline const ir::Graph& ir_of(const Graph& graph) { return detail::GraphAccess::of(graph); }

}  // namespace tenfuse
