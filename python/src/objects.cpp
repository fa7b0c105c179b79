#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "bindings.h"
#include "tenfuse/aot.h"
#include "tenfuse/progress.h"

namespace tenfuse::python {
namespace {

using namespace nb::literals;

Models models_of(const Graph& graph) { return {{"", {graph}}}; }
Models models_of(const Models& models) { return models; }

template <typename Source>
void write_object(const Source& source, const std::filesystem::path& path, const std::string& name,
                  const std::string& triple, const std::string& cpus, nb::handle quantize,
                  const std::optional<std::filesystem::path>& weights, const std::string& linker) {
  const CompileOptions options{
      .pass_options = {registered_ops()}, .progress = terminal_progress(), .quantize = format_named(quantize)};
  const Unlocked unlocked;
  save_object(path, models_of(source), {name, targets_named(triple, cpus), weights.value_or(""), linker}, options);
}

/// Defines `save_object` in `scope`, with `first` before the arguments that all forms have.
template <typename Source, typename Scope, typename... First>
void define_save_object(Scope& scope, First... first) {
  scope.def("save_object", write_object<Source>, first..., "path"_a, nb::kw_only(), "name"_a = "model", "target"_a = "",
            "cpu"_a = "", "quantize"_a = nb::none(), "weights"_a = nb::none(), "linker"_a = "",
            "Compiles ahead of time to an object file or a .so, and writes its C header beside it.");
}

}  // namespace

void bind_objects(nb::module_& module) {
  auto graph = nb::borrow<nb::class_<Graph>>(module.attr("Graph"));
  define_save_object<Graph>(graph);
  define_save_object<Models>(module, "models"_a);
}

}  // namespace tenfuse::python
