#pragma once

// What a computed buffer holds. A definition fixes the result's bits, the order of a reduction included; a schedule
// only chooses how to get there.

#include "loops/combiner.h"

namespace tenfuse {

/// Partial results that a reduction in `ReductionOrder::lanes` keeps, on every machine.
inline constexpr int kReductionLanes = 32;
/// Each float accumulator takes at most 128 terms, which bounds the rounding error.
inline constexpr std::int64_t kRowChunk = std::int64_t{128} * kReductionLanes;

enum class ReductionOrder : std::uint8_t {
  /// One accumulator takes the terms in row-major order.
  sequential,
  /// For one axis. Term r goes to accumulator `r % kReductionLanes`; then the upper half of the accumulators is
  /// combined into the lower half until one is left.
  lanes,
  /// The same for each `kRowChunk` terms. Then those results are combined in order, a float sum's in double.
  chunks,
};

/// Something that the sizes of a call must satisfy: `non_negative >= 0`.
struct Guard {
  Size non_negative;
  std::string message;
};

struct Pointwise {
  Expr value;
};

/// Inner axes are symbols whose ranges begin at 0. An end may depend on the axes, on earlier inner axes and on data.
struct Reduction {
  Sizes inner_axes;
  Expr term;
  Combiner reducer;
  ReductionOrder order = ReductionOrder::sequential;
};

/// Makes a contraction one of bytes, which are summed exactly in int32. Its last inner axis counts the four bytes of a
/// word. The right operand is an int32 word of signed bytes. The left is a load: of an int8 or a uint8, or of such a
/// word.
struct ByteProducts {
  /// With these, the first inner axis counts blocks, and the others alone are summed in int32. Then, block by block
  /// from zero, `sum = fma(float(block), left_scale * right_scale, sum)`.
  Expr left_scale;
  Expr right_scale;
  /// Optional, for each block. The right operand's bytes and this int32 are then from 0 to 15, and it is taken off
  /// each.
  Expr zero_point;
  /// A promise that lets targets sum in 16 bits. The left operand is signed. In a block, the products of the words'
  /// first two bytes have magnitudes that add up to less than 2^15, and so have those of the last two. And no such two
  /// bytes of the right operand add up to more than 128 in magnitude.
  bool fits_int16 = false;

  bool has_scales() const { return right_scale.defined(); }
};

enum class Summation : std::uint8_t {
  /// `sum = fma(left, right, sum)`, in the order of `BlockedSum`.
  blocked,
  /// The same step, in row-major order.
  fused,
  /// `sum = sum + left * right`, in row-major order.
  plain,
};

/// The sum of `left * right` over `inner_axes`, from zero.
struct Contraction {
  Sizes inner_axes;
  Expr left;
  Expr right;
  std::optional<ByteProducts> bytes;
  Summation summation = Summation::blocked;

  Expr step(const Expr& a, const Expr& b, const Expr& sum) const {
    return summation == Summation::plain ? sum + a * b : fma(a, b, sum);
  }
};

/// Accumulators start as `initial` and become `next`, all at once, for each point of `inner_axes` in row-major order.
/// In `next`, parameter k is accumulator k. The buffer holds the accumulator `result`.
struct Fold {
  Sizes inner_axes;
  std::vector<Expr> initial;
  std::vector<Expr> next;
  int result = 0;
};

/// `softmax(score(query · key)) · value`, in the order of `OnlineSoftmax`. The expressions are in the buffer's dtype.
/// Its axes are the batch axes, the query and the channel.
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
  /// Optional, in the same axes; but one value holds for a block of keys and `kCausalStep` queries. Where it is false,
  /// they are passed over.
  Expr visible;
  bool causal = false;
  /// A bias at or below this is the score, whatever the product, as after `masked_fill`.
  std::optional<double> fill;
  /// What a query gets whose scores are all -inf: zeros as in PyTorch's own attention, or NaN as from a softmax.
  bool gives_zeros = true;
};

/// The terms along `axis`, combined up to and including each position.
struct Scan {
  int axis = 0;
  Expr term;
  Combiner reducer;
};

