// Recurrent cells, and whole layers of them unrolled over time.

#include "ops/families/families.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

/// Time steps times layers times directions. Each is a few stages of its own.
constexpr std::int64_t kMaxRecurrentSteps = 2048;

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
  const std::int64_t steps = x.sizes()[0].constant();
  std::vector<Buffer> outputs(steps);
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::int64_t time = backward ? steps - 1 - step : step;
    state = advance(call, cell, select(from_inputs, 0, time), state, parameters[1], parameters[3]);
    outputs[time] = unsqueeze(state[0], 0);
  }
  return concatenate(outputs, 0);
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
  const auto steps = x.sizes()[0].as_constant();
  expect(steps && *steps > 0 && *steps <= kMaxRecurrentSteps / sweeps,
         "the length must be a constant from 1 to {}, not {}", kMaxRecurrentSteps / sweeps, x.sizes()[0]);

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
}

}  // namespace tenfuse::ops
