#pragma once

// Several graphs that share their weights and their state, such as a language model's encoder and its step.

#include "tenfuse/compile.h"
#include "tenfuse/io.h"

namespace tenfuse {

/// Makes entry points of the models. A buffer that one of them changes becomes state in all that have its key, with the
/// value that the first has. Each large weight is packed for its matrix product and kept in that form alone, and equal
/// weights are one copy in the process. The state must be copied before it is written.
/// Of the options, it takes `quantize`, `exact`, the ops and the threads.
TENFUSE_API void link_models(Models& models, const CompileOptions& options = {});

/// The graph with its weights as they were before `link_models` packed them. What it quantized stays so.
TENFUSE_API Graph unpack_weights(Graph graph);

/// Compiled entry points, and one state. Threads may call it at once unless it has state; each then takes a `fork`.
class TENFUSE_API Module {
 public:
  /// Throws `Error` if a model cannot be compiled. `load_models` reads a saved module.
  explicit Module(Models models, const CompileOptions& options = {});
  Module(Module&&) = default;
  Module& operator=(Module&&) = default;

  std::vector<std::string> entry_points() const;
  /// Its last inputs are the state.
  const CompiledGraph& compiled(std::string_view entry) const;

  /// `inputs` are those before the state.
  std::vector<Tensor> call(std::string_view entry, std::vector<Tensor> inputs, int threads = 0);

  /// By `state_dict` key. Calls write to this very memory.
  const NamedTensors& state() const { return state_; }
  /// The same weights and code, and a copy of the state.
  Module fork() const;
  /// Restores the state that the module was made or loaded with.
  void reset();

  /// With the present state. On failure, a file that was at `path` stays as it was.
  void save(const std::string& path) const;

 private:
  struct Shared;
  Module(std::shared_ptr<const Shared> shared, const NamedTensors& state);

  std::shared_ptr<const Shared> shared_;
  NamedTensors state_;
};

}  // namespace tenfuse
