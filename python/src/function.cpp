// The call from Python to native code. A call on small tensors runs no Python frame and, on our side, allocates only
// what hands each output over.

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "arrays.h"
#include "tenfuse/compiled_nest.h"
#include "tenfuse/progress.h"
#include "torch.h"

namespace tenfuse::python {
namespace {

using namespace nb::literals;

/// Below this many cycles, letting other Python threads run costs more than it gives them.
constexpr double kWorkWorthUnlocking = 20'000;
constexpr double kCyclesPerElement = 0.25;

/// On the stack for the usual counts.
template <typename Element>
class SmallArray {
 public:
  explicit SmallArray(std::size_t count) : many_(count > kFew ? count : 0), count_(count) {}
  std::span<Element> span() { return {count_ > kFew ? many_.data() : few_.data(), count_}; }

 private:
  static constexpr std::size_t kFew = 8;
  std::array<Element, kFew> few_;
  std::vector<Element> many_;
  std::size_t count_;
};

union Number {
  std::int64_t integer;
  double floating;
  bool boolean;
};

/// Views a Python number as a 0-d tensor in `number`, if the input can be one.
std::optional<TensorView> view_number(PyObject* object, const TensorType& type, Number& number) {
  if (!type.sizes.empty()) return std::nullopt;
  if (type.dtype == DType::int64 && PyLong_Check(object)) {
    number.integer = PyLong_AsLongLong(object);
  } else if (type.dtype == DType::float64 && (PyFloat_Check(object) || PyLong_Check(object))) {
    number.floating = PyFloat_AsDouble(object);
  } else if (type.dtype == DType::boolean && PyBool_Check(object)) {
    number.boolean = object == Py_True;
  } else {
    return std::nullopt;
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return TensorView{&number, type.dtype};
}

/// 0 for None.
int thread_limit(nb::handle count) {
  constexpr int kMostThreads = 1024;
  int limit = 0;
  if (count.is_none() || (nb::try_cast(count, limit, false) && limit >= 1 && limit <= kMostThreads)) return limit;
  throw nb::value_error(
      (std::string("threads must be from 1 to 1024, or None, not ") + nb::repr(count).c_str()).c_str());
}

Backend backend_named(const std::string& name) {
  if (name == "tiered") return Backend::tiered;
  if (name == "llvm") return Backend::llvm;
  if (name == "asmjit") return Backend::asmjit;
  if (name == "interp") return Backend::interp;
  throw nb::value_error(("the tier must be 'tiered', 'llvm', 'asmjit' or 'interp', not '" + name + "'").c_str());
}

CompiledGraph compile_unlocked(const Graph& graph, const std::string& tier, bool exact) {
  const CompileOptions options{.backend = backend_named(tier),
                               .pass_options = {.ops = registered_ops(), .exact = exact},
                               .progress = terminal_progress()};
  const Unlocked unlocked;
  return compile(graph, options);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): another thread may go on scheduling the original.
CompiledGraph compile_unlocked(LoopNest nest, const std::vector<Buffer>& inputs, const std::string& tier) {
  const NestOptions options{.backend = backend_named(tier)};
  const Unlocked unlocked;
  return CompiledNest(nest, inputs, options).graph();
}

/// How a call returns its outputs. `nested` hands a list of them to the subclass's `_nest`.
enum class Returns : std::uint8_t { single, tuple, list, nested };

/// An argument whose values were compiled in.
struct Frozen {
  std::size_t position = 0;
  /// Not kept alive: Python calls `release` before it dies.
  nb::handle object;
  /// What tells that it has changed since: its version, or a copy. With neither, it is trusted.
  std::optional<std::int64_t> version;
  std::optional<Tensor> copy;

  bool has_changed() const {
    if (version) return Torch::loaded()->version_of(object) != *version;
    if (!copy) return false;
    Borrower borrower;
    const TensorView now = borrower.view(object, "a buffer");
    return now.dtype != copy->dtype() || !std::ranges::equal(std::span(now.sizes, now.rank), copy->sizes()) ||
           !std::ranges::equal(std::span(now.strides, now.rank), copy->strides()) ||
           std::memcmp(now.data, copy->data(), copy->span_bytes()) != 0;
  }
};

/// The base of the Python classes that are called. Its subclass has these methods:
///
/// - `_redirect` gets a call that is not simply `arity` positional arguments, with the frozen ones as they were.
/// - `_recover(error, args, kwargs)` gets a call that failed.
/// - `_check_modes(inputs)` hears of a call under autocast, or with an input that may need a gradient. A region of
///   `torch.compile` is spared that, and its results are tensors of PyTorch's own.
class Function {
 public:
  using Objects = std::span<PyObject* const>;

  Function(const Graph& graph, const std::string& tier, bool exact) : compiled_(compile_unlocked(graph, tier, exact)) {}
  Function(const LoopNest& nest, const std::vector<Buffer>& inputs, const std::string& tier)
      : compiled_(compile_unlocked(nest, inputs, tier)) {}

  /// Frees the code and the weights. Every later call is redirected.
  void release() {
    arity_ = -1;
    frozen_.clear();
    compiled_ = CompiledGraph(nullptr);
    is_released_ = true;
  }

  /// `sources` has, for each of the graph's inputs, the position of its argument, or else a dict and its key there.
  void connect(const nb::list& sources, int arity, Returns returns, bool is_region) {
    if (sources.size() != compiled().inputs().size()) throw nb::value_error("one source for each input is needed");
    sources_.clear();
    for (const nb::handle source : sources) {
      sources_.push_back(nb::isinstance<nb::int_>(source) ? Source{nb::cast<std::size_t>(source)}
                                                          : Source{0, nb::borrow(source[0]), nb::borrow(source[1])});
    }
    arity_ = arity;
    returns_ = returns;
    is_region_ = is_region;
    if (const Torch* torch = Torch::loaded()) usual_exchange_ = exchange_of(torch->tensor_type());
  }

  void freeze(Frozen frozen) { frozen_.push_back(std::move(frozen)); }

  std::vector<std::size_t> changed() const {
    std::vector<std::size_t> positions;
    for (const Frozen& each : frozen_) {
      if (each.has_changed()) positions.push_back(each.position);
    }
    return positions;
  }

  const CompiledGraph& compiled() const {
    if (is_released_) throw Error("the model that this was compiled from is gone");
    return compiled_;
  }

  std::optional<int> threads() const { return threads_ > 0 ? std::optional(threads_) : std::nullopt; }
  void set_threads(nb::handle count) { threads_ = thread_limit(count); }

  bool takes(Objects arguments) const {
    return std::ssize(arguments) == arity_ && std::ranges::all_of(frozen_, [&](const Frozen& each) {
             return each.position < arguments.size() && arguments[each.position] == each.object.ptr() &&
                    !each.has_changed();
           });
  }

  nb::object run(nb::handle self, Objects arguments) const {
    SmallArray<nb::object> objects(sources_.size());
    for (std::size_t i = 0; i < sources_.size(); ++i) objects.span()[i] = object_for(i, arguments);
    const Torch* torch = Torch::loaded();
    if (torch != nullptr && !is_region_) check_modes(*torch, self, objects.span());
    Borrower borrower;
    SmallArray<TensorView> inputs(sources_.size());
    SmallArray<Number> numbers(sources_.size());
    view_inputs(objects.span(), borrower, inputs.span(), numbers.span());
    nb::object result = is_region_ ? call_into_tensors(*torch, inputs.span()) : call_into_pool(inputs.span(), borrower);
    if (torch != nullptr && writes_) note_writes(*torch, objects.span());
    return returns_ == Returns::nested ? self.attr("_nest")(result) : result;
  }

  /// For each step: its ops and its seconds. The inputs that a call would change are copied.
  nb::list profile(Objects arguments) const {
    Borrower borrower;
    std::vector<TensorView> views(sources_.size());
    std::vector<Number> numbers(sources_.size());
    std::vector<nb::object> objects;
    for (std::size_t i = 0; i < views.size(); ++i) objects.push_back(object_for(i, arguments));
    view_inputs(objects, borrower, views, numbers);
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < views.size(); ++i) {
      const Tensor given = tensor_of(views[i]);
      inputs.push_back(compiled_.inputs()[i].written ? given.dense_copy() : given);
    }
    nb::list steps;
    for (const StepProfile& step : compiled_.profile(inputs, thread_count())) {
      steps.append(nb::make_tuple(step.ops, step.seconds));
    }
    return steps;
  }

 private:
  struct Source {
    std::size_t position = 0;
    nb::object dict;
    nb::object key;
  };

  int thread_count() const {
    const Torch* torch = Torch::loaded();
    return threads_ > 0 || torch == nullptr ? threads_ : torch->thread_count();
  }

  /// The estimate of the work does not know a dynamic graph's sizes, so large inputs count too.
  bool is_heavy(std::span<const TensorView> inputs) const {
    double cycles = work_;
    for (const TensorView& input : inputs) {
      cycles += std::accumulate(input.sizes, input.sizes + input.rank, kCyclesPerElement, std::multiplies());
    }
    return cycles > kWorkWorthUnlocking;
  }

  nb::object object_for(std::size_t input, Objects arguments) const {
    const Source& source = sources_[input];
    if (source.dict) return source.dict[source.key];
    if (source.position >= arguments.size()) throw nb::type_error("too few arguments");
    return nb::borrow(arguments[source.position]);
  }

  void check_modes(const Torch& torch, nb::handle self, std::span<const nb::object> objects) const {
    bool is_needed = torch.has_mode();
    for (std::size_t i = 0; i < objects.size() && !is_needed; ++i)
      is_needed = !sources_[i].dict && torch.is_tensor(objects[i]) && torch.requires_grad(objects[i]);
    if (is_needed) self.attr("_check_modes")(std::vector(objects.begin(), objects.end()));
  }

  void view_inputs(std::span<const nb::object> objects, Borrower& borrower, std::span<TensorView> views,
                   std::span<Number> numbers) const {
    const std::vector<InputInfo>& inputs = compiled().inputs();
    for (std::size_t i = 0; i < views.size(); ++i) {
      const auto number = view_number(objects[i].ptr(), inputs[i].type, numbers[i]);
      views[i] = number ? *number : borrower.view(objects[i], inputs[i].name, inputs[i].written);
    }
  }

  nb::object call_into_pool(std::span<const TensorView> inputs, const Borrower& borrower) const {
    SmallArray<TensorView> outputs(compiled_.outputs().size());
    if (is_heavy(inputs)) {
      const int threads = thread_count();
      const nb::gil_scoped_release unlocked;
      compiled_.call_views(inputs, outputs.span(), threads);
    } else {
      compiled_.call_views(inputs, outputs.span(), threads_);
    }
    const DLPackExchangeAPI* exchange = borrower.exchange();
    if (exchange == nullptr && !borrower.saw_other_arrays()) exchange = usual_exchange_;
    return adopt_all(outputs.span(), exchange);
  }

  nb::object call_into_tensors(const Torch& torch, std::span<const TensorView> inputs) const {
    struct Call {
      const Torch& torch;
      std::size_t count;
      bool is_heavy;
      nb::object results = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(count)));
      /// From the last allocation on.
      std::optional<nb::gil_scoped_release> unlocked;
    } call{torch, compiled_.outputs().size(), is_heavy(inputs)};
    if (!call.results) throw nb::python_error();
    const int threads = call.is_heavy ? thread_count() : threads_;
    if (call.is_heavy && call.count == 0) call.unlocked.emplace();
    const auto allocate = [&call](std::size_t k, const TensorView& wanted) {
      nb::object tensor;
      void* data = allocate_tensor(call.torch, wanted, tensor);
      PyTuple_SetItem(call.results.ptr(), k, tensor.release().ptr());
      if (call.is_heavy && k + 1 == call.count) call.unlocked.emplace();
      return data;
    };
    compiled_.call_allocating(inputs, allocate, threads);
    call.unlocked.reset();
    return call.results;
  }

