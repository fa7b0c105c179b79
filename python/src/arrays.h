#pragma once

// Other libraries' arrays, in and out with no copy.

#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include "bindings.h"
#include "tenfuse/compile.h"

namespace tenfuse::python {

class Torch;

/// The C interface of a tensor type such as PyTorch's, or null. It costs a small part of what `__dlpack__` does.
const DLPackExchangeAPI* exchange_of(PyTypeObject* type);

/// Lends the memory of Python objects for as long as both they and it live.
class Borrower {
 public:
  /// Of a tensor, an array, or anything else with `__dlpack__`. `name` goes into messages.
  TensorView view(nb::handle object, const std::string& name, bool written = false);

  /// Of the first tensor so far that has one.
  const DLPackExchangeAPI* exchange() const { return exchange_; }
  bool saw_other_arrays() const { return !held_.empty(); }

 private:
  TensorView view_tensor(const DLPackExchangeAPI& exchange, nb::handle object, const std::string& name, bool written);
  TensorView view_array(nb::handle object, const std::string& name, bool written);

  const DLPackExchangeAPI* exchange_ = nullptr;
  std::vector<nb::ndarray<nb::ro>> held_;
  std::vector<nb::object> copies_;
};

/// With memory of its own, and the same strides if they leave no gap.
Tensor copy_of(nb::handle object, const std::string& name);

/// The same with no copy, where there is no gap. The object must not change while the result lives.
Tensor borrow(nb::handle object, const std::string& name);

/// Makes `tensor` a new tensor of PyTorch's own, and returns its memory.
void* allocate_tensor(const Torch& torch, const TensorView& wanted, nb::object& tensor);

/// Takes over an output of `call_views`, even if it throws. With no exchange, the result is a NumPy array.
nb::object adopt_output(const TensorView& output, const DLPackExchangeAPI* exchange);

}  // namespace tenfuse::python
