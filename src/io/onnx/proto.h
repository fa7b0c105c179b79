#pragma once

// The parts of onnx.proto that inference needs. Every name and every tensor's data is a view of the file.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tenfuse/tensor.h"

namespace tenfuse::io::onnx {

/// Protobuf's own limit. Larger models keep their weights in other files.
inline constexpr std::size_t kMaxOnnxBytes = std::size_t{1} << 31U;
/// Nodes, attributes, names and list elements together. A tensor's elements do not count.
inline constexpr std::int64_t kMaxOnnxValues = 5'000'000;
/// Of subgraphs and function calls.
inline constexpr int kMaxOnnxDepth = 32;
/// The distinct dynamic sizes of the inputs.
inline constexpr int kMaxOnnxSymbols = 1024;

struct GraphProto;
using Names = std::vector<std::string_view>;

struct TensorProto {
  std::string_view name;
  std::int64_t data_type = 0;
  Shape dims;
  std::optional<std::string_view> raw_data;
  bool is_external = false;
  std::vector<std::pair<std::string_view, std::string_view>> external_data;
  /// For `read_typed_data`.
  std::string_view message;
};

struct AttributeProto {
  std::string_view name;
  /// In a function's body, the caller's attribute that it stands for.
  std::string_view reference;
  /// The first is any type that no op of ours takes.
  std::variant<std::monostate, std::int64_t, double, std::string_view, Shape, std::vector<double>, Names,
               std::unique_ptr<TensorProto>, std::unique_ptr<GraphProto>>
      value;

  template <typename Message>
  const Message* message() const {
    const auto* held = std::get_if<std::unique_ptr<Message>>(&value);
    return held != nullptr ? held->get() : nullptr;
  }
};

/// An op's or a function's name, with its domain.
struct OpName {
  std::string_view domain;
  std::string_view type;
  std::string_view overload;

  /// "Relu", "com.microsoft.Gelu".
  std::string str() const;
};

struct NodeProto {
  std::string_view name;
  OpName op;
  /// An optional one that is left out has the empty name.
  Names inputs;
  Names outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  /// Negative if it is dynamic, and it may then have a name.
  struct Dimension {
    std::int64_t value = -1;
    std::string_view name;
  };

  std::string_view name;
  /// A sequence, a map, an optional or a sparse tensor.
  bool is_container = false;
  std::int64_t data_type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  bool has_sparse_initializers = false;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
};

struct FunctionProto {
  OpName name;
  GraphProto body;
  std::vector<AttributeProto> defaults;
  /// Of the default domain; 0 if none is stated.
  std::int64_t opset = 0;
};

struct ModelProto {
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::int64_t opset = 0;
};

/// Throws `Error` for damage, and past the limits.
ModelProto parse_model(std::string_view bytes);

/// The elements of a tensor that lists them as numbers, each as its low `width` bytes.
std::string read_typed_data(const TensorProto& tensor, std::size_t width);

/// A name from the file as one short line of UTF-8, for messages.
std::string printable(std::string_view name);

}  // namespace tenfuse::io::onnx
