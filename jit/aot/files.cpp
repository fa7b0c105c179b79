// Where an object's files go, and what they may replace.

#include <filesystem>

#include "codegen/object/linker.h"
#include "core/fail.h"
#include "io/write_files.h"
#include "jit/aot/compiled_object.h"
#include "jit/process.h"

namespace tenfuse {
namespace {

std::string header_beside(const std::string& path) { return std::filesystem::path(path).replace_extension(".h"); }
bool names_a_library(const std::string& path) { return std::filesystem::path(path).extension() == ".so"; }

/// A file that the user may not expect to be written is replaced only if a compile wrote it.
void protect_foreign_file(const std::string& path, bool (*is_ours)(std::string_view), const char* fault) {
  std::error_code unknown;
  if (!std::filesystem::is_regular_file(path, unknown)) return;
  const io::File file = io::read_file(path, io::Access::read_only);
  if (!file.bytes.empty() && !is_ours(file.bytes)) throw Error({path}, fault);
}

void check_object_path(const std::string& path) {
  // A device has no place beside it.
  std::error_code unknown;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path, unknown);
  if (path.empty() || header_beside(path) == path || is_directory(status) || is_other(status)) {
    fail("cannot write the object to '{}': expected a file's name such as model.o, with model.h beside it", path);
  }
  protect_foreign_file(header_beside(path), codegen::is_generated_header,
                       "tenfuse did not write this header, and will not replace it; give the object another name");
}

void check_weights_path(const std::string& weights, const std::string& object) {
  const auto resolved = [](const std::string& path) {
    std::error_code unknown;
    const std::filesystem::path full = weakly_canonical(std::filesystem::absolute(path, unknown), unknown);
    return unknown ? std::filesystem::path(path) : full;
  };
  if (resolved(weights) == resolved(object) || resolved(weights) == resolved(header_beside(object)))
    fail_at({weights}, "the weights would replace the object or its header; give them another name");
  protect_foreign_file(
      weights, [](std::string_view bytes) { return bytes.starts_with(jit::kWeightsMagic); },
      "the compiled weights would be written here, over a file that tenfuse did not write; give them another name");
}

}  // namespace

void jit::check_object_options(const ObjectOptions& object, const std::string* path) {
  codegen::check_model_name(object.name);
  const CompileScope scope;
  codegen::check_targets(object.targets);
  if (path == nullptr) return;
  check_object_path(*path);
  if (!object.weights.empty()) check_weights_path(object.weights, *path);
  if (names_a_library(*path)) codegen::find_linker(object.targets[0], object.linker);
}

void jit::CompiledObject::save(const std::string& path) const {
  check_object_options(options_, &path);
  std::vector<io::OutputFile> files{{path, object_pieces()}, {header_beside(path), {header_}}};
  io::File library;
  if (names_a_library(path)) {
    library = codegen::link_library(codegen::find_linker(options_.targets[0], options_.linker), files[0].pieces,
                                    std::filesystem::path(path).filename());
    files[0] = {path, {library.bytes}, 0777};
  }
  const std::string weights_header = weights_.header();
  if (!options_.weights.empty()) {
    std::vector<std::string_view> pieces = weights_.pieces();
    pieces.insert(pieces.begin(), weights_header);
    files.push_back({options_.weights, std::move(pieces)});
  }
  io::write_files(files);
}

void ObjectFile::save(const std::string& path) const {
  check_object_path(path);
  io::write_files({{path, {object}}, {header_beside(path), {header}}});
}

}  // namespace tenfuse
