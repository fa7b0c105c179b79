#include "torch.h"

namespace tenfuse::python {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

/// Takes over the result of a call that gives a bool.
bool truth_of(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result).is(Py_True);
}

nb::object tuple_of(const std::int64_t* numbers, int count) {
  nb::object tuple = nb::steal(PyTuple_New(count));
  if (!tuple) throw nb::python_error();
  for (int k = 0; k < count; ++k) PyTuple_SetItem(tuple.ptr(), k, nb::int_(numbers[k]).release().ptr());
  return tuple;
}

}  // namespace

Torch::Torch(const nb::object& torch)
    : tensor_type_(reinterpret_cast<PyTypeObject*>(nb::getattr(torch, "Tensor").release().ptr())),
      is_neg_(torch.attr("Tensor").attr("is_neg")),
      is_autocast_enabled_(torch.attr("_C").attr("_is_any_autocast_enabled")),
      forward_ad_(torch.attr("autograd").attr("forward_ad")),
      get_num_threads_(torch.attr("get_num_threads")),
      // Inductor's own way, which skips the dispatcher.
      empty_strided_(torch.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cpu")),
      increment_version_(torch.attr("autograd").attr("graph").attr("increment_version")),
      requires_grad_(interned("requires_grad")),
      version_(interned("_version")),
      current_level_(interned("_current_level")) {
  // Every call asks, so a PyTorch that cannot answer is found out here.
  has_mode();
  for (std::size_t k = 0; k < dtypes_.size(); ++k)
    dtypes_[k] = torch.attr(std::string(name_of(static_cast<DType>(k))).c_str());
}

const Torch* Torch::loaded() {
  // Never destroyed, since the interpreter may be gone by then.
  static const Torch* known = nullptr;
  static PyObject* const kName = interned("torch").release().ptr();
  if (known != nullptr) return known;
  const nb::object torch = nb::steal(PyImport_GetModule(kName));
  if (!torch || !nb::hasattr(torch, "autograd")) return nullptr;
  try {
    return known = new Torch(torch);
  } catch (const nb::python_error& error) {
    nb::module_::import_("tenfuse._versions").attr("blame")(error.value());
    throw;
  }
}

bool Torch::is_negated(nb::handle tensor) const { return truth_of(is_neg_(tensor).release().ptr()); }

bool Torch::requires_grad(nb::handle tensor) const {
  return truth_of(PyObject_GetAttr(tensor.ptr(), requires_grad_.ptr()));
}

bool Torch::has_mode() const {
  return truth_of(PyObject_CallNoArgs(is_autocast_enabled_.ptr())) ||
         nb::cast<int>(forward_ad_.attr(current_level_)) >= 0;
}

nb::object Torch::empty(const TensorView& like) const {
  return empty_strided_(tuple_of(like.sizes, like.rank), tuple_of(like.strides, like.rank),
                        dtypes_[static_cast<std::size_t>(like.dtype)]);
}

}  // namespace tenfuse::python
