#include "passes/prepare/containers.h"

#include "core/fail.h"
#include "graph/constant_text.h"
#include "graph/limits.h"

namespace tenfuse::passes {
namespace {

bool is_container_op(const Node& node) {
  if (node.inputs().empty() || node.is(ir::kGetAttr)) return false;
  return passes_objects(node) || changes_container(node) || is_any(node, {"aten::len", "aten::__contains__"});
}

std::optional<std::size_t> position_in(const Node& node, std::size_t count, std::optional<std::int64_t> index) {
  if (index && !wrap_index(index, count)) {
    fail_at(node.place(), "{}: index {} is out of range for {} elements", node.kind(), *index, count);
  }
  return wrap_index(index, count);
}

/// Where Python's slicing puts a bound.
std::int64_t clamp_bound(std::int64_t bound, std::int64_t count, std::int64_t lowest) {
  return std::clamp(bound < 0 ? bound + count : bound, lowest, count + lowest);
}

std::optional<Values> slice_of(const Node& node, const Values& elements) {
  for (std::size_t i = 1; i < node.inputs().size(); ++i) {
    if (given(node, i) && !int_of(node.input(i))) return std::nullopt;
  }
  const auto count = std::ssize(elements);
  const std::int64_t step = std::clamp<std::int64_t>(int_of(given(node, 3)).value_or(1), -count - 1, count + 1);
  if (step == 0) fail_at(node.place(), "aten::slice: the step cannot be 0");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t begin = clamp_bound(int_of(given(node, 1)).value_or(step > 0 ? 0 : count), count, lowest);
  const std::int64_t end = clamp_bound(int_of(given(node, 2)).value_or(step > 0 ? count : -count - 1), count, lowest);
  Values part;
  for (std::int64_t i = begin; step > 0 ? i < end : i > end; i += step) part.push_back(elements[i]);
  return part;
}

/// A container that `node` makes, with no type inferred yet: its elements may be lists that change.
Value* construct_before(Node& node, std::string_view kind, Values elements, ir::Type type) {
  Node* made = node.owner().insert(&node, kind, std::move(elements));
  made->set_place_from(node);
  return made->add_output(std::move(type));
}

void append_flat(Value* value, Values& flat, int depth, const Node& result) {
  if (depth > ir::kMaxNesting || flat.size() > ir::kMaxNodes) {
    fail_at(result.place(), "a graph returns at most {} values, nested at most {} deep", ir::kMaxNodes,
            ir::kMaxNesting);
  }
  const Node& producer = *value->node();
  if (!constructs(producer)) return flat.push_back(value);
  const std::size_t step = producer.is(kDictConstruct) ? 2 : 1;
  for (std::size_t i = step - 1; i < producer.inputs().size(); i += step)
    append_flat(producer.input(i), flat, depth + 1, result);
  // An empty container counts too, so that the limit bounds the time.
  if (producer.inputs().empty()) flat.push_back(nullptr);
}

constexpr std::size_t kMaxStringBytes = 1 << 16;

const std::string* string_of(const Value* value) {
  return value->constant() ? value->constant()->as<std::string>() : nullptr;
}

}  // namespace

std::optional<std::string> folded_text(const Node& node) {
  if (node.inputs().empty() || !string_of(node.input(0)) || !is_any(node, {"aten::format", "aten::add"}))
    return std::nullopt;
  std::string text = *string_of(node.input(0));
  std::size_t position = 0;
  for (const Value* argument : std::span(node.inputs()).subspan(1)) {
    if (!argument->constant() || text.size() > kMaxStringBytes) return std::nullopt;
    const std::string piece = string_of(argument) ? *string_of(argument) : ir::constant_text(*argument->constant());
    position = std::min(node.is("aten::format") ? text.find("{}", position) : text.size(), text.size());
    text.replace(position, 2, piece);
    position += piece.size();
  }
  return text;
}

Values* Containers::elements_of(Value* container) {
  if (has_lost_track_ && !inference_.is_stable(container)) return nullptr;
  if (const auto found = elements_.find(container->id()); found != elements_.end()) return &found->second;
  Node* producer = container->node();
  if (constructs(*producer)) return &(elements_[container->id()] = producer->inputs());

  Values elements;
  Emitter emitter(inference_, producer);
  if (const auto* list = container->constant() ? container->constant()->as<ir::Constant::List>() : nullptr) {
    for (const ir::Constant& element : *list) elements.push_back(emitter.constant(element));
    return &(elements_[container->id()] = std::move(elements));
  }
  return nullptr;
}

bool Containers::fold(Node& node) {
  if (!is_container_op(node)) return false;
  Values* elements = elements_of(node.input(0));
  std::optional<Values> results;
  if (elements && node.input(0)->node()->is(kDictConstruct)) {
    results = apply_to_dict(node, *elements);
  } else if (elements) {
    results = changes_container(node) ? change(node, *elements) : read(node, *elements);
  }
  if (!results) {
    if (changes_container(node)) lose_track();
    return false;
  }
  const bool may_differ = changes_container(node) && !node.is("aten::pop");
  if (results->size() != node.outputs().size() && !(may_differ && node.outputs().size() <= 1)) {
    fail_at(node.place(), "{}: expected {} results, found {}", node.kind(), results->size(), node.outputs().size());
  }
  for (std::size_t i = 0; i < std::min(results->size(), node.outputs().size()); ++i) {
    node.output(i)->replace_uses_with((*results)[i]);
  }
  if (changes_container(node)) {
    followed_changes_.push_back(&node);
  } else {
    node.destroy();
  }
  return true;
}

std::optional<Values> Containers::read(Node& node, const Values& elements) {
  if (node.is(ir::kListUnpack) || node.is(ir::kTupleUnpack)) return elements;
  if (node.outputs().size() != 1) return std::nullopt;
  if (node.is("aten::len")) return Values{Emitter(inference_, &node).constant({Size(elements.size())})};
  if (is_any(node, {"aten::__getitem__", "prim::TupleIndex"})) {
    const auto position = position_in(node, elements.size(), int_of(given(node, 1)));
    return position ? std::optional(Values{elements[*position]}) : std::nullopt;
  }

  std::optional<Values> made;
  if (is_any(node, {"aten::list", "aten::copy"})) made = elements;
  if (node.is("aten::slice")) made = slice_of(node, elements);
  if (const Values* more = node.is("aten::add") && given(node, 1) ? elements_of(node.input(1)) : nullptr) {
    made = elements;
    made->insert(made->end(), more->begin(), more->end());
  }
  if (const auto times = node.is("aten::mul") ? int_of(given(node, 1)) : std::nullopt) {
    inference_.count_list_values(node, std::clamp<std::int64_t>(*times, 0, ir::kMaxNodes) * std::ssize(elements), 0);
    made.emplace();
    for (std::int64_t i = 0; i < *times && !elements.empty(); ++i)
      made->insert(made->end(), elements.begin(), elements.end());
  }
  if (!made) return std::nullopt;
  inference_.count_list_values(node, std::ssize(*made), std::ssize(*made));
  return Values{construct_before(node, ir::kListConstruct, *std::move(made), node.output()->type())};
}

std::optional<Values> Containers::change(Node& node, Values& elements) {
  Value* list = node.input(0);
  const std::size_t arguments = node.inputs().size() - 1;
  if (node.is("aten::append") && arguments == 1) {
    elements.push_back(node.input(1));
  } else if (is_any(node, {"aten::extend", "aten::add_"}) && arguments == 1 && elements_of(node.input(1))) {
    const Values more = *elements_of(node.input(1));
    inference_.count_list_values(node, std::ssize(elements) + std::ssize(more), std::ssize(more));
    elements.insert(elements.end(), more.begin(), more.end());
  } else if (node.is("aten::insert") && arguments == 2 && int_of(node.input(1))) {
    elements.insert(elements.begin() + clamp_bound(*int_of(node.input(1)), std::ssize(elements), 0), node.input(2));
  } else if (node.is("aten::_set_item") && arguments == 2 && int_of(node.input(1))) {
    elements[*position_in(node, elements.size(), int_of(node.input(1)))] = node.input(2);
  } else if (is_any(node, {"aten::pop", "aten::Delete"}) && (arguments == 0 || int_of(node.input(1)))) {
    const std::size_t position = *position_in(node, elements.size(), int_of(given(node, 1)).value_or(-1));
    Value* taken = elements[position];
    elements.erase(elements.begin() + static_cast<std::ptrdiff_t>(position));
    return Values{taken};
  } else if (node.is("aten::clear")) {
    elements.clear();
  } else if (node.is("aten::reverse")) {
    std::ranges::reverse(elements);
  } else {
    return std::nullopt;
  }
  return Values{list};
}

std::optional<Values> Containers::apply_to_dict(Node& node, Values& entries) {
  Values keys;
  Values values;
  for (std::size_t i = 0; i + 1 < entries.size(); i += 2) {
    if (!entries[i]->constant()) return std::nullopt;
    keys.push_back(entries[i]);
    values.push_back(entries[i + 1]);
  }
  Emitter emitter(inference_, &node);
  if (node.is("aten::len")) return Values{emitter.constant({Size(keys.size())})};
  if (is_any(node, {"aten::keys", "aten::values"}) && node.outputs().size() == 1) {
    return Values{
        construct_before(node, ir::kListConstruct, node.is("aten::keys") ? keys : values, node.output()->type())};
  }
  const ir::Constant* key = given(node, 1) ? node.input(1)->constant() : nullptr;
  if (!key) return std::nullopt;
  // Of two equal keys, the later one counts.
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < keys.size(); ++i) found = *keys[i]->constant() == *key ? i : found;
  if (node.is("aten::__contains__")) return Values{emitter.constant({found.has_value()})};
  if (node.is("aten::__getitem__")) {
    if (!found) fail_at(node.place(), "aten::__getitem__: the dict has no such key");
    return Values{values[*found]};
  }
  if (!node.is("aten::_set_item") || node.inputs().size() != 3) return std::nullopt;
  if (found) {
    entries[2 * *found + 1] = node.input(2);
  } else {
    entries.insert(entries.end(), {node.input(1), node.input(2)});
  }
  return Values{node.input(0)};
}

