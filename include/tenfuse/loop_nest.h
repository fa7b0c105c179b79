#pragma once

// The loops that compute some buffers, and the primitives that schedule them. docs/scheduling.md is the tutorial.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenfuse/compute.h"

namespace tenfuse {

namespace detail {
class LoopTree;
}

/// A loop, by its name, which no other loop of the nest has. It is valid until a primitive replaces that loop.
struct Loop {
  std::string name;

  bool operator==(const Loop&) const = default;
};

/// What a split does with the iterations that do not fill a block.
enum class Remainder : std::uint8_t {
  /// They get a loop of their own, so that the inner loop's extent is a constant. That tail follows the schedule of the
  /// blocks until a primitive names it. A primitive that replaces either new loop takes the tail in, and ends its name.
  tail,
  /// The last block is shorter.
  mask,
};

struct SplitLoops {
  Loop outer;
  Loop inner;
  /// Absent with a mask, and where the factor is known to divide the extent.
  std::optional<Loop> tail;
};

struct TileLoops {
  SplitLoops rows;
  SplitLoops columns;
};

struct SliceLoops {
  Loop head;
  Loop tail;
};

/// A value: a copy is cheap, and is scheduled on its own.
///
/// No primitive but `rfactor` changes a bit of any result. One that would, or that does not apply, throws `Error` with
/// the reason and leaves the nest as it was.
class TENFUSE_API LoopNest {
 public:
  /// Plain loops for `outputs` and for each computed buffer that they read, producers first. A read outside a buffer is
  /// an error: here if the sizes tell, and otherwise at the call.
  explicit LoopNest(std::vector<Buffer> outputs);

  const std::vector<Buffer>& outputs() const;
  /// C-like text.
  std::string str() const;

  /// For each store to `buffer`, in order, the loops around it from the outermost.
  std::vector<std::vector<Loop>> loops_of_stores(const Buffer& buffer) const;
  /// The first of the deepest of those: for a reduction, the loops around the store that accumulates.
  std::vector<Loop> loops_of(const Buffer& buffer) const;
  /// Every loop, in the order of the text.
  std::vector<Loop> loops() const;
  Size extent(const Loop& loop) const;
  Loop rename(const Loop& loop, const std::string& name);

  /// Leaves the whole schedule to the compiler, which inlines, fuses, tiles, vectorizes and shares among threads as it
  /// does for a graph. It goes with no other primitive.
  void auto_schedule();

  /// Blocks of `factor` iterations. The outer loop stays parallel; otherwise the new loops are serial.
  SplitLoops split(const Loop& loop, std::int64_t factor, Remainder remainder = Remainder::tail);
  /// Splits both, and orders the loops as outer row, outer column, inner row, inner column.
  TileLoops tile(const Loop& rows, const Loop& columns, std::int64_t row_factor, std::int64_t column_factor,
                 Remainder remainder = Remainder::tail);
  /// Puts loops that enclose each other into this order, from the outermost. Loops between them keep their places, and
  /// statements between them are distributed out.
  void reorder(const std::vector<Loop>& order);
  /// One loop for these, each of which is the whole body of the one before.
  Loop flatten(const std::vector<Loop>& loops);
  /// Moves the body of `second`, a later loop in the same block with the same extent, to the end of `first`'s.
  Loop fuse(const Loop& first, const Loop& second);
  /// One loop for each statement of the body.
  std::vector<Loop> distribute(const Loop& loop);
  /// The first, or the last, `count` iterations get a loop of their own. The other loop keeps the name.
  SliceLoops slice_head(const Loop& loop, const Size& count);
  SliceLoops slice_tail(const Loop& loop, const Size& count);
  /// Makes the loop count from 0.
  void normalize(const Loop& loop);

  /// The extent must have a constant bound, as a mask's has.
  void unroll(const Loop& loop);
  /// Runs all the iterations, of which there must be few, as the lanes of vectors.
  void vectorize(const Loop& loop);
  /// Splits by `lanes`, and vectorizes the inner loop and the tail. More lanes than a register has use several.
  SplitLoops vectorize(const Loop& loop, int lanes);
  /// Shares the iterations among threads. Inside a parallel loop, it must be that loop's whole body.
  void parallelize(const Loop& loop);

  /// Computes each element where it is read. The buffer's own loops must not have been split or moved.
  void compute_inline(const Buffer& buffer);
  /// Makes each iteration of `loop` compute the part of `buffer` that it reads, into the small buffer that is returned.
  /// The buffer's own loops, as for `compute_inline`, go once nothing needs them.
  Buffer compute_at(const Buffer& buffer, const Loop& loop);
  /// Gives each iteration of `loop`, one of the reduction's, a partial result in the buffer that is returned, so that
  /// the loop can be vector or parallel. **This reorders a float sum or product, and so may change its rounding.** It
  /// takes the four reducers that `Reducer` provides, whatever their identity.
  Buffer rfactor(const Buffer& buffer, const Loop& loop);
  /// Makes each iteration of `loop` copy what it reads of `buffer` into the dense buffer that is returned.
  Buffer cache_reads(const Buffer& buffer, const Loop& loop);
  /// The same for a buffer that the iteration writes: it works on the copy, and then copies it back.
  Buffer cache_writes(const Buffer& buffer, const Loop& loop);
  /// Holds the few elements of `buffer` that `loop` touches in registers while it runs, and unrolls the serial loops
  /// inside that choose among them.
  Buffer keep_in_registers(const Buffer& buffer, const Loop& loop);
  /// Replaces a temporary with one that holds only what is live, in the innermost loop whose iterations share nothing.
  Buffer shrink(const Buffer& buffer);
  /// Removes the stores that no output depends on.
  void remove_dead_stores();
  /// Removes loops of no or one iteration, and choices that the loops' ranges decide. Compiling does this too.
  void simplify();

  /// The nest's type is private to the library.
  const detail::LoopTree& nest() const { return *nest_; }

 private:
  std::shared_ptr<const detail::LoopTree> nest_;
};

}  // namespace tenfuse
