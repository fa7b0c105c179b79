#pragma once

// Writes small archives in the format of torch.export.save. The Python tests read PyTorch's own.

#include <fmt/format.h>
#include <zip.h>

#include <map>
#include <string>
#include <vector>

namespace tenfuse::test {

using Texts = std::vector<std::string>;

inline std::string array(const Texts& items) { return fmt::format("[{}]", fmt::join(items, ",")); }
inline std::string tagged(const std::string& tag, const std::string& value) {
  return fmt::format(R"({{"{}":{}}})", tag, value);
}
inline std::string named(const std::string& name) { return tagged("name", '"' + name + '"'); }
inline std::string tensor(const std::string& name) { return tagged("as_tensor", named(name)); }
inline std::string integer(int value) { return tagged("as_int", std::to_string(value)); }
inline std::string tuple(const Texts& children) {
  return fmt::format(R"({{"type":"builtins.tuple","children_spec":{}}})", array(children));
}

/// A float vector.
inline std::string meta(const std::string& size, int stride = 1, int offset = 0) {
  return fmt::format(R"({{"dtype":7,"layout":7,"sizes":[{}],"strides":[{}],"storage_offset":{}}})", size,
                     integer(stride), integer(offset));
}

inline std::string node(const std::string& target, const std::vector<std::pair<std::string, std::string>>& arguments,
                        const std::string& result, int line = 1) {
  Texts inputs;
  for (const auto& [name, value] : arguments) inputs.push_back(fmt::format(R"({{"name":"{}","arg":{}}})", name, value));
  const std::string trace = fmt::format(
      R"(File \"net.py\", line {}, in forward\n  File \"/lib/site-packages/torch/nn/functional.py\", line 900)", line);
  return fmt::format(R"({{"target":"torch.ops.{}","inputs":{},"outputs":[{}],"metadata":{{"stack_trace":"{}"}}}})",
                     target, array(inputs), tensor(result), trace);
}

/// A program of the buffer `b` (named "layer.b") and the input `x`, which returns `y`.
struct Pt2Archive {
  Texts nodes;
  std::string x = meta(integer(2));
  std::string b = meta(integer(2));
  std::vector<float> stored = {10, 20, 30, 40, 50};
  std::string ranges = "{}";
  /// Python conditions on `L['x']`.
  Texts guards;
  Texts more_outputs;
  int major = 8;
  bool pickled = false;

  std::map<std::string, std::string> entries() const {
    const std::string inputs = array({tagged("buffer", R"({"arg":{"name":"b"},"buffer_name":"layer.b"})"),
                                      tagged("user_input", tagged("arg", tensor("x")))});
    Texts outputs = more_outputs;
    outputs.push_back(tagged("user_output", tagged("arg", tensor("y"))));
    const std::string module = fmt::format(
        R"({{"graph":{{"nodes":{},"tensor_values":{{"x":{}}}}},"signature":{{"input_specs":{},"output_specs":{}}},)"
        R"("module_call_graph":[{{"signature":{{"in_spec":{:?},"out_spec":"","forward_arg_names":["x"]}}}}]}})",
        array(nodes), x, inputs, array(outputs), "[1," + tuple({tuple({"{}"}), tuple({})}) + "]");
    const std::string payload = fmt::format(R"({{"path_name":"w","use_pickle":{},"tensor_meta":{}}})", pickled, b);
    return {{"net/archive_format", "pt2"},
            {"net/models/model.json", fmt::format(R"({{"graph_module":{},"range_constraints":{},"guards_code":[{:?}],)"
                                                  R"("schema_version":{{"major":{},"minor":99}}}})",
                                                  module, ranges, fmt::join(guards, ","), major)},
            {"net/data/weights/model_weights_config.json", tagged("config", tagged("layer.b", payload))},
            {"net/data/weights/w", {reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(float)}}};
  }
};

/// An object whose attribute `qdata` is the int8 vector of three elements from the second of the storage "0".
inline std::string subclass_pickle() {
  const auto text = [](const std::string& word) {
    return 'X' + std::string{static_cast<char>(word.size()), 0, 0, 0} + word;
  };
  return "\x80\2ctorch._tensor\n_rebuild_from_type_v2\n(NN)}" + text("qdata") +
         "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\nCharStorage\nq\1" + text("0") +
         "h\1K\10tQK\1K\3\x85K\1\x85\x89)tRstR.";
}

inline std::string zip_of(const std::map<std::string, std::string>& entries, int method = ZIP_CM_STORE) {
  zip_source_t* memory = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_source_keep(memory);
  zip_t* archive = zip_open_from_source(memory, ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : entries) {
    zip_source_t* content = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
    zip_set_file_compression(archive, zip_file_add(archive, name.c_str(), content, 0), method, 0);
  }
  zip_close(archive);
  zip_stat_t status;
  zip_source_stat(memory, &status);
  std::string bytes(status.size, '\0');
  zip_source_open(memory);
  zip_source_read(memory, bytes.data(), bytes.size());
  zip_source_free(memory);
  return bytes;
}

}  // namespace tenfuse::test
