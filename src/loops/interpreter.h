#pragma once

// The meaning of the loop IR, against which every back end is tested. Every kind of loop runs as a serial one.

#include <memory>

#include "loops/stmt.h"

namespace tenfuse {

enum class MathLibrary : std::uint8_t {
  /// Our own functions, which give the bits of the generated code.
  own,
  /// The C library's, as an independent reference.
  libm,
};

struct Tape;

/// A kernel made ready to run. It is immutable, and callable from many threads.
class Interpreter {
 public:
  explicit Interpreter(const Kernel& kernel, MathLibrary math = MathLibrary::own);

  /// As `KernelFunction`. An access outside its buffer's memory throws `InternalError`.
  std::int32_t operator()(void* const* buffers, const std::int64_t* symbols, std::int64_t begin,
                          std::int64_t end) const;
  /// Runs all the iterations, of a parallel loop too.
  std::int32_t operator()(void* const* buffers, const std::int64_t* symbols = nullptr) const;

  struct BadIndex {
    std::int64_t index = 0;
    std::int64_t size = 0;
  };
  /// Runs until the check with this status fails, if it is one of an index.
  std::optional<BadIndex> find_bad_index(std::int32_t status, void* const* buffers, const std::int64_t* symbols,
                                         std::int64_t begin, std::int64_t end) const;

 private:
  std::shared_ptr<const Tape> tape_;
};

}  // namespace tenfuse