  void note_writes(const Torch& torch, std::span<const nb::object> objects) const {
    nb::list written;
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (compiled_.inputs()[i].written && torch.is_tensor(objects[i])) written.append(objects[i]);
    }
    if (!written.empty()) torch.note_writes(written);
  }

  nb::object adopt_all(std::span<const TensorView> outputs, const DLPackExchangeAPI* exchange) const {
    if (returns_ == Returns::single && outputs.size() == 1) return adopt_output(outputs[0], exchange);
    std::size_t taken = 0;
    try {
      nb::object tuple = nb::steal(PyTuple_New(std::ssize(outputs)));
      if (!tuple) throw nb::python_error();
      while (taken < outputs.size()) {
        const std::size_t i = taken++;
        PyTuple_SetItem(tuple.ptr(), i, adopt_output(outputs[i], exchange).release().ptr());
      }
      return returns_ == Returns::list ? nb::list(tuple) : tuple;
    } catch (...) {
      for (const TensorView& output : outputs.subspan(taken)) release_output(output.data);
      throw;
    }
  }

  CompiledGraph compiled_;
  double work_ = compiled_.work();
  std::vector<Source> sources_;
  std::vector<Frozen> frozen_;
  bool writes_ = std::ranges::any_of(compiled_.inputs(), &InputInfo::written);
  bool is_region_ = false;
  bool is_released_ = false;
  int arity_ = -1;
  int threads_ = 0;
  Returns returns_ = Returns::tuple;
  const DLPackExchangeAPI* usual_exchange_ = nullptr;
};

