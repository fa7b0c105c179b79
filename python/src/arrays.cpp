#include "arrays.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "tenfuse/dlpack.h"
#include "torch.h"

namespace tenfuse::python {
namespace {

constexpr auto kDTypeCount = static_cast<std::size_t>(DType::float64) + 1;

DType dtype_of(DLDataType type, const std::string& name) {
  for (std::size_t i = kDTypeCount; i-- > 0;) {
    const DLDataType known = to_dlpack(static_cast<DType>(i));
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return static_cast<DType>(i);
  }
  throw Error("'" + name + "' has a dtype that tenfuse lacks; it has bool, uint8, int8 to int64, and the four floats");
}

bool lacks_memory(const TensorView& view) {
  return view.data == nullptr && std::find(view.sizes, view.sizes + view.rank, 0) == view.sizes + view.rank;
}

void check_device(int device, const std::string& name) {
  if (device != kDLCPU) throw Error("'" + name + "' is not on the CPU; move it there with .cpu()");
}

TensorView view_through(const DLPackExchangeAPI& exchange, nb::handle object, const std::string& name) {
  DLTensor tensor{};
  if (exchange.dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_TypeError, "'%s' must be a plain, strided tensor on the CPU", name.c_str());
  }
  check_device(tensor.device.device_type, name);
  return {static_cast<char*>(tensor.data) + tensor.byte_offset, dtype_of(tensor.dtype, name), tensor.ndim, tensor.shape,
          tensor.strides};
}

[[noreturn]] void refuse_to_write(const std::string& name, const char* why) {
  throw Error("the graph changes '" + name + "', which " + why + "; pass a copy");
}

/// The array, or else a copy that DLPack can describe, with strides that are not negative.
nb::object plain_array(nb::handle array, const std::string& name, bool written) {
  const nb::object dtype = array.attr("dtype");
  const auto width = std::max<std::int64_t>(nb::cast<std::int64_t>(dtype.attr("itemsize")), 1);
  bool is_plain = nb::cast<bool>(dtype.attr("isnative")) && nb::cast<bool>(array.attr("flags").attr("aligned"));
  for (const nb::handle stride : array.attr("strides")) {
    const auto bytes = nb::cast<std::int64_t>(stride);
    is_plain = is_plain && bytes >= 0 && bytes % width == 0;
  }
  if (is_plain) return nb::borrow(array);
  if (written) refuse_to_write(name, "is reversed, misaligned or not in this machine's byte order");
  return array.attr("astype")(dtype.attr("newbyteorder")("="), "C");
}

/// The capsule of an object that is neither a tensor nor a NumPy array, once its header allows the use.
nb::object checked_capsule(nb::handle object, const std::string& name, bool written) {
  nb::object capsule;
  try {
    capsule =
        object.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error& error) {
    // A producer from before DLPack 1.0 has no such keyword.
    if (!error.matches(PyExc_TypeError)) throw;
    return object.attr("__dlpack__")();
  }
  constexpr const char* kVersioned = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kVersioned) == 0) return capsule;
  const auto& managed = *static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), kVersioned));
  if (managed.version.major != DLPACK_MAJOR_VERSION)
    throw Error("'" + name + "' has DLPack version " + std::to_string(managed.version.major) + ", and tenfuse reads 1");
  if (written && (managed.flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0)
    refuse_to_write(name, "gives only a copy of its memory");
  if (written && (managed.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) refuse_to_write(name, "is read-only");
  return capsule;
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
  const nb::object capsule = nb::getattr(nb::handle(type), kAttribute, nb::none());
  if (!PyCapsule_CheckExact(capsule.ptr())) return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  const bool is_usable = api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync;
  return is_usable ? api : nullptr;
}

TensorView Borrower::view(nb::handle object, const std::string& name, bool written) {
  TensorView view;
  if (const DLPackExchangeAPI* exchange = exchange_of(Py_TYPE(object.ptr()))) {
    if (exchange_ == nullptr) exchange_ = exchange;
    view = view_tensor(*exchange, object, name, written);
  } else {
    view = nb::isinstance<Tensor>(object) ? view_of(*nb::inst_ptr<Tensor>(object)) : view_array(object, name, written);
  }
  if (lacks_memory(view)) throw Error("'" + name + "' has no memory; pass a plain tensor");
  return view;
}

TensorView Borrower::view_tensor(const DLPackExchangeAPI& exchange, nb::handle object, const std::string& name,
                                 bool written) {
  const TensorView view = view_through(exchange, object, name);
  // DLPack carries a tensor's memory, and not that PyTorch has put off negating it, or filling it with zeros.
  const Torch* torch = Torch::loaded();
  if (torch == nullptr || !torch->is_tensor(object)) return view;
  if (lacks_memory(view) ? !nb::cast<bool>(object.attr("_is_zerotensor")()) : !torch->is_negated(object)) return view;
  if (written) refuse_to_write(name, "is negated or zero only by a flag");
  return view_through(exchange, copies_.emplace_back(object.attr("clone")()), name);
}

TensorView Borrower::view_array(nb::handle object, const std::string& name, bool written) {
  nb::object source = nb::borrow(object);
  const bool is_numpy = nb::hasattr(nb::handle(Py_TYPE(object.ptr())), "__array_finalize__");
  if (is_numpy) {
    source = plain_array(object, name, written);
  } else if (nb::hasattr(object, "__dlpack__")) {
    source = checked_capsule(object, name, written);
  }
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(source, array, false) || !array.is_valid()) {
    const std::string found = nb::inst_name(object).c_str();
    throw nb::type_error(("'" + name + "' must be a tensor or a NumPy array of numbers, not " + found).c_str());
  }
  if (nb::ndarray<> writable; written && !PyCapsule_CheckExact(source.ptr()) && !nb::try_cast(source, writable, false))
    refuse_to_write(name, "is read-only");
  held_.push_back(array);
  check_device(array.device_type(), name);
  const auto [code, bits, lanes] = array.dtype();
  return {const_cast<void*>(array.data()), dtype_of({code, bits, lanes}, name), static_cast<int>(array.ndim()),
          array.shape_ptr(), array.stride_ptr()};
}

