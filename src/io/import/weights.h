#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "graph/ir.h"
#include "tenfuse/io.h"

namespace tenfuse::io {

/// A program's weights, and which memory its nodes write. A weight is a constant unless it is written.
class Weights {
 public:
  explicit Weights(ir::Graph& graph) : graph_(graph) {}

  /// See `Importer::weight`. Weights that are tied give one value.
  ir::Value* add(const std::string& key, const Tensor& values, const Tensor& original);

  void note_view(const ir::Value* view, const ir::Value* of) { bases_[view] = base_of(of); }
  void note_write(const ir::Value* target) { written_.insert(base_of(target)); }
  /// A functional program does not tell which reads came after such a write.
  void note_write_back(const ir::Value* target) {
    note_write(target);
    replaced_.insert(base_of(target));
  }
  /// The value that owns the memory.
  const ir::Value* base_of(const ir::Value* value) const;
  bool is_written(const ir::Value* value) const { return written_.contains(base_of(value)); }

  /// Makes an input of each weight that is written, and adds it to the model's state. Where no module holds that, a
  /// weight that views a written one is state too, which each call brings up to date.
  void lift_written(Model& model, bool owns_state);

 private:
  struct Weight {
    std::string key;
    Tensor original;
    ir::Value* value = nullptr;
  };

  /// The weights that lie within one that is written must show its writes.
  void make_views_of(const Weight& whole, bool owns_state);
  void refuse_shared_state() const;

  ir::Graph& graph_;
  std::vector<Weight> weights_;
  /// Positions in `weights_`, by the original's first element.
  std::multimap<const void*, std::size_t> by_address_;
  std::unordered_map<const ir::Value*, const ir::Value*> bases_;
  std::unordered_set<const ir::Value*> written_;
  std::unordered_set<const ir::Value*> replaced_;
};

/// Turns constants into further inputs of `graph`, and into the state of `model`.
class StateInputs {
 public:
  StateInputs(ir::Graph& graph, Model& model);
  void lift(ir::Value* constant, const std::string& key);

 private:
  ir::Graph& graph_;
  Model& model_;
  std::unordered_set<std::string> taken_;
};

}  // namespace tenfuse::io
