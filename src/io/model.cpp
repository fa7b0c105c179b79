#include "core/fail.h"
#include "core/stack.h"
#include "graph/limits.h"
#include "io/pt2/read.h"
#include "io/write_files.h"
#include "io/zip.h"
#include "tenfuse/io.h"

namespace tenfuse {
namespace {

void check_front(const io::File& front, std::size_t bytes) {
  if (io::ZipArchive::recognises(front)) return;
  const bool is_utf16 = front.bytes.starts_with("\xFF\xFE") || front.bytes.starts_with("\xFE\xFF");
  if (is_utf16) fail_at({front.path}, "the text is UTF-16; save it as UTF-8");
  if (front.bytes.find('\0') != std::string_view::npos) {
    fail_at({front.path}, "not a graph: expected an archive of torch.export.save, or TorchScript IR text");
  }
  ir::check_text_bytes(bytes, front.path);
}

}  // namespace

Model load_model(const std::string& path, const LoadOptions& options) {
  const io::File file = io::read_file(path, options.mmap ? io::Access::read_only : io::Access::copy, check_front);
  if (!io::ZipArchive::recognises(file)) return {Graph::parse(file.bytes, path, {options.accept_rounded})};
  Model model;
  with_stack(kCompilerStackBytes, [&] { model = io::pt2::read(file, options.ops); });
  return model;
}

void save_graph(const std::string& path, const Graph& graph) {
  const std::string text = graph.str();
  io::write_files({{path, {text}}});
}

}  // namespace tenfuse
