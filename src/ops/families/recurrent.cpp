// Recurrent cells, and whole layers of them, which loop over time.

#include "ops/families/families.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

/// The hidden state, and for an LSTM the cell state after it.
using State = std::vector<Buffer>;

struct Cell {
  int gates;
  int states;
  /// From the projections of the input and of the hidden state, each [batch, gates * width].
  State (*step)(const Buffer& from_input, const Buffer& from_hidden, const State& state);
};

Expr gate(const Buffer& projection, const Sizes& i, int k) { return projection(i[0], i[1].end() * k + i[1]); }

State lstm_step(const Buffer& from_input, const Buffer& from_hidden, const State& state) {
  const Sizes i = axes_for(state[0].sizes());
  const auto sum = [&](int k) { return gate(from_input, i, k) + gate(from_hidden, i, k); };
  const Buffer cell = pointwise("cell", i, sigmoid(sum(1)) * state[1].at(i) + sigmoid(sum(0)) * tanh(sum(2)));
  return {pointwise("hidden", i, sigmoid(sum(3)) * tanh(cell.at(i))), cell};
}

State gru_step(const Buffer& from_input, const Buffer& from_hidden, const State& state) {
  const Sizes i = axes_for(state[0].sizes());
  const auto opening = [&](int k) { return sigmoid(gate(from_input, i, k) + gate(from_hidden, i, k)); };
  const Expr candidate = tanh(gate(from_input, i, 2) + gate(from_hidden, i, 2) * opening(0));
  return {pointwise("hidden", i, (state[0].at(i) - candidate) * opening(1) + candidate)};
}

State tanh_step(const Buffer& from_input, const Buffer& from_hidden, const State&) {
  return {map("hidden", [](const Expr& a, const Expr& b) { return tanh(a + b); }, from_input, from_hidden)};
}

State relu_step(const Buffer& from_input, const Buffer& from_hidden, const State&) {
  return {map("hidden", [](const Expr& a, const Expr& b) { return maximum(0, a + b); }, from_input, from_hidden)};
}

State advance(const Call& call, const Cell& cell, const Buffer& from_input, const State& state, const Value& weight,
              const Value& bias) {
  expect_float(from_input);
  expect_rank(state[0], 2, "the hidden state");
  const Sizes sizes = {state[0].sizes()[0], state[0].sizes()[1] * cell.gates};
  const Buffer from_hidden = call.apply("aten::linear", {state[0], weight, bias});
  call.require_sizes(from_input, sizes, "the input's gates");
  call.require_sizes(from_hidden, sizes, "the hidden state's gates");
  for (const Buffer& each : state) {
    expect_same_dtype(from_input, each);
    call.require_sizes(each, state[0].sizes(), "each state");
  }
  return cell.step(from_input, from_hidden, state);
}

State given_state(const Call& call, const Cell& cell) {
  State state = cell.states == 1 ? State{call.tensor(1)} : call.tensors(1);
  expect(std::ssize(state) == cell.states, "expected a hidden state and a cell state, found {} tensors", state.size());
  return state;
}

Value one_step(const Call& call, const Cell& cell) {
  const Buffer from_input = call.apply("aten::linear", {call[0], call[2], call[4]});
  const State next = advance(call, cell, from_input, given_state(call, cell), call[3], call[5]);
  return cell.states == 1 ? Value(next[0]) : Values(next.begin(), next.end());
}

/// Runs one direction of one layer over `x`, [time, batch, width], and returns each step's hidden state.
Buffer sweep(const Call& call, const Cell& cell, const Buffer& x, State& state, Values parameters, bool backward) {
  parameters.resize(4);
  const Buffer from_inputs = call.apply("aten::linear", {x, parameters[0], parameters[2]});
  const Size& steps = x.sizes()[0];
  expect_rank(state[0], 2, "the hidden state");
  state.push_back(filled(joined({steps}, state[0].sizes()), constant(x.dtype(), 0)));
  state = call.repeat(steps, state, [&](const Size& step, const State& values) {
    const Size time = backward ? steps - 1 - step : step;
    State next = advance(call, cell, select(from_inputs, 0, time), {values.begin(), values.end() - 1}, parameters[1],
                         parameters[3]);
    const Sizes r = inner_axes_for(next[0].sizes());
    next.push_back(updated("outputs", values.back(), {r, joined({time}, r), next[0].at(r), nullptr, true}, {}));
    return next;
  });
  const Buffer outputs = state.back();
  state.pop_back();
  return outputs;
}

