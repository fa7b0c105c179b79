// If, Loop and Scan.

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

Results if_else(Node& n) {
  const auto branch = [&](const GraphProto& graph) { return [&n, &graph](const Arrays&) { return n.run(graph, {}); }; };
  return n.builder().branch(n[0], branch(n.graph("then_branch")), branch(n.graph("else_branch")));
}

/// ONNX's loop, which also carries the number of steps that it has taken.
class Looping {
 public:
  explicit Looping(Node& n)
      : n_(n), b_(n.builder()), body_(n.graph("body")), carried_(n.inputs(2)), count_(carried_.size()) {
    const Array always = b_.scalar(DType::boolean, 1);
    condition_ = n.optional(1) ? n[1] : always;
    may_stop_ = !condition_.is_all(1);
    carried_.push_back(b_.scalar(DType::int64, 0));
  }

  Arrays run() {
    constexpr double kMostSpareRows = 65536;
    Size most = n_.optional(0) ? b_.size_in(maximum(n_[0], 0), 0) : Size(Size::kUnbounded);
    const bool has_room = n_.optional(0) && n_[0].number().value_or(0) <= kMostSpareRows;
    if (!has_room && body_.outputs.size() > count_ + 1) most = counted_steps(most);
    Arrays results = steps(most, true);
    const Array taken = results[count_];
    results.erase(results.begin() + static_cast<std::ptrdiff_t>(count_));
    for (std::size_t k = count_; k < results.size() && may_stop_ && has_room; ++k)
      results[k] = narrow(results[k], 0, 0, b_.size_in(taken, 0));
    return results;
  }

 private:
  /// The stacks need their length beforehand, so a first run finds it.
  Size counted_steps(const Size& most) {
    const std::int64_t draws = b_.draws();
    const Array taken = steps(most, false)[count_];
    if (b_.draws() != draws) fail("a loop that draws random numbers and stacks results needs a small trip count");
    return may_stop_ || most == Size::kUnbounded ? b_.size_in(taken, 0) : most;
  }

  Arrays steps(const Size& most, bool stacks) {
    return b_.loop(most, condition_, carried_, [&](Arrays operands) {
      operands.pop_back();
      operands.insert(operands.begin() + 1, b_.full(condition_.sizes(), 1, DType::boolean));
      Arrays results = n_.run(body_, operands);
      if (results.size() <= count_) fail("the body gives {} values, and {} are carried", results.size(), count_);
      may_stop_ |= !results[0].is_all(1);
      if (!stacks) results.resize(count_ + 1);
      results.insert(results.begin() + static_cast<std::ptrdiff_t>(count_) + 1, operands[0] + 1);
      return results;
    });
  }

  Node& n_;
  Builder& b_;
  const GraphProto& body_;
  Arrays carried_;
  std::size_t count_;
  Array condition_;
  bool may_stop_ = false;
};

Arrays scan_sequences(Node& n, Arrays operands) {
  const std::size_t count = n.count("num_scan_inputs");
  if (count > operands.size()) fail("there are fewer than {} inputs", count);
  const std::size_t states = operands.size() - count;
  const auto entry = [](const Shape& list, std::size_t k) { return k < list.size() ? list[k] : 0; };
  const Shape input_axes = n.integers("scan_input_axes");
  const Shape input_ways = n.integers(n.opset() < 9 ? "directions" : "scan_input_directions");
  const Shape output_axes = n.integers("scan_output_axes");
  const Shape output_ways = n.integers("scan_output_directions");
  Arrays sequences;
  for (std::size_t k = 0; k < count; ++k) {
    const Array sequence = move_axis(operands[states + k], entry(input_axes, k), 0);
    sequences.push_back(entry(input_ways, k) != 0 ? flip(sequence, 0) : sequence);
  }
  operands.resize(states);
  const GraphProto& body = n.graph("body");
  Arrays results = n.builder().scan(operands, sequences, [&](const Arrays& step) { return n.run(body, step); });
  for (std::size_t k = 0; states + k < results.size(); ++k) {
    Array& rows = results[states + k];
    rows = move_axis(entry(output_ways, k) != 0 ? flip(rows, 0) : rows, 0, entry(output_axes, k));
  }
  return results;
}

Results scan(Node& n) {
  if (n.opset() >= 9) return scan_sequences(n, n.inputs());
  // Everything had a batch axis then.
  return n.builder().scan({}, n.inputs(1), [&](const Arrays& operands) { return scan_sequences(n, operands); });
}

}  // namespace

void add_control_flow(Meanings& ops) {
  ops.add("If", if_else);
  ops.add("Loop", [](Node& n) { return Looping(n).run(); });
  ops.add("Scan", scan);
}

}  // namespace tenfuse::io::onnx
