// linear(dequantize(a, sa, za), dequantize(w, sw), b)  =>  float(integer_linear(a, to_words(w), za)) * (sa * sw) + b
//
// And so for convolutions. The integer sum is exact, where eager rounds each product and each step of its sum.

#include "passes/optimize/fuse_dequantize.h"

#include <cmath>

#include "loops/dot.h"
#include "passes/analysis/weight_uses.h"
#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {
namespace {

constexpr std::string_view kPerTensor = "quantized_decomposed::dequantize_per_tensor";
constexpr std::string_view kPerChannel = "quantized_decomposed::dequantize_per_channel";
constexpr std::string_view kAffine = "torchao::dequantize_affine";
/// A longer sum could overflow int32.
constexpr std::int64_t kMostTerms = 65536;

struct Dequantized {
  Value* codes;
  Value* scale;
  /// Null for none.
  Value* zero_point;
  Sizes sizes;
  /// The sizes of the blocks that share a scale.
  Sizes block;
  /// The codes are a matrix the other way round.
  bool is_transposed = false;

  /// Whether one block spans the axes from `first` on.
  bool is_whole_from(std::ptrdiff_t first) const {
    return same_sizes({block.begin() + first, block.end()}, {sizes.begin() + first, sizes.end()});
  }
};

bool is_all_zeros(const Value* value) {
  const Tensor* values = value && value->constant() ? value->constant()->as<Tensor>() : nullptr;
  if (values == nullptr) return !value || number_of(value) == 0;
  for (std::int64_t k = 0; k < values->numel(); ++k) {
    if (values->at(k) != 0) return false;
  }
  return true;
}

std::optional<Dequantized> as_dequantized(Rewriter& r, const Value* value) {
  const Node& node = *value->node();
  const TensorType* type = r.tensor(value);
  if (!is_any(node, {kPerTensor, kPerChannel, kAffine}) || !type || type->dtype != DType::float32) return std::nullopt;
  const TensorType* codes = r.tensor(node.input(0));
  const auto is_unchanging = [&](const Value* input) { return r.is_unchanging(input); };
  if (!codes || !is_integer(codes->dtype) || size_of(codes->dtype) != 1 || type->sizes.empty() ||
      !std::ranges::all_of(node.inputs(), is_unchanging) || !r.is_unchanging(value)) {
    return std::nullopt;
  }
  const std::size_t scale = node.is(kAffine) ? 2 : 1;
  Dequantized found{node.input(0), node.input(scale), given(node, scale + 1), type->sizes, type->sizes};
  if (node.is(kPerChannel)) {
    const auto axis = wrap_index(int_of(node.input(3)), found.sizes.size());
    if (!axis) return std::nullopt;
    found.block[*axis] = 1;
  } else if (node.is(kAffine)) {
    const std::optional<Sizes> block = ints_of(node.input(1));
    if (!block) return std::nullopt;
    found.block = *block;
  }
  return found;
}

/// The transpose of a weight, unless it has groups, whose scales would have to be transposed too.
std::optional<Dequantized> transposed(std::optional<Dequantized> weight) {
  if (!weight || weight->sizes.size() != 2) return std::nullopt;
  std::ranges::reverse(weight->sizes);
  std::ranges::reverse(weight->block);
  weight->is_transposed = !weight->is_transposed;
  return weight->is_whole_from(1) ? weight : std::nullopt;
}

std::optional<Dequantized> as_weight(Rewriter& r, const Value* value) {
  if (!transposes(*value->node())) return as_dequantized(r, value);
  return r.is_unchanging(value) ? transposed(as_dequantized(r, value->node()->input(0))) : std::nullopt;
}

/// See `ByteProducts`. The weight is [outputs, depth].
bool fits_int16(const Value* weight, std::int64_t group) {
  constexpr int kLargestInput = 128;
  const Tensor* values = weight->constant() ? weight->constant()->as<Tensor>() : nullptr;
  if (values == nullptr || !values->is_contiguous()) return false;
  const std::span codes(values->data_as<std::int8_t>(), values->numel());
  for (std::size_t first = 0; first < codes.size(); first += group) {
    std::array<int, 2> halves{};
    for (std::size_t k = first; k < first + group; k += 2) {
      const int pair = std::abs(codes[k]) + std::abs(codes[k + 1]);
      int& half = halves[k / 2 % 2];
      half += pair;
      if (pair > kLargestInput || half * kLargestInput > INT16_MAX) return false;
    }
  }
  return true;
}

class LayerFuser {
 public:
  explicit LayerFuser(Rewriter& r) : r_(r) {}

