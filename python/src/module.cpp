#include <unistd.h>

#include <cstring>

#include "bindings.h"
#include "tenfuse/cache.h"
#include "tenfuse/error.h"
#include "tenfuse/progress.h"

namespace tenfuse::python {
namespace {

/// A message may quote a file's name or content, which need not be UTF-8.
void raise_error(const std::exception_ptr& exception, void* module) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "backslashreplace"));
    const char* type = error.kind() == Error::Kind::symbolic_size ? "SymbolicSizeError" : "Error";
    if (message) PyErr_SetObject(nb::handle(static_cast<PyObject*>(module)).attr(type).ptr(), message.ptr());
  }
}

}  // namespace

Unlocked::Unlocked() {
  // Signals reach the main thread alone.
  if (gettid() != getpid()) return;
  interrupts_.emplace([] {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace tenfuse::python

NB_MODULE(_core, module) {
  using namespace tenfuse::python;
  // Dynamo's caches keep compiled functions past the end of the interpreter.
  nb::set_leak_warnings(false);
  module.attr("__version__") = TENFUSE_VERSION;
  const nb::exception<tenfuse::Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__doc__") = "A graph that cannot be compiled, a file that cannot be read, or inputs that do not fit.";
  nb::register_exception_translator(raise_error, module.ptr());
  module.attr("SymbolicSizeError") =
      nb::steal(PyErr_NewException("tenfuse._core.SymbolicSizeError", error.ptr(), nullptr));
  const nb::exception<tenfuse::InternalError> internal_error(module, "InternalError", error);
  module.def("clear_cache", &tenfuse::clear_cache);
  module.def("showing_stage", [](const std::string& stage, const nb::callable& work) {
    const tenfuse::ProgressHandler progress = tenfuse::terminal_progress(0);
    if (progress) progress(stage, 0, 1);
    return work();
  });
  bind_tensor(module);
  bind_graph(module);
  bind_objects(module);
  bind_importer(module);
  bind_te(module);
  bind_loop_nest(module);
  bind_function(module);
}
