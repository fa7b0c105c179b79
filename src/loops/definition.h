#pragma once

// What a computed buffer holds. A definition fixes the result's bits, the order of a reduction included; a schedule
// only chooses how to get there.

#include "loops/combiner.h"

namespace tenfuse {

/// Partial results that a reduction in `ReductionOrder::lanes` keeps, on every machine.
inline constexpr int kReductionLanes = 32;

enum class ReductionOrder : std::uint8_t {
  /// One accumulator takes the terms in row-major order.
  sequential,
  /// For one axis. Term r goes to accumulator `r % kReductionLanes`; then the upper half of the accumulators is
  /// combined into the lower half until one is left.
  lanes,
};

struct Attention;

struct Definition {
  enum class Kind : std::uint8_t {
    /// `value`.
    pointwise,
    /// `value` combined by `reducer` over `inner_axes`, in `order`.
    reduction,
    /// `sum = fma(value, factor, sum)` over `inner_axes`, in the order of `BlockedSum`.
    contraction,
    /// `value` combined by `reducer` along `axes[scan_axis]`, up to and including each position.
    scan,
    /// A copy of `operands[0]`; then, over `inner_axes` in row-major order, `value` is written at `target`, or
    /// combined with what is there where `reducer` is defined.
    update,
    /// Filled by `function` from `operands` and `sizes`.
    external,
  };

  Kind kind = Kind::pointwise;
  /// One symbol for each of the buffer's axes.
  Sizes axes;
  /// Symbols whose ranges begin at 0. An end may depend on `axes`, on earlier inner axes and on data.
  Sizes inner_axes;
  Expr value;
  Expr factor;
  Combiner reducer;
  ReductionOrder order = ReductionOrder::sequential;
  int scan_axis = 0;
  Sizes target;
  /// No two iterations of an update have the same target.
  bool distinct_targets = false;
  std::vector<Buffer> operands;
  ExternalFunction function = nullptr;
  Sizes sizes;
  /// Set where this buffer is the result of an attention, which a schedule may then compute block by block.
  std::shared_ptr<const Attention> attention;
};

/// `softmax(score(query · key)) · value`, with zeros for a query whose scores are all -inf. The expressions are in
/// the accumulator's dtype, which is the buffer's. The buffer's axes are the batch axes, the query and the channel.
struct Attention {
  /// Symbols for the position among the keys and for the axis that queries and keys share.
  Size key_axis;
  Size depth_axis;
  /// In the batch axes, the query axis and `depth_axis`.
  Expr query;
  /// In the batch axes, `key_axis` and `depth_axis`.
  Expr key;
  /// In the batch axes, `key_axis` and the channel axis.
  Expr value;
  /// A score is `product * scale + bias`, or -inf where `causal` and the key comes after the query.
  Expr scale;
  /// Optional; in the batch axes, the query axis and `key_axis`.
  Expr bias;
  bool causal = false;
};

/// Symbols `prefix0`, `prefix1`, ... that range from 0 to each size. Axes use the prefix "i", inner axes "r".
Sizes make_axes(const Sizes& sizes, std::string_view prefix);

/// A buffer with the sizes of `definition.axes`. Its strides (contiguous where none are given) are only a preference:
/// those that eager's result would have.
Buffer define(std::string name, DType dtype, Definition definition, Sizes strides = {});

/// Every expression that the definition evaluates, data-dependent bounds and targets included.
std::vector<Expr> expressions_of(const Definition& definition);
void rewrite(Definition& definition, Rewriter& rewriter);

/// The buffers that a definition reads directly, each once.
std::vector<Buffer> producers_of(const Buffer& buffer);

/// `roots` and all that they read, producers first. Buffers for which `known` holds are left out and not entered.
std::vector<Buffer> topological_order(const std::vector<Buffer>& roots,
                                      const std::function<bool(const Buffer&)>& known = nullptr);

/// One element of a reduction in `ReductionOrder::lanes`, and then what `finish` makes of it. The loops over the lanes
/// are of this `kind`; the accumulators' names begin with `name`. `before_term`, if any, runs for each term first.
Stmt reduce_in_lanes(const Definition& definition, const std::string& name, LoopKind kind,
                     const std::function<Stmt(const Expr&)>& finish, const Stmt& before_term = nullptr);

/// The plain loops that fill a computed buffer, in the order that its definition states.
Stmt loops_of(const Buffer& buffer);

}  // namespace tenfuse