  bool fuse_linear(Value* x, const std::optional<Dequantized>& weight, Value* bias) {
    const Value* source = x;
    while (is_any(*source->node(), {"aten::view", "aten::reshape", "aten::_unsafe_view"}))
      source = source->node()->input(0);
    if (!match(source, weight) || weight_.sizes.size() != 2 || !r_.tensor(x) || !r_.is_unchanging(x)) return false;
    const Sizes sizes = r_.tensor(x)->sizes;
    const auto is_one = [](const Size& size) { return size == 1; };
    const bool is_by_row = std::all_of(input_.block.begin(), input_.block.end() - 1, is_one) &&
                           provably_equal(input_.block.back(), sizes.back()) &&
                           provably_equal(input_.sizes.back(), sizes.back());
    const bool has_groups = !weight_.is_whole_from(1);
    if (!(input_.is_whole_from(0) || is_by_row) ||
        (has_groups && (weight_.block[0] != 1 || weight_.block[1] % kWordBytes != 0)))
      return false;

    Sizes rows = input_.is_whole_from(0) ? Sizes() : sizes;
    if (!rows.empty()) rows.back() = 1;
    const Size& outputs = weight_.sizes[0];
    Value* codes = weight_.is_transposed ? emitter_.op("aten::t", {weight_.codes}) : weight_.codes;
    Values operands{emitter_.reshape(input_.codes, sizes), emitter_.op(kToWords, {codes}), zero_point(rows)};
    Value* scale = as_tensor(input_.scale, DType::float32, rows);
    if (has_groups) {
      operands.push_back(as_tensor(weight_.scale, DType::float32, {outputs, weight_.sizes[1] / weight_.block[1]}));
      operands.push_back(emitter_.constant({fits_int16(weight_.codes, weight_.block[1].constant())}));
    } else {
      scale = emitter_.op("aten::mul", {scale, channel_scales({outputs})});
    }
    return finish(emitter_.apply("tenfuse::integer_linear", std::move(operands)), scale, bias);
  }

  bool fuse_convolution() {
    const Node& node = r_.node();
    if (column_axis_of({&r_.node(), 1}) != 0 || !match(node.input(0), as_dequantized(r_, node.input(1))) ||
        !input_.is_whole_from(0) || !weight_.is_whole_from(1) || input_.sizes.size() != weight_.sizes.size()) {
      return false;
    }
    std::vector<Operand> operands{input_.codes, emitter_.op(kToWords, {weight_.codes}), zero_point({})};
    for (const auto& [k, otherwise] : {std::pair(3, 1), {4, 0}, {5, 1}}) {
      Value* window = given(node, k);
      if (window && r_.inference().type(window).is(Kind::string)) return false;
      operands.push_back(window ? Operand(window) : Operand(Sizes{otherwise}));
    }
    Sizes channels(weight_.sizes.size() - 1, 1);
    channels[0] = weight_.sizes[0];
    Value* scale = emitter_.op("aten::mul", {as_tensor(input_.scale, DType::float32, {}), channel_scales(channels)});
    Value* bias = given(node, 2) ? emitter_.reshape(node.input(2), channels) : nullptr;
    return finish(emitter_.op("tenfuse::integer_convolution", operands), scale, bias);
  }

 private:
  bool match(const Value* x, const std::optional<Dequantized>& found) {
    const auto input = as_dequantized(r_, x);
    if (!input || !found || r_.options().exact || !r_.tensor(r_.result())) return false;
    input_ = *input;
    weight_ = *found;
    const Size elements = product(weight_.sizes);
    return r_.tensor(weight_.codes)->dtype == DType::int8 && is_all_zeros(weight_.zero_point) &&
           elements.is_constant() && elements != 0 && provably_le(elements, weight_.sizes[0] * kMostTerms) &&
           (weight_.block[0] == 1 || weight_.is_whole_from(0)) && has_plain_zero_point();
  }

