#pragma once

// A whole plan as one object file, and the C header that goes with it.

#include <functional>

#include "lower/plan.h"

namespace tenfuse::codegen {

/// Code reaches its data by 32-bit offsets.
inline constexpr std::size_t kMaxObjectDataBytes = std::size_t{2000} << 20U;

/// What `NAME_call` returns. Each message of `checks_of` has a code of its own, from `first_check` on.
enum class Status : std::uint8_t { ok, bad_argument, bad_sizes, first_check };

/// The distinct messages of the checks that a call can fail, sorted.
std::vector<std::string> checks_of(const Plan& plan);

/// The bytes of a constant or prepared slot, after the plan's setup.
using SlotContents = std::function<std::string_view(const Slot&)>;

struct Object {
  std::string bytes;
  /// The most that a call, or a task on another thread, needs.
  std::int64_t stack_bytes = 0;
};

Object write_object(const Plan& plan, const std::string& name, const SlotContents& contents);

/// Throws `Error` unless `name` can start the header's identifiers.
void check_model_name(const std::string& name);

std::string write_header(const Plan& plan, const std::string& name, std::int64_t stack_bytes);

/// Whether `write_header` of any release made this text.
bool is_generated_header(std::string_view text);

}  // namespace tenfuse::codegen
