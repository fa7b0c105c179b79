#pragma once

// Graph to graph. Each pass returns whether it changed the graph; docs/passes.md shows each before and after.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenfuse/graph.h"

namespace tenfuse {

class OpTable;

/// What to round a model's large weights to. docs/numerics.md has the formats.
enum class Quantize : std::uint8_t { none, int8, int4 };

/// By the names that the command and Python take.
inline const std::vector<std::pair<std::string, Quantize>> kQuantizeFormats = {{"int8", Quantize::int8},
                                                                               {"int4", Quantize::int4}};

/// A weight that `quantize` has rounded.
struct QuantizedWeight {
  /// Its key; or those of the matrices that it was computed from, joined by "+".
  std::string name;
  std::string format;
  Shape sizes;
};

TENFUSE_API std::vector<QuantizedWeight> quantized_weights_of(const Graph& graph);

struct PassOptions {
  /// Null for the built-in ops.
  const OpTable* ops = nullptr;
  /// Inputs by name and weights by key. The standard pipeline takes from them only what the graph leaves open.
  NamedTensors examples;
  /// Leaves out the rules that round differently.
  bool exact = false;
  /// Called after each pass that changed the graph.
  std::function<void(std::string_view pass, const Graph& graph)> after_pass;
};

/// The standard pipeline, which compiling runs. Throws `Error` if the graph cannot be compiled.
TENFUSE_API bool optimize(Graph& graph, const PassOptions& options = {});

/// The same, with `passes::quantize` in it.
TENFUSE_API bool optimize(Graph& graph, const PassOptions& options, Quantize format);

/// Runs passes by name, as in "peephole,trim=2".
TENFUSE_API bool run_passes(Graph& graph, std::string_view passes, const PassOptions& options = {});

struct PassInfo {
  std::string_view name;
  /// What follows the name, such as "=K" or "[=no-shapes]"; empty if nothing does.
  std::string_view argument;
  std::string_view help;
};

TENFUSE_API std::vector<PassInfo> list_passes();

namespace passes {

/// One entry for each input; an input without an example keeps its type.
TENFUSE_API bool annotate_input_shapes(Graph& graph, const std::vector<std::optional<Tensor>>& examples);
/// By name, where "x" also serves for `%x.1`. Binds weights too.
TENFUSE_API bool annotate_input_shapes(Graph& graph, const NamedTensors& examples);
TENFUSE_API bool remove_unused_self(Graph& graph);
TENFUSE_API bool fixup_types(Graph& graph, const PassOptions& options = {});
/// Makes in-place ops and writes through views pure, and ends the graph with a `copy_` to each input that changed.
TENFUSE_API bool functionalize(Graph& graph, const PassOptions& options = {});
/// Changes nothing, and throws an `Error` that gives every reason.
TENFUSE_API bool check_compilable(Graph& graph, const PassOptions& options = {});
/// The same question, answered yes or no.
TENFUSE_API bool is_compilable(Graph graph, const PassOptions& options = {});

/// Each of `dimensions` is a size ("8"), or an input and an axis ("x.0"). Returns one new symbol for each.
TENFUSE_API Sizes symbolize_shapes(Graph& graph, const std::vector<std::string>& dimensions,
                                   const PassOptions& options = {});

TENFUSE_API bool remove_output(Graph& graph, int index, const PassOptions& options = {});
TENFUSE_API bool list_output_to_tuple(Graph& graph);
TENFUSE_API bool trim(Graph& graph, int steps, const PassOptions& options = {});
TENFUSE_API bool dequantize_outputs(Graph& graph, const PassOptions& options = {});

TENFUSE_API bool move_cat_after_use(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool prune_empty(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool remove_no_ops(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool split_to_slices(Graph& graph, const PassOptions& options = {});

enum class Shapes : std::uint8_t { trust, ignore };
TENFUSE_API bool peephole(Graph& graph, const PassOptions& options = {}, Shapes shapes = Shapes::trust);
TENFUSE_API bool fuse_addmm(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool fuse_attention(Graph& graph, const PassOptions& options = {});

TENFUSE_API bool dce(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool cse(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool merge_linears(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool fold_constants(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool fold_batch_norm(Graph& graph, const PassOptions& options = {});
TENFUSE_API bool fuse_dequantize(Graph& graph, const PassOptions& options = {});
/// Gives the 3x3 convolutions where that pays Winograd's algorithm.
TENFUSE_API bool winograd(Graph& graph, const PassOptions& options = {});
/// Rounds the constant weights of the layers where that pays.
TENFUSE_API bool quantize(Graph& graph, Quantize format, const PassOptions& options = {});

}  // namespace passes
}  // namespace tenfuse
