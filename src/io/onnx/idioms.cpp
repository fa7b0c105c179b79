#include "io/onnx/idioms.h"

#include <cmath>
#include <numbers>

#include "passes/rewrite/rewriter.h"

namespace tenfuse::io::onnx {
namespace {

using passes::given;
using passes::number_of;
using passes::Rewriter;

/// The operand of `value`'s op, or null if that is another op.
ir::Value* operand_of(const ir::Value* value, std::string_view kind, std::size_t k = 0) {
  return value != nullptr && value->node()->is(kind) ? given(*value->node(), k) : nullptr;
}

/// For `x OP number`, either way round: `x` and the number.
std::pair<ir::Value*, double> with_number(const ir::Value* value, std::string_view kind) {
  for (const std::size_t k : {0, 1}) {
    if (const auto number = number_of(operand_of(value, kind, 1 - k))) return {operand_of(value, kind, k), *number};
  }
  return {nullptr, 0};
}

bool has_one_use(const ir::Value* value) { return value->uses().size() == 1; }

bool substitute(Rewriter& r, ir::Value* fused) {
  r.result()->replace_uses_with(fused);
  return true;
}

/// The sizes of the last axes of its operand, if `value` is a mean over those.
std::optional<Sizes> averaged_sizes(Rewriter& r, const ir::Value* value) {
  const std::optional<Sizes> axes = passes::ints_of(operand_of(value, "aten::mean", 1));
  if (!axes || axes->empty()) return std::nullopt;
  const Sizes& sizes = r.tensor(operand_of(value, "aten::mean"))->sizes;
  if (axes->front() != sizes.size() - axes->size()) return std::nullopt;
  return Sizes(sizes.end() - std::ssize(*axes), sizes.end());
}

/// x / sqrt(mean(x ** 2) + eps)  =>  rms_norm(x); or, where x is y - mean(y), layer_norm(y)
bool fuse_norm(Rewriter& r) {
  ir::Value* x = r["x"];
  const auto [variance, epsilon] = with_number(r["sum"], "aten::add");
  const std::optional<Sizes> sizes = averaged_sizes(r, variance);
  if (!sizes) return false;
  const ir::Value* squares = operand_of(variance, "aten::mean");
  const bool is_square =
      (operand_of(squares, "aten::pow") == x && number_of(operand_of(squares, "aten::pow", 1)) == 2) ||
      (operand_of(squares, "aten::mul") == x && operand_of(squares, "aten::mul", 1) == x);
  if (!is_square) return false;
  ir::Value* y = operand_of(x, "aten::sub");
  const ir::Value* centre = operand_of(x, "aten::sub", 1);
  const ir::Constant none;
  if (y != nullptr && operand_of(centre, "aten::mean") == y && averaged_sizes(r, centre) == sizes)
    return substitute(r, r.op("aten::layer_norm", {y, *sizes, none, none, ir::Constant{epsilon}}));
  return substitute(r, r.op("aten::rms_norm", {x, *sizes, none, ir::Constant{epsilon}}));
}

/// Makes `p` argument `k` of `layer`, if it has none from there to its bias, and `p` has one element for each feature.
bool absorb_parameter(Rewriter& r, std::size_t k) {
  const ir::Node& layer = *r["layer"]->node();
  const TensorType* parameter = r.tensor(r["p"]);
  if (!parameter || !has_one_use(r["layer"]) || given(layer, k) || (layer.is("aten::layer_norm") && given(layer, 3)) ||
      passes::ints_of(layer.input(1)) != parameter->sizes) {
    return false;
  }
  ir::Values inputs = layer.inputs();
  inputs[k] = r["p"];
  return substitute(r, r.emitter().like(layer, std::move(inputs))->output());
}

/// x @ w + b  =>  linear(x, w.T, b)
bool fuse_bias(Rewriter& r) {
  const TensorType* weight = r.tensor(r["w"]);
  const TensorType* bias = r.tensor(r["b"]);
  if (!weight || !bias || weight->sizes.size() != 2 || bias->sizes != Sizes{weight->sizes[1]} ||
      !has_one_use(r["product"]) || !is_float(weight->dtype)) {
    return false;
  }
  return substitute(r, r.op("aten::linear", {r["x"], r.op("aten::t", {r["w"]}), r["b"]}));
}

/// x * 0.5 * (1 + erf(x / sqrt(2))), in any order  =>  gelu(x)
bool fuse_gelu(Rewriter& r) {
  if (!has_one_use(r["product"])) return false;
  std::array factors{r["a"], r["b"], r["c"]};
  std::ranges::sort(factors);
  do {
    const auto [x, half, sum] = factors;
    const auto [erf, one] = with_number(sum, "aten::add");
    const ir::Value* scaled = operand_of(erf, "aten::erf");
    auto [source, factor] = with_number(scaled, "aten::mul");
    if (const auto divisor = number_of(operand_of(scaled, "aten::div", 1)))
      std::tie(source, factor) = std::pair(operand_of(scaled, "aten::div"), 1 / *divisor);
    if (source != x || one != 1 || number_of(half) != 0.5) continue;
    const DType dtype = r.tensor(x)->dtype;
    const double rounding = dtype == DType::float64 ? 1e-15 : dtype == DType::float32 ? 2e-7 : 4e-3;
    if (std::abs(factor * std::numbers::sqrt2 - 1) <= rounding) return substitute(r, r.op("aten::gelu", {x}));
  } while (std::ranges::next_permutation(factors).found);
  return false;
}

/// (q * a) @ (k * b)  =>  q @ k * (a * b), where fuse-attention looks for the scale.
bool fuse_scales(Rewriter& r) {
  const auto [query, a] = with_number(r["q"], "aten::mul");
  const auto [key, b] = with_number(r["k"], "aten::mul");
  // Halves are scaled first so that their products do not overflow.
  if (!query || !key || a != b || r.tensor(r.result())->dtype != DType::float32) return false;
  return substitute(r, r.op("aten::mul", {r.op("aten::matmul", {query, key}), ir::Constant{a * b}}));
}

/// where(isnan(p), 0, p) is how PyTorch exports the softmax that gives zeros for a row with nothing to see.
bool fuse_safe_softmax(Rewriter& r) {
  if (r["p"] != r["tested"] || number_of(r["zero"]) != 0 || r["p"]->uses().size() != 2) return false;
  return substitute(r, r.op("aten::_safe_softmax", {r["scores"], r["axis"]}));
}

}  // namespace

void fuse_idioms(Graph& graph, const OpTable& table) {
  static const passes::Rule kIdioms[] = {
      {"aten::div(x, aten::sqrt(sum))", fuse_norm},
      {"aten::mul(x, aten::reciprocal(aten::sqrt(sum)))", fuse_norm},
      {"aten::mul(x, aten::div(one, aten::sqrt(sum)))",
       [](Rewriter& r) { return number_of(r["one"]) == 1 && fuse_norm(r); }},
      {"aten::mul(layer=aten::layer_norm|aten::rms_norm(x), p)", [](Rewriter& r) { return absorb_parameter(r, 2); }},
      {"aten::mul(p, layer=aten::layer_norm|aten::rms_norm(x))", [](Rewriter& r) { return absorb_parameter(r, 2); }},
      {"aten::add(layer=aten::layer_norm(x), p)", [](Rewriter& r) { return absorb_parameter(r, 3); }},
      {"aten::add(p, layer=aten::layer_norm(x))", [](Rewriter& r) { return absorb_parameter(r, 3); }},
      {"aten::add(product=aten::matmul(x, w), b)", fuse_bias},
      {"aten::add(b, product=aten::matmul(x, w))", fuse_bias},
      {"aten::mul(product=aten::mul(a, b), c)", fuse_gelu},
      {"aten::mul(c, product=aten::mul(a, b))", fuse_gelu},
      {"aten::matmul(q, k)", fuse_scales},
      {"aten::where(aten::isnan(tested), zero, p=aten::softmax(scores, axis))", fuse_safe_softmax},
  };
  const PassOptions options{.ops = &table};
  passes::dce(graph, options);
  Rewriter(graph, options).sweep(kIdioms);
}

}  // namespace tenfuse::io::onnx
