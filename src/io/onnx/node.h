#pragma once

// One use of an ONNX op, as its meaning sees it, and the table of those meanings.

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.h"
#include "core/layout.h"
#include "io/onnx/builder.h"
#include "io/onnx/proto.h"

namespace tenfuse::io::onnx {

/// What a node needs of the graph around it.
class Surroundings {
 public:
  Surroundings() = default;
  Surroundings(const Surroundings&) = delete;
  Surroundings& operator=(const Surroundings&) = delete;
  virtual ~Surroundings() = default;

  virtual Array read(const TensorProto& tensor) = 0;
  virtual Arrays run(const GraphProto& subgraph, const Arrays& operands) = 0;
};

using Attributes = std::map<std::string_view, const AttributeProto*>;

/// It notes what is read. A node with an input or an attribute that its meaning passes over is refused, so that what a
/// later release of ONNX adds cannot give a wrong result.
class Node {
 public:
  Node(const NodeProto& proto, Arrays inputs, Attributes attributes, std::int64_t opset, Builder& builder,
       Surroundings& surroundings);

  std::int64_t opset() const { return opset_; }
  Builder& builder() const { return builder_; }

  /// Throws `Error` if it is left out.
  Array operator[](std::size_t k);
  Array optional(std::size_t k);
  /// All from `first` on. None may be left out.
  Arrays inputs(std::size_t first = 0);
  /// The elements of an input that must be a small constant. Empty if it is left out.
  Shape constant_integers(std::size_t k);
  std::vector<double> constant_reals(std::size_t k);
  std::int64_t constant_integer(std::size_t k);

  std::size_t output_count() const { return proto_.outputs.size(); }
  bool wants(std::size_t output) const { return output < output_count() && !proto_.outputs[output].empty(); }

  // Attributes. One with no default must be there.
  bool has(std::string_view name) const { return attributes_.contains(name); }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = std::nullopt);
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  /// An integer that must be positive.
  std::int64_t count(std::string_view name, std::optional<std::int64_t> otherwise = std::nullopt);
  double real(std::string_view name, std::optional<double> otherwise = std::nullopt);
  std::string_view text(std::string_view name, std::optional<std::string_view> otherwise = std::nullopt);
  /// One of `options`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> options);
  DType dtype(std::string_view name, std::optional<DType> otherwise = std::nullopt);
  Shape integers(std::string_view name, Shape otherwise = {});
  std::vector<double> reals(std::string_view name);
  Names texts(std::string_view name);
  /// The attribute, or else the input `k` that later opsets have in its place.
  Shape integers_or_input(std::string_view name, std::size_t k);
  Array tensor(std::string_view name);
  const GraphProto& graph(std::string_view name);
  Arrays run(const GraphProto& subgraph, const Arrays& operands) { return surroundings_.run(subgraph, operands); }

  /// For attributes that make no difference to us.
  void ignore(std::initializer_list<std::string_view> names);
  void refuse_what_is_unread() const;

 private:
  template <typename Form>
  const Form* find(std::string_view name, std::string_view type, bool is_required);

  const NodeProto& proto_;
  Arrays inputs_;
  std::vector<bool> is_read_;
  Attributes attributes_;
  Attributes unread_;
  std::int64_t opset_;
  Builder& builder_;
  Surroundings& surroundings_;
};

/// A node's outputs. Those that it does not want may be left out.
struct Results {
  Results(Array one) : outputs{std::move(one)} {}
  Results(Arrays all) : outputs(std::move(all)) {}

  Arrays outputs;
};

/// Says an ONNX op in tenfuse's ops.
using Meaning = std::function<Results(Node&)>;

/// By `OpName::str`.
class Meanings {
 public:
  void add(std::string name, Meaning meaning);
  const std::map<std::string, Meaning, std::less<>>& all() const { return all_; }

 private:
  std::map<std::string, Meaning, std::less<>> all_;
};

const Meanings& meanings();

}  // namespace tenfuse::io::onnx
