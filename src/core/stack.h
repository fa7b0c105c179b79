#pragma once

#include <cstddef>
#include <functional>
#include <optional>

namespace tenfuse {

/// What recursion over the deepest expression or nesting that the limits allow needs, LLVM's included.
inline constexpr std::size_t kCompilerStackBytes = std::size_t{2} << 20U;

/// The bytes of stack that this thread has left. On a stack that is not the thread's own, such as a fiber's, it is
/// unknown.
std::optional<std::size_t> stack_left();

/// Runs `work` on this thread; on a stack of its own, unless `bytes` are known to be left.
void with_stack(std::size_t bytes, const std::function<void()>& work);

}  // namespace tenfuse
