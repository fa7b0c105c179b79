#include "passes/prepare/blocks.h"

#include <algorithm>

#include "core/fail.h"
#include "core/layout.h"
#include "passes/rewrite/emitter.h"

namespace tenfuse::passes {
namespace {

bool is_uninitialized(const Value* value) { return value->node()->is("prim::Uninitialized"); }

void give_type(Value* value, ir::Type type, Inference& inference) {
  value->set_type(std::move(type));
  inference.assume(value, nullptr);
}

/// The type with which a value passes into or out of a block. Nothing if it has none yet.
std::optional<ir::Type> passing_type(const Value* value, const Node& node, Inference& inference) {
  if (const TensorType* tensor = inference.tensor(value)) {
    TensorType dense = *tensor;
    dense.strides = dense_strides(dense.sizes, memory_order(dense.sizes, dense.strides));
    return ir::Type::of(dense);
  }
  const ir::Type& type = inference.type(value);
  if (type.is(Kind::integer) || type.is(Kind::floating) || type.is(Kind::boolean)) return ir::Type(type.kind());
  if (type.is_tensor() || type.is(Kind::unknown)) return std::nullopt;
  fail_at(node.place(), "{}: only tensors and numbers can pass through one that is decided at the call, not {}",
          node.kind(), type.str());
}

bool are_alike(const ir::Type& a, const ir::Type& b) {
  const TensorType* x = a.tensor();
  const TensorType* y = b.tensor();
  return x && y ? x->dtype == y->dtype && x->quantization == y->quantization && x->sizes.size() == y->sizes.size()
                : a == b;
}

/// The symbols that have values only within the node's blocks.
Sizes inner_symbols_of(const Node& node) {
  Sizes symbols;
  for (const auto& block : node.blocks())
    ir::for_each_node(
        *block, [&](const Node* inner) { std::ranges::copy(ir::data_sizes_of(*inner), std::back_inserter(symbols)); });
  return symbols;
}

bool mentions_any(const Size& size, const Sizes& symbols) {
  return std::ranges::any_of(symbols, [&](const Size& symbol) { return mentions(size, symbol); });
}

/// A script gives that where it will not read the result: after an exception, a `break` or a `return`.
void replace_uninitialized(Node& result, std::size_t k, const ir::Type& type, const Sizes& inner,
                           Inference& inference) {
  Emitter emitter(inference, &result);
  if (const TensorType* tensor = type.tensor()) {
    Sizes sizes = tensor->sizes;
    std::ranges::replace_if(sizes, [&](const Size& size) { return mentions_any(size, inner); }, 0);
    return result.set_input(k, emitter.op("aten::zeros", {sizes, tensor->dtype}));
  }
  result.set_input(k, emitter.constant(type.is(Kind::integer)    ? ir::Constant{Size(0)}
                                       : type.is(Kind::floating) ? ir::Constant{0.0}
                                                                 : ir::Constant{false}));
}

/// A value that nothing uses needs no type.
template <typename Work>
void unless_unused(bool is_unused, const Work& work) {
  try {
    work();
  } catch (const Error&) {
    if (!is_unused) throw;
  }
}

void type_result(Node& node, std::size_t k, const Sizes& inner, Sizes& differing, Inference& inference) {
  const std::array ends{node.blocks()[0]->result(), node.blocks()[1]->result()};
  for (const int side : {0, 1}) {
    if (!is_uninitialized(ends[side]->input(k))) continue;
    if (const auto other = passing_type(ends[1 - side]->input(k), node, inference))
      replace_uninitialized(*ends[side], k, *other, inner, inference);
  }
  const auto first = passing_type(ends[0]->input(k), node, inference);
  const auto second = passing_type(ends[1]->input(k), node, inference);
  if (!first || !second) return;
  if (!are_alike(*first, *second))
    fail_at(node.place(), "prim::If: the branches give {} and {}; only their sizes may differ", first->str(),
            second->str());
  if (!first->tensor()) return give_type(node.output(k), *first, inference);
  TensorType type = *first->tensor();
  const std::vector<int> order = memory_order(type.sizes, type.strides);
  const TensorType* stated = node.output(k)->tensor();
  for (std::size_t axis = 0; axis < type.sizes.size(); ++axis) {
    Size& size = type.sizes[axis];
    const Size& other = second->tensor()->sizes[axis];
    if (stated && axis < stated->sizes.size() && std::ranges::count(differing, stated->sizes[axis]) != 0) {
      size = stated->sizes[axis];
    } else if (!provably_equal(size, other) || mentions_any(size, inner)) {
      const std::int64_t most = interval_of(max(size, other)).high;
      size = differing.emplace_back(Size::symbol(inference.new_name(), 0, most == Size::kUnbounded ? most : most + 1));
    }
  }
  type.strides = dense_strides(type.sizes, order);
  give_type(node.output(k), ir::Type::of(type), inference);
}

void type_carried(Node& node, std::size_t k, Inference& inference) {
  Value* carried = node.blocks()[0]->inputs()[k];
  const auto next = passing_type(node.blocks()[0]->outputs()[k], node, inference);
  if (next && is_uninitialized(node.input(k + 1))) {
    replace_uninitialized(node, k + 1, *next, inner_symbols_of(node), inference);
    give_type(carried, *passing_type(node.input(k + 1), node, inference), inference);
  }
  const auto first = passing_type(carried, node, inference);
  if (!first || !next) return;
  if (!are_alike(*first, *next) || (first->tensor() && !same_sizes(first->tensor()->sizes, next->tensor()->sizes))) {
    fail_at(node.place(),
            "prim::Loop: %{} comes in as {} and goes on as {}; what a loop carries must keep its type and sizes",
            carried->name(), first->str(), next->str());
  }
  give_type(node.output(k - 1), *first, inference);
}

/// Moves operand `k`, a tuple, to the end as its elements.
void spread_input(Node& node, std::size_t k, const std::vector<ir::Type>& elements) {
  Value* tuple = node.input(k);
  Node* unpack = is_uninitialized(tuple) ? nullptr : node.owner().insert(&node, ir::kTupleUnpack, {tuple});
  for (const ir::Type& type : elements)
    node.add_input((unpack ? unpack : node.owner().insert(&node, tuple->node()->kind()))->add_output(type));
  node.remove_input(k);
}

void spread_output(Node& node, std::size_t k, const std::vector<ir::Type>& elements) {
  Node* tuple = node.owner().insert(node.next(), ir::kTupleConstruct);
  for (const ir::Type& type : elements) tuple->add_input(node.add_output(type));
  node.output(k)->replace_uses_with(tuple->add_output(node.output(k)->type()));
  node.remove_output(k);
}

}  // namespace

void flatten_tuples(Node& node) {
  const bool is_loop = node.is(ir::kLoop);
  for (std::size_t k = 0; k < node.outputs().size();) {
    if (!node.output(k)->type().is(Kind::tuple)) {
      ++k;
      continue;
    }
    const std::vector<ir::Type> elements = node.output(k)->type().elements();
    for (const auto& block : node.blocks()) spread_input(*block->result(), k + (is_loop ? 1 : 0), elements);
    if (is_loop) {
      spread_input(node, k + 2, elements);
      spread_output(*node.blocks()[0]->param(), k + 1, elements);
    }
    spread_output(node, k, elements);
  }
}

void type_results_of_if(Node& node, Inference& inference) {
  const Sizes inner = inner_symbols_of(node);
  Sizes differing = ir::data_sizes_of(node);
  for (std::size_t k = 0; k < node.outputs().size(); ++k) {
    Value* output = node.output(k);
    const std::array ends{node.blocks()[0]->result(), node.blocks()[1]->result()};
    const bool are_none = !given(*ends[0], k) && !given(*ends[1], k);
    if (output->is_used() && differing.empty() && (are_none || ends[0]->input(k) == ends[1]->input(k)))
      output->replace_uses_with(are_none ? Emitter(inference, &node).constant({}) : ends[0]->input(k));
    unless_unused(!output->is_used(), [&] { type_result(node, k, inner, differing, inference); });
  }
  if (!differing.empty()) node.set_attribute(ir::kDataSizes, ir::Constant::of_ints(differing));
}

void type_inputs_of_loop(Node& node, Inference& inference) {
  const ir::Block& body = *node.blocks()[0];
  node.set_input(0, inference.as_size(node.input(0)));
  const ops::Value* count = inference.known(node.input(0));
  if (count && count->as<Size>() && !body.inputs()[0]->type().symbol()) {
    const std::int64_t most = std::max<std::int64_t>(interval_of(*count->as<Size>()).high, 1);
    give_type(body.inputs()[0], ir::Type::symbolic_int(Size::symbol(inference.new_name(), 0, most)), inference);
  }
  for (std::size_t k = 1; k < body.inputs().size(); ++k) {
    Value* carried = body.inputs()[k];
    unless_unused(!carried->is_used(), [&] {
      if (auto type = passing_type(node.input(k + 1), node, inference)) give_type(carried, *std::move(type), inference);
    });
  }
}

void type_results_of_loop(Node& node, Inference& inference) {
  const ir::Block& body = *node.blocks()[0];
  for (std::size_t k = 1; k < body.inputs().size(); ++k) {
    Value* carried = body.inputs()[k];
    Value* output = node.output(k - 1);
    // `x += 1` hands on the very same tensor.
    if (body.outputs()[k] == carried) {
      carried->replace_uses_with(node.input(k + 1));
      output->replace_uses_with(node.input(k + 1));
    }
    unless_unused(!carried->is_used() && !output->is_used(), [&] { type_carried(node, k, inference); });
  }
}

}  // namespace tenfuse::passes
