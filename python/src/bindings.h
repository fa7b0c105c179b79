#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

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

void bind_tensor(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_importer(nb::module_& module);
void bind_function(nb::module_& module);

}  // namespace tenfuse::python
