#include "io/onnx/proto.h"

#include <fmt/format.h>

#include <algorithm>
#include <protozero/pbf_reader.hpp>

#include "core/fail.h"
#include "core/interrupt.h"

namespace tenfuse::io::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// A field by its number in onnx.proto and its encoding. In any other encoding it is skipped, as protobuf does.
constexpr std::uint32_t varint(int field) { return protozero::tag_and_type(field, pbf_wire_type::varint); }
constexpr std::uint32_t fixed32(int field) { return protozero::tag_and_type(field, pbf_wire_type::fixed32); }
constexpr std::uint32_t fixed64(int field) { return protozero::tag_and_type(field, pbf_wire_type::fixed64); }
constexpr std::uint32_t delimited(int field) { return protozero::tag_and_type(field, pbf_wire_type::length_delimited); }

std::string_view view_in(pbf_reader& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

std::string_view domain_in(pbf_reader& message) {
  const std::string_view domain = view_in(message);
  return domain == "ai.onnx" ? "" : domain;
}

[[noreturn]] void fail_on_encoding(const protozero::exception& fault) {
  fail("the ONNX file is damaged or cut short ({})", fault.what());
}

class ProtoParser {
 public:
  ModelProto model(pbf_reader message) {
    ModelProto model;
    bool has_graph = false;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(7):
          model.graph = graph(message.get_message(), 0);
          has_graph = true;
          break;
        case delimited(8): read_opset(message.get_message(), model.opset); break;
        case delimited(25): add(model.functions, function(message.get_message())); break;
        default: message.skip();
      }
    }
    if (!has_graph) fail("the ONNX file is damaged or cut short: it holds no graph");
    return model;
  }

 private:
  template <typename Element, typename Given>
  void add(std::vector<Element>& list, Given&& element) {
    if (++values_ > kMaxOnnxValues)
      fail("an ONNX file holds at most {} nodes, attributes, names and list elements", kMaxOnnxValues);
    count_toward_interrupt();
    list.push_back(std::forward<Given>(element));
  }

  template <typename List, typename Range>
  void add_all(List& list, const Range& elements) {
    for (const auto element : elements) add(list, element);
  }

  static void read_opset(pbf_reader message, std::int64_t& opset) {
    std::string_view domain;
    std::int64_t version = 0;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): domain = domain_in(message); break;
        case varint(2): version = message.get_int64(); break;
        default: message.skip();
      }
    }
    if (domain.empty()) opset = version;
  }

  FunctionProto function(pbf_reader message) {
    FunctionProto function;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): function.name.type = view_in(message); break;
        case delimited(4): add(function.body.inputs, ValueInfoProto{view_in(message)}); break;
        case delimited(5): add(function.body.outputs, ValueInfoProto{view_in(message)}); break;
        case delimited(7): add(function.body.nodes, node(message.get_message(), 0)); break;
        case delimited(9): read_opset(message.get_message(), function.opset); break;
        case delimited(10): function.name.domain = domain_in(message); break;
        case delimited(11): add(function.defaults, attribute(message.get_message(), 0)); break;
        case delimited(13): function.name.overload = view_in(message); break;
        default: message.skip();
      }
    }
    return function;
  }

  GraphProto graph(pbf_reader message, int depth) {
    if (depth > kMaxOnnxDepth) fail("subgraphs and functions nest at most {} deep", kMaxOnnxDepth);
    GraphProto graph;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): add(graph.nodes, node(message.get_message(), depth)); break;
        case delimited(5): add(graph.initializers, tensor(view_in(message))); break;
        case delimited(11): add(graph.inputs, value_info(message.get_message())); break;
        case delimited(12): add(graph.outputs, value_info(message.get_message())); break;
        case delimited(15): graph.has_sparse_initializers = true; [[fallthrough]];
        default: message.skip();
      }
    }
    return graph;
  }

  NodeProto node(pbf_reader message, int depth) {
    NodeProto node;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): add(node.inputs, view_in(message)); break;
        case delimited(2): add(node.outputs, view_in(message)); break;
        case delimited(3): node.name = view_in(message); break;
        case delimited(4): node.op.type = view_in(message); break;
        case delimited(5): add(node.attributes, attribute(message.get_message(), depth)); break;
        case delimited(7): node.op.domain = domain_in(message); break;
        case delimited(8): node.op.overload = view_in(message); break;
        default: message.skip();
      }
    }
    return node;
  }

  AttributeProto attribute(pbf_reader message, int depth) {
    AttributeProto attribute;
    auto& value = attribute.value;
    const auto list = [&]<typename List>(const List&) -> List& {
      return std::holds_alternative<List>(value) ? std::get<List>(value) : value.emplace<List>();
    };
    std::int64_t type = 0;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): attribute.name = view_in(message); break;
        case fixed32(2): value = double{message.get_float()}; break;
        case varint(3): value = message.get_int64(); break;
        case delimited(4): value = view_in(message); break;
        case delimited(5): value = std::make_unique<TensorProto>(tensor(view_in(message))); break;
        case delimited(6): value = std::make_unique<GraphProto>(graph(message.get_message(), depth + 1)); break;
        case fixed32(7): add(list(std::vector<double>()), message.get_float()); break;
        case delimited(7): add_all(list(std::vector<double>()), message.get_packed_float()); break;
        case varint(8): add(list(Shape()), message.get_int64()); break;
        case delimited(8): add_all(list(Shape()), message.get_packed_int64()); break;
        case delimited(9): add(list(Names()), view_in(message)); break;
        case varint(20): type = message.get_int64(); break;
        case delimited(21): attribute.reference = view_in(message); break;
        default: message.skip();
      }
    }
    if (value.index() == 0) give_default(attribute, type);
    return attribute;
  }

  /// A writer leaves out an empty list, and may leave out a zero.
  static void give_default(AttributeProto& attribute, std::int64_t type) {
    switch (type) {
      case 1: attribute.value = 0.0; break;
      case 2: attribute.value = std::int64_t{0}; break;
      case 3: attribute.value = std::string_view(); break;
      case 6: attribute.value = std::vector<double>(); break;
      case 7: attribute.value = Shape(); break;
      case 8: attribute.value = Names(); break;
      default: break;
    }
  }

  TensorProto tensor(std::string_view bytes) {
    TensorProto tensor{.message = bytes};
    for (pbf_reader message(bytes.data(), bytes.size()); message.next();) {
      switch (message.tag_and_type()) {
        case varint(1): add(tensor.dims, message.get_int64()); break;
        case delimited(1): add_all(tensor.dims, message.get_packed_int64()); break;
        case varint(2): tensor.data_type = message.get_int64(); break;
        case delimited(8): tensor.name = view_in(message); break;
        case delimited(9): tensor.raw_data = view_in(message); break;
        case delimited(13): add(tensor.external_data, entry(message.get_message())); break;
        case varint(14): tensor.is_external = message.get_int64() == 1; break;
        default: message.skip();
      }
    }
    return tensor;
  }

  static std::pair<std::string_view, std::string_view> entry(pbf_reader message) {
    std::pair<std::string_view, std::string_view> entry;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): entry.first = view_in(message); break;
        case delimited(2): entry.second = view_in(message); break;
        default: message.skip();
      }
    }
    return entry;
  }

  ValueInfoProto value_info(pbf_reader message) {
    ValueInfoProto info;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): info.name = view_in(message); break;
        case delimited(2): read_type(message.get_message(), info); break;
        default: message.skip();
      }
    }
    return info;
  }

  void read_type(pbf_reader message, ValueInfoProto& info) {
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): read_tensor_type(message.get_message(), info); break;
        case delimited(4):
        case delimited(5):
        case delimited(8):
        case delimited(9): info.is_container = true; [[fallthrough]];
        default: message.skip();
      }
    }
  }

  void read_tensor_type(pbf_reader message, ValueInfoProto& info) {
    while (message.next()) {
      switch (message.tag_and_type()) {
        case varint(1): info.data_type = message.get_int64(); break;
        case delimited(2):
          info.shape.emplace();
          for (pbf_reader shape = message.get_message(); shape.next(1, pbf_wire_type::length_delimited);)
            add(*info.shape, dimension(shape.get_message()));
          break;
        default: message.skip();
      }
    }
  }

  static ValueInfoProto::Dimension dimension(pbf_reader message) {
    ValueInfoProto::Dimension dimension;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case varint(1): dimension.value = message.get_int64(); break;
        case delimited(2): dimension.name = view_in(message); break;
        default: message.skip();
      }
    }
    return dimension;
  }

  std::int64_t values_ = 0;
};

}  // namespace

