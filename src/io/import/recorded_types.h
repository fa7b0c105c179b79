#pragma once

// Holds a graph to what the framework recorded of it: its inputs' types, its results' types, and its assumptions.

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "core/polynomial.h"
#include "io/import/formula.h"
#include "passes/analysis/inference.h"
#include "tenfuse/import.h"

namespace tenfuse::io {

class RecordedTypes {
 public:
  using InputFinder = std::function<ir::Value*(const std::vector<std::string>& path)>;

  RecordedTypes(ir::Graph& graph, passes::Inference& inference, const ImportOptions& options)
      : graph_(graph), inference_(inference), options_(options) {}

  /// Unless the inputs are guarded, a tensor is dense, with the axes in the example's order: a later call may well not
  /// have the example's gaps and overlaps.
  ir::Type input_type(const std::string& name, const RecordedType& recorded);
  /// Whether that closed a gap of this input.
  bool was_made_dense(const std::string& name) const { return made_dense_.contains(name); }
  void note_made_dense(const std::string& name) { made_dense_.insert(name); }
  Size size(const RecordedSize& recorded);

  /// Gives `result` the recorded strides, and asserts the sizes that cannot be proved. A type that is sure to differ
  /// becomes its annotation, which compiling then reports. `is_view` says that its strides follow from its operand's.
  void hold(ir::Value* result, const RecordedType& recorded, bool is_view);
  /// For a result that could not be inferred.
  void annotate(ir::Value* result, const RecordedType& recorded);

  void assume(std::string_view condition, const std::string& wording, const InputFinder& find);
  /// What has been asserted within a block does not hold after it.
  void forget_assertions() { asserted_.clear(); }
  /// A new symbol with the range that was recorded for an int from data, if one was.
  std::optional<Size> symbol_like(const RecordedType& recorded);
  int assumption_count() const { return assumption_count_; }

  /// The value that each symbol had for the example.
  Substitution examples() const;

 private:
  struct Evaluated {
    ops::Value value;
    /// It means something for all values of the symbols.
    bool is_total = true;
    /// The inputs tell all its symbols; the others come from data.
    bool is_told = true;
  };

  const Size& symbol(const std::string& name);
  Evaluated evaluate(const Formula& formula, const InputFinder& find = nullptr);
  const Evaluated& evaluate(const std::string& text);
  ir::Value* emit(const Formula& formula, const Place& place, const InputFinder& find = nullptr);
  ir::Value* emit_op(std::string_view kind, ir::Values operands, const Place& place);
  void assert_true(ir::Value* condition, const std::string& wording, const Place& place);
  /// Returns false if the two are sure to differ.
  bool hold_size(const ir::Node& node, const Size& ours, const RecordedSize& recorded);
  std::optional<Sizes> strides_for(const TensorType& ours, const RecordedType& recorded, bool is_view);

  ir::Graph& graph_;
  passes::Inference& inference_;
  const ImportOptions& options_;
  std::map<std::string, Size> symbols_;
  std::unordered_set<Size, SizeHash> told_;
  std::map<std::string, std::int64_t> examples_;
  std::unordered_map<std::string, Evaluated> evaluated_;
  std::unordered_set<std::string> asserted_;
  std::unordered_set<std::string> made_dense_;
  int assumption_count_ = 0;
};

}  // namespace tenfuse::io