Value all_steps(const Call& call, const Cell& cell) {
  expect(call.real(5) == 0 || !call.flag(6), "dropout is not supported; call .eval() on the model first");
  expect_rank(call.tensor(0), 3, "the input");
  Buffer x = call.flag(8) ? transpose(call.tensor(0), 0, 1) : call.tensor(0);
  const std::int64_t directions = call.flag(7) ? 2 : 1;
  const std::int64_t sweeps = (call.size(4) * directions).constant();
  const std::int64_t per_sweep = call.flag(3) ? 4 : 2;
  const Values& parameters = call.list(2);
  expect(sweeps > 0 && Size(sweeps) * per_sweep == parameters.size(),
         "expected {} parameters for each layer and direction; projections are not supported", per_sweep);
  call.require_le(1, x.sizes()[0], "the sequence is empty");

  const State first = given_state(call, cell);
  std::vector<State> last(cell.states);
  std::vector<Buffer> outputs;
  for (std::int64_t k = 0; k < sweeps; ++k) {
    State state;
    for (const Buffer& each : first) {
      expect_rank(each, 3, "each state");
      call.require_equal(each.sizes()[0], sweeps, "a state of sizes {} does not fit the layers", each.sizes());
      state.push_back(select(each, 0, k));
    }
    const auto own = parameters.begin() + k * per_sweep;
    outputs.push_back(sweep(call, cell, x, state, Values(own, own + per_sweep), k % directions == 1));
    for (int part = 0; part < cell.states; ++part) last[part].push_back(unsqueeze(state[part], 0));
    if (std::ssize(outputs) == directions) x = concatenate(std::exchange(outputs, {}), 2);
  }
  Values results = {call.flag(8) ? transpose(x, 0, 1) : x};
  for (const State& parts : last) results.emplace_back(concatenate(parts, 0));
  return results;
}

/// What PyTorch decomposes an LSTM into. The last result is a workspace, which only its own gradient can read.
Value one_lstm_sweep(Call& call) {
  constexpr std::int64_t kLstmMode = 2;
  expect(call.size(9) == kLstmMode && call.list(8).empty() && !call.flag(14), "only plain LSTM layers are supported");
  expect_rank(call.tensor(0), 3, "the input");
  call.require_le(1, call.tensor(0).sizes()[0], "the sequence is empty");
  State state;
  for (const int k : {5, 6}) {
    expect_rank(call.tensor(k), 3, "each state");
    state.push_back(select(call.tensor(k), 0, 0));
  }
  Values parameters = {call[1], call[2], call[3], call[4]};
  if (!call.flag(12)) parameters.resize(2);
  const Buffer outputs = sweep(call, {4, 2, lstm_step}, call.tensor(0), state, parameters, call.flag(7));
  return Values{outputs, unsqueeze(state[0], 0), unsqueeze(state[1], 0), filled({0}, constant(DType::uint8, 0))};
}

void add_cell(Registry& ops, std::string_view name, std::string_view cell_name, const Cell& cell) {
  const bool two = cell.states == 2;
  const std::string_view state = two ? "Tensor[] hx" : "Tensor hx";
  ops.add_closure(message("{}(Tensor input, {}, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> {}",
                          cell_name, state, two ? "(Tensor, Tensor)" : "Tensor"),
                  Kind::plain, [cell](Call& call) { return one_step(call, cell); });
  ops.add_closure(message("{}(Tensor input, {}, Tensor[] params, bool has_biases, int num_layers, float dropout, "
                          "bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor{})",
                          name, state, two ? ", Tensor" : ""),
                  Kind::plain, [cell](Call& call) { return all_steps(call, cell); });
}

}  // namespace

void add_recurrent(Registry& ops) {
  add_cell(ops, "aten::lstm", "aten::lstm_cell", {4, 2, lstm_step});
  add_cell(ops, "aten::gru", "aten::gru_cell", {3, 1, gru_step});
  add_cell(ops, "aten::rnn_tanh", "aten::rnn_tanh_cell", {1, 1, tanh_step});
  add_cell(ops, "aten::rnn_relu", "aten::rnn_relu_cell", {1, 1, relu_step});
  ops.add(
      "aten::mkldnn_rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor weight3, "
      "Tensor hx_, Tensor cx_, bool reverse, int[] batch_sizes, int mode, int hidden_size, int num_layers, "
      "bool has_biases, bool bidirectional, bool batch_first, bool train) -> (Tensor, Tensor, Tensor, Tensor)",
      one_lstm_sweep);
}

}  // namespace tenfuse::ops
