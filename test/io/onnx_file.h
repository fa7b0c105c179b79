#pragma once

// Writes the messages of an ONNX file, by their field numbers.

#include <protozero/pbf_writer.hpp>
#include <string>
#include <vector>

namespace tenfuse::test::onnx {

inline std::string field(int number, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_string(number, bytes);
  return message;
}

inline std::string field(int number, std::int64_t value) {
  std::string message;
  protozero::pbf_writer(message).add_int64(number, value);
  return message;
}

inline std::string node(const std::string& op, const std::vector<std::string>& inputs, const std::string& output,
                        const std::string& more = "") {
  std::string message;
  for (const std::string& input : inputs) message += field(1, input);
  return message + field(2, output) + field(4, op) + more;
}

/// The fields of a graph whose input `x` is float[n], with the weight `w` and the output `y`.
inline std::string ports(std::int64_t weights = 1, const std::string& data = std::string(4, '\0')) {
  const std::string type = field(1, field(1, 1) + field(2, field(1, field(2, "n"))));
  return field(5, field(1, weights) + field(2, 1) + field(8, "w") + field(9, data)) +
         field(11, field(1, "x") + field(2, type)) + field(12, field(1, "y"));
}

inline std::string model(const std::string& graph, std::int64_t opset = 18) {
  return field(1, 10) + field(7, graph) + field(8, field(2, opset));
}

/// A field of the model: the function `name`, from `x` to `y`.
inline std::string function(const std::string& name, const std::vector<std::string>& nodes) {
  std::string message = field(1, name) + field(4, "x") + field(5, "y");
  for (const std::string& each : nodes) message += field(7, each);
  return field(25, message);
}

}  // namespace tenfuse::test::onnx
