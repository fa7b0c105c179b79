#include "arrays.h"

#include <algorithm>
#include <cstring>

#include "tenfuse/dlpack.h"

namespace tenfuse::python {
namespace {

constexpr auto kDTypeCount = static_cast<std::size_t>(DType::float64) + 1;

DType dtype_of(std::uint8_t code, std::uint8_t bits, const std::string& name) {
  for (std::size_t i = kDTypeCount; i-- > 0;) {
    const DLDataType known = to_dlpack(static_cast<DType>(i));
    if (known.code == code && known.bits == bits) return static_cast<DType>(i);
  }
  throw Error("'" + name + "' has a dtype that tenfuse lacks; it has bool, uint8, int8 to int64, and the four floats");
}

void check_memory(const TensorView& view, int device, const std::string& name) {
  if (device != kDLCPU) throw Error("'" + name + "' is not on the CPU; move it there with .cpu()");
  const bool is_empty = std::find(view.sizes, view.sizes + view.rank, 0) != view.sizes + view.rank;
  if (view.data == nullptr && !is_empty) throw Error("'" + name + "' has no memory; pass a plain tensor");
}

TensorView view_through(const DLPackExchangeAPI& exchange, nb::handle object, const std::string& name) {
  DLTensor tensor{};
  if (exchange.dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_TypeError, "'%s' must be a plain, strided tensor on the CPU", name.c_str());
  }
  const TensorView view{static_cast<char*>(tensor.data) + tensor.byte_offset,
                        dtype_of(tensor.dtype.code, tensor.dtype.bits, name), tensor.ndim, tensor.shape,
                        tensor.strides};
  check_memory(view, tensor.device.device_type, name);
  return view;
}

template <typename Framework>
nb::object array_of(const TensorView& view, nb::handle owner) {
  const std::vector<std::size_t> sizes(view.sizes, view.sizes + view.rank);
  const DLDataType type = to_dlpack(view.dtype);
  return nb::ndarray<Framework>(view.data, sizes.size(), sizes.data(), owner, view.strides, {type.code, type.bits, 1})
      .cast();
}

}  // namespace

const DLPackExchangeAPI* exchange_of(PyTypeObject* type) {
  static PyObject* const kAttribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  PyObject* capsule = _PyType_Lookup(type, kAttribute);
  if (capsule == nullptr || !PyCapsule_CheckExact(capsule)) return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  const bool is_usable = api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync;
  return is_usable ? api : nullptr;
}

TensorView Borrower::view(nb::handle object, const std::string& name, bool written) {
  if (const DLPackExchangeAPI* exchange = exchange_of(Py_TYPE(object.ptr()))) {
    if (exchange_ == nullptr) exchange_ = exchange;
    return view_through(*exchange, object, name);
  }
  if (nb::isinstance<Tensor>(object)) return view_of(*nb::inst_ptr<Tensor>(object));

  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(object, array, false) || !array.is_valid()) {
    const std::string found = nb::inst_name(object).c_str();
    throw nb::type_error(("'" + name + "' must be a tensor or a NumPy array of numbers, not " + found).c_str());
  }
  if (nb::ndarray<> writable; written && !nb::try_cast(object, writable, false)) {
    throw Error("the graph changes '" + name + "', which is read-only; pass a copy");
  }
  // NumPy's strides may be negative, and ours may not.
  const bool is_reversed =
      std::any_of(array.stride_ptr(), array.stride_ptr() + array.ndim(), [](auto s) { return s < 0; });
  if (is_reversed && !written && nb::hasattr(object, "copy"))
    array = nb::cast<nb::ndarray<nb::ro>>(object.attr("copy")());
  held_.push_back(array);
  const TensorView view{const_cast<void*>(array.data()), dtype_of(array.dtype().code, array.dtype().bits, name),
                        static_cast<int>(array.ndim()), array.shape_ptr(), array.stride_ptr()};
  check_memory(view, array.device_type(), name);
  return view;
}

Tensor copy_of(nb::handle object, const std::string& name) {
  Borrower borrower;
  const Tensor source = tensor_of(borrower.view(object, name));
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t i = 0; i < source.sizes().size(); ++i) axes.emplace_back(source.strides()[i], source.sizes()[i]);
  std::ranges::sort(axes);
  bool is_dense = source.numel() > 0;
  for (std::int64_t expected = 1; const auto& [stride, size] : axes) {
    is_dense = is_dense && (size == 1 || stride == expected);
    expected *= size;
  }
  Tensor copy = Tensor::empty(source.dtype(), source.sizes(), is_dense ? source.strides() : Shape());
  if (is_dense) {
    std::memcpy(copy.data(), source.data(), source.span_bytes());
  } else {
    copy.copy_from(source);
  }
  return copy;
}

nb::object adopt_output(const TensorView& output, const DLPackExchangeAPI* exchange) {
  if (exchange == nullptr) {
    const nb::capsule owner(output.data, release_output);
    if (output.dtype == DType::bfloat16) throw Error("NumPy has no bfloat16; pass PyTorch tensors to get this output");
    return array_of<nb::numpy>(output, owner);
  }
  auto* managed = new DLManagedTensorVersioned{.version = {DLPACK_MAJOR_VERSION, exchange->header.version.minor},
                                               .deleter =
                                                   [](DLManagedTensorVersioned* self) {
                                                     release_output(self->dl_tensor.data);
                                                     delete self;
                                                   },
                                               .dl_tensor = {.data = output.data,
                                                             .device = {kDLCPU, 0},
                                                             .ndim = output.rank,
                                                             .dtype = to_dlpack(output.dtype),
                                                             .shape = const_cast<std::int64_t*>(output.sizes),
                                                             .strides = const_cast<std::int64_t*>(output.strides)}};
  void* object = nullptr;
  if (exchange->managed_tensor_to_py_object_no_sync(managed, &object) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

void bind_tensor(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (std::size_t i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    dtypes.value(std::string(name_of(dtype)).c_str(), dtype);
  }

  nb::class_<Tensor>(module, "Tensor", "Memory that tenfuse owns. `torch.from_dlpack` and NumPy's give a view of it.")
      .def("__repr__", [](const Tensor& self) { return "<tenfuse tensor " + self.type().str() + ">"; })
      .def("__dlpack_device__", [](const Tensor&) { return nb::make_tuple(static_cast<int>(kDLCPU), 0); })
      .def("__dlpack__",
           [](nb::pointer_and_handle<Tensor> self, const nb::kwargs& options) {
             return array_of<nb::array_api>(view_of(*self.p), self.h).attr("__dlpack__")(**options);
           })
      .def("__getstate__",
           [](const Tensor& self) {
             return nb::make_tuple(static_cast<int>(self.dtype()), self.sizes(), self.strides(),
                                   nb::bytes(self.data(), self.span_bytes()));
           })
      .def("__setstate__", [](Tensor& self, const nb::tuple& state) {
        const auto code = nb::cast<std::size_t>(state[0]);
        const auto bytes = nb::cast<nb::bytes>(state[3]);
        if (code >= kDTypeCount) throw Error("the pickle is damaged");
        const Tensor tensor =
            Tensor::empty(static_cast<DType>(code), nb::cast<Shape>(state[1]), nb::cast<Shape>(state[2]));
        if (bytes.size() != tensor.span_bytes()) throw Error("the pickle is damaged");
        std::memcpy(tensor.data(), bytes.data(), bytes.size());
        new (&self) Tensor(tensor);
      });
}

}  // namespace tenfuse::python
