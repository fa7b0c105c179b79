// Loop nests, and the ops that are made of them. A loop is its name.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/tuple.h>

#include <atomic>

#include "bindings.h"
#include "tenfuse/compiled_nest.h"
#include "tenfuse/ops.h"

namespace nanobind::detail {

template <>
struct type_caster<tenfuse::Loop> {
  NB_TYPE_CASTER(tenfuse::Loop, const_name("str"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return try_cast(source, value.name);
  }
  static handle from_cpp(const tenfuse::Loop& loop, rv_policy policy, cleanup_list* cleanup) noexcept {
    return make_caster<std::string>::from_cpp(loop.name, policy, cleanup);
  }
};

}  // namespace nanobind::detail

namespace tenfuse::python {
namespace {

using Buffers = std::vector<Buffer>;

/// No table is freed: a compile on another thread may use it, and it holds Python's objects.
std::atomic<const OpTable*> latest_table = nullptr;

/// For work without the GIL, while another thread may go on scheduling the original.
LoopNest snapshot(const LoopNest& nest) { return nest; }

Remainder remainder_for(bool masks) { return masks ? Remainder::mask : Remainder::tail; }
auto parts_of(const SplitLoops& loops) { return std::tuple(loops.outer, loops.inner, loops.tail); }
auto parts_of(const SliceLoops& loops) { return std::tuple(loops.head, loops.tail); }

void add_op(const std::string& schema, nb::handle function) {
  auto table = std::make_unique<OpTable>(*registered_ops());
  table->add_scheduled(schema, [function](const OpArguments& arguments) {
    const nb::gil_scoped_acquire locked;
    try {
      return nb::cast<LoopNest>(function(arguments));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      // As an `Error`, it gets the op's name and place.
      const nb::module_ core = nb::module_::import_("tenfuse._core");
      const std::string text =
          (error.matches(core.attr("Error")) ? nb::str(error.value()) : nb::repr(error.value())).c_str();
      throw Error({}, text,
                  error.matches(core.attr("SymbolicSizeError")) ? Error::Kind::symbolic_size : Error::Kind::plain);
    }
  });
  function.inc_ref();
  latest_table = table.release();
}

void bind_primitives(nb::class_<LoopNest>& nest) {
  nest.def("rename", &LoopNest::rename)
      .def("auto_schedule", &LoopNest::auto_schedule)
      .def("split", [](LoopNest& self, const Loop& loop, std::int64_t factor,
                       bool masks) { return parts_of(self.split(loop, factor, remainder_for(masks))); })
      .def("tile",
           [](LoopNest& self, const Loop& rows, const Loop& columns, std::int64_t height, std::int64_t width,
              bool masks) {
             const TileLoops tile = self.tile(rows, columns, height, width, remainder_for(masks));
             return std::tuple(parts_of(tile.rows), parts_of(tile.columns));
           })
      .def("reorder", &LoopNest::reorder)
      .def("flatten", &LoopNest::flatten)
      .def("fuse", &LoopNest::fuse)
      .def("distribute", &LoopNest::distribute)
      .def("slice_head",
           [](LoopNest& self, const Loop& loop, const Size& n) { return parts_of(self.slice_head(loop, n)); })
      .def("slice_tail",
           [](LoopNest& self, const Loop& loop, const Size& n) { return parts_of(self.slice_tail(loop, n)); })
      .def("normalize", &LoopNest::normalize)
      .def("unroll", &LoopNest::unroll)
      .def("vectorize", [](LoopNest& self, const Loop& loop) { self.vectorize(loop); })
      .def("vectorize_by",
           [](LoopNest& self, const Loop& loop, int lanes) { return parts_of(self.vectorize(loop, lanes)); })
      .def("parallelize", &LoopNest::parallelize)
      .def("compute_inline", &LoopNest::compute_inline)
      .def("compute_at", &LoopNest::compute_at)
      .def("rfactor", &LoopNest::rfactor)
      .def("cache_reads", &LoopNest::cache_reads)
      .def("cache_writes", &LoopNest::cache_writes)
      .def("keep_in_registers", &LoopNest::keep_in_registers)
      .def("shrink", &LoopNest::shrink)
      .def("remove_dead_stores", &LoopNest::remove_dead_stores)
      .def("simplify", &LoopNest::simplify);
}

}  // namespace

const OpTable* registered_ops() {
  static const OpTable kBuiltIn;
  const OpTable* latest = latest_table;
  return latest != nullptr ? latest : &kBuiltIn;
}

void bind_loop_nest(nb::module_& module) {
  nb::class_<LoopNest> nest(module, "LoopNest");
  bind_primitives(nest);
  // What runs unlocked takes a copy, since another thread may go on scheduling.
  nest.def(nb::init<Buffers>())
      .def(nb::init<const LoopNest&>())
      .def("__str__", &LoopNest::str)
      .def_prop_ro("outputs", &LoopNest::outputs, nb::rv_policy::copy)
      .def("loops_of_stores", &LoopNest::loops_of_stores)
      .def("loops_of", &LoopNest::loops_of)
      .def("loops", &LoopNest::loops)
      .def("extent", &LoopNest::extent)
      .def("show",
           [](const LoopNest& self, const Buffers& inputs, const std::string& stage, const std::string& triple,
              const std::string& cpu) {
             const LoopNest copy = snapshot(self);
             const Unlocked unlocked;
             const bool is_host = triple.empty() && cpu.empty();
             return show(copy, inputs, stage_named(stage), {},
                         is_host ? std::nullopt : std::optional(Target::named(triple, cpu)));
           })
      .def("save_object", [](const LoopNest& self, const std::filesystem::path& path, const Buffers& inputs,
                             const std::string& name, const std::string& triple, const std::string& cpus) {
        const LoopNest copy = snapshot(self);
        const Unlocked unlocked;
        save_object(path, copy, inputs, {name, targets_named(triple, cpus)});
      });

  nb::class_<OpArguments>(module, "OpArguments")
      .def("is_none", &OpArguments::is_none)
      .def("tensor", &OpArguments::tensor)
      .def("tensors", &OpArguments::tensors)
      .def("number", &OpArguments::number)
      .def("size", &OpArguments::size)
      .def("sizes", &OpArguments::sizes)
      .def("flag", &OpArguments::flag)
      .def("text", &OpArguments::text)
      .def("require_le", &OpArguments::require_le);
  module.def("add_op", add_op);
  module.def("vector_lanes", [] { return Target::host().lanes(); });
  module.def("vector_registers", [] { return Target::host().vector_registers(); });
}

}  // namespace tenfuse::python
