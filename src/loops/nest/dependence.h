#pragma once

// Which accesses may reach the same element. An answer errs toward "they may".

#include <optional>

#include "loops/stmt.h"

namespace tenfuse {

/// A load or a store, with the loops around it.
struct MemoryAccess {
  Buffer buffer;
  /// Absent for an external call, which may touch any element.
  std::optional<Sizes> indices;
  bool is_write = false;
  /// From the outermost, within the statement that was searched.
  Sizes loops;

  /// As in "the write of y[i + 1]".
  std::string str() const;
};

using MemoryAccesses = std::vector<MemoryAccess>;

/// Leaves out the buffers that `stmt` allocates, since nothing outside it sees them.
MemoryAccesses accesses_of(const Stmt& stmt);
MemoryAccesses accesses_of(const Stmt& stmt, const Buffer& buffer);

/// When the first access runs in a loop around both, compared with the second.
struct Direction {
  enum class Order : std::uint8_t { same, earlier, later };

  Size var;
  Order order = Order::same;
};

/// Describes an access of `first` and one of `second`, not both reads, that may reach one element. Symbols that are
/// neither in `directions` nor among an access's own loops have one value for both.
std::optional<std::string> find_dependence(const MemoryAccesses& first, const MemoryAccesses& second,
                                           const std::vector<Direction>& directions = {});

/// A dependence between two iterations of the loop over `var`, whose body makes these accesses.
std::optional<std::string> find_carried_dependence(const MemoryAccesses& body, const Size& var);

}  // namespace tenfuse
