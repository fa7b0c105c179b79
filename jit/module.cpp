#include "tenfuse/module.h"

#include <fmt/ranges.h>

#include <utility>

#include "core/fail.h"
#include "core/stack.h"
#include "io/import/weights.h"
#include "jit/compiling.h"
#include "jit/packing.h"
#include "jit/quantized_weights.h"
#include "jit/shared_weights.h"
#include "passes/optimize/stack_experts.h"
#include "passes/prepare/inputs.h"

namespace tenfuse {
namespace {

using jit::state_of;

/// What another entry point writes is no constant in this one.
void lift_state(Model& model, const NamedTensors& state) {
  ir::Graph& graph = ir_of(model.graph);
  io::StateInputs inputs(graph, model);
  for (ir::Node* node : graph) {
    const ir::Constant* key = node->is(ir::kConstant) ? node->attribute("key") : nullptr;
    if (key && key->as<std::string>() && node->output()->constant()->as<Tensor>() &&
        state.contains(*key->as<std::string>()))
      inputs.lift(node->output(), std::string(*key->as<std::string>()));
  }
}

}  // namespace

NamedTensors jit::state_of(const Models& models) {
  NamedTensors state;
  for (const auto& [entry, model] : models) {
    for (const auto& [name, values] : model.state) {
      const Tensor& first = state.try_emplace(model.key_of(name), values).first->second;
      if (first.dtype() != values.dtype() || first.sizes() != values.sizes()) {
        fail("the state '{}' is {} in the entry point '{}', and {} in another", model.key_of(name), values.type().str(),
             entry, first.type().str());
      }
    }
  }
  return state;
}

void jit::edit_and_link(Models& models, const CompileOptions& options) {
  if (models.empty()) fail("a module needs an entry point");
  const PassOptions& given = options.pass_options;
  for (auto& [name, model] : models) {
    if (!options.passes.empty()) {
      run_passes(model.graph, options.passes, given);
      // They may have added, dropped or moved outputs.
      model.output_names.clear();
    }
    if (!given.examples.empty()) passes::settle_inputs(model.graph, given.examples);
  }
  link_models(models, options);
}

CompileOptions jit::options_for_linked(const Model& model, CompileOptions options) {
  options.passes.clear();
  options.quantize = Quantize::none;
  options.pass_options.exact = model.exact;
  return options;
}

void link_models(Models& models, const CompileOptions& options) {
  const NamedTensors written = state_of(models);
  std::vector<Graph*> graphs;
  for (auto& [entry, model] : models) {
    if (models.size() > 1) lift_state(model, written);
    model.exact |= options.pass_options.exact;
    with_stack(kCompilerStackBytes, [&model = model, &options] {
      if (!model.is_packed) passes::stack_experts(model.graph, {.ops = options.pass_options.ops});
      jit::settle_quantized_weights(model, options);
    });
    if (!std::exchange(model.is_packed, true)) graphs.push_back(&model.graph);
  }
  NamedTensors state = state_of(models);
  // The empty caches of all the layers are then one tensor.
  for (auto& [key, values] : state) {
    if (!jit::is_shared(values)) values = jit::shared_copy(values);
  }
  for (auto& [entry, model] : models) {
    for (auto& [name, values] : model.state) values = state.at(model.key_of(name));
  }
  with_stack(kCompilerStackBytes, [&] { jit::pack_weights(graphs); });
}

struct Module::Shared {
  struct Entry {
    CompiledGraph compiled;
    /// Of its last inputs.
    std::vector<std::string> state_keys;
  };

  Models models;
  std::map<std::string, Entry, std::less<>> entries;

  const Entry& find(std::string_view name) const {
    const auto found = entries.find(name);
    if (found != entries.end()) return found->second;
    std::vector<std::string_view> names;
    for (const auto& entry : entries) names.emplace_back(entry.first);
    fail("the module has no entry point '{}'; it has '{}'", name, fmt::join(names, "', '"));
  }
};

Module::Module(Models models, const CompileOptions& options) {
  // What the options do to a graph must be in what `save` writes.
  jit::edit_and_link(models, options);
  const auto shared = std::make_shared<Shared>(Shared{std::move(models)});
  for (const auto& [name, model] : shared->models) {
    Shared::Entry entry{compile(model.graph, jit::options_for_linked(model, options))};
    for (const InputInfo& input : entry.compiled.inputs()) {
      if (model.state.contains(input.name)) entry.state_keys.push_back(model.key_of(input.name));
    }
    shared->entries.emplace(name, std::move(entry));
  }
  *this = Module(shared, state_of(shared->models));
}

Module::Module(std::shared_ptr<const Shared> shared, const NamedTensors& state) : shared_(std::move(shared)) {
  for (const auto& [key, values] : state) state_.emplace(key, values.dense_copy());
}

std::vector<std::string> Module::entry_points() const {
  std::vector<std::string> names;
  for (const auto& entry : shared_->entries) names.push_back(entry.first);
  return names;
}

const CompiledGraph& Module::compiled(std::string_view entry) const { return shared_->find(entry).compiled; }

std::vector<Tensor> Module::call(std::string_view entry, std::vector<Tensor> inputs, int threads) {
  const auto& [compiled, keys] = shared_->find(entry);
  if (const std::size_t count = compiled.inputs().size() - keys.size(); !keys.empty() && inputs.size() != count)
    fail("'{}' takes {} inputs, not {}", entry, count, inputs.size());
  for (const std::string& key : keys) inputs.push_back(state_.at(key));
  return compiled(inputs, threads);
}

Module Module::fork() const { return {shared_, state_}; }

void Module::reset() {
  for (const auto& [key, values] : state_of(shared_->models)) state_.at(key).copy_from(values);
}

void Module::save(const std::string& path) const {
  Models models = shared_->models;
  for (auto& [entry, model] : models) {
    for (auto& [name, values] : model.state) values = state_.at(model.key_of(name));
  }
  link_models(models);
  save_models(path, models);
}

}  // namespace tenfuse
