#include "io/import/complex_values.h"

#include <algorithm>

namespace tenfuse::io {
namespace {

bool is_among(std::string_view kind, std::string_view names) {
  return kind.starts_with("aten::") &&
         names.find(" " + std::string(kind.substr(kind.rfind(':') + 1)) + " ") != std::string_view::npos;
}

}  // namespace

std::optional<std::string> ComplexValues::twin_of(std::string_view kind) const {
  std::string twin = "complex" + std::string(kind.substr(std::min(kind.find(':'), kind.size())));
  return kind.starts_with("aten::") && !kind.ends_with('_') && table_.contains(twin) ? std::optional(std::move(twin))
                                                                                     : std::nullopt;
}

bool ComplexValues::works_on_parts(std::string_view kind) const {
  return ops::traits_of(table_, kind).view ||
         is_among(kind,
                  " _assert_tensor_metadata _to_copy cat clone flip gather index index_select lift_fresh_copy mean neg "
                  "repeat roll stack sum sym_size zeros zeros_like ");
}

bool ComplexValues::is_view(std::string_view kind) {
  return is_among(kind, " _conj conj imag real view_as_complex view_as_real ");
}

bool ComplexValues::has_complex(const ir::Value* value) const {
  return is_complex(value) ||
         (value->node()->is(ir::kListConstruct) &&
          std::ranges::any_of(value->node()->inputs(), [&](const ir::Value* x) { return is_complex(x); }));
}

ir::Value* ComplexValues::join(ir::Value* real, ir::Value* imaginary) {
  ir::Value* pair = graph_.append(ir::kListConstruct, {real, imaginary})->add_output();
  values_.insert(pair);
  return pair;
}

}  // namespace tenfuse::io
