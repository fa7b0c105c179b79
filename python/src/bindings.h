#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "tenfuse/compile.h"
#include "tenfuse/interrupt.h"

namespace tenfuse::python {

namespace nb = nanobind;

/// Around long work: other threads run, and Ctrl-C ends it.
class Unlocked {
 public:
  Unlocked();

 private:
  std::optional<InterruptScope> interrupts_;
  nb::gil_scoped_release released_;
};

/// From "int8", "int4" or None.
Quantize format_named(nb::handle name);
ShowStage stage_named(const std::string& name);

/// The built-in ops, and those that Python has added so far.
const OpTable* registered_ops();

void bind_tensor(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_objects(nb::module_& module);
void bind_importer(nb::module_& module);
void bind_te(nb::module_& module);
void bind_loop_nest(nb::module_& module);
void bind_function(nb::module_& module);

}  // namespace tenfuse::python
