#pragma once

// Graphs and tensors in files. Each function throws an `Error` that names the file.

#include <string>
#include <vector>

#include "tenfuse/graph.h"

namespace tenfuse {

class OpTable;

/// How a graph's flat inputs or outputs nest in Python. Empty for IR text.
struct Structure {
  /// As `torch.utils._pytree.treespec_dumps` writes it.
  std::string tree;
  /// For each leaf: the constant that was exported in its place, as JSON, or empty if it is the graph's next value.
  std::vector<std::string> constants;
};

/// All that a graph's file holds.
struct Model {
  Graph graph;
  /// The buffers that an exported module changes, such as a KV cache, are the graph's last inputs. These are their
  /// stored values, by input name, in memory of their own.
  NamedTensors state;
  /// The value that each dynamic size had in the example that was exported.
  Substitution example_sizes;
  /// The exported `forward`'s arguments, as the pair `(args, kwargs)`, their names, and its result.
  Structure inputs;
  std::vector<std::string> argument_names;
  Structure outputs;
  /// Each state's `state_dict` key, by input name, where that is not the name itself.
  std::map<std::string, std::string, std::less<>> state_keys;
  /// It was saved with `PassOptions::exact`, and gives its bits only with that.
  bool exact = false;
  /// Its weights are in the form that `link_models` gives them.
  bool is_packed = false;
  /// What else Python must know of a call. It is saved, and C++ does not read it.
  std::string notes;
  /// For each of the graph's outputs, the key or field that holds it in the model's result. Any may be missing or
  /// empty.
  std::vector<std::string> output_names;
  /// Its format knows outputs by name alone, as ONNX does. So files of its results have those names too.
  bool outputs_go_by_name = false;

  const std::string& key_of(const std::string& name) const {
    const auto found = state_keys.find(name);
    return found == state_keys.end() ? name : found->second;
  }
};

/// The entry points of a module, by name. A lone graph has the empty name.
using Models = std::map<std::string, Model, std::less<>>;

struct LoadOptions {
  /// Null for the built-in ops.
  const OpTable* ops = nullptr;
  /// Maps the file, so that its pages are shared and read as they are needed. It must then not be overwritten in place
  /// while its tensors are in use. By default they own their memory.
  bool mmap = false;
  /// See `ParseOptions`.
  bool accept_rounded = false;
  /// Of a tensor file: a tensor of a dtype that tenfuse lacks is left out, unless this is null or holds for its name.
  std::function<bool(std::string_view name)> wanted;
  /// The entry point to take from a saved module that has several.
  std::string entry;
};

/// Reads an archive of `torch.export.save`, an ONNX model, a saved module, or IR text; the content tells which.
TENFUSE_API Model load_model(const std::string& path, const LoadOptions& options = {});

/// The same, for all the entry points. Their state must be copied before it is written.
TENFUSE_API Models load_models(const std::string& path, const LoadOptions& options = {});

/// Writes a module's file. On failure, a file that was at `path` stays as it was.
TENFUSE_API void save_models(const std::string& path, const Models& models);

inline Graph load_graph(const std::string& path, const LoadOptions& options = {}) {
  return load_model(path, options).graph;
}

/// Writes IR text. On failure, a file that was at `path` stays as it was.
TENFUSE_API void save_graph(const std::string& path, const Graph& graph);

/// Reads a safetensors file, or NumPy's .npz or .npy, whose one array is named after the file. Writing to a tensor does
/// not change the file. Integers `NAME` beside `NAME.scale` and `NAME.zero_point`, of one element each, are quantized.
TENFUSE_API NamedTensors load_tensors(const std::string& path, const LoadOptions& options = {});

/// As safetensors, unless `path` ends in ".npy" or ".npz". On failure, a file that was there stays as it was.
TENFUSE_API void save_tensors(const std::string& path, const NamedTensors& tensors);

}  // namespace tenfuse
