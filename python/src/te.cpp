// Tensor expressions, as thin as can be. The package's own modules give them Python's operators, types and docs.

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include <map>

#include "arrays.h"
#include "tenfuse/compute.h"
#include "tenfuse/math.h"

namespace tenfuse::python {
namespace {

using namespace nb::literals;
using Exprs = std::vector<Expr>;
using Unary = Expr (*)(const Expr&);
using Binary = Expr (*)(const Expr&, const Expr&);

void bind_size(nb::module_& module) {
  nb::class_<Size>(module, "Size")
      .def(nb::init<std::int64_t>())
      .def_static("symbol", &Size::symbol)
      .def("as_constant", &Size::as_constant)
      .def("__str__", &Size::str)
      .def("hash", &Size::hash)
      .def("provably_le", &provably_le)
      .def("apply", [](const Size& a, const std::string& name, const Size& b) {
        using Operation = Size (*)(const Size&, const Size&);
        static const std::map<std::string, Operation> kOperations = {
            {"+", operator+ },
             {"-", operator- }, {"*", operator* }, {"//", operator/ }, {"%", operator% }, {"min", min}, {"max", max}};
        return kOperations.at(name)(a, b);
      });
}

Expr apply(const std::string& name, const Exprs& x) {
  // clang-format off
  static const std::map<std::string, Unary> kUnary = {
      {"-", operator-}, {"~", operator~}, {"abs", abs}, {"sqrt", sqrt}, {"floor", floor}, {"ceil", ceil},
      {"trunc", trunc}, {"round", round}, {"is_nan", is_nan}, {"exp", exp}, {"exp2", exp2}, {"expm1", expm1},
      {"log", log}, {"log2", log2}, {"log10", log10}, {"log1p", log1p}, {"sin", sin}, {"cos", cos}, {"tan", tan},
      {"asin", asin}, {"acos", acos}, {"atan", atan}, {"sinh", sinh}, {"cosh", cosh}, {"tanh", tanh}, {"asinh", asinh},
      {"acosh", acosh}, {"atanh", atanh}, {"erf", erf}, {"erfc", erfc}, {"erfinv", erfinv}, {"lgamma", lgamma},
      {"sigmoid", sigmoid}, {"normal_cdf", normal_cdf}};
  static const std::map<std::string, Binary> kBinary = {
      {"+", operator+}, {"-", operator-}, {"*", operator*}, {"/", operator/}, {"%", operator%}, {"&", operator&},
      {"|", operator|}, {"^", operator^}, {"<<", operator<<}, {">>", operator>>}, {"<", operator<}, {"<=", operator<=},
      {"==", eq}, {"!=", ne}, {"min", min}, {"max", max}, {"minimum", minimum}, {"maximum", maximum}, {"pow", pow},
      {"atan2", atan2}, {"hypot", hypot}, {"fmod", fmod}};
  // clang-format on
  if (x.size() == 3) return name == "fma" ? fma(x[0], x[1], x[2]) : select(x[0], x[1], x[2]);
  return x.size() == 2 ? kBinary.at(name)(x[0], x[1]) : kUnary.at(name)(x.at(0));
}

void bind_expr(nb::module_& module) {
  nb::class_<Expr>(module, "Expr")
      .def(nb::init<const Size&>())
      .def_static("of_float", [](double value) { return cast(DType::float64, value); })
      .def_static("literal", [](std::int64_t value) { return Expr(value); })
      .def_static("literal", [](double value) { return Expr(value); })
      .def_static("apply", apply)
      .def_static("cases", &cases)
      .def_prop_ro("dtype", &Expr::dtype)
      .def("__str__", &Expr::str)
      .def("cast", [](const Expr& self, DType dtype) { return cast(dtype, self); })
      .def("bitcast", [](const Expr& self, DType dtype) { return bitcast(dtype, self); })
      .def("checked", &checked)
      .def("to_index", &to_index);

  nb::class_<Buffer>(module, "Buffer")
      .def(nb::init<std::string, DType, Sizes, Sizes>())
      .def_static("constant",
                  [](const std::string& name, nb::handle values) { return Buffer(name, copy_of(values, name)); })
      .def_prop_ro("name", &Buffer::name)
      .def_prop_ro("dtype", &Buffer::dtype)
      .def_prop_ro("sizes", &Buffer::sizes, nb::rv_policy::copy)
      .def_prop_ro("strides", &Buffer::strides, nb::rv_policy::copy)
      .def_prop_ro("identity", [](const Buffer& self) { return reinterpret_cast<std::uintptr_t>(self.node()); })
      .def("at", &Buffer::at);
}

void bind_definitions(nb::module_& module) {
  // It holds a Python function, and so lives only for the call that takes it.
  nb::class_<Reducer>(module, "Reducer")
      .def(nb::init<Expr, std::function<Expr(Expr, Expr)>>())
      .def_static("sum", &Reducer::sum)
      .def_static("product", &Reducer::product)
      .def_static("maximum", &Reducer::maximum)
      .def_static("minimum", &Reducer::minimum)
      .def_ro("identity", &Reducer::identity, nb::rv_policy::copy)
      .def("combine", [](const Reducer& self, const Expr& a, const Expr& b) { return self.combine(a, b); });
  module.def("compute", &compute);
  module.def("reduce", &reduce);
  module.def("reduce_in_lanes", &reduce_in_lanes);
  module.def("contract", &contract);
  module.def("fold", &fold);
  module.def("scan", &scan);
  module.def("update", &update, "name"_a, "base"_a, "extents"_a, "target"_a, "value"_a, "reducer"_a.none());
  module.def("external_call", [](const Buffer& result, std::uintptr_t address, std::string symbol,
                                 std::vector<Buffer> operands, Sizes sizes) {
    ExternalRoutine routine{reinterpret_cast<ExternalFunction>(address), std::move(symbol)};
    return external_call(result, std::move(routine), std::move(operands), std::move(sizes));
  });
}

}  // namespace

void bind_te(nb::module_& module) {
  bind_size(module);
  bind_expr(module);
  bind_definitions(module);
}

}  // namespace tenfuse::python
