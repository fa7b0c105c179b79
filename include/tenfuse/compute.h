#pragma once

// Tensor expressions: buffers defined by the value of each element.

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tenfuse/expr.h"

namespace tenfuse {

/// How the terms of a reduction are combined.
struct TENFUSE_API Reducer {
  /// The result for no terms. Its dtype is the accumulator's.
  Expr identity;
  std::function<Expr(const Expr& accumulator, const Expr& term)> combine;

  static Reducer sum(DType dtype);
  static Reducer product(DType dtype);
  /// These two give NaN where a term is NaN.
  static Reducer maximum(DType dtype);
  static Reducer minimum(DType dtype);
};

/// A buffer whose element at `i` is `element(i)`. Its axes are named i0, i1 and so on.
TENFUSE_API Buffer compute(std::string name, Sizes sizes, const std::function<Expr(const Sizes& i)>& element);

/// A buffer whose element at `i` combines `term(i, r)` for each `r` below `extents`, in row-major order. The
/// reduction's axes are named r0, r1 and so on.
TENFUSE_API Buffer reduce(std::string name, Sizes sizes, const Sizes& extents, Reducer reducer,
                          const std::function<Expr(const Sizes& i, const Sizes& r)>& term);

/// As `reduce` over one axis, in the order of the built-in reductions: 32 partial results take the terms in turn, and
/// are then combined in pairs. So vectors can run along the axis. It takes the four reducers that `Reducer` provides.
TENFUSE_API Buffer reduce_in_lanes(std::string name, Sizes sizes, const Size& extent, const Reducer& reducer,
                                   const std::function<Expr(const Sizes& i, const Size& r)>& term);

/// The sum of the products of `factors(i, r)`, with the bits of the built-in matmul. As there, half and bfloat16 are
/// summed in float32 and short integers in int32, and the buffer has that dtype.
TENFUSE_API Buffer contract(std::string name, Sizes sizes, const Sizes& extents,
                            const std::function<std::pair<Expr, Expr>(const Sizes& i, const Sizes& r)>& factors);

/// The next value of each result of a fold, from those so far.
using FoldStep = std::function<std::vector<Expr>(const Sizes& i, const Sizes& r, const std::vector<Expr>& so_far)>;

/// A reduction with one result for each name, such as a maximum and its place. They start as `initial`, and take a
/// `step` for each `r` below `extents`, in row-major order.
TENFUSE_API std::vector<Buffer> fold(const std::vector<std::string>& names, const Sizes& sizes, const Sizes& extents,
                                     std::vector<Expr> initial, const FoldStep& step);

/// A buffer whose element at `i` combines the terms along `axis`, up to and including `term(i)`.
TENFUSE_API Buffer scan(std::string name, Sizes sizes, int axis, Reducer reducer,
                        const std::function<Expr(const Sizes& i)>& term);

/// A copy of `base` in which, for each `r` below `extents` in row-major order, `value(r)` is written at `target(r)`. A
/// reducer combines it with what is there. Reads of `base` see none of the writes.
TENFUSE_API Buffer update(std::string name, const Buffer& base, const Sizes& extents,
                          const std::function<Sizes(const Sizes& r)>& target,
                          const std::function<Expr(const Sizes& r)>& value,
                          const std::optional<Reducer>& reducer = std::nullopt);

/// A routine of the user's own. It gets the result's memory and then each operand's, and the values of `sizes`.
using ExternalFunction = void (*)(void* const* buffers, const std::int64_t* sizes);

/// Such a routine by its address, which a call in this process needs; by its C symbol, which an object file needs; or
/// by both.
struct ExternalRoutine {
  ExternalFunction address = nullptr;
  std::string symbol;

  bool operator==(const ExternalRoutine&) const = default;
};

/// `result`, a buffer with no definition, as the routine fills it from `operands`, each in its own strides.
TENFUSE_API Buffer external_call(const Buffer& result, ExternalRoutine routine, std::vector<Buffer> operands,
                                 Sizes sizes = {});
TENFUSE_API Buffer external_call(const Buffer& result, ExternalFunction function, std::vector<Buffer> operands,
                                 Sizes sizes = {});

}  // namespace tenfuse
