// Recurrent layers. The input's share of every step is one product, before the loop.

#include <algorithm>
#include <cctype>

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

using Activation = std::function<Array(const Array&)>;

/// Hands out the attribute `activations`. Each takes the next alpha and beta, if it has such.
class Activations {
 public:
  explicit Activations(Node& n)
      : names_(n.texts("activations")), alphas_(n.reals("activation_alpha")), betas_(n.reals("activation_beta")) {}

  Activation next(std::string_view usual) {
    std::string name(names_used_ < names_.size() ? names_[names_used_++] : usual);
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    if (name == "sigmoid" || name == "tanh" || name == "relu" || name == "softplus")
      return [name](const Array& x) { return call("aten::" + name, x); };
    if (name == "softsign") return [](const Array& x) { return x / (1 + call("aten::abs", x)); };
    if (name == "leakyrelu") return [a = alpha(0.01)](const Array& x) { return call("aten::leaky_relu", x, {a}); };
    if (name == "elu") return [a = alpha(1)](const Array& x) { return call("aten::elu", x, {a}); };
    if (name == "thresholdedrelu") return [a = alpha(1)](const Array& x) { return where(x > a, x, 0); };
    if (name == "affine") return [a = alpha(1), b = beta(0)](const Array& x) { return x * a + b; };
    if (name == "hardsigmoid")
      return [a = alpha(0.2), b = beta(0.5)](const Array& x) { return clamp(x * a + b, 0, 1); };
    if (name == "scaledtanh")
      return [a = alpha(1), b = beta(1)](const Array& x) { return call("aten::tanh", x * b) * a; };
    fail("there is no activation '{}'", printable(name));
  }

 private:
  double alpha(double usual) { return alphas_used_ < alphas_.size() ? alphas_[alphas_used_++] : usual; }
  double beta(double usual) { return betas_used_ < betas_.size() ? betas_[betas_used_++] : usual; }

  Names names_;
  std::vector<double> alphas_;
  std::vector<double> betas_;
  std::size_t names_used_ = 0;
  std::size_t alphas_used_ = 0;
  std::size_t betas_used_ = 0;
};

/// One direction of a layer.
struct Direction {
  int index = 0;
  /// For the hidden state. The bias may be left out.
  Array weight;
  Array bias;
  std::vector<Activation> activations;
  std::optional<double> clip;

  Size width() const { return weight.size(1); }
  Array gate(const Array& all, int k) const { return narrow(all, -1, width() * k, width()); }
  Array activate(int k, const Array& x) const { return activations[k](clip ? clamp(x, -*clip, *clip) : x); }

  /// The hidden state's share of `count` gates.
  Array project(const Array& hidden, int first, int count) const {
    const auto rows = [&](const Array& x) { return x ? narrow(x, 0, width() * first, width() * count) : x; };
    return call("aten::linear", hidden, {rows(weight), rows(bias)});
  }
};

/// Gives the next state, from the input's share of the gates.
using Cell = Arrays (*)(Node& n, const Direction& d, const Array& from_input, const Arrays& state);

Arrays plain_cell(Node&, const Direction& d, const Array& from_input, const Arrays& state) {
  return {d.activate(0, from_input + d.project(state[0], 0, 1))};
}

/// The gates are update, reset and candidate.
Arrays gru_cell(Node& n, const Direction& d, const Array& from_input, const Arrays& state) {
  const bool resets_last = n.flag("linear_before_reset");
  const Array from_hidden = d.project(state[0], 0, resets_last ? 3 : 2);
  const Array update = d.activate(0, d.gate(from_input, 0) + d.gate(from_hidden, 0));
  const Array reset = d.activate(0, d.gate(from_input, 1) + d.gate(from_hidden, 1));
  const Array recalled = resets_last ? reset * d.gate(from_hidden, 2) : d.project(reset * state[0], 2, 1);
  const Array candidate = d.activate(1, d.gate(from_input, 2) + recalled);
  return {(state[0] - candidate) * update + candidate};
}

