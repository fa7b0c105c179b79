#pragma once

// Small questions about nodes and values, which many passes ask.

#include <algorithm>
#include <initializer_list>

#include "graph/ir.h"
#include "ops/table.h"
#include "tenfuse/passes.h"

namespace tenfuse::passes {

using ir::Node;
using ir::Value;
using ir::Values;
using Kind = ir::Type::Kind;

inline constexpr std::string_view kAsSize = "tenfuse::as_size";
inline constexpr std::string_view kDictConstruct = "prim::DictConstruct";

const OpTable& table_of(const PassOptions& options);

inline bool is_any(const Node& node, std::initializer_list<std::string_view> kinds) {
  return std::ranges::find(kinds, node.kind()) != kinds.end();
}

/// Whether the node puts its inputs into a list, a tuple or a dict.
bool constructs(const Node& node);
/// Whether the node hands on, or takes out of a container, the very objects that it was given.
bool passes_objects(const Node& node);
/// Whether the node changes a list or a dict.
bool changes_container(const Node& node);
/// Whether the node changes a tensor.
bool is_in_place(const Node& node, const OpTable& table);
/// Whether the node changes a tensor's sizes or strides and none of its elements, as `t_` does.
bool is_in_place_view(const Node& node, const OpTable& table);
/// Whether the node does nothing but compute its outputs. An op that we do not know may do anything.
bool is_pure(const Node& node, const OpTable& table);
/// Whether `container` keeps the elements that it was made with: it is fresh, and every use only reads it.
bool is_frozen(const Value* container, const OpTable& table);

/// Whether one of the node's blocks, at any depth, defines the value.
bool is_within(const Value* value, const Node& node);

/// The input at `index`, or null where it is left out or None.
Value* given(const Node& node, std::size_t index);
/// A constant int or bool, or nothing; `value` may be null.
std::optional<std::int64_t> int_of(const Value* value);
/// Of a constant list, or of one that is constructed from constants.
std::optional<Sizes> ints_of(const Value* value);
/// Whether an argument for each axis, which may be a list, one number for all or null, is `usual` throughout.
bool is_default(const Value* value, std::int64_t usual);
std::optional<bool> bool_of(const Value* value);
/// The number that a constant int, float, bool or 0-d tensor holds.
std::optional<double> number_of(const Value* value);

/// A pass's argument as a whole number.
std::optional<std::int64_t> parse_int(std::string_view text);

/// `index` counted from the front, if it lies in `[-count, count)`.
std::optional<std::size_t> wrap_index(std::optional<std::int64_t> index, std::size_t count);

bool same_sizes(const Sizes& a, const Sizes& b);
/// The same dtype and sizes, and the same strides wherever a stride matters.
bool same_layout(const TensorType& a, const TensorType& b);

}  // namespace tenfuse::passes
