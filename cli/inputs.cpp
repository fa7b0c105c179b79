#include "inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "random_inputs.h"

namespace tenfuse::cli {
namespace {

const Tensor* find_tensor(const NamedTensors& tensors, std::string_view name) {
  auto found = tensors.find(name);
  if (found == tensors.end()) found = tensors.find(without_number(name));
  return found == tensors.end() ? nullptr : &found->second;
}

[[noreturn]] void fail_as_missing(const InputInfo& input, const NamedTensors& tensors, const Place& place) {
  constexpr std::size_t kMostNames = 12;
  std::vector<std::string> names;
  for (const auto& entry : tensors) {
    if (names.size() <= kMostNames) names.push_back(names.size() < kMostNames ? "'" + entry.first + "'" : "...");
  }
  if (names.empty()) names = {"none"};
  throw Error(place, fmt::format("expected a tensor named '{}', {}; found {}. Name each tensor after the graph's input",
                                 input.name, input.type.str(), fmt::join(names, ", ")));
}

/// A Python number may be stored in any dtype that holds it.
Tensor as_number(const Tensor& given, DType dtype) {
  const bool widens = given.sizes().empty() && given.dtype() != dtype && promote(given.dtype(), dtype) == dtype;
  return widens ? Tensor::of(dtype, {}, {given.at(0)}) : given;
}

std::vector<Tensor> inputs_from_file(const CompiledGraph& compiled, const Source& source, const Place& place) {
  const NamedTensors& tensors = source.options.pass_options.examples;
  const std::vector<std::string> names = source.model.graph.input_names();
  const auto types = source.model.graph.input_types();
  std::vector<Tensor> inputs;
  for (const InputInfo& input : compiled.inputs()) {
    const Tensor* tensor = find_tensor(tensors, input.name);
    if (tensor == nullptr) tensor = find_tensor(source.model.state, input.name);
    if (tensor == nullptr && input.value) break;
    if (tensor == nullptr) fail_as_missing(input, tensors, place);
    const std::size_t position = std::ranges::find(names, input.name) - names.begin();
    const bool is_typed_tensor = position < types.size() && types[position];
    inputs.push_back(is_typed_tensor ? *tensor : as_number(*tensor, input.type.dtype));
  }
  return inputs;
}

}  // namespace

void RandomOptions::add_to(Command& command) {
  command.integer("--seed", seed, 0, std::numeric_limits<int>::max(), "Of the random inputs, without --input");
  command.texts("--size", "SYMBOL=N", sizes, "A symbolic size of the random inputs");
}

std::vector<Tensor> gather_inputs(const CompiledGraph& compiled, const Source& source, const SourceOptions& given,
                                  const RandomOptions& random) {
  if (given.inputs.empty()) return random_inputs(compiled, source.model, random);
  return inputs_from_file(compiled, source, given.input_place());
}

std::vector<Tensor> spare_inputs(const CompiledGraph& compiled, std::vector<Tensor> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!compiled.inputs()[i].written) continue;
    Tensor copy = Tensor::empty(inputs[i].dtype(), inputs[i].sizes());
    if (inputs[i].quantization()) copy = copy.quantized(*inputs[i].quantization());
    copy.copy_from(inputs[i]);
    inputs[i] = copy;
  }
  return inputs;
}

std::vector<Tensor> call(const CompiledGraph& compiled, const std::vector<Tensor>& inputs, const SourceOptions& given) {
  try {
    return compiled(inputs);
  } catch (const Error& error) {
    if (error.place().known()) throw;
    throw Error(given.input_place(), error.message());
  }
}

}  // namespace tenfuse::cli
