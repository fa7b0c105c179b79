#include "io/import/targets.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"
#include "tenfuse/import.h"

namespace tenfuse {
namespace {

/// Each op, and its names between spaces.
constexpr std::pair<std::string_view, std::string_view> kNumberOps[] = {
    {"aten::add", " Add "},
    {"aten::mul", " Mul "},
    {"aten::div", " truediv IntTrueDiv FloatTrueDiv Rational "},
    {"aten::floordiv", " FloorDiv CleanDiv "},
    {"aten::remainder", " mod Mod PythonMod "},
    {"python::pow", " pow Pow PowByNatural "},
    {"aten::pow", " FloatPow "},
    {"aten::__and__", " and_ And BitwiseFn_bitwise_and "},
    {"aten::__or__", " or_ Or BitwiseFn_bitwise_or "},
    {"aten::__xor__", " xor Xor BitwiseFn_bitwise_xor "},
    {"aten::__not__", " not_ sym_not Not "},
    {"aten::__lshift__", " lshift LShift "},
    {"aten::__rshift__", " rshift RShift "},
    {"aten::eq", " Equality Eq "},
    {"aten::ne", " Unequality Ne "},
    {"aten::lt", " StrictLessThan "},
    {"aten::le", " LessThan "},
    {"aten::gt", " StrictGreaterThan "},
    {"aten::ge", " GreaterThan "},
    {"aten::Int", " int trunc sym_int TruncToInt Integer "},
    {"aten::Float", " float sym_float ToFloat Float "},
    {"aten::floor", " FloorToInt "},
    {"aten::ceil", " CeilToInt ceiling "},
    {"aten::sum", " sym_sum "},
    {"aten::sqrt", " sym_sqrt "},
    {"python::round", " round RoundToInt RoundDecimal "},
    {"python::if_else", " sym_ite Where "},
    {"prim::abs", " abs Abs "},
    {"prim::max", " max sym_max Max "},
    {"prim::min", " min sym_min Min "},
    {"prim::unchecked_cast", " pos Identity "},
};

/// These keep their names.
constexpr std::string_view kAtenNames =
    " add sub mul floordiv neg eq ne lt le gt ge floor ceil sqrt exp log log2 sin cos tan sinh cosh tanh asin acos "
    "atan "
    "asinh ";

}  // namespace

std::optional<std::string> io::number_op(std::string_view function) {
  for (const std::string_view prefix :
       {"_operator.", "math.", "builtins.", "torch._sym_", "torch.", "OpaqueUnaryFn_"}) {
    if (function.starts_with(prefix)) function.remove_prefix(prefix.size());
  }
  if (function.find(' ') != std::string_view::npos) return std::nullopt;
  const std::string word = fmt::format(" {} ", function);
  for (const auto& [kind, names] : kNumberOps) {
    if (names.find(word) != std::string_view::npos) return std::string(kind);
  }
  if (kAtenNames.find(word) == std::string_view::npos) return std::nullopt;
  return fmt::format("aten::{}", function);
}

std::string Importer::kind_of(std::string_view target) {
  constexpr std::string_view kOps = "torch.ops.";
  const std::size_t dot = target.find('.', kOps.size());
  if (!target.starts_with(kOps) || dot == std::string_view::npos)
    return io::number_op(target).value_or(std::string(target));
  // PyTorch's own passes cast with this one.
  if (target == "torch.ops.prims.convert_element_type.default") return "aten::to";
  const std::string_view name = target.substr(dot + 1);
  return fmt::format("{}::{}", target.substr(kOps.size(), dot - kOps.size()), name.substr(0, name.find('.')));
}

Place Importer::place_of(std::string_view stack_trace) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  Place place;
  for (std::string_view rest = stack_trace;;) {
    const std::size_t begin = rest.find(kFile);
    const std::size_t end = begin == std::string_view::npos ? begin : rest.find(kLine, begin + kFile.size());
    if (end == std::string_view::npos) return place;
    const std::string_view file = rest.substr(begin + kFile.size(), end - begin - kFile.size());
    rest.remove_prefix(end + kLine.size());
    const auto is_in = [&](std::string_view folder) { return file.find(folder) != std::string_view::npos; };
    if (is_in("/tenfuse/_") || (place.known() && is_in("-packages/torch/"))) continue;
    place = {std::string(file)};
    std::from_chars(rest.data(), rest.data() + rest.size(), place.line);
  }
}

}  // namespace tenfuse
