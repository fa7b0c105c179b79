// Graphs as the entry points of an object.

#include "jit/aot/compiled_object.h"
#include "jit/compiling.h"

namespace tenfuse {
namespace {

jit::CompiledObject compile_models(Models& models, const ObjectOptions& object, CompileOptions options) {
  options.caching = Caching::off;
  jit::edit_and_link(models, options);
  // A lone graph takes its state as further inputs.
  const bool shares_state = models.size() > 1;
  std::vector<jit::ObjectEntry> entries;
  for (auto& [name, model] : models) {
    const auto plan_for = [program = std::make_shared<const TensorProgram>(
                               jit::optimised_program(model.graph, jit::options_for_linked(model, options))),
                           fuse = options.fuse](const Target& target) {
      return lower(*program, {.target = target, .contiguous = true, .fuse = fuse});
    };
    entries.push_back({plan_for, name, model.output_names});
    for (const auto& [input, values] : model.state) {
      if (shares_state) entries.back().state_keys.emplace(input, model.key_of(input));
    }
  }
  return {entries, shares_state ? jit::state_of(models) : NamedTensors(), object, options};
}

}  // namespace

void save_object(const std::string& path, Models models, const ObjectOptions& object, const CompileOptions& options) {
  jit::as_a_compile([&] {
    jit::check_object_options(object, &path);
    return compile_models(models, object, options);
  }).save(path);
}

ObjectFile compile_object(Graph graph, const std::string& name, const Target& target, const CompileOptions& options) {
  return jit::as_a_compile([&] {
    Models models;
    models[""].graph = std::move(graph);
    return compile_models(models, {name, {target}}, options).in_memory();
  });
}

}  // namespace tenfuse
