#include "io/import/control_flow.h"

#include "core/fail.h"
#include "passes/prepare/blocks.h"

namespace tenfuse::io {
namespace {

constexpr std::string_view kCond = "higher_order::cond";
constexpr std::string_view kWhile = "higher_order::while_loop";
constexpr std::string_view kScan = "higher_order::scan";
constexpr std::string_view kMap = "higher_order::map_impl";

ir::Values followed_by(ir::Values front, const ir::Values& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

ir::Values carried_by(const ir::Node& loop) {
  return {loop.blocks()[0]->inputs().begin() + 1, loop.blocks()[0]->inputs().end()};
}

}  // namespace

bool ControlFlow::knows(std::string_view kind) {
  return kind == kCond || kind == kWhile || kind == kScan || kind == kMap;
}

ir::Values ControlFlow::add(std::string_view kind, const std::vector<Argument>& arguments) {
  const std::size_t count = kind == kMap ? 3 : 4;
  if (arguments.size() != count) fail("expected {} arguments, found {}", count, arguments.size());
  const auto subgraph = [&](std::size_t k) -> const Subgraph& {
    if (!std::holds_alternative<Subgraph>(arguments[k])) fail("argument {} must be a graph", k);
    return std::get<Subgraph>(arguments[k]);
  };
  const auto value = [&](std::size_t k) {
    if (std::holds_alternative<Subgraph>(arguments[k])) fail("argument {} must not be a graph", k);
    return std::get<ir::Value*>(arguments[k]);
  };
  const auto list = [&](std::size_t k) { return elements_of(value(k)); };
  if (kind == kCond) return add_cond(value(0), subgraph(1), subgraph(2), list(3));
  const ir::Values others = list(count - 1);
  const ir::Values changing = list(count - 2);
  if (kind == kWhile) return add_while(subgraph(0), subgraph(1), changing, others);
  return add_scan(subgraph(0), kind == kScan ? list(1) : ir::Values(), changing, others);
}

ir::Values ControlFlow::elements_of(ir::Value* list) {
  if (list->node()->is(ir::kListConstruct)) return list->node()->inputs();
  const auto* constants = list->constant() ? list->constant()->as<ir::Constant::List>() : nullptr;
  if (constants == nullptr) fail("expected a list of operands");
  ir::Values elements;
  for (const ir::Constant& element : *constants) elements.push_back(graph_.append_constant(element));
  return elements;
}

ir::Value* ControlFlow::as_bool(const ir::Values& results) {
  if (results.size() != 1) fail("a condition must be one value, not {}", results.size());
  return emitter().op("aten::Bool", {results[0]});
}

/// Takes the nodes that have come after the block's own node. Constants stay outside, for any block to use.
void ControlFlow::fill(ir::Block& block, const ir::Values& outputs) {
  ir::Node* owner = block.parent();
  while (owner->next() != graph_.result()) {
    ir::Node* node = owner->next();
    if (!node->place().known()) node->set_place(place_);
    node->move_before(node->is(ir::kConstant) ? owner : block.result());
  }
  block.result()->set_inputs(outputs);
}

ir::Values ControlFlow::add_cond(ir::Value* condition, const Subgraph& first, const Subgraph& second,
                                 const ir::Values& operands) {
  ir::Value* holds = as_bool({condition});
  if (const ops::Value* known = inference_.known(holds); known && known->as<bool>())
    return (*known->as<bool>() ? first : second)(operands);
  ir::Node* node = graph_.append(ir::kIf, {holds});
  node->set_place(place_);
  for (const Subgraph* branch : {&first, &second}) {
    ir::Block& block = node->add_block();
    fill(block, (*branch)(operands));
  }
  const std::size_t count = node->blocks()[0]->outputs().size();
  if (count != node->blocks()[1]->outputs().size()) fail("the branches differ in their number of results");
  for (std::size_t k = 0; k < count; ++k) node->add_output();
  passes::type_results_of_if(*node, inference_);
  return node->outputs();
}

ir::Node* ControlFlow::start_loop(ir::Value* count, ir::Value* condition, const ir::Values& carried) {
  ir::Values inputs{count, condition};
  // Even after no step at all, the results are tensors of their own.
  for (ir::Value* first : carried)
    inputs.push_back(inference_.tensor(first) ? emitter().op("aten::clone", {first}) : first);
  ir::Node* loop = graph_.append(ir::kLoop, std::move(inputs));
  loop->set_place(place_);
  ir::Block& body = loop->add_block();
  body.add_input(ir::Type(ir::Type::Kind::integer));
  for (const ir::Value* first : carried) {
    body.add_input({}, first->name());
    loop->add_output();
  }
  passes::type_inputs_of_loop(*loop, inference_);
  return loop;
}

ir::Values ControlFlow::finish_loop(ir::Node& loop, ir::Value* condition, const ir::Values& next) {
  if (next.size() != loop.outputs().size()) fail("the body gives {} values for {}", next.size(), loop.outputs().size());
  fill(*loop.blocks()[0], followed_by({condition}, next));
  passes::type_results_of_loop(loop, inference_);
  return loop.outputs();
}

ir::Values ControlFlow::add_while(const Subgraph& test, const Subgraph& body, ir::Values carried,
                                  const ir::Values& others) {
  ir::Value* starts = as_bool(test(followed_by(carried, others)));
  ir::Node* loop = start_loop(graph_.append_constant({Size(Size::kUnbounded)}), starts, carried);
  carried = body(followed_by(carried_by(*loop), others));
  if (carried.size() != loop->outputs().size())
    fail("the body gives {} values for {}", carried.size(), loop->outputs().size());
  return finish_loop(*loop, as_bool(test(followed_by(carried, others))), carried);
}

ir::Values ControlFlow::add_scan(const Subgraph& body, ir::Values carried, const ir::Values& sequences,
                                 const ir::Values& others) {
  if (sequences.empty()) fail("there is nothing to go over");
  ir::Value* count = emitter().op("aten::size", {sequences[0], 0});
  ir::Value* always = graph_.append_constant({true});
  return add_loop(count, always, carried, [&](const ir::Values& inputs) {
    ir::Values operands(inputs.begin() + 1, inputs.end());
    for (ir::Value* sequence : sequences) operands.push_back(emitter().op("aten::select", {sequence, 0, inputs[0]}));
    return followed_by({always}, body(followed_by(operands, others)));
  });
}

// Each stack is carried too, and gets one row a step.
ir::Values ControlFlow::add_loop(ir::Value* count, ir::Value* condition, const ir::Values& carried,
                                 const Subgraph& body) {
  ir::Node* loop = start_loop(count, condition, carried);
  ir::Block& block = *loop->blocks()[0];
  ir::Value* step = block.inputs()[0];
  ir::Values next = body(ir::Values(block.inputs()));
  ir::Value* goes_on = next.at(0);
  next.erase(next.begin());
  for (std::size_t k = carried.size(); k < next.size(); ++k) {
    const TensorType* row = inference_.tensor(next[k]);
    const ops::Value* length = inference_.known(count);
    // Without a type, an op in the body has failed, and compiling reports that.
    const bool is_typed = row != nullptr && length != nullptr;
    Sizes sizes = is_typed ? row->sizes : Sizes();
    if (is_typed) sizes.insert(sizes.begin(), *length->as<Size>());
    ir::Value* stack = passes::Emitter(inference_, loop).op("aten::zeros", {sizes, row ? row->dtype : DType::float32});
    loop->add_input(stack);
    loop->add_output();
    ir::Value* so_far = block.add_input(is_typed ? inference_.type(stack) : ir::Type());
    next[k] = emitter().op("aten::select_scatter", {so_far, next[k], 0, step});
  }
  return finish_loop(*loop, goes_on, next);
}

}  // namespace tenfuse::io
