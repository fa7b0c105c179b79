#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "arrays.h"
#include "tenfuse/module.h"
#include "tenfuse/progress.h"

namespace tenfuse::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using Slow = nb::call_guard<Unlocked>;

constexpr PrintOptions kLargeByKey{.max_elements = 64};
constexpr int kPickleVersion = 1;

std::string show_stage(const Graph& graph, const std::string& stage, const std::string& triple, const std::string& cpu,
                       nb::handle quantize) {
  const CompileOptions options{.pass_options = {registered_ops()}, .quantize = format_named(quantize)};
  const Unlocked unlocked;
  const bool is_host = triple.empty() && cpu.empty();
  return show(graph, stage_named(stage), options, is_host ? std::nullopt : std::optional(Target::named(triple, cpu)));
}

Graph with_examples(Graph graph, const nb::dict& examples) {
  NamedTensors tensors;
  for (const auto& [key, value] : examples) {
    const auto name = nb::cast<std::string>(key);
    tensors.emplace(name, copy_of(value, name));
  }
  passes::annotate_input_shapes(graph, tensors);
  return graph;
}

Graph after_passes(Graph graph, const std::optional<std::string>& names) {
  const PassOptions options{registered_ops()};
  names ? run_passes(graph, *names, options) : optimize(graph, options);
  return graph;
}

void unpickle(Graph& self, const nb::tuple& state) {
  if (nb::cast<int>(state[0]) != kPickleVersion) throw Error("a newer tenfuse pickled this graph; upgrade tenfuse");
  Graph graph = Graph::parse(nb::cast<std::string>(state[1]));
  graph.bind_weights(nb::cast<NamedTensors>(state[2]));
  new (&self) Graph(std::move(graph));
}

void bind_model(nb::module_& module) {
  nb::class_<Structure>(module, "Structure")
      .def(nb::init<std::string, std::vector<std::string>>())
      .def_ro("tree", &Structure::tree)
      .def_ro("constants", &Structure::constants);
  nb::class_<Model>(module, "Model")
      .def(nb::init<const Graph&>())
      .def(nb::init<const Model&>())
      .def_ro("graph", &Model::graph)
      .def_rw("state", &Model::state, nb::rv_policy::copy)
      .def_rw("inputs", &Model::inputs)
      .def_rw("argument_names", &Model::argument_names)
      .def_rw("outputs", &Model::outputs)
      .def_rw("output_names", &Model::output_names)
      .def_rw("exact", &Model::exact)
      .def_rw("notes", &Model::notes)
      .def("key_of", [](const Model& self, const std::string& name) { return self.key_of(name); });
  module.def(
      "load_models",
      [](const Path& path, bool mmap, bool accept_rounded) {
        return load_models(path, {.ops = registered_ops(), .mmap = mmap, .accept_rounded = accept_rounded});
      },
      Slow());
  module.def(
      "link_models",
      [](Models models, bool exact, nb::handle quantize) {
        const CompileOptions options{.pass_options = {.ops = registered_ops(), .exact = exact},
                                     .progress = terminal_progress(),
                                     .quantize = format_named(quantize)};
        const Unlocked unlocked;
        link_models(models, options);
        return models;
      },
      "models"_a, "exact"_a = false, "quantize"_a = nb::none());
  module.def("check_quantize", [](nb::handle quantize) { format_named(quantize); }, "quantize"_a.none());
  module.def("quantized_weights_of", [](const Graph& graph) {
    nb::list weights;
    for (const auto& [name, format, sizes] : quantized_weights_of(graph))
      weights.append(nb::make_tuple(name, format, sizes));
    return weights;
  });
  module.def("save_models", [](const Path& path, const Models& models) { save_models(path, models); }, Slow());
  module.def("unpack_weights", &unpack_weights, Slow());
  module.def("weights_of", [](const Graph& graph) { return graph.weights({.max_elements = 0}); });
}

}  // namespace

ShowStage stage_named(const std::string& name) {
  std::string known;
  for (const auto& [word, stage] : kShowStages) {
    if (word == name) return stage;
    known += "'" + word + "', ";
  }
  throw nb::value_error(("the stage must be one of " + known + "not '" + name + "'").c_str());
}

Quantize format_named(nb::handle name) {
  if (name.is_none()) return Quantize::none;
  for (const auto& [word, format] : kQuantizeFormats) {
    if (name.equal(nb::str(word.c_str()))) return format;
  }
  throw nb::value_error(
      (std::string("quantize must be 'int8', 'int4' or None, not ") + nb::repr(name).c_str()).c_str());
}

void bind_graph(nb::module_& module) {
  nb::class_<Graph>(module, "Graph", "A graph of PyTorch ops. No method changes it.")
      .def_static(
          "parse",
          [](const std::string& text, bool accept_rounded) { return Graph::parse(text, "<text>", {accept_rounded}); },
          "text"_a, nb::kw_only(), "accept_rounded"_a = false, Slow(), "Reads TorchScript IR text.")
      .def_static(
          "load",
          [](const Path& path, bool mmap, bool accept_rounded) {
            return load_graph(path, {.ops = registered_ops(), .mmap = mmap, .accept_rounded = accept_rounded});
          },
          "path"_a, nb::kw_only(), "mmap"_a = false, "accept_rounded"_a = false, Slow(),
          "Reads a .pt2 archive, an ONNX model or a file of IR text.")
      .def_static(
          "from_torchscript",
          [](nb::handle traced) { return nb::module_::import_("tenfuse._torchscript").attr("graph_of")(traced); },
          "traced"_a, "Reads a traced or scripted function or module, with every digit of its constants and weights.")
      .def("__str__", [](const Graph& self) { return self.str(kLargeByKey); })
      .def_prop_ro("input_names", &Graph::input_names)
      .def("with_examples", with_examples, "examples"_a, "Takes the inputs' types, and a module's weights, by name.")
      .def("run_passes", after_passes, "passes"_a = nb::none(), Slow(),
           "The graph after passes such as 'peephole,trim=2', or else after the standard pipeline.")
      .def(
          "is_compilable", [](const Graph& self) { return passes::is_compilable(self, {registered_ops()}); }, Slow(),
          "Whether it compiles. `run_passes('check-compilable')` raises with every reason why not.")
      .def("show", show_stage, "stage"_a = "loops", nb::kw_only(), "target"_a = "", "cpu"_a = "",
           "quantize"_a = nb::none(),
           "What the compiler makes of the graph, at a stage such as 'fusion', 'loops' or 'asm'.")
      .def("__getstate__",
           [](const Graph& self) {
             return nb::make_tuple(kPickleVersion, self.str(kLargeByKey), self.weights(kLargeByKey));
           })
      .def("__setstate__", unpickle);
  bind_model(module);
}

}  // namespace tenfuse::python
