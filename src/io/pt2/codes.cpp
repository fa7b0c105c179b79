#include "io/pt2/codes.h"

#include <charconv>

#include "core/fail.h"
#include "ops/value.h"

namespace tenfuse::io::pt2 {
namespace {

constexpr std::int64_t kStridedLayout = 7;

DType dtype_of(std::int64_t code, std::string_view name) {
  switch (code) {
    case 1: return DType::uint8;
    case 2: return DType::int8;
    case 3: return DType::int16;
    case 4: return DType::int32;
    case 5: return DType::int64;
    case 6: return DType::float16;
    case 7: return DType::float32;
    case 8: return DType::float64;
    case 12: return DType::boolean;
    case 13: return DType::bfloat16;
    default: break;
  }
  const char* family = code >= 9 && code <= 11    ? "a complex dtype"
                       : code >= 29 && code <= 33 ? "an 8-bit float dtype"
                       : code >= 28 && code <= 35 ? "a wide unsigned dtype"
                                                  : "an unknown dtype";
  fail("{} has {}; tenfuse has bool, uint8, int8 to int64, float16, bfloat16, float32 and float64", name, family);
}

void check_strided(std::int64_t code, std::string_view name) {
  if (code != kStridedLayout) fail("{} is not strided; make it dense before exporting", name);
}

std::int64_t memory_format_of(std::int64_t code) {
  switch (code) {
    case 1: return 0;  // contiguous
    case 2: return 2;  // channels last
    case 3: return 3;  // channels last, 3-d
    case 4: return 1;  // preserve
    default: fail("damaged: {} is no memory format", code);
  }
}

std::optional<ir::Constant> scalar_of(std::string_view tag, const Json& value) {
  if (tag == "as_none") return ir::Constant{};
  if (tag == "as_bool") return ir::Constant{value.boolean()};
  if (tag == "as_int") return ir::Constant{Size(value.integer())};
  if (tag == "as_float") return ir::Constant{value.number()};
  if (tag == "as_string") return ir::Constant{value.string()};
  if (tag == "as_scalar_type") return ir::Constant{Size(ops::code_of(dtype_of(value.integer(), "an argument")))};
  if (tag == "as_memory_format") return ir::Constant{Size(memory_format_of(value.integer()))};
  // Whatever device the model was exported on, it runs here.
  if (tag == "as_device") return ir::Constant{std::string("cpu")};
  if (tag == "as_layout") {
    check_strided(value.integer(), "an argument");
    return ir::Constant{Size(0)};
  }
  return std::nullopt;
}

/// Python's arithmetic on sizes, where TorchScript has another name for it.
constexpr std::pair<std::string_view, std::string_view> kScalarOps[] = {
    {"_operator.truediv", "aten::div"},
    {"_operator.mod", "aten::remainder"},
    {"_operator.and_", "aten::__and__"},
    {"_operator.or_", "aten::__or__"},
    {"torch.sym_not", "aten::__not__"},
    {"torch.sym_float", "aten::Float"},
    {"torch.sym_int", "aten::Int"},
    {"math.trunc", "aten::Int"},
    {"torch.sym_max", "prim::max"},
    {"torch.sym_min", "prim::min"},
    {"torch._sym_sqrt", "aten::sqrt"},
    {"max", "prim::max"},
    {"min", "prim::min"},
    {"abs", "prim::abs"},
    {"float", "aten::Float"},
    {"int", "aten::Int"},
};

}  // namespace

DType dtype_of_tensor(const Json& meta, std::string_view name) {
  const std::string quoted = fmt::format("'{}'", name);
  check_strided(meta["layout"].integer(), quoted);
  return dtype_of(meta["dtype"].integer(), quoted);
}

std::optional<ir::Constant> literal_of(const Json& argument) {
  const std::string_view tag = argument.key();
  if (tag != "as_ints" && tag != "as_floats" && tag != "as_bools" && tag != "as_strings") {
    return scalar_of(tag, argument);
  }
  ir::Constant::List list;
  for (const Json& element : argument.elements()) list.push_back(*scalar_of(tag.substr(0, tag.size() - 1), element));
  return ir::Constant{std::move(list)};
}

std::string kind_of(std::string_view target) {
  for (const auto& [python, kind] : kScalarOps) {
    if (target == python) return std::string(kind);
  }
  for (const std::string_view module : {"_operator.", "math."}) {
    if (target.starts_with(module)) return fmt::format("aten::{}", target.substr(module.size()));
  }
  constexpr std::string_view kOps = "torch.ops.";
  const std::size_t dot = target.find('.', kOps.size());
  if (!target.starts_with(kOps) || dot == std::string_view::npos) return std::string(target);
  const std::string_view name = target.substr(dot + 1);
  return fmt::format("{}::{}", target.substr(kOps.size(), dot - kOps.size()), name.substr(0, name.find('.')));
}

Place place_of(std::string_view stack_trace) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  Place place;
  for (std::string_view rest = stack_trace;;) {
    const std::size_t begin = rest.find(kFile);
    const std::size_t end = begin == std::string_view::npos ? begin : rest.find(kLine, begin + kFile.size());
    if (end == std::string_view::npos) return place;
    const std::string_view file = rest.substr(begin + kFile.size(), end - begin - kFile.size());
    rest.remove_prefix(end + kLine.size());
    if (place.known() && file.find("-packages/torch/") != std::string_view::npos) continue;
    place = {std::string(file)};
    std::from_chars(rest.data(), rest.data() + rest.size(), place.line);
  }
}

}  // namespace tenfuse::io::pt2
