#pragma once

// The ops that a graph may use, and how to add one's own.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tenfuse/loop_nest.h"

namespace tenfuse {

namespace ops {
class Call;
struct TableAccess;
struct UserOps;
}  // namespace ops

/// The arguments of one use of an op, by position in its schema, with the defaults filled in. Asking for another type
/// than the argument's throws `Error`.
class TENFUSE_API OpArguments {
 public:
  explicit OpArguments(const ops::Call& call) : call_(&call) {}

  bool is_none(int position) const;
  Buffer tensor(int position) const;
  std::vector<Buffer> tensors(int position) const;
  /// A `Scalar`, `float`, `int` or `bool` as a value of `dtype`. It may be known only when the graph is called.
  Expr number(int position, DType dtype) const;
  Size size(int position) const;
  Sizes sizes(int position) const;
  bool flag(int position) const;
  std::string text(int position) const;

  /// Each is proved now, refused now with `fault`, or checked at every call.
  void require_le(const Size& a, const Size& b, const std::string& fault) const;
  void require_equal(const Size& a, const Size& b, const std::string& fault) const;
  /// The same, for the sizes of a tensor argument.
  void require_sizes(int position, const Sizes& sizes) const;

 private:
  const ops::Call* call_;
};

/// Builds an op's results with the functions of compute.h, and throws `Error` for arguments that it cannot
/// take. It is also the op's type rule, so it may be called several times for one node. A read outside a buffer is an
/// error: when the graph is compiled if the sizes tell, and otherwise at the call.
using OpFunction = std::function<std::vector<Buffer>(const OpArguments&)>;

/// The same, but it gives a nest whose outputs are the results. Its arguments are contiguous buffers with no
/// definition.
using NestFunction = std::function<LoopNest(const OpArguments&)>;

/// The built-in ops and those added to this value. Copies are cheap and independent.
class TENFUSE_API OpTable {
 public:
  /// Adds a pure op, such as "my::scale(Tensor x, float by=2.) -> Tensor". It is tried before the ops of the same name
  /// that the table holds already. Throws `Error` if the schema is malformed.
  OpTable& add(const std::string& schema, OpFunction function);
  /// The same, for an op with a schedule. It runs as its own kernels, unless the schedule is `auto_schedule`: then it
  /// fuses with its neighbours, as one that `add` took does.
  OpTable& add_scheduled(const std::string& schema, NestFunction function);

  /// Whether there is an op of this name, such as "aten::add".
  bool contains(const std::string& name) const;
  /// Sorted. The in-place forms, which follow from their pure twins, are left out.
  std::vector<std::string> names() const;

 private:
  friend struct ops::TableAccess;
  std::shared_ptr<const ops::UserOps> added_;
};

}  // namespace tenfuse
