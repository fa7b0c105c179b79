#pragma once

// Graphs of PyTorch ops: from TorchScript IR text, or built in C++.

#include <concepts>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tenfuse/error.h"
#include "tenfuse/tensor.h"

namespace tenfuse {

namespace ir {
class Graph;
class Value;
}  // namespace ir

namespace detail {
struct GraphAccess;
}

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

struct ParseOptions {
  /// Takes a constant that PyTorch seems to have printed with too few digits as it stands, instead of refusing it.
  bool accept_rounded = false;
};

struct PrintOptions {
  /// A constant with more elements prints as its key alone; `Graph::weights` has the values. By default all print.
  std::int64_t max_elements = std::numeric_limits<std::int64_t>::max();
};

/// A value: a copy is independent of the original, and shares only the memory of constant tensors.
class TENFUSE_API Graph {
 public:
  /// No inputs and no outputs.
  Graph();
  Graph(const Graph& other);
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph other) noexcept;
  ~Graph();

  /// Reads what `print(f.inlined_graph)` or `str()` gives. `file` goes into messages.
  static Graph parse(std::string_view text, const std::string& file = "", const ParseOptions& options = {});

  /// IR text that parses to the same graph.
  std::string str(const PrintOptions& options = {}) const;
  /// For Graphviz.
  std::string dot() const;

  /// Without the `%`.
  std::vector<std::string> input_names() const;
  /// Nothing for a scalar, and for a tensor whose type is not complete.
  std::vector<std::optional<TensorType>> input_types() const;

  /// The constants that `str(options)` leaves out, by key.
  NamedTensors weights(const PrintOptions& options) const;
  /// The keys that `bind_weights` looks for.
  std::vector<std::string> unbound_keys() const;
  /// Makes a constant of each module attribute, and each constant printed by key, that `weights` has under its
  /// `state_dict` key. Returns whether there was one.
  bool bind_weights(const NamedTensors& weights);

 private:
  friend struct detail::GraphAccess;
  std::unique_ptr<ir::Graph> ir_;
};

/// Builds a graph op by op. Types are inferred, and ops checked, when the graph is compiled.
///
///     GraphBuilder b;
///     auto x = b.input("x", TensorType::contiguous(DType::float32, {2, 3}));
///     auto y = b.op("aten::cat", {b.list({x, b.op("aten::mul", {x, 0.5})}), -1});
///     Graph graph = b.finish({y});
class TENFUSE_API GraphBuilder {
 public:
  /// An op's argument: a value of this builder's graph, or a literal. `std::nullopt` is None.
  class TENFUSE_API Value {
   public:
    Value(std::nullopt_t) {}
    Value(bool value) : value_(value) {}
    template <std::integral Integer>
    Value(Integer value) : value_(Size(value)) {}
    Value(Size value) : value_(std::move(value)) {}
    Value(double value) : value_(value) {}
    Value(const char* value) : value_(std::string(value)) {}
    Value(std::string value) : value_(std::move(value)) {}
    Value(Tensor value) : value_(std::move(value)) {}
    /// The int that stands for this dtype in PyTorch's schemas.
    Value(DType dtype);

   private:
    friend class GraphBuilder;
    friend class Importer;
    struct Made {
      ir::Value* value;
      std::weak_ptr<const Graph> graph;
    };
    explicit Value(Made made) : value_(std::move(made)) {}
    std::variant<std::monostate, bool, Size, double, std::string, Tensor, Made> value_;
  };

  GraphBuilder();
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  Value input(std::string name, TensorType type);
  /// A Python scalar: a bool for `DType::boolean`, an int for an integer dtype, and a float otherwise.
  Value scalar_input(std::string name, DType dtype);
  /// An int that equals `symbol`, a symbol of the tensor types.
  Value size_input(std::string name, Size symbol);
  /// A constant with a `state_dict` key.
  Value weight(std::string key, Tensor values);

  /// Errors about the ops that follow name this place.
  void set_place(Place place);
  /// States the type of an op's result. Compiling checks the dtype and sizes, and keeps the strides.
  void annotate(const Value& value, TensorType type);

  Value list(const std::vector<Value>& elements);
  /// Trailing arguments that have defaults may be left out.
  Value op(std::string_view kind, const std::vector<Value>& arguments);
  /// An op with `count` results, such as `aten::max` along an axis.
  std::vector<Value> op(std::string_view kind, const std::vector<Value>& arguments, int count);
  /// The `count` elements of a list, such as `aten::split` gives.
  std::vector<Value> unpack(const Value& list, int count);

  /// Returns the graph, and starts an empty one.
  Graph finish(const std::vector<Value>& outputs);

 private:
  friend class Importer;
  ir::Value* resolve(const Value& value);
  Value wrap(ir::Value* value) const;

  std::shared_ptr<Graph> graph_;
  Place place_;
};

}  // namespace tenfuse
