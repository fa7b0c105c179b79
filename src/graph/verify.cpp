#include <algorithm>

#include "core/fail.h"
#include "graph/ir.h"

namespace tenfuse::ir {
namespace {

void expect_count(const Node& node, std::string_view what, std::size_t found, std::size_t expected) {
  if (found != expected) fail_at(node.place(), "{}: expected {} {}, found {}", node.kind(), expected, what, found);
}

void verify_if(const Node& node) {
  expect_count(node, "input", node.inputs().size(), 1);
  for (const auto& block : node.blocks()) {
    expect_count(node, "block inputs", block->inputs().size(), 0);
    expect_count(node, "outputs in each block", block->outputs().size(), node.outputs().size());
  }
}

/// `carried = prim::Loop(count, condition, carried)`, with the body `(i, carried) -> (condition, carried)`.
void verify_loop(const Node& node) {
  const std::size_t carried = node.outputs().size();
  expect_count(node, "inputs", node.inputs().size(), carried + 2);
  expect_count(node, "block inputs", node.blocks()[0]->inputs().size(), carried + 1);
  expect_count(node, "block outputs", node.blocks()[0]->outputs().size(), carried + 1);
}

void verify_form(const Node& node) {
  if (node.is(kParam) || node.is(kReturn)) fail_at(node.place(), "{} cannot stand inside a block", node.kind());
  if (node.is(kConstant) || node.is(kListConstruct) || node.is(kTupleConstruct) || node.is(kGetAttr)) {
    expect_count(node, "output", node.outputs().size(), 1);
  }
  if (node.is(kListUnpack) || node.is(kTupleUnpack) || node.is(kGetAttr)) {
    expect_count(node, "input", node.inputs().size(), 1);
  }
  if (node.is(kConstant)) expect_count(node, "inputs", node.inputs().size(), 0);
  if (node.is(kGetAttr) && !(node.attribute("name") && node.attribute("name")->as<std::string>())) {
    fail_at(node.place(), "prim::GetAttr: expected an attribute such as [name=\"weight\"], found none");
  }
  if (const Constant* sizes = node.attribute(kDataSizes);
      sizes && !(sizes->as_ints() && std::ranges::all_of(data_sizes_of(node), &Size::is_symbol))) {
    fail_at(node.place(), "{}: expected symbols, as in [sizes=[u0]]", node.kind());
  }
  expect_count(node, "blocks", node.blocks().size(), node.is(kIf) ? 2 : node.is(kLoop) ? 1 : 0);
  if (node.is(kIf)) verify_if(node);
  if (node.is(kLoop)) verify_loop(node);
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : visible_(graph.value_count(), nullptr), uses_(graph.value_count(), 0) {}

  void verify_block(const Block& block) {
    define_outputs(*block.param());
    for (const Node* node : block) {
      verify_form(*node);
      read_inputs(*node);
      for (const auto& inner : node->blocks()) verify_block(*inner);
      define_outputs(*node);
    }
    read_inputs(*block.result());
    for (const Node* node = block.param(); node; node = node->next()) retire_outputs(*node);
  }

 private:
  void define_outputs(const Node& node) {
    for (const Value* output : node.outputs()) visible_.at(output->id()) = output;
  }

  void read_inputs(const Node& node) {
    for (const Value* input : node.inputs()) {
      if (std::cmp_greater_equal(input->id(), visible_.size()) || visible_[input->id()] != input) {
        fail_at(node.place(), "{} uses %{}, which is not defined at that point", node.kind(), input->name());
      }
      ++uses_[input->id()];
    }
  }

  void retire_outputs(const Node& node) {
    for (const Value* output : node.outputs()) {
      const auto is_real = [&](const Use& use) { return use.user->input(use.index) == output; };
      if (uses_[output->id()] != output->uses().size() || !std::ranges::all_of(output->uses(), is_real)) {
        fail_at(node.place(), "the use list of %{} is wrong", output->name());
      }
      visible_[output->id()] = nullptr;
    }
  }

  std::vector<const Value*> visible_;
  std::vector<std::size_t> uses_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).verify_block(graph); }

}  // namespace tenfuse::ir
