#pragma once

// The inside of a Size: a constant plus a sum of atoms, each with an integer coefficient.

#include <functional>
#include <span>

#include "tenfuse/size.h"

namespace tenfuse {

/// Inclusive bounds; ±Size::kUnbounded stands for infinity.
struct Interval {
  std::int64_t low = -Size::kUnbounded;
  std::int64_t high = Size::kUnbounded;
};

/// An integer that a higher layer computes, such as an index loaded from memory.
struct OpaqueValue {
  std::uint64_t hash = 0;
  /// A Bloom filter of the symbols that the value mentions.
  std::uint64_t symbol_mask = 0;

  OpaqueValue() = default;
  OpaqueValue(const OpaqueValue&) = default;
  OpaqueValue(OpaqueValue&&) = default;
  OpaqueValue& operator=(const OpaqueValue&) = default;
  OpaqueValue& operator=(OpaqueValue&&) = default;
  virtual ~OpaqueValue() = default;

  virtual bool equals(const OpaqueValue& other) const = 0;
  virtual bool mentions(const Size& symbol) const = 0;
  virtual std::string text() const = 0;
  /// The value after a substitution, as an index within `[begin, end)`.
  virtual Size substituted(const Substitution& substitution, const Size& begin, const Size& end) const = 0;
};

struct Atom {
  enum class Kind : std::uint8_t { symbol, opaque, product, quotient, minimum, maximum };

  Kind kind = Kind::symbol;
  /// A symbol's or an opaque value's begin and end; a product's factors, each one atom; or else the two operands.
  Sizes operands;
  std::string name;
  std::shared_ptr<const OpaqueValue> value;

  std::uint64_t hash = 0;
  std::uint64_t symbol_mask = 0;
  Interval interval;
  /// More than the depth of every atom in `operands`.
  int depth = 0;
  bool has_opaque = false;
};

struct Term {
  std::int64_t coefficient = 1;
  std::shared_ptr<const Atom> atom;

  /// The atom alone, without the coefficient.
  Size unit() const;
};

std::span<const Term> terms_of(const Size& size);
std::int64_t offset_of(const Size& size);
/// The atom that `size` is, or null.
const Atom* atom_of(const Size& size);
Interval interval_of(const Size& size);
std::uint64_t symbol_mask_of(const Size& size);
/// Whether `size` depends on data.
bool has_opaque(const Size& size);

Size opaque_size(std::shared_ptr<const OpaqueValue> value, const Size& begin, const Size& end);

/// Whether the value of `size` is computed from `symbol`. The ranges of other symbols do not count.
bool mentions(const Size& size, const Size& symbol);

/// `k` where `size` is `k * symbol + rest`, and neither `k` nor `rest` mentions the symbol.
std::optional<Size> stride_of(const Size& size, const Size& symbol);

/// Rebuilds `size` with each symbol and opaque atom replaced by `leaf` of it. Atoms whose `symbol_mask` shares no bit
/// with `mask` are kept as they are, unless they hold an opaque value and `mask` is all ones.
Size map_leaves(const Size& size, const std::function<Size(const Size& leaf)>& leaf, std::uint64_t mask = ~0ULL);

/// Calls `visit` on each symbol and opaque atom, without entering them or their ranges.
void for_each_leaf(const Size& size, const std::function<void(const Size& leaf)>& visit);

/// The value of `size`, given that of each symbol and opaque atom. Throws `Error` on overflow.
std::int64_t evaluate(const Size& size, const std::function<std::int64_t(const Atom& leaf)>& leaf);

inline constexpr double kMiddlingSize = 128;

/// A typical value, for cost models: a symbol counts as near to `kMiddlingSize` as its range allows.
double estimate(const Size& size);

struct SizeHash {
  std::size_t operator()(const Size& size) const { return size.hash(); }
};

namespace detail {

struct Polynomial {
  std::vector<Term> terms;
  std::uint64_t hash = 0;
  std::uint64_t symbol_mask = 0;
};

struct SizeAccess {
  static const Polynomial* polynomial(const Size& size) { return size.terms_.get(); }
  static std::int64_t offset(const Size& size) { return size.offset_; }
  static Size with_offset(Size size, std::int64_t offset) {
    size.offset_ = offset;
    return size;
  }
  /// `terms` are in canonical order, with no zero coefficient.
  static Size make(std::vector<Term> terms, std::int64_t offset);
};

}  // namespace detail
}  // namespace tenfuse
