#include "io/import/weights.h"

#include <algorithm>

#include "core/fail.h"
#include "core/layout.h"
#include "graph/spelling.h"

namespace tenfuse::io {

ir::Value* Weights::add(const std::string& key, const Tensor& values, const Tensor& original) {
  for (auto [known, end] = by_address_.equal_range(original.data()); known != end; ++known) {
    if (weights_[known->second].original.type() == original.type()) return weights_[known->second].value;
  }
  ir::Value* value = graph_.append_constant({values});
  value->set_name(key);
  value->node()->set_attribute("key", {key});
  if (original.numel() > 0) by_address_.emplace(original.data(), weights_.size());
  weights_.push_back({key, original, value});
  return value;
}

const ir::Value* Weights::base_of(const ir::Value* value) const {
  const auto found = bases_.find(value);
  return found == bases_.end() ? value : found->second;
}

void Weights::make_views_of(const Weight& whole, bool owns_state) {
  const Tensor& memory = whole.original;
  if (!memory.is_contiguous()) return;
  const char* begin = memory.data_as<char>();
  for (auto each = by_address_.lower_bound(begin), end = by_address_.lower_bound(begin + memory.span_bytes());
       each != end;) {
    Weight& part = weights_[each->second];
    const std::size_t offset = part.original.data_as<char>() - begin;
    if (is_written(part.value) || part.original.dtype() != memory.dtype() || offset % size_of(memory.dtype()) != 0 ||
        offset + part.original.span_bytes() > memory.span_bytes()) {
      ++each;
      continue;
    }
    ir::Node* constant = part.value->node();
    const auto literal = [&](ir::Constant value) { return graph_.insert_constant(constant, std::move(value)); };
    const auto op = [&](const char* kind, ir::Values operands) {
      return graph_.insert(constant, kind, std::move(operands))->add_output();
    };
    ir::Value* rest = op("aten::slice", {op("aten::flatten", {whole.value}), literal({Size(0)}),
                                         literal({Size(offset / size_of(memory.dtype()))})});
    const auto list = [&](const Shape& values) { return literal(ir::Constant::of_ints(to_sizes(values))); };
    ir::Value* view = op("aten::as_strided", {rest, list(part.original.sizes()), list(part.original.strides())});
    part.value->replace_uses_with(view);
    if (owns_state) {
      const Tensor copy = Tensor::empty(memory.dtype(), part.original.sizes());
      copy.copy_from(part.original);
      constant->set_attribute("value", {copy});
      part.value->set_type(ir::Type::of(copy.type()));
      graph_.append("aten::copy_", {part.value, view})->add_output();
      note_write_back(part.value);
    }
    each = by_address_.erase(each);
  }
}

void Weights::refuse_shared_state() const {
  // In order of address, with the weight that reaches furthest so far, and the written one that does.
  const auto end_of = [](const Weight* x) {
    return x ? x->original.data_as<char>() + x->original.span_bytes() : nullptr;
  };
  const Weight* furthest = nullptr;
  const Weight* furthest_written = nullptr;
  for (const auto& [address, position] : by_address_) {
    const Weight* weight = &weights_[position];
    const bool written = is_written(weight->value);
    if (const Weight* other = written ? furthest : furthest_written; std::less<const void*>()(address, end_of(other))) {
      fail("the model changes '{}', which shares memory with '{}'; give each its own with clone()",
           (written ? weight : other)->key, (written ? other : weight)->key);
    }
    if (std::less()(end_of(furthest), end_of(weight))) furthest = weight;
    if (written) furthest_written = weight;
  }
}

void Weights::lift_written(Model& model, bool owns_state) {
  for (const Weight& weight : weights_) {
    if (is_written(weight.value) && !replaced_.contains(weight.value)) make_views_of(weight, owns_state);
  }
  refuse_shared_state();
  StateInputs inputs(graph_, model);
  for (const Weight& weight : weights_) {
    if (is_written(weight.value)) inputs.lift(weight.value, weight.key);
  }
}

StateInputs::StateInputs(ir::Graph& graph, Model& model) : graph_(graph), model_(model) {
  for (const ir::Value* input : graph.inputs()) taken_.insert(input->name());
}

void StateInputs::lift(ir::Value* constant, const std::string& key) {
  std::string name = key;
  std::ranges::replace_if(name, std::not_fn(ir::is_name_character), '_');
  // An argument of forward() may have the buffer's name.
  while (name.empty() || !taken_.insert(name).second) name = "self." + name;
  const Tensor values = *constant->constant()->as<Tensor>();
  TensorType type = values.type();
  type.strides = dense_strides(type.sizes, memory_order(type.sizes, type.strides));
  constant->replace_uses_with(graph_.add_input(ir::Type::of(type), name));
  model_.state.emplace(name, values);
  if (name != key) model_.state_keys.emplace(name, key);
  constant->node()->destroy();
}

}  // namespace tenfuse::io