Tensor copy_of(nb::handle object, const std::string& name) {
  Borrower borrower;
  return tensor_of(borrower.view(object, name)).dense_copy();
}

Tensor borrow(nb::handle object, const std::string& name) {
  struct Loan {
    nb::object object;
    Borrower borrower;
  };
  struct Borrowed final : Storage {
    std::unique_ptr<Loan> loan = std::make_unique<Loan>();
    ~Borrowed() override {
      const nb::gil_scoped_acquire locked;
      loan.reset();
    }
  };
  const auto storage = std::make_shared<Borrowed>();
  storage->loan->object = nb::borrow(object);
  const Tensor view = tensor_of(storage->loan->borrower.view(object, name), storage);
  std::int64_t reach = 1;
  std::multimap<std::int64_t, std::int64_t> axes;
  for (std::size_t k = 0; k < view.sizes().size(); ++k) axes.emplace(view.strides()[k], view.sizes()[k]);
  for (const auto& [stride, size] : axes) {
    if (size != 1 && stride != std::exchange(reach, reach * size)) return view.dense_copy();
  }
  return view.numel() > 0 ? view : view.dense_copy();
}

void* allocate_tensor(const Torch& torch, const TensorView& wanted, nb::object& tensor) {
  constexpr std::uintptr_t kHugePage = std::uintptr_t{2} << 20U;
  tensor = torch.empty(wanted);
  void* data = view_through(*exchange_of(torch.tensor_type()), tensor, "a result").data;
  // Faulting in fresh small pages costs more than most kernels.
  const auto first = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t bytes =
      std::accumulate(wanted.sizes, wanted.sizes + wanted.rank, std::int64_t{size_of(wanted.dtype)}, std::multiplies());
  const std::uintptr_t begin = (first + kHugePage - 1) / kHugePage * kHugePage;
  const std::uintptr_t end = (first + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  return data;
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
      .def("__init__",
           [](Tensor* self, nb::handle source, const std::string& name) { new (self) Tensor(copy_of(source, name)); })
      .def_static("borrow", borrow)
      .def("_copy_to",
           [](const Tensor& self, nb::handle target, const std::string& name) {
             Borrower borrower;
             tensor_of(borrower.view(target, name, true)).copy_from(self);
           })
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
