#include <fmt/ranges.h>

#include "core/fail.h"
#include "core/stack.h"
#include "graph/limits.h"
#include "io/file_kinds.h"
#include "io/module_file.h"
#include "io/onnx/read.h"
#include "io/pt2/read.h"
#include "io/write_files.h"
#include "io/zip.h"
#include "tenfuse/io.h"

namespace tenfuse {
namespace {

void check_front(const io::File& front, std::size_t bytes) {
  if (io::ZipArchive::recognises(front) || io::may_be_module(front)) return;
  if (io::onnx::recognises(front)) return io::onnx::check_length(bytes, front.path);
  io::refuse_other_kinds(front, "a graph");
  const bool is_utf16 = front.bytes.starts_with("\xFF\xFE") || front.bytes.starts_with("\xFE\xFF");
  if (is_utf16) fail_at({front.path}, "the text is UTF-16; save it as UTF-8");
  if (front.bytes.find('\0') != std::string_view::npos) {
    fail_at(
        {front.path},
        "not a graph: expected an archive of torch.export.save, an ONNX model, a saved module, or TorchScript IR text");
  }
  ir::check_text_bytes(bytes, front.path);
}

}  // namespace

Models load_models(const std::string& path, const LoadOptions& options) {
  const io::Access access = options.mmap ? io::Access::read_only : io::Access::copy;
  const io::File file = io::read_file(path, access, check_front);
  if (io::may_be_module(file)) return io::read_module(file);
  Models models;
  if (io::ZipArchive::recognises(file)) {
    with_stack(kCompilerStackBytes, [&] { models[""] = io::pt2::read(file, options.ops); });
  } else if (io::onnx::recognises(file)) {
    with_stack(kCompilerStackBytes, [&] { models[""] = io::onnx::read(file, access, options.ops); });
  } else {
    models[""].graph = Graph::parse(file.bytes, path, {options.accept_rounded});
  }
  return models;
}

Model load_model(const std::string& path, const LoadOptions& options) {
  Models models = load_models(path, options);
  const auto found = models.size() == 1 && options.entry.empty() ? models.begin() : models.find(options.entry);
  if (found == models.end()) {
    std::vector<std::string> names;
    for (const auto& [name, model] : models) names.push_back(name);
    if (names == std::vector{std::string()})
      fail_at({path}, "it is one graph, and has no entry point '{}'", options.entry);
    fail_at({path}, "choose one of its entry points: {}", fmt::join(names, ", "));
  }
  Model& model = found->second;
  if (model.is_packed) {
    for (auto& [name, values] : model.state) values = values.dense_copy();
  }
  return std::move(model);
}

void save_graph(const std::string& path, const Graph& graph) {
  const std::string text = graph.str();
  io::write_files({{path, {text}}});
}

}  // namespace tenfuse
