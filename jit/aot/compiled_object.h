#pragma once

// From plans to an object, its header and its weights. Nothing here knows of graphs.

#include "codegen/object/object.h"
#include "jit/aot/weights_image.h"
#include "tenfuse/aot.h"

namespace tenfuse::jit {

struct ObjectEntry {
  /// With contiguous inputs and outputs, and the same ones for each target.
  std::function<Plan(const Target&)> plan_for;
  /// It is not used if there is no other entry point.
  std::string name;
  std::vector<std::string> output_names;
  /// By name, the key of each input that lies in the state.
  std::map<std::string, std::string> state_keys;
};

/// Throws `Error` for what is wrong with the options, and with `path` unless it is null, before any work is spent.
void check_object_options(const ObjectOptions& object, const std::string* path = nullptr);

class CompiledObject {
 public:
  /// `state` has the first values, by key.
  CompiledObject(const std::vector<ObjectEntry>& entries, const NamedTensors& state, ObjectOptions object,
                 const CompileOptions& options);

  /// As `save_object`.
  void save(const std::string& path) const;
  ObjectFile in_memory() const;
  std::int64_t stack_bytes() const { return code_.stack_bytes; }

 private:
  std::vector<std::string_view> object_pieces() const;

  ObjectOptions options_;
  WeightsImage weights_;
  codegen::Object code_;
  std::string header_;
};

}  // namespace tenfuse::jit
