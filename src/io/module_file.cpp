#include "io/module_file.h"

#include <libdeflate.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/interrupt.h"
#include "core/layout.h"
#include "graph/ir.h"
#include "graph/limits.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "io/stored_tensor.h"

namespace tenfuse {
namespace {

constexpr int kModuleFormat = 1;
constexpr const char* kManifest = "tenfuse.module";
constexpr const char* kChecksum = "tenfuse.crc32";
constexpr PrintOptions kWeightsByKey{.max_elements = 64};

/// Of all the others, in the order of their names.
std::uint32_t checksum_of(const NamedTensors& tensors) {
  std::uint32_t sum = 0;
  for (const auto& [name, tensor] : tensors) {
    poll_interrupt();
    if (name != kChecksum && tensor.numel() > 0) sum = libdeflate_crc32(sum, tensor.data(), tensor.span_bytes());
  }
  return sum;
}

class ModuleWriter {
 public:
  void write(const std::string& path, const Models& models) {
    nlohmann::json entries = nlohmann::json::object();
    for (const auto& [name, model] : models) entries[name] = describe(model);
    const nlohmann::json manifest{{"format", kModuleFormat}, {"entries", std::move(entries)}};
    add_text(kManifest, manifest.dump());
    const double checksum = checksum_of(tensors_);
    tensors_[kChecksum] = Tensor::of(DType::int64, {}, {checksum});
    io::write_safetensors(path, tensors_);
  }

 private:
  std::string add_text(std::string name, std::string text) {
    const io::File file = io::file_of("", std::move(text));
    tensors_[name] = {const_cast<char*>(file.bytes.data()), DType::uint8, {std::ssize(file.bytes)}, {}, file.storage};
    return name;
  }

  /// Tensors that share their memory share it in the file.
  nlohmann::json describe(const Tensor& tensor) {
    const auto span = static_cast<std::int64_t>(tensor.span_bytes() / size_of(tensor.dtype()));
    const auto [entry, is_new] =
        names_.try_emplace({tensor.data(), tensor.dtype(), span}, fmt::format("data.{}", names_.size()));
    if (is_new) tensors_[entry->second] = {tensor.data(), tensor.dtype(), {span}, {}, tensor.storage()};
    nlohmann::json description{{"data", entry->second}, {"sizes", tensor.sizes()}, {"strides", tensor.strides()}};
    if (const auto& quantization = tensor.quantization())
      description["quantization"] = {{"scale", quantization->scale}, {"zero_point", quantization->zero_point}};
    return description;
  }

  nlohmann::json describe(const NamedTensors& tensors) {
    nlohmann::json all = nlohmann::json::object();
    for (const auto& [name, tensor] : tensors) all[name] = describe(tensor);
    return all;
  }

  static nlohmann::json describe(const Structure& structure) {
    return {{"tree", structure.tree}, {"constants", structure.constants}};
  }

  nlohmann::json describe(const Model& model) {
    if (const auto missing = model.graph.unbound_keys(); !missing.empty())
      fail("the weight '{}' has no values", missing[0]);
    std::string text = model.graph.str(kWeightsByKey);
    ir::check_text_bytes(text_bytes_ += text.size(), "");
    std::map<std::string, std::int64_t> examples;
    for (const auto& [symbol, value] : model.example_sizes) examples[symbol.name()] = value.constant();
    return {{"graph", add_text(fmt::format("graph.{}", graphs_++), std::move(text))},
            {"weights", describe(model.graph.weights(kWeightsByKey))},
            {"state", describe(model.state)},
            {"state_keys", model.state_keys},
            {"example_sizes", examples},
            {"inputs", describe(model.inputs)},
            {"argument_names", model.argument_names},
            {"outputs", describe(model.outputs)},
            {"exact", model.exact},
            {"notes", model.notes},
            {"output_names", model.output_names},
            {"outputs_go_by_name", model.outputs_go_by_name}};
  }

  NamedTensors tensors_;
  std::map<std::tuple<const void*, DType, std::int64_t>, std::string> names_;
  std::size_t text_bytes_ = 0;
  int graphs_ = 0;
};

class ModuleReader {
 public:
  explicit ModuleReader(const io::File& file)
      : path_(file.path), file_bytes_(file.bytes.size()), tensors_(io::read_safetensors(file)) {}

  Models read(io::Checksum checksum) {
    if (!tensors_.contains(kManifest)) fail("not a graph: it holds only tensors");
    const io::JsonDocument manifest(data(kManifest).bytes, "the manifest");
    if (const std::int64_t format = manifest.root()["format"].integer(); format != kModuleFormat)
      fail("the module has format {}, and this tenfuse reads format {}; upgrade it", format, kModuleFormat);
    std::size_t bytes = 0;
    for (const auto& [name, tensor] : tensors_) bytes += tensor.span_bytes();
    if (bytes > file_bytes_) fail("damaged: its tensors overlap");
    if (checksum == io::Checksum::verify && stored(kChecksum).at(0) != checksum_of(tensors_))
      fail("damaged: the checksum does not match");
    const std::vector<io::Json> entries = manifest.root()["entries"].members();
    if (entries.empty() || entries.size() > io::kMaxEntryPoints)
      fail("the module has {} entry points, and may have 1 to {}", entries.size(), io::kMaxEntryPoints);
    Models models;
    for (const io::Json& entry : entries) models.emplace(entry.key(), model(entry));
    return models;
  }