/// The gates are input, output, forget and candidate.
Arrays lstm_cell(Node& n, const Direction& d, const Array& from_input, const Arrays& state) {
  const Array from_hidden = d.project(state[0], 0, 4);
  const auto total = [&](int k) { return d.gate(from_input, k) + d.gate(from_hidden, k); };
  const auto opening = [&](int k, const Array& cell) {
    const Array peepholes = widened(n.optional(7));
    return d.activate(0, peepholes ? total(k) + d.gate(select(peepholes, 0, d.index), k) * cell : total(k));
  };
  const Array input = opening(0, state[1]);
  const Array forget = n.flag("input_forget") ? 1 - input : opening(2, state[1]);
  const Array cell = forget * state[1] + input * d.activate(1, total(3));
  return {opening(1, cell) * d.activations[2](cell), cell};
}

/// The last state, and each step's hidden state. A sequence's state stays as it is past its end.
Arrays sweep(Node& n, Cell cell, const Direction& direction, const Array& from_inputs, const Arrays& first,
             bool is_reversed) {
  Builder& b = n.builder();
  const auto oriented = [&](const Array& x) { return is_reversed ? flip(x, 0) : x; };
  Arrays sequences{oriented(from_inputs)};
  if (n.optional(4))
    sequences.push_back(oriented(along(b.iota(from_inputs.size(0)), 0, 3) < along(cast(n[4], DType::int64), 0, 2)));
  Arrays results = b.scan(first, sequences, [&](const Arrays& operands) {
    const Arrays state(operands.begin(), operands.begin() + std::ssize(first));
    Arrays next = cell(n, direction, operands[state.size()], state);
    next.push_back(next[0]);
    for (std::size_t k = 0; sequences.size() > 1 && k < next.size(); ++k)
      next[k] = where(operands.back(), next[k], k < state.size() ? state[k] : Array(0));
    return next;
  });
  results.back() = oriented(results.back());
  return results;
}

Results recurrent_layer(Node& n, Cell cell, int states, std::initializer_list<std::string_view> usual_activations) {
  n.ignore({"hidden_size"});
  const bool is_batch_first = n.flag("layout");
  const auto time_first = [&](const Array& x) { return is_batch_first ? transpose(x, 0, 1) : x; };
  for (const int k : {0, 1, 2}) expect_rank(n[k], 3, "the input and the weights");
  const Array x = pinned(time_first(widened(n[0])), 2, n[1].size(2));
  const std::string_view way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  Activations activations(n);
  std::vector<Arrays> parts(states + 1);
  for (int index = 0; index < (way == "bidirectional" ? 2 : 1); ++index) {
    const auto own = [&](const Array& all) { return select(widened(all), 0, index); };
    const Size& rows = n[1].size(1);
    const auto bias = [&](int half) { return n.optional(3) ? narrow(own(n[3]), 0, rows * half, rows) : Array(); };
    Direction direction{index, own(n[2]), bias(1)};
    for (const std::string_view usual : usual_activations) direction.activations.push_back(activations.next(usual));
    if (n.has("clip")) direction.clip = n.real("clip");
    Arrays first;
    for (int k = 5; k < 5 + states; ++k)
      first.push_back(n.optional(k) ? own(time_first(n[k])) : n.builder().full({1, direction.width()}, 0, x.dtype()));
    for (Array& state : first) state = expand(state, {x.size(1), direction.width()});
    const Arrays results =
        sweep(n, cell, direction, call("aten::linear", x, {own(n[1]), bias(0)}), first, way == "reverse" || index == 1);
    for (int k = 0; k <= states; ++k) parts[k].push_back(cast(results[k], n[0].dtype()));
  }
  const Array steps = stack(parts.back(), 1);
  Arrays outputs{is_batch_first ? move_axis(steps, 2, 0) : steps};
  for (int k = 0; k < states; ++k) outputs.push_back(time_first(stack(parts[k], 0)));
  return outputs;
}

}  // namespace

void add_recurrent(Meanings& ops) {
  ops.add("RNN", [](Node& n) { return recurrent_layer(n, plain_cell, 1, {"Tanh"}); });
  ops.add("GRU", [](Node& n) { return recurrent_layer(n, gru_cell, 1, {"Sigmoid", "Tanh"}); });
  ops.add("LSTM", [](Node& n) { return recurrent_layer(n, lstm_cell, 2, {"Sigmoid", "Tanh", "Tanh"}); });
}

}  // namespace tenfuse::io::onnx
