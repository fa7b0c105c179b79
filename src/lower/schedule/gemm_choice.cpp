// Chooses a GEMM's register tile, packing and blocking, from its shape and the target alone.
//
//   256 x 768 x 3072, a weight, AVX2    =>    tiles of 6 x 16; packed whole; blocks of 11 tiles

#include "lower/schedule/gemm_choice.h"

#include <algorithm>

#include "core/cpu_features.h"
#include "loops/dot.h"
#include "loops/panels.h"
#include "lower/cost.h"

namespace tenfuse {
namespace {

using Packing = GemmChoice::Packing;

/// Larger blocks gain nothing, and leave threads too few tasks.
constexpr std::int64_t kMostTiles = 64;
/// Loading the right operand takes as long as the products of so many rows.
constexpr int kLoadingRows = 3;

/// The lanes of so many vector registers.
int lanes_in(int registers, const Target& target, DType dtype) {
  return target.lanes() * registers / (size_of(dtype) == 8 ? 2 : 1);
}

int choose_lanes(const GemmShape& shape, int rows, const Target& target) {
  constexpr int kLowTile = 2;
  const int usual = tile_lanes(target, shape.dtype);
  int lanes = usual;
  if (shape.is_constant && rows <= kLowTile)
    lanes = std::max(lanes, lanes_in(kSumsInFlight / rows, target, shape.dtype));
  while (lanes > target.lanes() && provably_le(shape.columns, lanes / 2)) lanes /= 2;
  while (lanes > usual && provably_lt(shape.columns, lanes * 2)) lanes /= 2;
  return lanes;
}

/// A narrower tile on the same panels, where the widest would compute many columns twice. It may then be higher, to
/// repeat fewer rows or to have more sums in flight.
void fit_tile(const GemmShape& shape, const Target& target, GemmChoice& choice) {
  // Each row may need an address in a register, and a way of the cache.
  constexpr std::int64_t kMostRows = 8;
  const auto vectors_in = [&](int lanes) { return (lanes - 1) / lanes_in(1, target, shape.dtype) + 1; };
  const auto cost = [&](int rows, int lanes) {
    // A step's time in FMAs. The loads and the loop mostly run beside those.
    const double step = std::max(rows * vectors_in(lanes), kSumsInFlight) + 0.5 * (rows + vectors_in(lanes)) + 2;
    return step * estimate(ceil_div(shape.rows.as_constant().value_or(rows), rows) * ceil_div(shape.columns, lanes));
  };
  const int fewest_rows = choice.rows;
  const int most_rows = static_cast<int>(std::min(kMostRows, shape.rows.as_constant().value_or(fewest_rows)));
  for (int lanes = choice.lanes; lanes >= choice.panel_width; lanes -= choice.panel_width) {
    const int fitting = (target.vector_registers() - 1) / vectors_in(lanes) - 1;
    for (int rows = fewest_rows; rows <= std::min(fitting, most_rows); ++rows) {
      if (cost(rows, lanes) >= cost(choice.rows, choice.lanes)) continue;
      choice.rows = rows;
      choice.lanes = lanes;
    }
  }
}

Packing choose_packing(const GemmShape& shape, int lanes) {
  if (shape.is_constant) return Packing::whole;
  if (provably_le(shape.rows, kTileRows)) return Packing::none;
  // A task that packs its own panel needs many rows to pay for that, and long ones would leave the cache.
  constexpr std::int64_t kManyRows = 96;
  constexpr std::int64_t kLongRow = 256;
  if (provably_le(kManyRows, shape.rows) && provably_le(kLongRow, shape.depth)) return Packing::whole;
  const bool fits = shape.depth.is_constant() && provably_le(shape.depth * lanes * size_of(shape.dtype), kStackBytes);
  return fits ? Packing::panel : Packing::whole;
}

std::int64_t choose_tiles_per_block(const GemmShape& shape, const GemmChoice& choice, const Size& tiles,
                                    const Size& panels, std::int64_t limit = kMostTiles) {
  // The rows that a task reads for each panel should stay in the second-level cache.
  constexpr double kRowBlockBytes = 192 * 1024;
  // But each block reads the whole right operand again, and packing a panel again costs as much as a few tiles.
  constexpr std::int64_t kFewestTiles = 12;
  constexpr std::int64_t kFewestTilesToPack = 4 * kFewestTiles;
  // With several blocks that operand is in the last-level cache for all but the first, and the rows matter more.
  constexpr std::int64_t kFewestTilesOfMany = 8;
  std::int64_t least = choice.packing == Packing::panel ? kFewestTilesToPack : kFewestTiles;
  if (choice.packing == Packing::whole && provably_lt(kMostTiles, tiles)) least = kFewestTilesOfMany;
  const double fitting = kRowBlockBytes / (estimate(shape.depth) * size_of(shape.dtype) * choice.rows);
  const std::int64_t most = std::clamp(static_cast<std::int64_t>(fitting), least, limit);
  constexpr std::int64_t kManyPanels = 16;
  // A prompt of this many tiles reads each weight once.
  constexpr std::int64_t kFewestTilesOfUnknown = 24;
  if (!tiles.is_constant())
    return shape.is_constant && provably_le(kManyPanels / 2, panels) ? std::clamp(kFewestTilesOfUnknown, most, limit)
                                                                     : most;

  // Threads take equal numbers of tasks, so few panels need several blocks, equal and even in number.
  constexpr std::int64_t kFewestTasks = 8;
  constexpr std::int64_t kFewestTilesToShare = 4;
  const std::int64_t count = std::max<std::int64_t>(tiles.constant(), 1);
  std::int64_t blocks = (count + most - 1) / most;
  if (const std::int64_t few = panels.as_constant().value_or(kManyPanels);
      few < kManyPanels && count >= kFewestTilesToShare) {
    blocks = std::max(blocks, kFewestTasks / std::max<std::int64_t>(few, 1));
    blocks = std::min(blocks + (few % 2 != 0 ? blocks % 2 : 0), count);
  }
  return (count + blocks - 1) / blocks;
}

std::int64_t choose_shares(const GemmChoice& choice, const Size& tasks) {
  constexpr std::int64_t kEnoughTasks = 128;
  constexpr std::int64_t kFewestTiles = 3;
  if (choice.packing == Packing::panel || !tasks.is_constant()) return 1;
  const std::int64_t wanted = kEnoughTasks / std::max<std::int64_t>(tasks.constant(), 1);
  return std::max<std::int64_t>(std::min(wanted, choice.tiles_per_block / kFewestTiles), 1);
}

Op choose_dot(const GemmShape& shape, const Target& target) {
  if (target.instruction_set == InstructionSet::neon)
    return shape.fits_int16 && !has_dot4(target) ? Op::dot1_fourfold : Op::dot4;
  if (has_dot4(target)) return Op::dot4_unsigned;
  return shape.fits_int16 ? Op::dot2_twice : Op::dot2;
}

/// One row waits for memory, and the processor's own prefetcher gives most to several streams. Of those widths, the one
/// that shares out best.
std::int64_t choose_streams(std::int64_t panels) {
  constexpr std::int64_t kLikelyThreads = 4;
  const auto longest_share = [&](std::int64_t parts) {
    return ((panels + parts - 1) / parts + kLikelyThreads - 1) / kLikelyThreads * parts;
  };
  constexpr std::int64_t kManyPanels = 128;
  return panels >= kManyPanels ? 4 : std::ranges::min({4, 3, 2}, {}, longest_share);
}

GemmChoice choose_byte_gemm(const GemmShape& shape, const Target& target) {
  // A chunk of the right operand and the sums of a block share the first-level cache.
  constexpr std::int64_t kChunkBytes = 12 * 1024;
  constexpr std::int64_t kSumsBytes = 24 * 1024;
  // A whole block of int8. With no loop around them, LLVM keeps all of a tile's sums in registers.
  constexpr int kBlockSteps = 16;
  // Where the rows are symbolic.
  constexpr std::int64_t kLikelyTiles = 4;

  ByteChoice bytes{choose_dot(shape, target)};
  GemmChoice choice{.rows = tile_rows(shape.rows),
                    .panel_width = panel_width_for(DType::int32),
                    .packing = Packing::whole,
                    .unrolled_steps = shape.fits_int16 ? kBlockSteps : kBlockSteps / 2};
  const std::int64_t whole_panels = (shape.columns / choice.panel_width).as_constant().value_or(1);
  std::int64_t parts = tile_lanes(target, DType::int32) / choice.panel_width;
  // One row of nibbles has too much to do between its loads, and does best on one stream that it fetches itself.
  bytes.stages = !shape.has_nibbles || choice.rows > 1;
  choice.prefetches = choice.rows > 1 || !bytes.stages;
  if (choice.rows == 1)
    parts = choice.prefetches ? std::max(2 * target.lanes() / choice.panel_width, 1) : choose_streams(whole_panels);
  // On AArch64, LLVM would load the later steps' operands early, and spill.
  if (target.instruction_set == InstructionSet::neon && choice.rows > 1) choice.unrolled_steps = 2;
  // The sums and the weights of this op take two registers each.
  if (bytes.op == Op::dot1_fourfold) {
    choice.rows = std::min(choice.rows, kTileRows / 3);
    parts = 1;
  }
  choice.lanes = choice.panel_width * static_cast<int>(std::clamp<std::int64_t>(whole_panels, 1, parts));
  const Size panels = ceil_div(shape.columns, choice.lanes);
  const Size tiles = ceil_div(shape.rows, choice.rows);
  const std::int64_t step_bytes = choice.lanes * kWordBytes;
  const std::int64_t most_tiles = std::min(kSumsBytes / (choice.rows * step_bytes), kMostTiles);
  choice.tiles_per_block = choose_tiles_per_block(shape, choice, tiles, panels, most_tiles);
  bytes.chunk_words =
      choice.rows == 1 ? kBlockSteps : kChunkBytes / (bytes.op == Op::dot2 ? 2 * step_bytes : step_bytes);
  bytes.fetching_tiles = std::min(tiles.as_constant().value_or(kLikelyTiles), choice.tiles_per_block);
  choice.bytes = bytes;
  choice.work =
      work_of(shape.batches * panels * choice.lanes * shape.depth * (shape.rows + kLoadingRows), kOpCycles / 2);
  return choice;
}

}  // namespace

int tile_lanes(const Target& target, DType dtype) {
  return lanes_in(target.vector_registers() / (kTileRows + 2), target, dtype);
}

int tile_rows(const Size& rows) {
  if (!rows.is_constant()) return kTileRows;
  const std::int64_t count = std::max<std::int64_t>(rows.constant(), 1);
  if (count <= kTileRows) return static_cast<int>(count);
  // What a tile costs besides its FMAs, in rows.
  constexpr int kOverheadRows = 2;
  const auto cost = [&](int height) { return (count + height - 1) / height * (height + kOverheadRows); };
  return std::ranges::min({kTileRows, kTileRows - 1, kTileRows - 2}, {}, cost);
}

bool prefers_transposed(const Size& rows, const Size& columns) {
  return estimate(columns) < kFewestLanes && estimate(rows) >= kFewestLanes * estimate(columns);
}

GemmChoice choose_gemm(const GemmShape& shape, const Target& target) {
  if (shape.has_bytes) return choose_byte_gemm(shape, target);
  GemmChoice choice{.rows = tile_rows(shape.rows)};
  choice.lanes = choose_lanes(shape, choice.rows, target);
  choice.packing = choose_packing(shape, choice.lanes);
  choice.panel_width = choice.lanes;
  if (shape.is_constant) {
    choice.panel_width = std::min(choice.lanes, panel_width_for(shape.dtype));
    const Size whole_panels = ceil_div(shape.columns, choice.panel_width) * choice.panel_width;
    choice.lanes =
        static_cast<int>(std::clamp<std::int64_t>(whole_panels.constant(), choice.panel_width, choice.lanes));
    if (!provably_le(shape.rows, kTileRows)) fit_tile(shape, target, choice);
  }
  const Size panels = ceil_div(shape.columns, choice.lanes);
  const Size tiles = ceil_div(shape.rows, choice.rows);
  choice.tiles_per_block = choose_tiles_per_block(shape, choice, tiles, panels);
  choice.shares = choose_shares(choice, shape.batches * panels * ceil_div(tiles, choice.tiles_per_block));
  // An unpacked operand may lie along the depth, and is then transposed in blocks. Two steps share one prefetch.
  choice.unrolled_steps = choice.packing == Packing::none ? kTransposeBlock : 2;
  if (choice.packing == Packing::none && choice.rows == 1 && choice.lanes > target.lanes() &&
      provably_le(choice.lanes, shape.columns)) {
    // Rows that lie a power of two apart share a set of the cache, so a few at a time are read by whole lines.
    choice.panel_width = target.lanes();
    choice.unrolled_steps = kLineSteps;
    choice.steps_by_panel = true;
  }
  choice.prefetches = choice.packing != Packing::none && choice.tiles_per_block > 1 && panels != 1;
  choice.work = work_of(shape.batches * panels * choice.lanes * shape.depth * (shape.rows + kLoadingRows), kOpCycles);
  return choice;
}

GemmChoice choose_gemm_for_block(const GemmShape& shape, const Target& target) {
  GemmChoice choice = choose_gemm(shape, target);
  choice.tiles_per_block = ceil_div(shape.rows, choice.rows).as_constant().value_or(kMostTiles);
  choice.shares = 1;
  choice.prefetches = shape.batches * ceil_div(shape.columns, choice.lanes) != 1;
  return choice;
}

std::optional<GemmChoice> choose_gemm_for_few_rows(const GemmShape& shape, const Target& target) {
  if (shape.rows.is_constant() || !may_be_at_most(shape.rows, 1) ||
      (!shape.is_constant && !shape.has_bytes && choose_gemm(shape, target).packing == Packing::whole)) {
    return std::nullopt;
  }
  GemmShape one = shape;
  one.rows = 1;
  GemmChoice choice = choose_gemm(one, target);
  // The second row finds the panels in the cache.
  choice.tiles_per_block = kFewRows;
  return choice;
}

}  // namespace tenfuse
