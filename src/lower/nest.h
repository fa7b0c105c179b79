#pragma once

// The state that lowering's phases hand on. lower.cpp has them in order.

#include <deque>
#include <unordered_map>

#include "lower/plan.h"
#include "lower/schedule/gemm_choice.h"

namespace tenfuse {

/// A contraction as batches of a matrix product.
struct Gemm {
  /// The axis along a vector, which only the right operand mentions.
  int column_axis = 0;
  /// The axes that the right operand does not mention, and the rest.
  Sizes row_axes;
  Sizes batch_axes;
  GemmShape shape;
  GemmChoice choice;
  std::optional<GemmChoice> few_rows;
  /// Where the right operand is packed whole, it has these in place of the column.
  Size panel;
  Size lane;
  /// The symbols that choose the right operand among the parts of a weight, all of which are packed.
  Sizes selectors;
  /// The left operand's bytes have their top bit flipped, since the tile's instruction takes the other signedness.
  bool is_left_flipped = false;
  /// If not 0, the batches are a convolution's groups of so many channels, and a panel has several. `choice` is unused.
  int group_width = 0;
};

/// Why something was not done, in words for the user; or null, if it was.
using Reason = const char*;

/// A buffer that may be computed by loops of its own.
struct Nest {
  enum class Role : std::uint8_t {
    ordinary,
    /// A copy that exists to give its value a certain allocation, and that goes if its source can live there instead.
    move,
    /// The move of a final value into a changed input.
    write_back,
    /// It runs alone and is kept, for the checks in it.
    check,
  };

  Buffer buffer;
  Definition definition;
  std::optional<Gemm> gemm;
  Role role = Role::ordinary;
  /// It may not be inlined.
  bool required = false;
  /// It depends on constants alone.
  bool constant = false;
  std::vector<Origin> origins;
  Reason why_not_inlined = nullptr;

  bool is_pointwise() const { return definition.is<Pointwise>(); }
  const Expr& value() const { return std::get<Pointwise>(definition.form).value; }
};

/// A piece of memory. Several buffers may live in one, at once or in turn.
struct Allocation {
  Slot slot;
  Size bytes;
  /// The allocation that this one was merged into, or -1.
  int merged_into = -1;
};

struct Placement {
  int allocation = -1;
  Sizes strides;
  /// In elements. Not 0 for an operand that lives inside the cat or the pad that takes it.
  Size offset;
};

struct NestProgram {
  /// Producers first.
  std::deque<Nest> nests;
  std::unordered_map<Buffer, Placement, BufferHash> placements;
  std::vector<Allocation> allocations;
  std::vector<Tensor> constants;
  /// The sizes that a call passes.
  Sizes symbols;
  /// It is in a branch or a loop, which a call may pass over.
  bool is_conditional = false;

  NestProgram() = default;
  NestProgram(const NestProgram&) = delete;
  NestProgram& operator=(const NestProgram&) = delete;
  /// Consumers go first, so that a long chain is not freed by recursion.
  ~NestProgram();

  /// Gives `buffer` a new allocation. The workspace's and the prepared slots are numbered later.
  void place(const Buffer& buffer, Slot slot, Sizes strides);
  int allocation_of(const Buffer& buffer) const;
  const Sizes& strides_of(const Buffer& buffer) const { return placements.at(buffer).strides; }
  Size address_of(const Buffer& buffer, const Sizes& indices) const;
  /// Whether the buffer's values are known once the setup has run.
  bool is_constant(const Buffer& buffer) const;
  /// The iterations of these loops in terms of `symbols` alone: a ragged loop counts as a typical one.
  Size elements_of(const Sizes& vars) const;
};

/// Each distinct load node.
void for_each_load(const Nest& nest, const std::function<void(const Expr& load)>& visit);
int count_ops(const Nest& nest, Op op);
inline bool may_fail(const Nest& nest) { return count_ops(nest, Op::checked) > 0; }

/// The extents of loop variables that begin at 0.
Sizes extents_of(const Sizes& vars);
/// The estimated product of the variables' extents.
double iterations_of(const Sizes& vars);

/// Whether the variable's extent is a constant of at most `most`.
inline bool is_at_most(const Size& var, std::int64_t most) {
  return var.end().as_constant().value_or(most + 1) <= most;
}

/// `axes`, with 0 for those of extent 1.
Sizes indices_of(const Sizes& axes);

/// A pointwise nest over `vars` that holds `value`, and the load that reads it back.
std::pair<Nest, Expr> extract(const Nest& parent, const Sizes& vars, const Expr& value);

/// Takes a nest that another needs, with its strides if they are fixed.
using AddNest = std::function<void(Nest nest, const Sizes& strides)>;

/// Where `operand` converts one load, moves the conversion into a nest of its own, so that it is done once.
void convert_first(const Nest& parent, Expr& operand, const AddNest& add);

/// A nest for each stage that an output needs, in the form that its schedule wants. Places the inputs and outputs.
void gather_nests(const TensorProgram& source, const LoweringOptions& options, NestProgram& program, Plan& plan);

/// Inlines the pointwise nests that are not worth memory, and chooses a layout for the rest.
void inline_nests(NestProgram& program, bool fuse);

void hoist_strided_loads(NestProgram& program);

std::string to_string(const NestProgram& program);

}  // namespace tenfuse
