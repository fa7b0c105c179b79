#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include "arrays.h"
#include "tenfuse/import.h"
#include "tenfuse/ops.h"

namespace tenfuse::python {
namespace {

using namespace nb::literals;
using Value = Importer::Value;

Value value_of(Importer& importer, nb::handle argument);

Importer::Values values_of(Importer& importer, nb::handle arguments) {
  Importer::Values values;
  for (const nb::handle argument : arguments) values.push_back(value_of(importer, argument));
  return values;
}

Value value_of(Importer& importer, nb::handle argument) {
  if (nb::isinstance<Value>(argument)) return nb::cast<Value>(argument);
  if (argument.is_none()) return std::nullopt;
  if (nb::isinstance<nb::bool_>(argument)) return nb::cast<bool>(argument);
  if (nb::isinstance<nb::str>(argument)) return nb::cast<std::string>(argument);
  if (nb::isinstance<DType>(argument)) return nb::cast<DType>(argument);
  if (nb::isinstance<nb::list>(argument)) return importer.list(values_of(importer, argument));
  if (std::int64_t integer = 0; nb::isinstance<nb::int_>(argument) && nb::try_cast(argument, integer)) return integer;
  // Beside a float tensor, eager takes an int of any size.
  if (nb::isinstance<nb::float_>(argument) || nb::isinstance<nb::int_>(argument)) return nb::cast<double>(argument);
  throw Error(std::string("tenfuse has no arguments such as ") + nb::repr(argument).c_str());
}

/// From an int, or a pair of the example and the formula.
RecordedSize recorded_size(nb::handle size) {
  if (nb::isinstance<nb::int_>(size)) return {nb::cast<std::int64_t>(size)};
  return {nb::cast<std::int64_t>(size[0]), nb::cast<std::string>(size[1])};
}

void make_recorded(RecordedType* self, RecordedType::Kind kind, DType dtype, const nb::list& sizes,
                   const nb::list& strides) {
  RecordedType type{kind, dtype};
  for (const nb::handle size : sizes) type.sizes.push_back(recorded_size(size));
  for (const nb::handle stride : strides) type.strides.push_back(recorded_size(stride));
  new (self) RecordedType(std::move(type));
}

void make_importer(Importer* self, bool guarded, nb::callable range_of, std::optional<DType> default_float,
                   std::int64_t seed) {
  const auto range = [range_of = std::move(range_of)](const std::string& symbol) {
    const auto [least, most] = nb::cast<std::pair<std::int64_t, std::int64_t>>(range_of(symbol));
    return SymbolRange{least, most};
  };
  new (self) Importer(
      {.ops = registered_ops(), .guarded = guarded, .range_of = range, .default_float = default_float, .seed = seed});
}

Importer::Values add_node(Importer& self, const std::string& target, const std::string& stack_trace,
                          const nb::list& arguments, const std::vector<std::pair<std::string, RecordedType>>& results,
                          bool returns_list) {
  Importer::Node node{target, Importer::place_of(stack_trace), {}, {}, returns_list};
  for (const nb::handle argument : arguments) {
    Importer::Argument& added = node.arguments.emplace_back();
    if (PyCallable_Check(argument.ptr()) != 0) {
      added.subgraph = [&self, argument](const Importer::Values& operands) {
        return values_of(self, argument(operands));
      };
    } else {
      added.value = value_of(self, argument);
    }
  }
  for (const auto& [name, type] : results) node.results.push_back({name, type});
  return self.add(node);
}

}  // namespace

void bind_importer(nb::module_& module) {
  module.def("has_op", [](const std::string& name) { return registered_ops()->contains(name); });
  module.attr("RANDOM_STATE") = std::string(kRandomState);
  module.def("op_names", [] { return registered_ops()->names(); });
  module.def("kind_of", [](const std::string& target) { return Importer::kind_of(target); });
  module.def("place_of", [](const std::string& stack_trace) { return Importer::place_of(stack_trace).str(); });

  nb::enum_<RecordedType::Kind>(module, "Kind")
      .value("UNKNOWN", RecordedType::Kind::unknown)
      .value("TENSOR", RecordedType::Kind::tensor)
      .value("COMPLEX_TENSOR", RecordedType::Kind::complex_tensor)
      .value("OTHER_TENSOR", RecordedType::Kind::other_tensor)
      .value("INT", RecordedType::Kind::integer)
      .value("FLOAT", RecordedType::Kind::floating)
      .value("BOOL", RecordedType::Kind::boolean);
  nb::class_<RecordedType>(module, "Recorded")
      .def("__init__", make_recorded, "kind"_a, "dtype"_a = DType::float32, "sizes"_a = nb::list(),
           "strides"_a = nb::list());
  const nb::class_<Value> value(module, "Value");
  nb::class_<Importer>(module, "Importer")
      .def("__init__", make_importer, "guarded"_a, "range_of"_a, "default_float"_a.none(), "seed"_a)
      .def("knows", [](const Importer& self, const std::string& target) { return self.knows(target); })
      .def("input", &Importer::input)
      .def("weight",
           [](Importer& self, const std::string& key, const Tensor& values, nb::handle original) {
             return self.weight(key, values, tensor_of(Borrower().view(original, key)));
           })
      .def("size", [](Importer& self, nb::handle size) { return Value(self.size(recorded_size(size))); })
      .def("add", add_node)
      .def("assume", [](Importer& self, const std::string& condition,
                        const std::string& wording) { self.assume(condition, wording); })
      .def("assume_strides", &Importer::assume_strides)
      .def("assume_strides_of_written_inputs", &Importer::assume_strides_of_written_inputs)
      .def("assumption_count", &Importer::assumption_count)
      .def("write_back", &Importer::write_back)
      .def("finish", [](Importer& self, const nb::list& outputs) { return self.finish(values_of(self, outputs)); });
}

}  // namespace tenfuse::python
