#pragma once

#include "lower/schedule/arguments.h"

namespace tenfuse {

/// Tells the stores to large results that the kernel does not read how much it moves.
void mark_streaming_stores(Kernel& kernel);

/// Fetches large arguments some way ahead of the kernel's vector loops. Call it after `mark_streaming_stores`.
void prefetch_streams(Kernel& kernel);

/// A group of rows reads its inputs in the first pass over a row, and memory would idle during the others. So the last
/// pass fetches the next row.
class NextRow {
 public:
  NextRow(const Arguments& arguments, const Group& group);

  /// Takes each member in turn, with its bound definition. Returns what to run for each of the member's elements.
  Stmt visit(const Member& member, const Definition& definition);

 private:
  struct Stream {
    Buffer buffer;
    Size start;
    Size length;
  };

  const Arguments& arguments_;
  const Group& group_;
  const Member* last_pass_ = nullptr;
  std::vector<Stream> streams_;
};

}  // namespace tenfuse