  /// Padding stands for zero only if the zero point is one of the codes.
  bool has_plain_zero_point() const {
    if (const auto number = number_of(input_.zero_point)) {
      const int least = r_.tensor(input_.codes)->dtype == DType::int8 ? INT8_MIN : 0;
      return *number >= least && *number <= least + UINT8_MAX && *number == std::trunc(*number);
    }
    if (input_.zero_point == nullptr) return true;
    const TensorType* type = r_.tensor(input_.zero_point);
    const Node& source = *input_.zero_point->node();
    const bool is_chosen = source.kind().find("::choose_qparams") != std::string::npos;
    return type && is_integer(type->dtype) && (is_chosen || type->dtype == r_.tensor(input_.codes)->dtype);
  }

  Value* as_tensor(Value* given, DType dtype, const Sizes& sizes) {
    if (!r_.tensor(given)) return emitter_.op("aten::full", {sizes, given, dtype});
    return emitter_.reshape(emitter_.cast(given, dtype), sizes);
  }

  Value* zero_point(const Sizes& sizes) {
    return is_all_zeros(input_.zero_point) ? emitter_.constant({}) : as_tensor(input_.zero_point, DType::int32, sizes);
  }

  Value* channel_scales(const Sizes& sizes) {
    return as_tensor(weight_.scale, DType::float32, weight_.is_whole_from(0) ? Sizes() : sizes);
  }

  bool finish(Value* sums, Value* scale, Value* bias) {
    Value* result = emitter_.op("aten::mul", {emitter_.cast(sums, DType::float32), scale});
    if (bias) result = emitter_.op("aten::add", {result, bias, 1});
    constexpr int kChannelsLast = 2;
    const TensorType& wanted = *r_.tensor(r_.result());
    if (wanted.sizes.size() == 4 && !same_layout(wanted, TensorType::contiguous(wanted.dtype, wanted.sizes)))
      result = emitter_.op("aten::clone", {result, kChannelsLast});
    return r_.replace(result);
  }

  Rewriter& r_;
  Emitter emitter_ = r_.emitter();
  Dequantized input_{};
  Dequantized weight_{};
};

bool fuse_product(Rewriter& r) {
  const std::optional<Product> found = as_product(r.node());
  if (!found) return false;
  const Node& right = *found->right->node();
  const auto weight =
      transposes(right) ? as_dequantized(r, right.input(0)) : transposed(as_dequantized(r, found->right));
  return LayerFuser(r).fuse_linear(found->left, weight, found->bias);
}

/// A weight that is decoded in a tile then takes one step less.
bool drop_zero_point(Rewriter& r) {
  const std::size_t k = r.node().is(kAffine) ? 3 : 2;
  Value* zero_point = given(r.node(), k);
  if (!r.tensor(zero_point) || !is_integer(r.tensor(zero_point)->dtype) || !is_all_zeros(zero_point) ||
      !r.is_unchanging(zero_point))
    return false;
  r.node().set_input(k, r.emitter().constant({}));
  return true;
}

/// `_int_mm` makes the same words, where `link_models` cannot keep them in place of the bytes.
bool expose_words(Rewriter& r) {
  Value* right = r["w"];
  const Value* source = transposes(*right->node()) ? right->node()->input(0) : right;
  if (!source->constant() || !r.tensor(right) || !r.tensor(r["x"])) return false;
  return r.replace(r.op("tenfuse::integer_linear", {r["x"], r.op(kToWords, {r.op("aten::t", {right})})}));
}

}  // namespace

bool comes_quantized(const ir::Graph& graph) {
  bool found = false;
  ir::for_each_node(graph, [&](const Node* node) {
    found |= is_any(*node, {kPerTensor, kPerChannel, kAffine, kToWords, "aten::_int_mm"});
  });
  return found;
}

bool fuse_dequantize(Graph& graph, const PassOptions& options) {
  static const Rule kRules[] = {
      {"quantized_decomposed::dequantize_per_channel|torchao::dequantize_affine(x)", drop_zero_point},
      {"aten::linear(x, w)",
       [](Rewriter& r) {
         return r["w"] && LayerFuser(r).fuse_linear(r["x"], as_weight(r, r["w"]), given(r.node(), 2));
       }},
      {"aten::mm|aten::matmul|aten::addmm(x)", fuse_product},
      {"aten::conv1d|aten::conv2d|aten::conv3d|aten::convolution(x, w)",
       [](Rewriter& r) { return r["w"] && LayerFuser(r).fuse_convolution(); }},
      {"aten::_int_mm(x, w)", [](Rewriter& r) { return r["w"] && expose_words(r); }},
  };
  return comes_quantized(ir_of(graph)) && Rewriter(graph, options).sweep(kRules);
}

}  // namespace tenfuse::passes
