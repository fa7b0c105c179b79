#include "random_inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <random>

namespace tenfuse::cli {
namespace {

struct Ranges {
  /// Integers are at least `least` and below `least + count`.
  int least = 0;
  int count = 1;
  bool positive_floats = false;
};

/// The first has no zero, for a divisor.
constexpr Ranges kIntegerRanges[] = {{1, 100}, {0, 32}, {0, 8}, {0, 4}, {0, 2}, {0, 1}};
constexpr std::int64_t kDefaultSize = 64;

Substitution choose_sizes(const CompiledGraph& compiled, const Substitution& examples,
                          const std::vector<std::string>& asked) {
  Substitution sizes;
  std::vector<std::string> names;
  const Sizes& symbols = compiled.symbols();
  for (const Size& symbol : symbols) {
    const std::int64_t most = symbol.end().as_constant().value_or(Size::kUnbounded) - 1;
    const Size value = substitute(symbol, examples);
    const std::int64_t usual = std::max(symbol.begin().as_constant().value_or(0), std::min(kDefaultSize, most));
    sizes.emplace_back(symbol, value.as_constant().value_or(usual));
    names.push_back(compiled.with_size_names(symbol.name()));
  }
  for (const std::string_view each : asked) {
    const std::size_t equals = std::min(each.find('='), each.size());
    const std::size_t position =
        std::ranges::find(names, compiled.with_size_names(each.substr(0, equals))) - names.begin();
    const std::string_view digits = each.substr(std::min(equals + 1, each.size()));
    std::int64_t value = -1;
    const bool is_number = std::from_chars(digits.begin(), digits.end(), value).ptr == digits.end() && value >= 0;
    if (position == names.size() || !is_number) {
      throw Error(fmt::format("--size {}: expected SYMBOL=N, where the graph's symbols are [{}]", each,
                              fmt::join(names, ", ")));
    }
    sizes[position].second = value;
  }
  return sizes;
}

Shape evaluate(const Sizes& sizes, const Substitution& values) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(substitute(size, values).constant());
  return shape;
}

/// The standard's distributions differ between libraries, so this uses the engine's bits alone.
double draw(DType dtype, const Ranges& ranges, std::mt19937_64& engine) {
  const std::uint64_t bits = engine();
  if (dtype == DType::boolean) return static_cast<double>(bits & 1U);
  if (is_integer(dtype)) return static_cast<double>(ranges.least + bits % ranges.count);
  const double unit = static_cast<double>(bits >> 11U) * 0x1p-53;
  return ranges.positive_floats ? 0.1 + 0.8 * unit : 4 * unit - 2;
}

Tensor random_tensor(const TensorType& type, const Substitution& sizes, const Ranges& ranges, std::mt19937_64& engine) {
  const Tensor tensor = Tensor::empty(type.dtype, evaluate(type.sizes, sizes), evaluate(type.strides, sizes));
  // Filling the memory, and not the elements, serves strides that overlap too.
  const std::size_t width = size_of(type.dtype);
  const std::size_t count = tensor.span_bytes() / width;
  constexpr std::size_t kChunk = 1U << 14U;
  for (std::size_t begin = 0; begin < count; begin += kChunk) {
    std::vector<double> values(std::min(kChunk, count - begin));
    for (double& value : values) value = draw(type.dtype, ranges, engine);
    const Shape shape = {std::ssize(values)};
    Tensor(tensor.data_as<char>() + begin * width, type.dtype, shape).copy_from(Tensor::of(type.dtype, shape, values));
  }
  return type.quantization ? tensor.quantized(*type.quantization) : tensor;
}

bool has_early_nan(const Tensor& tensor) {
  constexpr std::int64_t kSample = 4096;
  for (std::int64_t i = 0; i < std::min(tensor.numel(), kSample); ++i) {
    if (std::isnan(tensor.at(i))) return true;
  }
  return false;
}

}  // namespace

std::vector<Tensor> random_inputs(const CompiledGraph& compiled, const Model& model, const RandomOptions& options) {
  const Substitution sizes = choose_sizes(compiled, model.example_sizes, options.sizes);
  std::vector<Tensor> inputs;
  // Draws into `inputs`, and returns whether they give outputs without NaN.
  const auto attempt = [&](const Ranges& ranges) {
    std::mt19937_64 engine(options.seed);
    inputs.clear();
    for (const InputInfo& input : compiled.inputs()) {
      if (const auto stored = model.state.find(input.name); stored != model.state.end()) {
        inputs.push_back(stored->second);
      } else if (input.value) {
        inputs.push_back(Tensor::of(DType::int64, {}, {static_cast<double>(evaluate({*input.value}, sizes)[0])}));
      } else {
        inputs.push_back(random_tensor(input.type, sizes, ranges, engine));
      }
    }
    return std::ranges::none_of(compiled(spare_inputs(compiled, inputs)), has_early_nan);
  };

  for (const Ranges* ranges = kIntegerRanges;; ++ranges) {
    try {
      if (!attempt(*ranges) && !attempt({ranges->least, ranges->count, true})) attempt(*ranges);
      return inputs;
    } catch (const Error& error) {
      if (ranges + 1 < std::end(kIntegerRanges)) continue;
      throw Error(error.place(), error.message() + "\nThese were random inputs; give your own with --input.");
    }
  }
}

}  // namespace tenfuse::cli
