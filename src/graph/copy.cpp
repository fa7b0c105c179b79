// Copies of graphs and of blocks.

#include <unordered_map>

#include "graph/ir.h"

namespace tenfuse::ir {
namespace {

class Copier {
 public:
  Values copy_nodes(const Block& source, const Values& arguments, Node* position) {
    for (std::size_t i = 0; i < arguments.size(); ++i) copies_[source.inputs().at(i)] = arguments[i];
    for (const Node* node : source) {
      Node* copy = position->owner().insert(position, node->kind(), copies_of(node->inputs()));
      copy->set_place_from(*node);
      for (const Attribute& attribute : node->attributes()) copy->set_attribute(attribute.name, attribute.value);
      for (const auto& block : node->blocks()) copy_block(*block, copy->add_block());
      for (const Value* output : node->outputs()) copies_[output] = copy->add_output(output->type(), output->name());
    }
    return copies_of(source.outputs());
  }

  void copy_block(const Block& source, Block& target) {
    for (const Value* input : source.inputs()) target.add_input(input->type(), input->name());
    target.param()->set_place_from(*source.param());
    target.result()->set_place_from(*source.result());
    target.result()->set_inputs(copy_nodes(source, target.inputs(), target.result()));
  }

 private:
  Values copies_of(Values values) const {
    for (Value*& value : values) {
      if (const auto found = copies_.find(value); found != copies_.end()) value = found->second;
    }
    return values;
  }

  std::unordered_map<const Value*, Value*> copies_;
};

}  // namespace

std::unique_ptr<Graph> Graph::clone() const {
  auto copy = std::make_unique<Graph>();
  Copier().copy_block(*this, *copy);
  copy->input_places = input_places;
  return copy;
}

Values inline_block(const Block& source, const Values& arguments, Node* position) {
  return Copier().copy_nodes(source, arguments, position);
}

}  // namespace tenfuse::ir
