#include "io/pt2/archive.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "core/fail.h"
#include "io/pt2/codes.h"
#include "io/pt2/inner_tensors.h"
#include "io/stored_tensor.h"

namespace tenfuse::io::pt2 {
namespace {

bool mentions(const ZipArchive& zip, std::string_view part) {
  return std::ranges::any_of(zip.entries(),
                             [&](const auto& entry) { return entry.first.find(part) != std::string::npos; });
}

[[noreturn]] void fail_as_too_old() {
  fail("an older PyTorch wrote this archive and pickled its weights; save it again with PyTorch 2.9 or later");
}

[[noreturn]] void fail_for_no_graph(const ZipArchive& zip) {
  if (mentions(zip, "data/aotinductor/")) {
    fail("this is an AOTInductor package, which holds no graph; save the program with torch.export.save");
  }
  if (mentions(zip, "serialized_exported_program.json")) fail_as_too_old();
  fail("{} holds no exported graph; write one with torch.export.save(torch.export.export(model, inputs), path)",
       mentions(zip, "data.pkl") ? "this file of torch.save or torch.jit.save" : "this zip archive");
}

Shape read_shape(const Json& sizes) {
  Shape shape;
  for (const Json& size : sizes.elements()) shape.push_back(size["as_int"].integer());
  return shape;
}

}  // namespace

Archive::Archive(File file) : zip_(std::move(file)) {
  constexpr std::string_view kMarker = "archive_format";
  const auto marker =
      std::ranges::find_if(zip_.entries(), [&](const auto& entry) { return entry.first.ends_with(kMarker); });
  if (marker == zip_.entries().end()) fail_for_no_graph(zip_);
  top_folder_ = marker->first.substr(0, marker->first.size() - kMarker.size());

  const std::string model = find_model();
  program_ = read_json("models/" + model + ".json");
  const Json version = program()["schema_version"];
  if (const std::int64_t major = version["major"].integer(); major != kSchemaMajor) {
    fail("the archive has schema {}.{}, and this tenfuse reads schema {}; {}", major, version["minor"].integer(),
         kSchemaMajor, major > kSchemaMajor ? "upgrade tenfuse" : "save it again with a newer PyTorch");
  }
  if (const std::string order = top_folder_ + "byteorder";
      zip_.entries().contains(order) && zip_.read(order).bytes != "little") {
    fail("the archive is not little-endian; export the model on x86-64 or AArch64");
  }
  weights_ = read_json("data/weights/" + model + "_weights_config.json");
  constants_ = read_json("data/constants/" + model + "_constants_config.json");
}

std::string Archive::find_model() const {
  const std::string folder = top_folder_ + "models/";
  constexpr std::string_view kExtension = ".json";
  std::vector<std::string> models;
  for (const auto& [name, index] : zip_.entries()) {
    if (name.starts_with(folder) && name.ends_with(kExtension)) {
      models.push_back(name.substr(folder.size(), name.size() - folder.size() - kExtension.size()));
    }
  }
  if (models.empty()) fail_for_no_graph(zip_);
  if (models.size() == 1) return models[0];
  if (std::ranges::count(models, "model") > 0) return "model";
  fail("the archive holds several programs ({}); save one with torch.export.save", fmt::join(models, ", "));
}

std::optional<JsonDocument> Archive::read_json(const std::string& name) {
  if (!zip_.entries().contains(top_folder_ + name)) return std::nullopt;
  check_json_bytes(zip_.size_of(top_folder_ + name), name);
  return JsonDocument(zip_.read(top_folder_ + name).bytes, name);
}

Tensor Archive::weight(const std::string& key, std::span<const std::string> attributes) {
  if (!weights_ && mentions(zip_, "data/weights/model.pt")) fail_as_too_old();
  for (const auto& [index, folder] : {std::pair(&weights_, "data/weights/"), {&constants_, "data/constants/"}}) {
    const auto payload = *index ? (*index)->root()["config"].find(key) : std::nullopt;
    if (!payload) continue;
    const std::string entry = top_folder_ + folder + (*payload)["path_name"].string();
    if ((*payload)["use_pickle"].boolean()) {
      if (attributes.empty())
        fail("'{}' is a pickle, which tenfuse never loads; export the model with plain tensors", key);
      return read_inner_tensor(subclasses_.try_emplace(entry, zip_.read(entry)).first->second, attributes, key);
    }
    if (!attributes.empty()) fail("the archive is damaged: '{}' has no '{}'", key, attributes[0]);
    const Json meta = (*payload)["tensor_meta"];
    return stored_tensor(zip_.read(entry), key, dtype_of_tensor(meta, key), read_shape(meta["sizes"]),
                         read_shape(meta["strides"]), meta["storage_offset"]["as_int"].integer());
  }
  fail("the archive is damaged: it has no values for '{}'", key);
}

}  // namespace tenfuse::io::pt2