Value* Containers::snapshot(Value* value, Emitter& emitter, int depth) {
  const bool is_followed = elements_.contains(value->id());
  if (!is_followed && !constructs(*value->node()) && !(value->constant() && value->type().is(Kind::list))) return value;
  if (depth > ir::kMaxNesting || ++snapshot_size_ > ir::kMaxNodes) {
    fail_at(value->node()->place(), "lists and tuples number at most {}, nested at most {} deep", ir::kMaxNodes,
            ir::kMaxNesting);
  }
  const Values* current = elements_of(value);
  if (!current) return value;
  Values elements = *current;
  for (Value*& element : elements) element = snapshot(element, emitter, depth + 1);
  if (inference_.is_stable(value) && (value->constant() || elements == value->node()->inputs())) return value;
  return emitter.apply(value->constant() ? ir::kListConstruct : value->node()->kind(), std::move(elements),
                       value->type());
}

bool Containers::snapshot_inputs(Node& node) {
  if (!inference_.has_changing_containers() || has_lost_track_) return false;
  Emitter emitter(inference_, &node);
  Values inputs = node.inputs();
  for (Value*& input : inputs) input = snapshot(input, emitter, 0);
  if (inputs == node.inputs()) return false;
  node.set_inputs(std::move(inputs));
  return true;
}

void Containers::finish() {
  if (has_lost_track_) return;
  for (Node* node : followed_changes_) node->destroy();
}

Values flat_outputs(const ir::Graph& graph) {
  Values flat;
  for (Value* output : graph.outputs()) append_flat(output, flat, 0, *graph.result());
  std::erase_if(flat, [](const Value* value) { return !value || (value->constant() && value->constant()->is_none()); });
  return flat;
}

bool flatten_outputs(ir::Graph& graph) {
  Values flat = flat_outputs(graph);
  if (flat == graph.outputs()) return false;
  graph.result()->set_inputs(std::move(flat));
  return true;
}

}  // namespace tenfuse::passes
