#pragma once

#include <optional>
#include <span>

#include "io/json.h"
#include "io/zip.h"

namespace tenfuse::io::pt2 {

inline constexpr int kSchemaMajor = 8;

/// The files in what `torch.export.save` writes. Nothing in it is unpickled.
class Archive {
 public:
  /// Throws `Error` unless this holds an exported program in a schema that we know.
  explicit Archive(File file);

  Json program() const { return program_->root(); }
  /// A parameter, a buffer or a constant; or with `attributes`, a tensor inside one that is of a subclass.
  Tensor weight(const std::string& key, std::span<const std::string> attributes = {});

 private:
  std::string find_model() const;
  std::optional<JsonDocument> read_json(const std::string& name);

  ZipArchive zip_;
  /// Empty, or ends in a slash.
  std::string top_folder_;
  std::optional<JsonDocument> program_;
  std::optional<JsonDocument> weights_;
  std::optional<JsonDocument> constants_;
  /// By entry.
  std::map<std::string, ZipArchive> subclasses_;
};

}  // namespace tenfuse::io::pt2