/// Borrowed. The stable ABI hides a tuple's own array.
class TupleItems {
 public:
  explicit TupleItems(nb::handle tuple) : items_(PyTuple_Size(tuple.ptr())) {
    for (Py_ssize_t k = 0; k < std::ssize(get()); ++k) items_.span()[k] = PyTuple_GetItem(tuple.ptr(), k);
  }
  Function::Objects get() { return items_.span(); }

 private:
  SmallArray<PyObject*> items_;
};

/// Those of the inputs and those of the outputs, as text.
nb::tuple types_of(const Function& function) {
  const CompiledGraph& compiled = function.compiled();
  nb::list inputs;
  nb::list outputs;
  for (const InputInfo& input : compiled.inputs())
    inputs.append(input.value ? "int" : compiled.with_size_names(input.type.str()));
  for (const TensorType& output : compiled.outputs()) outputs.append(compiled.with_size_names(output.str()));
  return nb::make_tuple(inputs, outputs);
}

/// Sets Python's error as nanobind would have, had the exception come from one of its functions.
void raise_in_python(const std::exception_ptr& exception) noexcept {
  try {
    nb::cpp_function([&] { std::rethrow_exception(exception); })();
  } catch (nb::python_error& error) {
    error.restore();
  }
}

PyObject* call_or_redirect(PyObject* self, PyObject* arguments, PyObject* keywords) noexcept {
  try {
    if (!nb::inst_ready(self)) throw nb::type_error("this object was not initialised");
    const Function& function = *nb::inst_ptr<Function>(self);
    TupleItems items(arguments);
    if ((keywords == nullptr || PyDict_Size(keywords) == 0) && function.takes(items.get())) {
      return function.run(self, items.get()).release().ptr();
    }
    return PyObject_Call(nb::getattr(self, "_redirect").ptr(), arguments, keywords);
  } catch (...) {
    raise_in_python(std::current_exception());
    return nullptr;
  }
}