std::string OpName::str() const {
  std::string name = domain.empty() ? std::string(type) : fmt::format("{}.{}", domain, type);
  return overload.empty() ? name : fmt::format("{}:{}", name, overload);
}

ModelProto parse_model(std::string_view bytes) {
  try {
    return ProtoParser().model({bytes.data(), bytes.size()});
  } catch (const protozero::exception& fault) {
    fail_on_encoding(fault);
  }
}

std::string read_typed_data(const TensorProto& tensor, std::size_t width) {
  std::string bytes;
  const auto add = [&](std::uint64_t bits) { bytes.append(reinterpret_cast<const char*>(&bits), width); };
  try {
    for (pbf_reader message(tensor.message.data(), tensor.message.size()); message.next();) {
      switch (message.tag_and_type()) {
        case fixed32(4): add(message.get_fixed32()); break;
        case fixed64(10): add(message.get_fixed64()); break;
        case delimited(4):
        case delimited(10): bytes += view_in(message); break;
        case varint(5):
        case varint(7): add(message.get_uint64()); break;
        case delimited(5):
        case delimited(7):
          for (const std::uint64_t bits : message.get_packed_uint64()) add(bits);
          break;
        default: message.skip();
      }
    }
  } catch (const protozero::exception& fault) {
    fail_on_encoding(fault);
  }
  return bytes;
}

std::string printable(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  name = name.substr(0, kLongest);
  if (std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~'; })) return std::string(name);
  const std::string quoted = fmt::format("{:?}", name);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace tenfuse::io::onnx
