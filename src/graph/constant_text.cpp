#include "graph/constant_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/fail.h"
#include "core/layout.h"
#include "core/scalar.h"
#include "graph/limits.h"
#include "graph/spelling.h"

namespace tenfuse::ir {
namespace {

using Kind = Type::Kind;

constexpr std::int64_t kDecimalElements = 32;
/// PyTorch prints a tensor of one element to this many digits.
constexpr int kTorchDigits = 6;

/// Whether `number` has just the digits that PyTorch would have cut it to.
bool looks_cut(std::string_view number) {
  const std::string_view mantissa = number.substr(0, number.find_first_of("eE"));
  const std::size_t first = mantissa.find_first_of("123456789");
  if (first == std::string_view::npos) return false;
  return std::ranges::count_if(mantissa.substr(first), [](char c) { return c != '.'; }) == kTorchDigits;
}

std::string element_text(DType dtype, const void* address) {
  const Scalar value = load_scalar(dtype, address);
  if (!is_float(dtype)) return std::to_string(value.as_integer());
  std::string text =
      dtype == DType::float64 ? fmt::format("{}", value.as_double()) : fmt::format("{}", value.as_float());
  // One more digit tells the reader that none is missing.
  if (looks_cut(text)) text.insert(std::min(text.find('e'), text.size()), is_integer_text(text) ? ".0" : "0");
  return text;
}

std::string tensor_text(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  const auto* bytes = dense.data_as<const unsigned char>();
  const int width = size_of(dense.dtype());
  if (dense.numel() <= kDecimalElements) {
    std::string text = "{";
    for (std::int64_t i = 0; i < dense.numel(); ++i) {
      text += (i > 0 ? ", " : "") + element_text(dense.dtype(), bytes + i * width);
    }
    return text + "}";
  }
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "<Tensor bytes=";
  text.reserve(text.size() + 2 * dense.numel() * width + 1);
  for (std::int64_t i = 0; i < dense.numel() * width; ++i) {
    text += kDigits[bytes[i] / 16];
    text += kDigits[bytes[i] % 16];
  }
  return text + ">";
}

/// The annotation's sizes, if it gives them all as numbers.
std::optional<Shape> shape_of(const std::optional<PartialSizes>& sizes) {
  if (!sizes) return std::nullopt;
  Shape shape;
  for (const std::optional<Size>& size : *sizes) {
    if (!size || !size->is_constant()) return std::nullopt;
    shape.push_back(size->constant());
  }
  return shape;
}

/// Contiguous memory for a constant, of which the text holds `count` elements.
Tensor allocate(DType dtype, const Shape& shape, std::size_t count, const Place& place) {
  const std::int64_t expected = product(to_sizes(shape)).constant();
  if (std::cmp_not_equal(expected, count)) {
    fail_at(place, "expected {} values for the sizes {}, found {}", expected, to_string(shape), count);
  }
  return Tensor::empty(dtype, shape);
}

/// Whether `strides` keep the elements of `tensor` apart, with gaps that are not absurd.
bool has_room_for_each_element(const Tensor& tensor, const Shape& strides) {
  constexpr std::int64_t kMostGaps = 1 << 16;
  const std::vector<int> order = memory_order(to_sizes(tensor.sizes()), to_sizes(strides));
  std::int64_t span = 1;
  for (auto axis = order.rbegin(); axis != order.rend() && tensor.numel() > 0; ++axis) {
    if (tensor.sizes()[*axis] == 1) continue;
    if (strides[*axis] < span || strides[*axis] > (tensor.numel() + kMostGaps) / (tensor.sizes()[*axis] - 1))
      return false;
    span += strides[*axis] * (tensor.sizes()[*axis] - 1);
  }
  return true;
}

/// `tensor` with the strides, and with the quantization, that its annotation gives.
Constant as_annotated(Tensor tensor, const PartialTensor& type, const Place& place) {
  if (const auto strides = shape_of(type.strides); strides && strides->size() == tensor.sizes().size()) {
    if (*strides != tensor.strides() && has_room_for_each_element(tensor, *strides)) {
      const Tensor ordered = Tensor::empty(tensor.dtype(), tensor.sizes(), *strides);
      ordered.copy_from(tensor);
      tensor = ordered;
    }
  }
  if (type.quantized && !type.quantization)
    fail_at(place, "a quantized constant needs scale= and zero_point= in its type");
  return {type.quantization ? tensor.quantized(*type.quantization) : tensor};
}

void store_element(const Tensor& tensor, std::size_t index, std::string_view number, double scale, const Place& place) {
  const DType dtype = tensor.dtype();
  Scalar value;
  if (!is_float(dtype) && is_integer_text(number) && scale == 1) {
    const Scalar exact = Scalar::of_integer(to_integer(number, place));
    value = convert(DType::int64, dtype, exact);
    if (value != exact) fail_at(place, "expected a value that {} holds, found {}", name_of(dtype), number);
  } else {
    const double real = to_double(number, place) * scale;
    value = convert(DType::float64, dtype, Scalar::of_double(is_float(dtype) ? real : std::round(real)));
  }
  store_scalar(dtype, tensor.data_as<char>() + index * size_of(dtype), value);
}

}  // namespace

std::string constant_text(const Constant& constant) {
  if (const bool* flag = constant.as<bool>()) return *flag ? "True" : "False";
  if (const Size* size = constant.as<Size>()) return size->str();
  if (const double* number = constant.as<double>()) return float_text(*number);
  if (const std::string* text = constant.as<std::string>()) return quoted(*text);
  if (const Tensor* tensor = constant.as<Tensor>()) return tensor_text(*tensor);
  if (const auto* list = constant.as<Constant::List>()) return "[" + join(*list, constant_text) + "]";
  if (const auto* missing = constant.as<MissingTensor>()) return "<Tensor " + quoted(missing->key) + ">";
  return "None";
}

Constant ConstantParser::constant(const Type& type) {
  const Scanner::Nested nested(in_);
  switch (type.kind()) {
    case Kind::boolean:
      if (in_.at_number()) return {in_.integer() != 0};
      if (in_.accept_word("True")) return {true};
      if (in_.accept_word("False")) return {false};
      in_.expected("0, 1, True or False");
    case Kind::integer: return {types_.size()};
    case Kind::floating: return {in_.floating()};
    case Kind::string:
    case Kind::device: return {in_.string()};
    case Kind::tensor: return tensor(type);
    case Kind::list:
    case Kind::tuple: return sequence(type);
    case Kind::optional: return in_.accept_word("None") ? Constant{} : constant(type.elements()[0]);
    default: return untyped();
  }
}

Constant ConstantParser::untyped() {
  if (in_.accept_word("None")) return {};
  if (in_.at("True") || in_.at("False")) return constant(Type(Kind::boolean));
  if (in_.at("\"")) return {in_.string()};
  if (in_.at("[") || in_.at("(") || in_.at("annotate")) return sequence({});
  if (const std::string_view word = in_.peek_word(); !word.empty() && word != "inf" && word != "nan")
    return {types_.size()};
  const Place place = in_.place();
  const std::string_view number = in_.number();
  if (is_integer_text(number)) return {Size(to_integer(number, place))};
  return {to_double(number, place)};
}

Constant ConstantParser::sequence(const Type& type) {
  // PyTorch prints `annotate(List[int], [])` where the elements do not tell the type.
  if (in_.accept("annotate(")) {
    for (int open = 0; open > 0 || !in_.accept(",");) {
      if (in_.accept("[")) {
        ++open;
      } else if (in_.accept("]")) {
        --open;
      } else if (!in_.accept(",")) {
        in_.word("a type");
      }
    }
    Constant inner = constant(type);
    in_.expect(")");
    return inner;
  }
  const bool round = in_.accept("(");
  if (!round) in_.expect("[");
  Constant::List elements;
  in_.list_until(round ? ")" : "]", [&] {
    if (elements.size() == kMaxNodes) fail_at(in_.place(), "a constant list has at most {} elements", kMaxNodes);
    const std::size_t index = type.is(Kind::list) ? 0 : elements.size();
    elements.push_back(constant(index < type.elements().size() ? type.elements()[index] : Type()));
  });
  return {std::move(elements)};
}

Constant ConstantParser::tensor(const Type& type) {
  if (in_.at("{")) return braced_tensor(type);
  return in_.at("<") ? angled_tensor(type) : table_tensor(type);
}

Constant ConstantParser::braced_tensor(const Type& type) {
  const Place place = in_.place();
  std::vector<std::string_view> numbers;
  in_.expect("{");
  in_.list_until("}", [&] {
    if (numbers.size() == kMaxNodes) fail_at(place, "a tensor in braces has at most {} elements", kMaxNodes);
    numbers.push_back(in_.number());
  });
  const PartialTensor annotation = type.partial();
  const DType dtype =
      annotation.dtype.value_or(std::ranges::all_of(numbers, is_integer_text) ? DType::int64 : DType::float64);
  const Shape plain = numbers.size() == 1 ? Shape{} : Shape{static_cast<std::int64_t>(numbers.size())};
  const Tensor tensor = allocate(dtype, shape_of(annotation.sizes).value_or(plain), numbers.size(), place);
  for (std::size_t i = 0; i < numbers.size(); ++i) store_element(tensor, i, numbers[i], 1, place);
  if (numbers.size() == 1 && size_of(dtype) >= 4 && is_float(dtype) && looks_cut(numbers[0])) {
    refuse_rounded(place, fmt::format("{} to six digits", numbers[0]));
  }
  return as_annotated(tensor, annotation, place);
}

Constant ConstantParser::table_tensor(const Type& type) {
  const Place place = in_.place();
  std::vector<std::pair<std::string_view, double>> numbers;
  double scale = 1;
  while (!in_.accept("[")) {
    if (numbers.size() == kMaxNodes) fail_at(place, "a printed tensor has at most {} elements", kMaxNodes);
    if (in_.accept("(")) {  // A matrix's heading: (1,2,.,.) =
      in_.until("=");
      in_.expect("=");
    } else if (in_.accept_word("Columns")) {
      in_.integer();
      in_.expect("to");
      in_.integer();
    } else if (const std::string_view number = in_.number(); in_.accept("*")) {
      scale = to_double(number, place);
    } else {
      numbers.emplace_back(number, scale);
    }
  }
  std::string_view name = in_.peek_word();
  const bool is_cpu_type = name.starts_with("CPU") && name.ends_with("Type");
  const DTypeSpelling* dtype = is_cpu_type ? find_dtype(name.substr(3, name.size() - 7)) : nullptr;
  if (!dtype) in_.expected("a tensor's type such as CPUFloatType");
  in_.expect(name);
  Shape shape;
  in_.expect("{");
  in_.list_until("}", [&] { shape.push_back(in_.integer()); });
  in_.expect("]");
  if (shape.size() > kMaxRank) fail_at(place, "a tensor has at most {} dimensions", kMaxRank);

  const Tensor tensor = allocate(dtype->dtype, shape, numbers.size(), place);
  for (std::size_t i = 0; i < numbers.size(); ++i) store_element(tensor, i, numbers[i].first, numbers[i].second, place);
  const auto has_decimals = [](const auto& entry) { return entry.first.find('.') != std::string_view::npos; };
  if (std::ranges::any_of(numbers, has_decimals)) refuse_rounded(place, "this tensor to four decimals");
  return as_annotated(tensor, type.partial(), place);
}

Constant ConstantParser::angled_tensor(const Type& type) {
  const Place place = in_.place();
  in_.expect("<Tensor");
  if (in_.at(">") || in_.at("s>")) {
    fail_at(place,
            "PyTorch did not print this tensor's values. Make it an input, or export the model to a .pt2 archive");
  }
  if (in_.at("\"")) {
    MissingTensor missing{in_.string()};
    in_.expect(">");
    return {std::move(missing)};
  }
  const PartialTensor annotation = type.partial();
  const std::optional<Shape> shape = shape_of(annotation.sizes);
  if (!annotation.dtype || !shape) fail_at(place, "expected a type with a dtype and sizes, found {}", type.str());
  in_.expect("bytes=");
  const std::string_view digits = in_.until(">");
  in_.expect(">");
  const std::size_t width = 2 * static_cast<std::size_t>(size_of(*annotation.dtype));
  if (digits.size() % width != 0)
    fail_at(place, "expected {} digits for each element, found {} in all", width, digits.size());
  const Tensor tensor = allocate(*annotation.dtype, *shape, digits.size() / width, place);
  for (std::size_t i = 0; i < digits.size(); i += 2) {
    unsigned char& byte = tensor.data_as<unsigned char>()[i / 2];
    const char* end = digits.data() + i + 2;
    if (std::from_chars(end - 2, end, byte, 16).ptr != end || (tensor.dtype() == DType::boolean && byte > 1)) {
      fail_at(place, "expected the hexadecimal bytes of {} values, found {}", name_of(tensor.dtype()),
              quoted(digits.substr(i, 2)));
    }
  }
  return as_annotated(tensor, annotation, place);
}

void ConstantParser::refuse_rounded(const Place& place, std::string_view printed) const {
  if (options_.accept_rounded) return;
  fail_at(place,
          "PyTorch printed {}, so digits may be lost. tenfuse.Graph.from_torchscript(traced) and a .pt2 archive lose "
          "none; accept_rounded=True takes the text as it stands",
          printed);
}

}  // namespace tenfuse::ir