PyObject* call_slot(PyObject* self, PyObject* arguments, PyObject* keywords) noexcept {
  PyObject* result = call_or_redirect(self, arguments, keywords);
  if (result != nullptr || !nb::inst_ready(self) || PyErr_ExceptionMatches(PyExc_Exception) == 0) return result;
  const nb::python_error error;
  return PyObject_CallMethod(self, "_recover", "OOO", error.value().ptr(), arguments, keywords ? keywords : Py_None);
}

}  // namespace

void bind_function(nb::module_& module) {
  nb::enum_<Returns>(module, "Returns")
      .value("SINGLE", Returns::single)
      .value("TUPLE", Returns::tuple)
      .value("LIST", Returns::list)
      .value("NESTED", Returns::nested);

  module.def("check_threads", thread_limit, "threads"_a.none());

  static const PyType_Slot kSlots[] = {{Py_tp_call, reinterpret_cast<void*>(call_slot)}, {0, nullptr}};
  nb::class_<Function>(module, "Function", nb::type_slots(kSlots))
      .def(nb::init<const Graph&, const std::string&, bool>(), "graph"_a, "tier"_a, "exact"_a)
      .def(nb::init<const LoopNest&, const std::vector<Buffer>&, const std::string&>())
      .def(nb::init<const Function&>())
      .def("_release", &Function::release)
      .def("_connect", &Function::connect, "sources"_a, "arity"_a, "returns"_a, "is_region"_a = false)
      .def(
          "_freeze",
          [](Function& self, std::size_t position, nb::handle object, std::optional<std::int64_t> version,
             std::optional<Tensor> copy) { self.freeze({position, object, version, std::move(copy)}); },
          "position"_a, "object"_a, "version"_a.none(), "copy"_a.none())
      .def("_changed", &Function::changed)
      .def("_inputs",
           [](const Function& self) {
             nb::list inputs;
             for (const InputInfo& input : self.compiled().inputs())
               inputs.append(nb::make_tuple(input.name, input.written, input.needs_own_strides));
             return inputs;
           })
      .def("_types", types_of)
      .def_prop_rw("threads", &Function::threads, &Function::set_threads, nb::for_setter("count"_a.none()),
                   "The most that a call uses. None follows `torch.set_num_threads`, or else takes every core.")
      .def("_gives_floats",
           [](const Function& self) {
             return std::ranges::any_of(self.compiled().outputs(), is_float, &TensorType::dtype);
           })
      .def("_run", [](nb::pointer_and_handle<Function> self,
                      const nb::tuple& arguments) { return self.p->run(self.h, TupleItems(arguments).get()); })
      .def("_profile",
           [](const Function& self, const nb::tuple& arguments) { return self.profile(TupleItems(arguments).get()); })
      .def(
          "wait_for_final_tier",
          [](const Function& self) {
            // Another thread may release it meanwhile.
            const CompiledGraph compiled = self.compiled();  // NOLINT(performance-unnecessary-copy-initialization)
            const Unlocked unlocked;
            compiled.wait_for_final_tier();
          },
          "Returns when every kernel runs on LLVM's code.");
}

}  // namespace tenfuse::python
