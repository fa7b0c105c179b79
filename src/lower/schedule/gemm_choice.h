#pragma once

// The schedule of a GEMM, which serves matmul and convolution. It changes no bit.

#include <optional>

#include "loops/expr_node.h"
#include "tenfuse/target.h"

namespace tenfuse {

/// `batches` products of `rows` by `depth` and `depth` by `columns`. A convolution's rows are its output pixels.
struct GemmShape {
  Size rows;
  Size columns;
  Size depth;
  Size batches = 1;
  DType dtype = DType::float32;
  /// The right operand is a weight.
  bool is_constant = false;
  /// The dtype is int8, and these are `ByteProducts`.
  bool has_bytes = false;
  bool fits_int16 = false;
  bool has_nibbles = false;
};

/// What a GEMM of bytes adds to its choice.
struct ByteChoice {
  /// The tile's instruction. `Op::dot2` needs both operands widened.
  Op op = Op::dot2;
  /// Whether a chunk is decoded on the stack first. Otherwise a tile of one row multiplies nibbles as they are.
  bool stages = true;
  /// The words along the depth that a task prepares at a time, for all its tiles.
  std::int64_t chunk_words = 1;
  /// How many tiles share the fetching of the next chunk.
  std::int64_t fetching_tiles = 1;
};

struct GemmChoice {
  enum class Packing : std::uint8_t {
    /// The right operand is read where it lies, since each element is used by one tile only.
    none,
    /// Each task copies its panel to the stack.
    panel,
    /// Another nest has packed all the panels.
    whole,
  };

  /// The register tile. Its lanes are the columns of one panel of the right operand, or of several.
  int rows = 1;
  int lanes = 1;
  int panel_width = 1;
  Packing packing = Packing::none;
  /// A task multiplies one panel by so many tiles of rows; at most, where those are symbolic.
  std::int64_t tiles_per_block = 1;
  /// The tasks that those tiles are shared among, for many threads. Few threads run them in the same order.
  std::int64_t shares = 1;
  /// The steps along the depth that one iteration takes, and the most that need no loop.
  int unrolled_steps = 1;
  int written_out_steps = 4;
  /// The vectors that the epilogue computes side by side.
  int epilogue_vectors = 4;
  /// Whether a task fetches the next panel.
  bool prefetches = false;
  /// The steps of one iteration go panel by panel, and not each across all panels.
  bool steps_by_panel = false;
  std::optional<ByteChoice> bytes;
  /// See `Launch::work`.
  Size work;
};

GemmChoice choose_gemm(const GemmShape& shape, const Target& target);

/// Where the rows are symbolic, a call with up to `kFewRows` takes this in place of `choose_gemm`'s, on the same
/// panels.
inline constexpr int kFewRows = 2;
std::optional<GemmChoice> choose_gemm_for_few_rows(const GemmShape& shape, const Target& target);

/// For a float GEMM with a weight, whose rows are one block that one thread takes.
GemmChoice choose_gemm_for_block(const GemmShape& shape, const Target& target);

/// Whether the operands should change places, since the columns are too few for a vector and the rows are not.
bool prefers_transposed(const Size& rows, const Size& columns);

/// Two FMAs start each cycle, and take four.
inline constexpr int kSumsInFlight = 8;
/// Six rows of accumulators leave a register for each vector of the right operand, and one for a broadcast.
inline constexpr int kTileRows = 6;
/// The widest tile of `kTileRows` that the target's registers hold.
int tile_lanes(const Target& target, DType dtype);
/// The height that wastes least: the last tile repeats rows, and a lower tile loads more for each FMA.
int tile_rows(const Size& rows);

}  // namespace tenfuse
