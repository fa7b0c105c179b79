#include "io/onnx/node.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "io/onnx/ops/families.h"
#include "io/onnx/tensors.h"

namespace tenfuse::io::onnx {

Node::Node(const NodeProto& proto, Arrays inputs, Attributes attributes, std::int64_t opset, Builder& builder,
           Surroundings& surroundings)
    : proto_(proto),
      inputs_(std::move(inputs)),
      is_read_(inputs_.size()),
      attributes_(std::move(attributes)),
      unread_(attributes_),
      opset_(opset),
      builder_(builder),
      surroundings_(surroundings) {}

Array Node::optional(std::size_t k) {
  if (k >= inputs_.size()) return {};
  is_read_[k] = true;
  return inputs_[k];
}

Array Node::operator[](std::size_t k) {
  Array input = optional(k);
  if (!input) fail("input {} is missing", k);
  return input;
}

Arrays Node::inputs(std::size_t first) {
  Arrays all;
  for (std::size_t k = first; k < inputs_.size(); ++k) all.push_back((*this)[k]);
  return all;
}

std::vector<double> Node::constant_reals(std::size_t k) {
  const Array input = optional(k);
  if (!input || input.numel() == 0) return {};
  const std::optional<Tensor> values = input.values();
  if (!values || values->numel() > kMostKnown)
    fail("input {} ('{}') must be a small constant", k, printable(proto_.inputs[k]));
  std::vector<double> reals;
  for (std::int64_t position = 0; position < values->numel(); ++position) reals.push_back(values->at(position));
  return reals;
}

Shape Node::constant_integers(std::size_t k) {
  Shape integers;
  if (constant_reals(k).empty()) return integers;
  if (!inputs_[k].elements()) fail("input {} ('{}') must hold integers", k, printable(proto_.inputs[k]));
  for (const Size& element : *inputs_[k].elements()) integers.push_back(element.constant());
  return integers;
}

std::int64_t Node::constant_integer(std::size_t k) {
  const Shape integers = constant_integers(k);
  if (integers.size() != 1) fail("input {} must be one integer", k);
  return integers[0];
}

template <typename Form>
const Form* Node::find(std::string_view name, std::string_view type, bool is_required) {
  unread_.erase(name);
  const auto found = attributes_.find(name);
  if (found == attributes_.end() && is_required) fail("the attribute '{}' is missing", name);
  if (found == attributes_.end()) return nullptr;
  const Form* form = std::get_if<Form>(&found->second->value);
  if (form == nullptr) fail("the attribute '{}' must be {}", name, type);
  return form;
}

std::int64_t Node::integer(std::string_view name, std::optional<std::int64_t> otherwise) {
  const auto* given = find<std::int64_t>(name, "an int", !otherwise);
  return given != nullptr ? *given : *otherwise;
}

std::int64_t Node::count(std::string_view name, std::optional<std::int64_t> otherwise) {
  const std::int64_t given = integer(name, otherwise);
  if (given < 1) fail("'{}' must be positive, not {}", name, given);
  return given;
}

double Node::real(std::string_view name, std::optional<double> otherwise) {
  const auto* given = find<double>(name, "a float", !otherwise);
  return given != nullptr ? *given : *otherwise;
}

std::string_view Node::text(std::string_view name, std::optional<std::string_view> otherwise) {
  const auto* given = find<std::string_view>(name, "a string", !otherwise);
  return given != nullptr ? *given : *otherwise;
}

std::string_view Node::choice(std::string_view name, std::initializer_list<std::string_view> options) {
  const std::string_view given = text(name, *options.begin());
  if (std::ranges::count(options, given) == 0)
    fail("'{}' is '{}'; tenfuse has {}", name, printable(given), fmt::join(options, ", "));
  return given;
}

DType Node::dtype(std::string_view name, std::optional<DType> otherwise) {
  const std::int64_t code = integer(name, otherwise ? std::optional<std::int64_t>(0) : std::nullopt);
  return code == 0 && otherwise ? *otherwise : dtype_of(code);
}

Shape Node::integers(std::string_view name, Shape otherwise) {
  const auto* given = find<Shape>(name, "a list of ints", false);
  return given != nullptr ? *given : otherwise;
}

std::vector<double> Node::reals(std::string_view name) {
  const auto* given = find<std::vector<double>>(name, "a list of floats", false);
  return given != nullptr ? *given : std::vector<double>();
}

Names Node::texts(std::string_view name) {
  const auto* given = find<Names>(name, "a list of strings", false);
  return given != nullptr ? *given : Names();
}

Shape Node::integers_or_input(std::string_view name, std::size_t k) {
  return has(name) ? integers(name) : constant_integers(k);
}

Array Node::tensor(std::string_view name) {
  return surroundings_.read(**find<std::unique_ptr<TensorProto>>(name, "a tensor", true));
}

const GraphProto& Node::graph(std::string_view name) {
  return **find<std::unique_ptr<GraphProto>>(name, "a graph", true);
}

void Node::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) unread_.erase(name);
}

void Node::refuse_what_is_unread() const {
  for (const auto& [name, attribute] : unread_) {
    // Tools keep their own notes under such names.
    if (!name.starts_with('_')) fail("the attribute '{}' is not supported", printable(name));
  }
  for (std::size_t k = 0; k < inputs_.size(); ++k) {
    if (inputs_[k] && !is_read_[k]) fail("input {} ('{}') is not supported", k, printable(proto_.inputs[k]));
  }
}

void Meanings::add(std::string name, Meaning meaning) {
  ensure(all_.emplace(std::move(name), std::move(meaning)).second, "an ONNX op has two meanings");
}

const Meanings& meanings() {
  static const Meanings& all = *[] {
    auto* table = new Meanings;
    for (const auto add : kFamilies) add(*table);
    return table;
  }();
  return all;
}

}  // namespace tenfuse::io::onnx