/// A copy of `base`; then, over `inner_axes` in row-major order, `value` is written at `target`, or combined with what
/// is there where `reducer` is defined.
struct Update {
  Buffer base;
  Sizes inner_axes;
  Sizes target;
  Expr value;
  Combiner reducer;
  /// No two iterations have the same target.
  bool distinct_targets = false;
};

/// Fills the whole buffer at once.
struct Routine {
  ExternalRoutine external;
  std::vector<Buffer> operands;
  Sizes sizes;
  /// In place of that: what to run for each point of `rows`, in any order. It works on `parameters`, which stand
  /// for the result and then the operands, and mentions no other sizes than theirs and `sizes`.
  Stmt body;
  std::vector<Buffer> parameters;
  Sizes rows;
  /// Roughly the cycles for one row.
  Size row_cycles;
};

struct Definition {
  /// One symbol for each of the buffer's axes.
  Sizes axes;
  std::variant<Pointwise, Reduction, Contraction, Fold, Attention, Scan, Update, Routine> form;

  template <typename Form>
  const Form* as() const {
    return std::get_if<Form>(&form);
  }
  template <typename... Forms>
  bool is() const {
    return (std::holds_alternative<Forms>(form) || ...);
  }
};

/// Symbols `prefix0`, `prefix1`, ... that range from 0 to each size. Axes use the prefix "i", inner axes "r".
Sizes make_axes(const Sizes& sizes, std::string_view prefix);

/// A buffer with the sizes of `definition.axes`. Its strides (contiguous where none are given) are only a preference:
/// those that eager's result would have.
Buffer define(std::string name, DType dtype, Definition definition, Sizes strides = {});

/// The axes that are summed or stepped over for each element.
Sizes inner_axes_of(const Definition& definition);
/// The first expression that its innermost loop evaluates, if it has one.
Expr term_of(const Definition& definition);
/// The buffers that it takes whole, and not by loads.
std::span<const Buffer> operands_of(const Definition& definition);
void replace_operands(Definition& definition, const std::function<Buffer(const Buffer&)>& replace);
/// Every expression that the definition evaluates, data-dependent bounds and targets included.
std::vector<Expr> expressions_of(const Definition& definition);
void for_each_expr(const Definition& definition, const std::function<void(const Expr&)>& visit);
void rewrite(Definition& definition, Rewriter& rewriter);

/// The buffers that a definition reads directly, each once.
std::vector<Buffer> reads_of(const Definition& definition);

/// `roots` and all that they read, producers first. Buffers for which `known` holds are left out and not entered.
std::vector<Buffer> topological_order(const std::vector<Buffer>& roots,
                                      const std::function<bool(const Buffer&)>& known = nullptr);

/// A reduction that is not sequential, the start of its accumulators' names, and what to make of its result.
struct LaneReduction {
  Reduction reduction;
  std::string name;
  std::function<Stmt(const Expr&)> finish;
};

/// One element of each of some reductions over the same axis and in the same order, in one pass. The loops over the
/// lanes are of this `kind`. `before_term`, if any, runs for each term first.
Stmt reduce_in_lanes(const std::vector<LaneReduction>& reductions, LoopKind kind, const Stmt& before_term = nullptr);

/// One element of a fold, and then what `finish` makes of all its accumulators. `over_terms` puts the inner loops
/// around a statement. The accumulators' names begin with `name`.
Stmt fold_in_locals(const Fold& fold, const std::string& name,
                    const std::function<Stmt(const Sizes&, Stmt)>& over_terms,
                    const std::function<Stmt(const std::vector<Expr>&)>& finish);

/// The loop along a scan's axis, with `store` for each result.
Stmt scan_along(const Definition& definition, const Buffer& running, const std::function<Stmt(const Expr&)>& store);

/// The loops of a routine that has a body, on the buffers that `place` gives for `result` and for its operands.
Stmt loops_of(const Routine& routine, const Buffer& result, const std::function<Access(const Access&)>& place);

/// Each symbol that the buffer's sizes or its definition mention, with repeats.
void for_each_symbol(const Buffer& buffer, const std::function<void(const Size&)>& visit);

/// The plain loops that fill a computed buffer, in the order that its definition states.
Stmt loops_of(const Buffer& buffer, const Definition& definition);
inline Stmt loops_of(const Buffer& buffer) { return loops_of(buffer, *buffer->definition); }

}  // namespace tenfuse
