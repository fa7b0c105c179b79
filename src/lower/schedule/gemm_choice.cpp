// Chooses a GEMM's register tile, packing and blocking, from its shape and the target alone.
//
//   256 x 768 x 3072, a weight, AVX2    =>    tiles of 6 x 16; packed whole; blocks of 11 tiles

#include "lower/schedule/gemm_choice.h"

#include <algorithm>

#include "loops/panels.h"
#include "lower/cost.h"

namespace tenfuse {
namespace {

using Packing = GemmChoice::Packing;

/// The lanes of so many vector registers.
int lanes_in(int registers, const Target& target, DType dtype) {
  return target.lanes() * registers / (size_of(dtype) == 8 ? 2 : 1);
}

int choose_lanes(const GemmShape& shape, int rows, const Target& target) {
  // Two FMAs start each cycle and take four, so a low tile widens until so many sums are in flight.
  constexpr int kSumsInFlight = 8;
  constexpr int kLowTile = 2;
  const int usual = tile_lanes(target, shape.dtype);
  int lanes = usual;
  if (shape.is_constant && rows <= kLowTile)
    lanes = std::max(lanes, lanes_in(kSumsInFlight / rows, target, shape.dtype));
  while (lanes > target.lanes() && provably_le(shape.columns, lanes / 2)) lanes /= 2;
  while (lanes > usual && provably_lt(shape.columns, lanes * 2)) lanes /= 2;
  return lanes;
}

Packing choose_packing(const GemmShape& shape, int lanes) {
  if (shape.is_constant) return Packing::whole;
  if (provably_le(shape.rows, kTileRows)) return Packing::none;
  const bool fits = shape.depth.is_constant() && provably_le(shape.depth * lanes * size_of(shape.dtype), kStackBytes);
  return fits ? Packing::panel : Packing::whole;
}

std::int64_t choose_tiles_per_block(const GemmShape& shape, const GemmChoice& choice, const Size& tiles,
                                    const Size& panels) {
  // The rows that a task reads for each panel should stay in the second-level cache.
  constexpr double kRowBlockBytes = 192 * 1024;
  // But each block reads the whole right operand again, and packing a panel again costs as much as a few tiles.
  constexpr std::int64_t kFewestTiles = 12;
  constexpr std::int64_t kFewestTilesToPack = 4 * kFewestTiles;
  // With several blocks that operand is in the last-level cache for all but the first, and the rows matter more.
  constexpr std::int64_t kFewestTilesOfMany = 8;
  // Larger blocks gain nothing, and leave threads too few tasks.
  constexpr std::int64_t kMostTiles = 64;
  std::int64_t least = choice.packing == Packing::panel ? kFewestTilesToPack : kFewestTiles;
  if (choice.packing == Packing::whole && provably_lt(kMostTiles, tiles)) least = kFewestTilesOfMany;
  const double fitting = kRowBlockBytes / (estimate(shape.depth) * size_of(shape.dtype) * choice.rows);
  const std::int64_t most = std::clamp(static_cast<std::int64_t>(fitting), least, kMostTiles);
  constexpr std::int64_t kManyPanels = 16;
  // A prompt of this many tiles reads each weight once.
  constexpr std::int64_t kFewestTilesOfUnknown = 24;
  if (!tiles.is_constant())
    return shape.is_constant && provably_le(kManyPanels / 2, panels) ? std::max(most, kFewestTilesOfUnknown) : most;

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
  GemmChoice choice{.rows = tile_rows(shape.rows)};
  choice.lanes = choose_lanes(shape, choice.rows, target);
  choice.packing = choose_packing(shape, choice.lanes);
  choice.panel_width = choice.lanes;
  if (shape.is_constant) {
    choice.panel_width = std::min(choice.lanes, panel_width_for(shape.dtype));
    const Size whole_panels = ceil_div(shape.columns, choice.panel_width) * choice.panel_width;
    choice.lanes =
        static_cast<int>(std::clamp<std::int64_t>(whole_panels.constant(), choice.panel_width, choice.lanes));
  }
  const Size panels = ceil_div(shape.columns, choice.lanes);
  choice.tiles_per_block = choose_tiles_per_block(shape, choice, ceil_div(shape.rows, choice.rows), panels);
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
  // Loading the right operand takes as long as the FMAs of so many rows.
  constexpr int kLoadingRows = 3;
  choice.work = work_of(shape.batches * panels * choice.lanes * shape.depth * (shape.rows + kLoadingRows), kOpCycles);
  return choice;
}

std::optional<GemmChoice> choose_gemm_for_few_rows(const GemmShape& shape, const Target& target) {
  if (shape.rows.is_constant() || !may_be_at_most(shape.rows, 1) ||
      (!shape.is_constant && choose_gemm(shape, target).packing == Packing::whole)) {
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
