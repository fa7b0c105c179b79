#pragma once

// Small buffers that stand for a region of another.

#include "loops/nest/bounds.h"
#include "loops/nest/nest.h"

namespace tenfuse {

/// The accesses of `stmt` to `buffer`. Throws `Error` if there is none, or if an external call makes one.
MemoryAccesses indexed_accesses_of(const Stmt& stmt, const Buffer& buffer);

class Window {
 public:
  /// For what `accesses` reach in one iteration of `loop`.
  Window(const LoopTree& nest, const MemoryAccesses& accesses, const Loop& loop, const std::string& suffix);

  const Buffer& buffer() const { return buffer_; }
  void mark_as_tile() { buffer_ = as_tile(buffer_); }
  /// Symbols from 0 that walk the region, named c0, c1 and so on.
  const Sizes& axes() const { return axes_; }
  /// The indices in the original buffer that `axes()` stand for.
  Sizes positions() const;

  /// `stmt`, working on this buffer in place of the original.
  Stmt redirect(const Stmt& stmt) const;
  /// The stores, in `axes()`, that copy an element in and out.
  Stmt load() const;
  Stmt store() const;

 private:
  Buffer original_;
  Sizes origin_;
  Buffer buffer_;
  Sizes axes_;
};

}  // namespace tenfuse
