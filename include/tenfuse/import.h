#pragma once

// The one way in for a program that a framework captured: an archive, a live export, or a graph of `torch.compile`. A
// reader translates its format into these calls, and every decision on meaning is made behind them.

#include <span>

#include "tenfuse/io.h"

namespace tenfuse {

/// A size or a stride as the framework recorded it.
struct RecordedSize {
  /// Its value for the example.
  std::int64_t example = 0;
  /// Empty for a constant; else a formula in the symbols, as SymPy's `srepr` writes it.
  std::string formula;
};

struct RecordedType {
  enum class Kind : std::uint8_t {
    unknown,
    tensor,
    /// A tensor of complex numbers, whose parts have the `dtype`.
    complex_tensor,
    /// A tensor of a dtype or a layout that tenfuse lacks.
    other_tensor,
    integer,
    floating,
    boolean,
  };

  Kind kind = Kind::unknown;
  DType dtype = DType::float32;
  /// A tensor's sizes, or the one value of an int.
  std::vector<RecordedSize> sizes;
  std::vector<RecordedSize> strides;
};

/// Inclusive.
struct SymbolRange {
  std::int64_t least = 0;
  std::int64_t most = Size::kUnbounded;
};

/// The key of two int64s: a seed, and how many random ops have run with it.
inline constexpr std::string_view kRandomState = "tenfuse.random";

struct ImportOptions {
  /// Null for the built-in ops.
  const OpTable* ops = nullptr;
  /// The caller checks all that was assumed of the inputs, their strides included, as Dynamo does.
  bool guarded = false;
  std::function<SymbolRange(const std::string& symbol)> range_of;
  /// PyTorch's default dtype at the capture, where that is known.
  std::optional<DType> default_float;
  /// What the state `kRandomState` starts from, if the program draws random numbers. Only an unguarded one may.
  std::int64_t seed = 0;
  /// For messages that have no better place.
  std::string file;
};

/// Builds a graph that trusts nothing: each result is held to its recorded dtype, sizes and strides, and what cannot be
/// proved is checked at each call. An op that refuses its arguments is reported when the graph is compiled.
class TENFUSE_API Importer {
 public:
  using Value = GraphBuilder::Value;
  using Values = std::vector<Value>;
  /// Adds the nodes of a graph within the graph, for these operands, and returns its results.
  using Subgraph = std::function<Values(const Values& operands)>;
  /// The input that `L['batch'].ids` stands for, by the path {"batch", "ids"}.
  using InputFinder = std::function<Value(const std::vector<std::string>& path)>;

  struct Argument {
    Value value = std::nullopt;
    /// The parameter's name, or empty.
    std::string name;
    bool by_keyword = false;
    /// Set in place of `value`.
    Subgraph subgraph;
  };

  struct Result {
    std::string name;
    RecordedType type;
  };

  struct Node {
    /// As Python spells it: "torch.ops.aten.add.Tensor", "_operator.add".
    std::string target;
    Place place;
    std::vector<Argument> arguments;
    std::vector<Result> results;
    /// The op gives one list, whose elements are `results`.
    bool returns_list = false;
  };

  explicit Importer(ImportOptions options);
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;
  ~Importer();

  /// The op for a target: "aten::add" for both of those above. What is unknown keeps its name.
  static std::string kind_of(std::string_view target);
  /// Whether `add` can take such a node, as far as its target tells.
  bool knows(std::string_view target) const;
  /// The innermost frame of a Python stack trace that is in neither PyTorch nor tenfuse.
  static Place place_of(std::string_view stack_trace);

  Value input(const std::string& name, const RecordedType& type);
  /// A constant; or, if the program writes to it, a further input. `original` is where `values` lie in the model, and
  /// tells which weights are tied. It is not read.
  Value weight(const std::string& key, const Tensor& values, const Tensor& original);
  Value list(const Values& elements);
  /// Throws `Error` for a formula that is not a plain size for all values of its symbols.
  Size size(const RecordedSize& recorded);

  Values add(const Node& node);

  /// Makes each call check a condition on sizes, in Python's syntax or as `srepr` writes it. `wording` is for the user.
  /// Throws `Error` if it cannot be read.
  void assume(std::string_view condition, const std::string& wording, const InputFinder& find = nullptr);
  /// Makes each call give the inputs with the example's strides. Throws `Error` if those have gaps.
  void assume_strides();
  /// The same for the inputs that the program writes to, where the capture may have taken a copy for a view.
  void assume_strides_of_written_inputs();
  /// The conditions on sizes so far that could not be proved, and that calls check.
  int assumption_count() const;

  /// The input or weight `target` holds `value` after the call. Every other use means its old value.
  void write_back(const Value& target, const Value& value);

  /// The model lacks its structures, and its state shares the weights' memory. Throws one `Error` for all the ops that
  /// the table lacks.
  Model finish(const Values& outputs);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tenfuse
