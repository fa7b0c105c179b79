#include "graph/type_parser.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "graph/limits.h"
#include "graph/spelling.h"

namespace tenfuse::ir {
namespace {

using Kind = Type::Kind;

constexpr std::array<std::pair<std::string_view, Kind>, 11> kPlainTypes = {{
    {"int", Kind::integer},
    {"float", Kind::floating},
    {"bool", Kind::boolean},
    {"NoneType", Kind::none},
    {"None", Kind::none},
    {"str", Kind::string},
    {"Device", Kind::device},
    {"Scalar", Kind::number},
    {"number", Kind::number},
    {"SymInt", Kind::integer},
    {"Any", Kind::unknown},
}};

/// Types that TorchScript prints and that only pass through us.
constexpr std::array<std::string_view, 12> kOtherTypes = {"Dict",       "Union",        "Function", "Generator",
                                                          "Future",     "Stream",       "Storage",  "Layout",
                                                          "ScalarType", "MemoryFormat", "QScheme",  "Enum"};

Size bounded(Size size) {
  require_within_limits(size);
  return size;
}

void check_tensor(const PartialTensor& tensor, const Place& place) {
  if (tensor.strides && tensor.strides->size() != tensor.sizes->size()) {
    fail_at(place, "expected {} strides, one for each size, found {}", tensor.sizes->size(), tensor.strides->size());
  }
  if (tensor.quantization && !tensor.quantized) fail_at(place, "only QUInt8, QInt8 and QInt32 have a scale");
}

}  // namespace

Type TypeParser::type() {
  const Scanner::Nested nested(in_);
  Type result = plain_type();
  for (int suffixes = 0; in_.at("?") || in_.at("[]"); ++suffixes) {
    if (suffixes == kMaxNesting) fail_at(in_.place(), "nested more than {} deep", kMaxNesting);
    result = in_.accept("[]") ? Type::list(result) : (in_.expect("?"), Type::optional(result));
  }
  return result;
}

Type TypeParser::input_type() {
  is_input_ = true;
  Type result = type();
  is_input_ = false;
  return result;
}

Type TypeParser::plain_type() {
  if (in_.at("(")) return tuple_type(false);
  const std::string_view name = in_.peek_word();
  if (const DTypeSpelling* dtype = find_dtype(name)) {
    in_.expect(name);
    return tensor_type({.dtype = dtype->dtype, .quantized = dtype->quantized});
  }
  for (const auto& [spelling, kind] : kPlainTypes) {
    if (name == spelling && in_.accept(name)) return Type(kind);
  }
  if (in_.accept_word("Tensor")) return tensor_type({});
  if (in_.accept_word("NamedTuple")) return tuple_type(true);
  if (in_.accept_word("Sym")) {
    in_.expect("(");
    Type result = Type::symbolic_int(size());
    in_.expect(")");
    return result;
  }
  if (name.starts_with("__torch__") || std::ranges::count(kOtherTypes, name) > 0) return named_type(name);
  in_.expected(
      "a type such as Tensor, int or Float(2, 3), with a dtype among Bool, Byte, Char, Short, Int, Long, Half, "
      "BFloat16, Float, Double, QUInt8, QInt8 and QInt32");
}

Type TypeParser::tuple_type(bool has_names) {
  std::vector<Type> elements;
  in_.expect("(");
  in_.list_until(")", [&] {
    if (has_names) {
      in_.word("a field's name");
      in_.expect(":");
    }
    elements.push_back(type());
  });
  return Type::tuple(std::move(elements));
}

Type TypeParser::named_type(std::string_view name) {
  in_.expect(name);
  if (in_.accept("<")) {
    const std::string_view inner = in_.until(">");
    in_.expect(">");
    return Type::named(fmt::format("{}<{}>", name, inner));
  }
  return Type::named(std::string(name) + (in_.at("(") ? tuple_type(false).str() : ""));
}

Type TypeParser::tensor_type(PartialTensor tensor) {
  if (!in_.at("(")) return Type::of(std::move(tensor));
  const Place place = in_.place();
  in_.expect("(");
  tensor.sizes.emplace();
  in_.list_until(")", [&] {
    if (in_.at_keyword_argument()) return tensor_property(tensor);
    if (tensor.sizes->size() == kMaxRank) fail_at(place, "a tensor has at most {} dimensions", kMaxRank);
    tensor.sizes->push_back(optional_size());
  });
  check_tensor(tensor, place);
  return Type::of(std::move(tensor));
}

void TypeParser::tensor_property(PartialTensor& tensor) {
  const auto accept = [&](std::string_view name) { return in_.accept_word(name) && in_.accept("="); };
  const auto quantization = [&]() -> Quantization& {
    return tensor.quantization ? *tensor.quantization : tensor.quantization.emplace();
  };
  if (accept("strides")) {
    tensor.strides.emplace();
    in_.expect("[");
    in_.list_until("]", [&] { tensor.strides->push_back(optional_size()); });
  } else if (accept("requires_grad")) {
    in_.integer();
  } else if (accept("device")) {
    std::string device(in_.word("a device"));
    if (in_.accept(":")) device += fmt::format(":{}", in_.integer());
    tensor.device = device.starts_with("cpu") ? "" : device;
  } else if (accept("scale")) {
    quantization().scale = in_.floating();
  } else if (accept("zero_point")) {
    quantization().zero_point = in_.integer();
  } else {
    in_.expected("strides, requires_grad, device, scale or zero_point");
  }
}

std::optional<Size> TypeParser::optional_size() {
  if (in_.accept("*")) return std::nullopt;
  if (in_.accept("SS(")) {
    const std::int64_t number = in_.integer();
    in_.expect(")");
    if (!is_input_ || number >= 0) return std::nullopt;
    const std::string name = "SS_" + std::to_string(number).substr(1);
    return symbols_.try_emplace(name, Size::symbol(name)).first->second;
  }
  if (in_.peek() != '-') return size();
  const Place place = in_.place();
  Size value = size();
  if (value.is_constant()) fail_at(place, "expected a size or a stride of 0 or more, found {}", value.str());
  return value;
}

std::optional<Size> TypeParser::find_symbol(std::string_view name) const {
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? std::nullopt : std::optional(found->second);
}

void TypeParser::declare_symbol() {
  if (symbols_.contains(in_.peek_word())) in_.expected("a symbol that is not declared or used yet");
  const std::string name(in_.word("the symbol's name"));
  if (!in_.accept_word("in")) in_.expected("'in'");
  in_.expect("[");
  const Size begin = in_.accept("-inf") ? -Size::kUnbounded : size();
  in_.expect(",");
  const Size end = in_.accept_word("inf") ? Size::kUnbounded : size();
  if (provably_le(end, begin)) fail_at(in_.place(), "the range of {} is empty", name);
  in_.expect(")");
  symbols_.insert_or_assign(name, bounded(Size::symbol(name, begin, end)));
}

Size TypeParser::size() {
  Size sum = product();
  while (in_.at("+") || in_.at("-")) {
    sum = bounded(in_.accept("+") ? sum + product() : (in_.expect("-"), sum - product()));
  }
  return sum;
}

Size TypeParser::product() {
  Size result = factor();
  for (int factors = 1;; ++factors) {
    if (factors > kMaxRank) fail_at(in_.place(), "a size has at most {} factors", kMaxRank);
    if (in_.accept("*")) {
      result = bounded(result * factor());
    } else if (in_.at("//") || in_.at("%")) {
      const bool divides = in_.accept("//") || !in_.accept("%");
      const Size divisor = factor();
      if (divisor == 0) fail_at(in_.place(), "a size is divided by 0");
      result = bounded(divides ? result / divisor : result % divisor);
    } else {
      return result;
    }
  }
}

Size TypeParser::factor() {
  const Scanner::Nested nested(in_);
  if (in_.at_number()) return in_.integer();
  if (in_.accept("-")) return -product();
  if (in_.accept("(")) {
    Size inner = size();
    in_.expect(")");
    return inner;
  }
  const std::string_view name = in_.word("an int or a symbol");
  if ((name == "min" || name == "max") && in_.accept("(")) {
    const Size a = size();
    in_.expect(",");
    const Size b = size();
    in_.expect(")");
    return bounded(name == "min" ? min(a, b) : max(a, b));
  }
  if (const auto found = symbols_.find(name); found != symbols_.end()) return found->second;
  return symbols_.emplace(name, Size::symbol(std::string(name))).first->second;
}

}  // namespace tenfuse::ir
