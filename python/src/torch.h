#pragma once

// PyTorch through its Python API, since the package does not link it.

#include <array>

#include "bindings.h"
#include "tenfuse/compile.h"

namespace tenfuse::python {

class Torch {
 public:
  /// Null unless the user has imported it.
  static const Torch* loaded();

  bool is_tensor(nb::handle object) const { return PyObject_TypeCheck(object.ptr(), tensor_type_) != 0; }
  PyTypeObject* tensor_type() const { return tensor_type_; }
  /// Whether the tensor's values are its memory's negated.
  bool is_negated(nb::handle tensor) const;
  bool requires_grad(nb::handle tensor) const;
  /// Counts the tensor's changes in place.
  std::int64_t version_of(nb::handle tensor) const { return nb::cast<std::int64_t>(tensor.attr(version_)); }
  /// Whether autocast or forward-mode differentiation is on.
  bool has_mode() const;
  int thread_count() const { return nb::cast<int>(get_num_threads_()); }

  /// An ordinary tensor, which can be resized, with the dtype, sizes and strides of `like`.
  nb::object empty(const TensorView& like) const;
  /// Autograd must learn that a tensor which it saved has changed.
  void note_writes(const nb::list& tensors) const { increment_version_(tensors); }

 private:
  explicit Torch(const nb::object& torch);

  PyTypeObject* tensor_type_;
  nb::object is_neg_;
  nb::object is_autocast_enabled_;
  nb::object forward_ad_;
  nb::object get_num_threads_;
  nb::object empty_strided_;
  nb::object increment_version_;
  std::array<nb::object, static_cast<std::size_t>(DType::float64) + 1> dtypes_;
  nb::object requires_grad_;
  nb::object version_;
  nb::object current_level_;
};

}  // namespace tenfuse::python