 private:
  const Tensor& stored(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) fail("damaged: the module lacks '{}'", name);
    return found->second;
  }

  io::File data(const std::string& name) const {
    const Tensor& tensor = stored(name);
    return {path_, {tensor.data_as<char>(), tensor.span_bytes()}, tensor.storage()};
  }

  template <typename Element>
  static std::vector<std::decay_t<Element>> list(const io::Json& array, Element (io::Json::*read)() const) {
    std::vector<std::decay_t<Element>> elements;
    for (const io::Json& each : array.elements()) elements.push_back((each.*read)());
    return elements;
  }

  NamedTensors tensors(const io::Json& all) const {
    NamedTensors found;
    for (const io::Json& each : all.members()) {
      const std::string& name = each["data"].string();
      Tensor tensor =
          io::stored_tensor(data(name), each.key(), stored(name).dtype(), list(each["sizes"], &io::Json::integer),
                            list(each["strides"], &io::Json::integer));
      if (const auto given = each.find("quantization")) {
        const Quantization quantization{(*given)["scale"].number(), (*given)["zero_point"].integer()};
        if (!is_integer(tensor.dtype()) || !std::isfinite(quantization.scale) || quantization.scale <= 0 ||
            !std::in_range<std::int32_t>(quantization.zero_point)) {
          fail("damaged: '{}' has no valid quantization", each.key());
        }
        tensor = tensor.quantized(quantization);
      }
      found.emplace(each.key(), std::move(tensor));
    }
    return found;
  }

  static Structure structure(const io::Json& json) {
    return {json["tree"].string(), list(json["constants"], &io::Json::string)};
  }

  Model model(const io::Json& entry) {
    const std::string_view text = data(entry["graph"].string()).bytes;
    ir::check_text_bytes(text_bytes_ += text.size(), path_);
    Model model{.graph = Graph::parse(text, fmt::format("{}[{}]", path_, entry.key())),
                .state = tensors(entry["state"]),
                .inputs = structure(entry["inputs"]),
                .argument_names = list(entry["argument_names"], &io::Json::string),
                .outputs = structure(entry["outputs"]),
                .exact = entry["exact"].boolean(),
                .is_packed = true,
                .notes = entry["notes"].string()};
    if (const auto by_name = entry.find("outputs_go_by_name")) model.outputs_go_by_name = by_name->boolean();
    if (const auto names = entry.find("output_names")) model.output_names = list(*names, &io::Json::string);
    model.graph.bind_weights(tensors(entry["weights"]));
    for (const io::Json& key : entry["state_keys"].members()) model.state_keys.emplace(key.key(), key.string());
    for (const Size& symbol : ir::symbols_of(ir_of(model.graph))) {
      if (const auto value = entry["example_sizes"].find(symbol.name()))
        model.example_sizes.emplace_back(symbol, value->integer());
    }
    check_state(model);
    return model;
  }

  static void check_state(const Model& model) {
    const ir::Values& inputs = ir_of(model.graph).inputs();
    if (model.state.size() > inputs.size()) fail("damaged: the graph has fewer inputs than states");
    for (const ir::Value* input : std::span(inputs).last(model.state.size())) {
      const auto found = model.state.find(input->name());
      if (found == model.state.end() || !input->tensor() || input->tensor()->str() != found->second.type().str() ||
          !(found->second.numel() == 0 || is_dense(found->second.sizes(), found->second.strides()))) {
        fail("damaged: the state does not fit the input '{}'", input->name());
      }
    }
  }

  std::string path_;
  std::size_t file_bytes_;
  NamedTensors tensors_;
  std::size_t text_bytes_ = 0;
};

}  // namespace

bool io::may_be_module(const File& front) {
  constexpr std::size_t kLengthBytes = 8;
  return front.bytes.size() > kLengthBytes && front.bytes[kLengthBytes - 1] == '\0' && front.bytes[kLengthBytes] == '{';
}

Models io::read_module(const File& file, Checksum checksum) {
  try {
    return ModuleReader(file).read(checksum);
  } catch (const Error& error) {
    if (error.place().known()) throw;
    throw error.at({file.path});
  }
}

void save_models(const std::string& path, const Models& models) {
  if (models.empty() || models.size() > io::kMaxEntryPoints)
    fail_at({path}, "a module may have 1 to {} entry points, not {}", io::kMaxEntryPoints, models.size());
  try {
    ModuleWriter().write(path, models);
  } catch (const nlohmann::json::type_error&) {
    fail_at({path}, "a name in the module is not UTF-8");
  }
}

}  // namespace tenfuse
