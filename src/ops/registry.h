#pragma once

// The entries of the op table.

#include <deque>
#include <mutex>
#include <unordered_map>

#include "ops/call.h"
#include "ops/schema.h"
#include "tenfuse/ops.h"

namespace tenfuse::ops {

enum class Kind : std::uint8_t {
  plain,
  elementwise,
  /// May share memory with the first operand. A quantized operand's scale carries over.
  view,
  /// Only picks among the first operand's elements, so its scale carries over too.
  selection,
  /// Reads types, numbers and lists, never elements.
  scalar,
  /// Gives None, or a 0-d buffer whose computation fails where the assertion does.
  assertion,
  /// The overload for quantized operands.
  quantized,
};

/// Gives the result, or a list of them where the schema has several.
using Meaning = std::function<Value(Call&)>;

class Entry {
 public:
  Entry(std::string text, Kind kind, Meaning meaning)
      : text_(std::move(text)), kind_(kind), meaning_(std::move(meaning)) {}

  const std::string& text() const { return text_; }
  Kind kind() const { return kind_; }
  const Meaning& meaning() const { return meaning_; }
  /// Parsed on first use, since a process needs few of them.
  const Schema& schema() const;

 private:
  std::string text_;
  Kind kind_;
  Meaning meaning_;
  mutable std::once_flag parsed_;
  mutable Schema schema_;
};

using Overloads = std::vector<const Entry*>;

class Registry {
 public:
  void add(std::string schema, Value (*meaning)(Call&)) { add(std::move(schema), Kind::plain, meaning); }
  void add(std::string schema, Kind kind, Value (*meaning)(Call&));
  /// For a meaning that captures values.
  void add_closure(std::string schema, Kind kind, Meaning meaning);
  /// Gives `name` the overloads that `existing` has so far.
  void alias(std::string_view name, std::string_view existing);

  const Overloads* find(std::string_view name) const;
  const std::deque<Entry>& entries() const { return entries_; }

 private:
  std::deque<Entry> entries_;
  std::unordered_map<std::string_view, Overloads> by_name_;
};

const Registry& built_in_ops();

/// The newest of a user's ops, and the chain of earlier ones.
struct UserOps {
  Entry entry;
  std::shared_ptr<const UserOps> earlier;

  UserOps(std::string schema, Meaning meaning, std::shared_ptr<const UserOps> earlier_ops)
      : entry(std::move(schema), Kind::plain, std::move(meaning)), earlier(std::move(earlier_ops)) {}
};

struct TableAccess {
  /// In the order in which they are tried; none for an in-place op.
  static Overloads overloads(const OpTable& table, std::string_view name);
};

/// The overload that fits best. Throws `Error` if none does.
const Entry& pick_overload(const Overloads& overloads, std::span<const Value> arguments);

/// What `entry` gives for `call`, with a quantized operand's scale carried over.
Value apply_entry(const Entry& entry, Call& call);

}  // namespace tenfuse::ops
