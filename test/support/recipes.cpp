// Arguments that chance alone would seldom make agree. The op table refuses the attempts that are still wrong.

#include <algorithm>
#include <numeric>

#include "core/layout.h"
#include "ops/evaluate.h"
#include "ops/strides.h"
#include "support/operands.h"

namespace tenfuse::test {
namespace {

using ops::TensorValue;
using ops::Value;
using ops::Values;

int digit_in(std::string_view op, int otherwise) {
  const std::size_t place = op.find_first_of("123");
  return place == std::string_view::npos ? otherwise : op[place] - '0';
}

bool has(std::string_view op, std::string_view part) { return op.find(part) != std::string_view::npos; }

Sizes integers(Operands& make, int count, std::int64_t low, std::int64_t high) {
  Sizes sizes;
  for (int k = 0; k < count; ++k) sizes.emplace_back(make.random.between(low, high));
  return sizes;
}

Sizes with(Sizes sizes, std::int64_t axis, const Size& size) {
  if (!sizes.empty()) sizes[axis < 0 ? axis + std::ssize(sizes) : axis] = size;
  return sizes;
}

Size size_at(const TensorValue& x, std::int64_t axis) {
  return x.rank() == 0 ? 1 : x.sizes()[(axis + x.rank()) % x.rank()];
}

Value maybe(Operands& make, const TensorValue& like, const Sizes& sizes) {
  return make.random.percent(70) ? Value(make.fresh(like.dtype(), sizes)) : Value();
}

/// The sign and payload of a computed NaN are not promised, so the ops that show them read inputs.
NamedArguments showing_bits(std::string_view op, Operands& make) {
  const TensorValue x = make.existing();
  return {{op == "copysign" ? "other" : "self", make.fresh(x.dtype(), x.sizes())}};
}

NamedArguments joining(std::string_view op, Operands& make) {
  const TensorValue x = make.existing();
  const std::int64_t dim = make.axis(x);
  const Size usual = make.extent(20);
  Values tensors = {x};
  for (int more = make.random.one_of({0, 1, 1, 1, 2, 3, 9, 20}); more > 0; --more) {
    const Size size = make.random.percent(60) ? usual : make.random.one_of<Size>({size_at(x, dim), make.extent(40)});
    const DType dtype = make.random.percent(95) ? x.dtype() : make.dtype();
    tensors.emplace_back(make.with_sizes(dtype, has(op, "cat") ? with(x.sizes(), dim, size) : x.sizes()));
  }
  make.random.shuffle(tensors);
  return {{"self", tensors}, {"dim", dim}};
}

/// None where `sizes` are no view of `x`, which the op then refuses.
Value viewing_strides(const TensorValue& x, const Sizes& sizes) {
  const std::optional<Sizes> strides = ops::view_strides(x.buffer, sizes);
  return strides ? Value(*strides) : Value();
}

NamedArguments reshaping(std::string_view op, Operands& make) {
  const TensorValue x = make.existing();
  const std::int64_t dim = make.axis(x);
  Sizes sizes;
  for (const Size& size : has(op, "unflatten") ? Sizes{size_at(x, dim)} : x.sizes()) {
    const std::int64_t factor = make.random.one_of({2, 3, 4, 8});
    if (size % factor == 0 && make.random.percent(70)) {
      sizes.insert(sizes.end(), {factor, size / factor});
    } else {
      sizes.push_back(size);
    }
  }
  if (make.random.percent(40)) make.random.shuffle(sizes);
  while (sizes.size() > 1 && make.random.percent(45)) {
    const auto place = sizes.begin() + make.random.between(1, std::ssize(sizes) - 1);
    place[-1] = place[-1] * *place;
    sizes.erase(place);
  }
  if (op == "view" && make.random.percent(20)) return showing_bits(op, make);
  return {{"self", x},
          {"dtype", ops::code_of(x.dtype())},
          {"dim", dim},
          {"size", sizes},
          {"sizes", sizes},
          {"shape", sizes},
          {"stride", op == "_reshape_alias" ? viewing_strides(x, sizes) : Value(contiguous_strides(sizes))},
          {"other", make.fresh(x.dtype(), sizes)}};
}

NamedArguments permuting(std::string_view /*op*/, Operands& make) {
  const TensorValue x = make.existing();
  Shape dims(x.rank());
  std::iota(dims.begin(), dims.end(), 0);
  make.random.shuffle(dims);
  return {{"self", x}, {"dims", to_sizes(dims)}};
}

NamedArguments expanding(std::string_view op, Operands& make) {
  const TensorValue x = make.existing();
  Sizes sizes = x.sizes();
  if (make.random.percent(50)) sizes.insert(sizes.begin(), 1);
  for (Size& size : sizes) size = size == 1 ? make.extent(17) : size;
  if (has(op, "sum_to_size")) return {{"self", make.with_sizes(x.dtype(), sizes)}, {"size", x.sizes()}};
  return {{"self", x},
          {"size", sizes},
          {"other", make.fresh(x.dtype(), sizes)},
          {"repeats", integers(make, std::ssize(sizes), 1, 3)}};
}

NamedArguments slicing(std::string_view op, Operands& make) {
  const TensorValue x = make.existing();
  const std::int64_t dim = make.axis(x);
  const Size size = size_at(x, dim);
  const std::int64_t start = make.random.between(0, make.value_of(size) / 2);
  const std::int64_t end = make.random.between(start, make.value_of(size));
  const std::int64_t step = make.random.one_of({1, 1, 1, 2, 3, 4});
  NamedArguments named = {{"self", x},    {"dim", dim},     {"start", start},       {"end", end},
                          {"step", step}, {"index", start}, {"length", end - start}};
  if (has(op, "with_sizes")) named["split_sizes"] = named["split_size"] = Sizes{start, size - start};
  if (has(op, "slice_scatter"))
    named["src"] = make.with_sizes(x.dtype(), with(x.sizes(), dim, ceil_div(end - start, step)));
  if (has(op, "select_scatter") && x.rank() > 0) {
    Sizes rest = x.sizes();
    rest.erase(rest.begin() + (dim + x.rank()) % x.rank());
    named["src"] = make.with_sizes(x.dtype(), rest);
  }
  return named;
}

NamedArguments padding(std::string_view op, Operands& make) {
  const int axes = digit_in(op, static_cast<int>(make.random.between(1, 2)));
  const Sizes pad = integers(make, 2 * axes, has(op, "constant") ? -1 : 0, 3);
  return {{"self", make.floats(axes + static_cast<int>(make.random.between(1, 2)))}, {"pad", pad}, {"padding", pad}};
}

NamedArguments indexing(std::string_view op, Operands& make) {
  const TensorValue x = make.existing();
  const std::int64_t dim = make.axis(x);
  const Size count = make.extent(40);
  const Sizes picked = with(x.sizes(), dim, count);
  const Size limit = op == "take" ? product(x.sizes()) : size_at(x, dim);
  const TensorValue index = make.indices(op.starts_with("index") ? Sizes{count} : picked, limit);
  const TensorValue source = make.with_sizes(x.dtype(), picked);
  return {{"self", x},        {"dim", dim},    {"index", index}, {"indices", index},
          {"source", source}, {"src", source}, {"value", 2}};
}

NamedArguments subscripting(std::string_view /*op*/, Operands& make) {
  const TensorValue x = make.existing();
  const Sizes sizes = integers(make, static_cast<int>(make.random.between(1, 2)), 1, 9);
  Values indices;
  for (int axis = 0; axis < x.rank() && (axis == 0 || make.random.percent(50)); ++axis) {
    indices.push_back(make.random.percent(70) ? Value(make.indices(sizes, x.sizes()[axis])) : Value());
  }
  const Sizes last = std::ssize(indices) < x.rank() ? Sizes{x.sizes().back()} : Sizes();
  return {{"self", x}, {"indices", indices}, {"values", make.fresh(x.dtype(), last)}};
}

NamedArguments embedding(std::string_view op, Operands& make) {
  const TensorValue weight = make.floats(2);
  const Size count = make.extent(40);
  if (op == "one_hot") return {{"self", make.indices({count}, 7)}, {"num_classes", 7}};
  return {{"self", weight},
          {"indices", make.indices({count}, weight.sizes()[0])},
          {"offsets", make.offsets(make.random.between(2, 6), count)},
          {"mode", make.random.between(0, 2)},
          {"per_sample_weights", make.random.percent(30) ? maybe(make, weight, {count}) : Value()}};
}

NamedArguments jagged(std::string_view op, Operands& make) {
  const bool from_dense = op.starts_with("_padded");
  const TensorValue x = make.floats(from_dense ? 3 : 2);
  const Size total = from_dense ? make.extent(20) : x.sizes()[0];
  const Size bags = from_dense ? x.sizes()[0] : make.extent(6);
  return {{"self", x},
          {"offsets", Values{make.offsets(bags + 1, total)}},
          {"max_lengths", Sizes{make.extent(12)}},
          {"total_L", total}};
}

NamedArguments normalizing(std::string_view op, Operands& make) {
  const TensorValue x = make.floats(static_cast<int>(make.random.between(2, 4)));
  const Sizes& sizes = x.sizes();
  const bool is_per_row = has(op, "layer") || has(op, "rms");
  const Sizes each = is_per_row ? Sizes(sizes.end() - make.random.between(1, 2), sizes.end()) : Sizes{sizes[1]};
  const Size groups = make.random.one_of<Size>({1, 2, 4, sizes[1]});
  return {{"self", x},
          {"normalized_shape", each},
          {"weight", maybe(make, x, each)},
          {"bias", maybe(make, x, each)},
          {"running_mean", make.fresh(x.dtype(), each)},
          {"running_var", make.fresh(x.dtype(), each, Contents{Contents::Kind::positive})},
          {"eps", 1e-5},
          {"num_groups", groups},
          {"group", groups},
          {"N", sizes[0]},
          {"C", sizes[1]},
          {"HxW", product({sizes.begin() + 2, sizes.end()})}};
}

/// Eager's fused kernel takes its operands to be contiguous.
NamedArguments normalizing_weights(std::string_view /*op*/, Operands& make) {
  const TensorValue v = make.fresh(make.floats(1).dtype(), integers(make, 2, 1, 20), Contents{});
  const std::int64_t dim = make.random.between(0, 1);
  return {{"self", v}, {"g", make.fresh(v.dtype(), with({1, 1}, dim, v.sizes()[dim]), Contents{})}, {"dim", dim}};
}

NamedArguments multiplying(std::string_view op, Operands& make) {
  const bool takes_vector = op.ends_with("mv") || op.ends_with("dot");
  int rank = has(op, "bmm") ? 3 : op.ends_with("dot") ? 1 : 2;
  if (has(op, "matmul") || op == "linear") rank = make.random.one_of({1, 2, 2, 2, 3, 3, 4});
  const TensorValue x = make.floats(rank);
  const Size depth = x.sizes().back();
  const Size width = make.extent(70);
  Sizes right = takes_vector ? Sizes{depth} : op == "linear" ? Sizes{width, depth} : Sizes{depth, width};
  if (rank > 2 && op != "linear" && (has(op, "bmm") || make.random.percent(50))) {
    right.insert(right.begin(), x.sizes().begin(), x.sizes().end() - 2);
  }
  const TensorValue y = make.with_sizes(x.dtype(), right);
  if (op == "einsum")
    return {{"self", make.random.one_of({"ij,jk->ik", "ij,jk->ki", "ij,jk->j"})}, {"tensors", Values{x, y}}};
  NamedArguments named = {{"bias", maybe(make, x, {width})}, {"dims_self", Sizes{0}}, {"dims_other", Sizes{0}}};
  for (const char* name : {"self", "mat1", "mat", "batch1"}) named[name] = x;
  for (const char* name : {"other", "weight", "mat2", "vec", "batch2", "tensor"}) named[name] = y;
  if (has(op, "add")) named["self"] = make.fresh(x.dtype(), takes_vector ? Sizes{x.sizes()[0]} : Sizes{width});
  return named;
}

NamedArguments windowed(std::string_view op, Operands& make) {
  const int axes = digit_in(op, make.random.one_of({1, 2, 2, 2, 3}));
  const TensorValue x = make.floats(axes + 2);
  const Sizes kernel = integers(make, axes, 1, 3);
  Sizes margin;
  for (const Size& size : kernel) margin.push_back(make.random.percent(60) ? size / 2 : 0);
  NamedArguments named = {{"self", x},
                          {"kernel_size", kernel},
                          {"padding", has(op, "_mode") ? Value("same") : Value(margin)},
                          {"stride", integers(make, axes, 1, make.random.between(1, 3))},
                          {"dilation", integers(make, axes, 1, make.random.one_of({1, 1, 2}))},
                          {"output_padding", Sizes(axes)},
                          {"output_size", integers(make, axes, 1, 9)}};
  for (const char* scale : {"scale_factors", "scales", "scales_d", "scales_h", "scales_w"}) named[scale] = Value();
  if (!has(op, "conv")) return named;

  const Size channels = x.sizes()[1];
  const bool is_transposed = has(op, "transpose") || (op.ends_with("convolution") && make.random.percent(20));
  const Size groups = make.random.one_of<Size>({1, 1, 1, 2, max(channels, 1)});
  const Size each = make.extent(groups == 1 ? 40 : 3);
  Sizes weight = is_transposed ? Sizes{channels, each} : Sizes{each * groups, channels / groups};
  weight.insert(weight.end(), kernel.begin(), kernel.end());
  named.insert({{"weight", make.fresh(x.dtype(), weight)},
                {"bias", maybe(make, x, {each * groups})},
                {"groups", groups},
                {"transposed", is_transposed}});
  return named;
}

NamedArguments attending(std::string_view /*op*/, Operands& make) {
  // Tame operands, since a softmax magnifies the rounding of its scores, which is not eager's.
  const DType dtype = make.floats(1).dtype();
  const Sizes query = {make.extent(2), make.extent(2) + 1, make.extent(40) + 1, make.extent(33)};
  const Sizes key = with(query, 2, make.extent(140) + 1);
  const auto tame = [&](DType of, const Sizes& sizes) { return make.fresh(of, sizes, Contents{}); };
  const bool is_masked = make.random.percent(40);
  const DType mask_dtype = make.random.one_of({dtype, DType::boolean});
  return {{"self", tame(dtype, query)},
          {"key", tame(dtype, key)},
          {"value", tame(dtype, make.random.percent(70) ? key : with(key, 3, make.extent(40)))},
          {"attn_mask", is_masked ? Value(tame(mask_dtype, {query[2], key[2]})) : Value()},
          {"is_causal", !is_masked && make.random.percent(50)},
          {"dropout_p", 0.0},
          {"scale", make.random.percent(70) ? Value() : Value(0.3)}};
}

NamedArguments recurring(std::string_view op, Operands& make) {
  const bool is_cell = op.ends_with("_cell");
  const bool is_lstm = has(op, "lstm") || has(op, "mkldnn");
  const Size batch = make.extent(4);
  const Size features = make.extent(17);
  const Size hidden = make.extent(17);
  const Size gates = hidden * (is_lstm ? 4 : has(op, "gru") ? 3 : 1);
  const auto floats = [&](Sizes sizes, const Size& leading = 0) {
    if (!is_cell && leading != 0) sizes.insert(sizes.begin(), leading);
    // Eager's kernel for one layer takes its operands to be contiguous.
    return make.fresh(DType::float32, sizes, has(op, "mkldnn") ? std::optional(Contents{}) : std::nullopt);
  };
  const Values state = {floats({batch, hidden}, 1), floats({batch, hidden}, 1)};
  const Values weights = {floats({gates, features}), floats({gates, hidden}), floats({gates}), floats({gates})};
  return {{"self", floats({batch, features}, 3)},
          {"hx", is_lstm ? Value(state) : state[0]},
          {"w_ih", weights[0]},
          {"w_hh", weights[1]},
          {"b_ih", weights[2]},
          {"b_hh", weights[3]},
          {"params", weights},
          {"has_biases", true},
          {"num_layers", 1},
          {"bidirectional", false},
          {"batch_first", false},
          {"weight0", weights[0]},
          {"weight1", weights[1]},
          {"weight2", weights[2]},
          {"weight3", weights[3]},
          {"hx_", state[0]},
          {"cx_", state[1]},
          {"batch_sizes", Values()},
          {"mode", 2},
          {"hidden_size", hidden}};
}

NamedArguments quantizing(std::string_view op, Operands& make) {
  const TensorValue x = make.existing();
  const auto quantized = [&] { return make.quantized(x.sizes()); };
  const TensorValue first = op.starts_with("quantize_per") ? make.floats(x.rank()) : x.quantization ? x : quantized();
  const TensorValue second = quantized();
  return {{"self", has(op, "cat") ? Value(Values{first, second}) : Value(first)},
          {"qb", second},
          {"dim", make.axis(x)},
          {"scale", 0.05},
          {"zero_point", make.random.between(0, 9)},
          {"dtype", ops::code_of(make.random.one_of({DType::uint8, DType::int8}), true)}};
}

NamedArguments quantizing_plain_integers(std::string_view op, Operands& make) {
  const TensorValue real = make.floats(static_cast<int>(make.random.between(1, 3)));
  const std::int64_t axis = make.random.between(0, real.rank() - 1);
  const Sizes channels = {real.sizes()[axis]};
  return {{"self", op.starts_with("de") ? make.with_sizes(DType::int8, real.sizes()) : real},
          {"scale", 0.05},
          {"zero_point", make.random.between(-3, 3)},
          {"scales", make.fresh(DType::float32, channels, Contents{Contents::Kind::positive})},
          {"zero_points", make.indices(channels, 9)},
          {"axis", axis},
          {"quant_min", -128},
          {"quant_max", 127},
          {"eps", 1e-5},
          {"dtype", ops::code_of(DType::int8)},
          {"out_dtype", Value()}};
}

NamedArguments quantizing_blocks(std::string_view op, Operands& make) {
  const Sizes block = {make.random.between(1, 2), make.random.one_of({1, 3, 8})};
  const Sizes counts = {make.extent(5), make.extent(5)};
  const Sizes sizes = {block[0] * counts[0], block[1] * counts[1]};
  const Value int8 = ops::code_of(DType::int8);
  return {{"self", make.with_sizes(op.starts_with("de") ? DType::int8 : DType::float32, sizes)},
          {"mapping_type", make.random.one_of({"SYMMETRIC", "ASYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"})},
          {"block_size", block},
          {"scale", make.fresh(DType::float32, counts, Contents{Contents::Kind::positive})},
          {"zero_point", make.fresh(DType::int8, counts, Contents{Contents::Kind::indices, 9})},
          {"quant_min", make.random.one_of({-128, -8})},
          {"quant_max", make.random.one_of({127, 7})},
          {"eps", 1e-5},
          {"target_dtype", int8},
          {"input_dtype", int8},
          {"zero_point_dtype", int8},
          {"scale_dtype", Value()},
          {"output_dtype", op.starts_with("de") ? Value(ops::code_of(DType::float32)) : int8}};
}

NamedArguments multiplying_bytes(std::string_view op, Operands& make) {
  const Size rows = make.extent(20);
  const Size columns = make.extent(40);
  if (op == "_int_mm") {
    const Size depth = make.extent(70);
    return {{"self", make.with_sizes(DType::int8, {rows, depth})},
            {"mat2", make.with_sizes(DType::int8, {depth, columns})}};
  }
  // Eager's vector loop has no tail.
  const Size depth = 16 * make.random.between(1, 3);
  return {{"self", make.with_sizes(DType::float32, {rows, depth})},
          {"mat2", make.with_sizes(DType::int8, {columns, depth})},
          {"scales", make.fresh(DType::float32, {columns}, Contents{Contents::Kind::positive})}};
}

NamedArguments classifying(std::string_view /*op*/, Operands& make) {
  const TensorValue scores = make.floats(2);
  const std::int64_t reduction = make.random.between(0, 2);
  const Sizes samples = {scores.sizes()[0]};
  return {{"self", scores},
          {"grad_output", make.fresh(scores.dtype(), reduction == 0 ? samples : Sizes())},
          {"target", make.indices(samples, scores.sizes()[1])},
          {"weight", maybe(make, scores, {scores.sizes()[1]})},
          {"reduction", reduction},
          {"ignore_index", make.random.one_of({-100, 1})},
          {"total_weight", make.fresh(scores.dtype(), {}, Contents{Contents::Kind::positive})},
          {"label_smoothing", 0.0}};
}

/// Tame operands, as for any attention.
NamedArguments transforming(std::string_view /*op*/, Operands& make) {
  const Size heads = make.random.between(1, 3);
  const Size width = heads * make.random.one_of({2, 4, 8});
  const Size wide = make.random.between(1, 20);
  const auto tame = [&](const Sizes& sizes) { return make.fresh(DType::float32, sizes, Contents{}); };
  const TensorValue x = tame({make.random.between(1, 2), make.random.between(1, 9), width});
  NamedArguments named = {{"self", x},
                          {"key", x},
                          {"value", x},
                          {"embed_dim", width},
                          {"num_head", heads},
                          {"num_heads", heads},
                          {"qkv_weight", tame({width * 3, width})},
                          {"qkv_bias", tame({width * 3})},
                          {"proj_weight", tame({width, width})},
                          {"ffn_weight_1", tame({wide, width})},
                          {"ffn_bias_1", tame({wide})},
                          {"ffn_weight_2", tame({width, wide})},
                          {"eps", 1e-5},
                          {"mask", Value()},
                          {"mask_type", Value()}};
  for (const char* name : {"proj_bias", "norm_weight_1", "norm_bias_1", "norm_weight_2", "norm_bias_2", "ffn_bias_2"}) {
    named[name] = tame({width});
  }
  return named;
}

/// The arguments of the forward op, and a gradient like its result.
NamedArguments differentiating(std::string_view op, Operands& make) {
  const bool convolves = has(op, "conv");
  NamedArguments named = convolves ? windowed("conv", make) : slicing("slice", make);
  const TensorValue x = *named["self"].as<TensorValue>();
  const Values forward = convolves          ? Values{x,
                                                     named["weight"],
                                                     {},
                                                     named["stride"],
                                                     named["padding"],
                                                     named["dilation"],
                                                     false,
                                                     named["output_padding"],
                                                     named["groups"]}
                         : has(op, "slice") ? Values{x, named["dim"], named["start"], named["end"], named["step"]}
                                            : Values{x, named["dim"], named["index"]};
  const std::string kind = "aten::" + std::string(op.substr(0, op.find('_')));
  const Sizes sizes = ops::evaluate({}, kind, forward).results[0].as<TensorValue>()->sizes();
  named.insert({{"grad_output", make.with_sizes(x.dtype(), sizes)},
                {"input", x},
                {"input_sizes", x.sizes()},
                {"bias_sizes", convolves ? Value(Sizes{sizes[1]}) : Value()},
                {"output_mask", Values{true, true, true}}});
  return named;
}

NamedArguments differentiating_pools(std::string_view op, Operands& make) {
  NamedArguments named = windowed(op, make);
  const std::string kind = "aten::" + std::string(op.substr(0, op.find("_backward")));
  Values forward = {named["self"], named[has(op, "adaptive") ? "output_size" : "kernel_size"]};
  if (!has(op, "adaptive")) forward.insert(forward.end(), {named["stride"], named["padding"]});
  if (has(op, "with_indices")) forward.push_back(named["dilation"]);
  const TensorValue y = *ops::evaluate({}, kind, forward).results[0].as<TensorValue>();
  const Sizes& sizes = named["self"].as<TensorValue>()->sizes();
  named.insert({{"grad_output", make.with_sizes(y.dtype(), y.sizes())},
                {"indices", make.fresh(DType::int64, y.sizes(),
                                       Contents{Contents::Kind::indices,
                                                make.value_of(product({sizes.begin() + 2, sizes.end()}))})},
                {"ceil_mode", false}});
  return named;
}

NamedArguments differentiating_groups(std::string_view op, Operands& make) {
  NamedArguments named = normalizing(op, make);
  const TensorValue x = *named["self"].as<TensorValue>();
  const Sizes groups = {x.sizes()[0], *named["group"].as<Size>()};
  named.insert({{"grad_out", make.with_sizes(x.dtype(), x.sizes())},
                {"input", x},
                {"mean", make.fresh(x.dtype(), groups, Contents{})},
                {"rstd", make.fresh(x.dtype(), groups, Contents{Contents::Kind::positive})},
                {"output_mask", Values{true, true, true}}});
  return named;
}

NamedArguments differentiating_attention(std::string_view op, Operands& make) {
  NamedArguments named = attending(op, make);
  const TensorValue query = *named["self"].as<TensorValue>();
  const auto tame = [&](const Sizes& sizes) { return make.fresh(query.dtype(), sizes, Contents{}); };
  named["value"] = tame(named["key"].as<TensorValue>()->sizes());
  named.insert({{"query", query},
                {"grad_out", tame(query.sizes())},
                {"out", tame(query.sizes())},
                {"logsumexp", tame({query.sizes().begin(), query.sizes().end() - 1})}});
  return named;
}

NamedArguments counting(std::string_view op, Operands& make) {
  const Size count = make.extent(70);
  const TensorValue counts = make.indices({count}, 5);
  return {{"self", op == "bincount" ? counts : make.fresh(make.dtype(), {count, make.extent(3)})},
          {"repeats", make.random.percent(50) ? Value(counts) : Value(make.extent(4))},
          {"weights", maybe(make, make.floats(1), {count})},
          {"dim", 0},
          {"output_size", Value()}};
}

NamedArguments searching(std::string_view /*op*/, Operands& make) {
  const TensorValue rising = make.offsets(make.extent(40) + 2, 9);
  return {{"sorted_sequence", rising}, {"boundaries", rising}, {"side", Value()}, {"sorter", Value()}};
}

NamedArguments grouping(std::string_view /*op*/, Operands& make) {
  const Size rows = make.extent(40);
  const Sizes experts = {make.random.between(2, 5), 4 * make.random.between(1, 9), 4 * make.random.between(1, 9)};
  const TensorValue ends =
      make.fresh(DType::int32, {experts[0]}, Contents{Contents::Kind::offsets, make.value_of(rows)});
  const TensorValue weight = make.fresh(DType::float32, experts, Contents{});
  return {{"self", make.with_sizes(DType::float32, {rows, experts[1]})},
          {"mat2", weight},
          {"weight", weight},
          {"offs", ends},
          {"bias", Value()},
          {"out_dtype", Value()}};
}

NamedArguments sampling(std::string_view op, Operands& make) {
  const int axes = has(op, "grid") ? digit_in(op, 2) : 2;
  const TensorValue x = make.floats(axes + 2);
  const auto tame = [&](const Sizes& sizes) { return make.fresh(x.dtype(), sizes, Contents{}); };
  const Size boxes = make.extent(40);
  Sizes grid = integers(make, axes + 2, 1, 9);
  grid.front() = x.sizes()[0];
  grid.back() = axes;
  return {{"self", op == "nms" ? tame({boxes, 4}) : x},
          {"scores", tame({boxes})},
          {"iou_threshold", 0.3},
          {"grid", tame(grid)},
          {"interpolation_mode", make.random.between(0, 2)},
          {"padding_mode", make.random.between(0, 2)},
          {"rois", make.fresh(x.dtype(), {boxes, 5}, Contents{Contents::Kind::indices, make.value_of(x.sizes()[0])})}};
}

NamedArguments patching(std::string_view op, Operands& make) {
  NamedArguments named = windowed("2d", make);
  if (op == "im2col") return named;
  const TensorValue image = *named["self"].as<TensorValue>();
  const Values forward = {image, named["kernel_size"], named["dilation"], named["padding"], named["stride"]};
  named["self"] =
      make.with_sizes(image.dtype(), ops::evaluate({}, "aten::im2col", forward).results[0].as<TensorValue>()->sizes());
  named["output_size"] = Sizes(image.sizes().begin() + 2, image.sizes().end());
  return named;
}

NamedArguments measuring(std::string_view /*op*/, Operands& make) {
  const TensorValue x = make.floats(2);
  return {{"self", x}, {"x2", make.with_sizes(x.dtype(), {make.extent(30), x.sizes()[1]})}, {"compute_mode", 2}};
}

struct Recipe {
  /// The first recipe with a part of the op's name is used; ^ and $ stand for the name's ends.
  std::vector<std::string_view> parts;
  NamedArguments (*make)(std::string_view op, Operands& make);
};

}  // namespace

NamedArguments related_arguments(std::string_view op, Operands& operands) {
  static const std::vector<Recipe> kRecipes = {
      {{"signbit", "copysign"}, showing_bits},
      {{"^convolution_backward", "^slice_backward", "^select_backward"}, differentiating},
      {{"pool2d_backward", "pool3d_backward", "with_indices_backward"}, differentiating_pools},
      {{"group_norm_backward"}, differentiating_groups},
      {{"for_cpu_backward"}, differentiating_attention},
      {{"bincount", "repeat_interleave"}, counting},
      {{"searchsorted", "bucketize"}, searching},
      {{"grouped_mm"}, grouping},
      {{"grid_sampler", "roi_align", "^nms"}, sampling},
      {{"im2col", "col2im"}, patching},
      {{"cdist", "pdist"}, measuring},
      {{"nll_loss", "^cross_entropy"}, classifying},
      {{"multi_head", "transformer"}, transforming},
      {{"^cat$", "^concat", "stack$", "^broadcast_tensors"}, joining},
      {{"view", "reshape", "unflatten", "as_strided"}, reshaping},
      {{"permute"}, permuting},
      {{"expand", "broadcast_to", "^repeat", "sum_to_size"}, expanding},
      {{"^slice", "^select", "narrow", "with_sizes"}, slicing},
      {{"jagged"}, jagged},
      {{"pad"}, padding},
      {{"index$", "index_put"}, subscripting},
      {{"^index_", "gather", "^take", "^scatter"}, indexing},
      {{"embedding", "one_hot"}, embedding},
      {{"batch_norm", "layer_norm", "rms_norm", "group_norm", "instance_norm"}, normalizing},
      {{"weight_norm"}, normalizing_weights},
      {{"attention"}, attending},
      {{"conv", "pool", "upsample"}, windowed},
      {{"^_int_mm", "int8pack"}, multiplying_bytes},
      {{"_affine$"}, quantizing_blocks},
      {{"mm$", "mv$", "dot$", "matmul", "^linear$", "einsum"}, multiplying},
      {{"lstm", "gru", "rnn"}, recurring},
      {{"^quantize_per", "^int_repr", "^dequantize"}, quantizing},
  };
  const std::string_view name = op.substr(op.find("::") + 2);
  if (op.starts_with("quantized::")) return quantizing(name, operands);
  if (op.starts_with("quantized_decomposed::")) return quantizing_plain_integers(name, operands);
  const std::string marked = "^" + std::string(name) + "$";
  for (const Recipe& recipe : kRecipes) {
    if (std::ranges::any_of(recipe.parts, [&](std::string_view part) { return has(marked, part); })) {
      return recipe.make(name, operands);
    }
  }
  return {};
}

}  // namespace tenfuse::test
