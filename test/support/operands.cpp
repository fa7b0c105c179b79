#include "support/operands.h"

#include <algorithm>
#include <numeric>

#include "core/layout.h"

namespace tenfuse::test {

using ops::TensorValue;

Operands::Operands(std::uint64_t seed)
    : random(seed),
      most_elements_(random.percent(12) ? 40000 : 1500),
      usual_dtype_(random.one_of({DType::float32, DType::float32, DType::float32, DType::float32, DType::float32,
                                  DType::float64, DType::float16, DType::bfloat16, DType::int64, DType::int32})),
      usual_contents_(random.one_of({Contents::Kind::tame, Contents::Kind::tame, Contents::Kind::tame,
                                     Contents::Kind::positive, Contents::Kind::special})) {
  graph.seed = seed;
  Sizes sizes = shape(static_cast<int>(random.one_of({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5})));
  const bool is_symbolic = random.percent(25);
  for (Size& size : sizes) {
    if (!is_symbolic || random.percent(40)) continue;
    const Size symbol = Size::symbol("n" + std::to_string(graph.sizes.size()));
    graph.sizes.emplace_back(symbol, size);
    size = symbol;
  }
  fresh(dtype(), sizes);
  graph.variables.front().source = RandomGraph::Source::input;
}

std::int64_t Operands::extent(std::int64_t most) {
  if (random.percent(1)) return 0;
  const std::int64_t chosen = random.percent(45) ? random.between(1, 6)
                                                 : random.one_of({8, 8, 16, 16, 24, 32, 32, 48, 64, 96, 128, 256}) +
                                                       random.one_of({-1, 0, 0, 1, 3});
  return chosen <= most ? chosen : random.between(1, std::max<std::int64_t>(most, 1));
}

Sizes Operands::shape(int rank) {
  Sizes sizes;
  std::int64_t room = most_elements_;
  for (int k = 0; k < rank; ++k) {
    const std::int64_t size = rank == 1 && random.percent(30) ? random.between(1, room) : extent(room);
    room /= std::max<std::int64_t>(size, 1);
    sizes.emplace_back(size);
  }
  random.shuffle(sizes);
  return sizes;
}

DType Operands::dtype() {
  return random.percent(80) ? usual_dtype_ : static_cast<DType>(random.between(0, static_cast<int>(DType::float64)));
}

std::int64_t Operands::axis(const TensorValue& x) {
  return random.between(-std::max(x.rank(), 1), std::max(x.rank(), 1) - 1);
}

bool Operands::is_small(const Sizes& sizes) const {
  double elements = 1;
  for (const Size& size : sizes) {
    if (value_of(size) < 0) return false;
    elements *= static_cast<double>(std::max<std::int64_t>(value_of(size), 1));
  }
  return elements <= 4.0 * static_cast<double>(most_elements_);
}

TensorValue Operands::fresh(DType dtype, const Sizes& sizes, std::optional<Contents> contents) {
  TensorType type = TensorType::contiguous(dtype, sizes);
  const bool is_constant = std::ranges::all_of(sizes, &Size::is_constant);
  const bool is_weight = is_constant && random.percent(25);
  if (!is_weight && !contents && random.percent(35)) {
    std::vector<int> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    random.shuffle(order);
    Sizes padded = sizes;
    for (Size& size : padded) size = size + (is_constant && random.percent(20) ? random.between(1, 3) : 0);
    type.strides = dense_strides(padded, order);
    const std::int64_t step = random.one_of({1, 1, 1, 1, 2, 3});
    for (Size& stride : type.strides) stride = random.percent(4) ? 0 : stride * step;
  }
  graph.variables.push_back({type, is_weight ? RandomGraph::Source::weight : RandomGraph::Source::input,
                             contents.value_or(Contents{usual_contents_})});
  return graph.operand(static_cast<int>(graph.variables.size()) - 1);
}

Expr Operands::number(DType dtype) {
  graph.variables.push_back({TensorType::contiguous(dtype, {}), RandomGraph::Source::number});
  return graph.operand(static_cast<int>(graph.variables.size()) - 1).buffer();
}

TensorValue Operands::quantized(const Sizes& sizes) {
  fresh(DType::uint8, sizes, Contents{Contents::Kind::indices, 256});
  graph.variables.back().type.quantization = {random.one_of({0.1, 0.03}), random.between(0, 128)};
  return graph.operand(static_cast<int>(graph.variables.size()) - 1);
}

TensorValue Operands::indices(const Sizes& sizes, const Size& limit) {
  const std::int64_t excess = random.percent(2) ? 2 : 0;
  return fresh(random.percent(90) ? DType::int64 : DType::int32, sizes,
               Contents{Contents::Kind::indices, value_of(limit) + excess});
}

TensorValue Operands::offsets(const Size& count, const Size& limit) {
  return fresh(DType::int64, {count}, Contents{Contents::Kind::offsets, value_of(limit)});
}

TensorValue Operands::existing() {
  if (graph.nodes.empty()) return graph.operand(0);
  if (random.percent(70)) return graph.operand(random.one_of(graph.nodes.back().results));
  const auto any = static_cast<int>(random.between(0, std::ssize(graph.variables) - 1));
  return graph.operand(graph.variables[any].source == RandomGraph::Source::number ? 0 : any);
}

TensorValue Operands::floats(int rank) {
  for (int attempt = 0; attempt < 4; ++attempt) {
    if (TensorValue x = existing(); x.rank() == rank && is_float(x.dtype())) return x;
  }
  return fresh(is_float(usual_dtype_) ? usual_dtype_ : DType::float32, shape(rank));
}

TensorValue Operands::with_sizes(DType dtype, const Sizes& sizes) {
  for (int k = static_cast<int>(graph.variables.size()) - 1; k >= 0; --k) {
    const auto& [type, source, contents] = graph.variables[k];
    if (source == RandomGraph::Source::number) continue;
    if (type.dtype == dtype && type.sizes == sizes && random.percent(45)) return graph.operand(k);
  }
  return fresh(dtype, sizes);
}

TensorValue Operands::companion(const TensorValue& x, std::optional<DType> wanted) {
  Sizes sizes = x.sizes();
  if (random.percent(40)) {
    sizes.erase(sizes.begin(), sizes.begin() + random.between(0, x.rank()));
    for (Size& size : sizes) {
      if (random.percent(35)) size = size == 1 ? extent(9) : 1;
    }
  }
  return with_sizes(wanted.value_or(random.percent(80) ? x.dtype() : dtype()), sizes);
}

}  // namespace tenfuse::test
