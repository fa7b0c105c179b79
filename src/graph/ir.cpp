#include "graph/ir.h"

#include <algorithm>

#include "core/fail.h"
#include "core/interrupt.h"

namespace tenfuse::ir {

void Value::replace_uses_with(Value* other) {
  if (other == this) return;
  while (!uses_.empty()) uses_.back().user->set_input(uses_.back().index, other);
}

const Constant* Value::constant() const {
  static const Constant kNone;
  if (!node_->is(kConstant)) return nullptr;
  const Constant* value = node_->attribute("value");
  return value ? value : &kNone;
}

Node::~Node() {
  for (Value* output : outputs_) delete output;
}

void Node::attach(std::size_t index) {
  std::vector<Use>& uses = inputs_[index]->uses_;
  use_positions_[index] = static_cast<int>(uses.size());
  uses.push_back({this, static_cast<int>(index)});
}

void Node::detach(std::size_t index) {
  std::vector<Use>& uses = inputs_[index]->uses_;
  const Use last = uses.back();
  const int position = use_positions_[index];
  uses[position] = last;
  last.user->use_positions_[last.index] = position;
  uses.pop_back();
}

void Node::add_input(Value* value) {
  inputs_.push_back(value);
  use_positions_.push_back(0);
  attach(inputs_.size() - 1);
}

void Node::set_input(std::size_t index, Value* value) {
  ensure(index < inputs_.size(), "no such input");
  detach(index);
  inputs_[index] = value;
  attach(index);
}

void Node::set_inputs(Values values) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) detach(i);
  inputs_ = std::move(values);
  use_positions_.resize(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) attach(i);
}

void Node::remove_input(std::size_t index) {
  ensure(index < inputs_.size(), "no such input");
  for (std::size_t i = index; i + 1 < inputs_.size(); ++i) set_input(i, inputs_[i + 1]);
  detach(inputs_.size() - 1);
  inputs_.pop_back();
  use_positions_.pop_back();
}

void Node::release_inputs() {
  set_inputs({});
  for (const auto& block : blocks_) {
    for (Node* node = block->param(); node; node = node->next_) node->release_inputs();
  }
}

Value* Node::add_output(Type type, std::string name) {
  auto value = std::make_unique<Value>(this, outputs_.size(), std::move(type), owner_->graph().value_count_++);
  value->set_name(std::move(name));
  outputs_.push_back(value.get());
  return value.release();
}

void Node::remove_output(std::size_t index) {
  ensure(!output(index)->is_used(), "removing an output that is still used");
  delete outputs_[index];
  outputs_.erase(outputs_.begin() + static_cast<std::ptrdiff_t>(index));
  for (std::size_t i = index; i < outputs_.size(); ++i) outputs_[i]->index_ = static_cast<int>(i);
}

const Constant* Node::attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  return found == attributes_.end() ? nullptr : &found->value;
}

void Node::set_attribute(std::string_view name, Constant value) {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found == attributes_.end()) {
    attributes_.push_back({std::string(name), std::move(value)});
  } else {
    found->value = std::move(value);
  }
}

Block& Node::add_block() { return *blocks_.emplace_back(std::make_unique<Block>(&owner_->graph(), this)); }

Place Node::place() const { return {file_ ? *file_ : "", line_, column_}; }

void Node::set_place(const Place& place) {
  std::shared_ptr<const std::string>& last = owner_->graph().last_file_;
  if (!last || *last != place.file) last = std::make_shared<const std::string>(place.file);
  file_ = last;
  line_ = place.line;
  column_ = place.column;
}

void Node::set_place_from(const Node& other) {
  file_ = other.file_;
  line_ = other.line_;
  column_ = other.column_;
}

void Node::unlink() {
  previous_->next_ = next_;
  next_->previous_ = previous_;
}

void Node::link_before(Node* position) {
  owner_ = position->owner_;
  previous_ = position->previous_;
  next_ = position;
  previous_->next_ = this;
  position->previous_ = this;
}

void Node::move_before(Node* position) {
  if (position == this) return;
  unlink();
  link_before(position);
}

void Node::destroy() {
  ensure(!is_used(), "destroying a node that is still used");
  release_inputs();
  unlink();
  delete this;
}

bool Node::is_used() const { return std::ranges::any_of(outputs_, &Value::is_used); }

Block::Block(Graph* graph, Node* parent)
    : graph_(graph), parent_(parent), param_(new Node(this, kParam)), result_(new Node(this, kReturn)) {
  param_->next_ = result_;
  result_->previous_ = param_;
}

Block::~Block() {
  for (Node* node = param_; node;) delete std::exchange(node, node->next_);
}

Node* Block::insert(Node* position, std::string_view kind, Values inputs) {
  ensure(position->owner_ == this && position != param_, "a node goes before a node of its own block");
  count_toward_interrupt();
  auto* node = new Node(this, kind);
  node->link_before(position);
  node->set_inputs(std::move(inputs));
  return node;
}

Value* Block::insert_constant(Node* position, Constant value) {
  Node* node = insert(position, kConstant);
  Value* output = node->add_output(value.type());
  if (!value.is_none()) node->set_attribute("value", std::move(value));
  return output;
}

Place Graph::place_of(const Value* value) const {
  if (value->node() != param()) return value->node()->place();
  const auto found = input_places.find(value->name());
  return found == input_places.end() ? param()->place() : found->second;
}

void for_each_node(const Block& block, const std::function<void(Node*)>& visit) {
  for (Node* node : block) {
    for (const auto& inner : node->blocks()) for_each_node(*inner, visit);
    visit(node);
  }
}

}  // namespace tenfuse::ir
