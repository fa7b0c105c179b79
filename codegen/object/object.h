#pragma once

// Plans as one object file, and the C header that goes with it.

#include <map>
#include <set>

#include "lower/plan.h"

namespace tenfuse::codegen {

/// Code reaches the weights in its own object by 32-bit offsets.
inline constexpr std::size_t kMaxObjectDataBytes = std::size_t{2000} << 20U;
/// Of the workspace, the weights, the state, and each tensor within those.
inline constexpr std::int64_t kObjectAlignment = 64;

/// An entry point's plan for one level.
struct Variant {
  Plan plan;
  /// Where each constant and prepared slot of its steps lies among the weights.
  std::map<std::pair<Slot::Kind, int>, std::int64_t> weight_offsets;
};

struct EntryPoint {
  /// Empty if it is the only one, and else a part of a C identifier.
  std::string name;
  /// For each level. All have the same inputs, outputs and symbols.
  std::vector<Variant> variants;
  /// Any may be missing or empty.
  std::vector<std::string> output_names;
  /// By name, the inputs that lie in the state instead of being passed.
  std::map<std::string, std::int64_t> state_offsets;

  const Plan& plan() const { return variants.front().plan; }
};

struct StateTensor {
  std::string key;
  TensorType type;
  std::int64_t offset = 0;
  /// With its padding.
  std::int64_t bytes = 0;
  /// Of its first values among the weights, unless they are zeros.
  std::optional<std::int64_t> initial_offset;
};

/// All that the object and its header are made from.
struct ObjectSpec {
  std::string name;
  /// The best first.
  std::vector<Target> levels;
  std::vector<EntryPoint> entry_points;
  std::vector<StateTensor> state;
  /// The first bytes of the weights, which tell them from any others; and the size of the whole.
  std::string weights_header;
  std::int64_t weights_bytes = 0;
  /// The caller passes them.
  bool has_weights_file = false;

  std::int64_t state_bytes() const { return state.empty() ? 0 : state.back().offset + state.back().bytes; }
  /// What the names of an entry point's functions start with.
  std::string prefix_of(const EntryPoint& entry) const { return entry.name.empty() ? name : name + "_" + entry.name; }
};

/// An element of a call's `buffers`.
struct PassedBuffer {
  enum class Role : std::uint8_t { input, changed_input, int_input, output, found_sizes };
  Role role = Role::input;
  std::string name;
  TensorType type;
  /// Of an int input. It is among the sizes, so its element is not read, and `NAME_run` has no parameter for it.
  Size value;
};

std::vector<PassedBuffer> buffers_of(const EntryPoint& entry);

/// The symbols of the user's routines that the object calls.
std::set<std::string> routines_of(const ObjectSpec& spec);

/// What a call returns. The codes from `first_check` on are those of the checks in the plans.
enum class Status : std::uint8_t { ok, bad_argument, bad_sizes, unsupported_cpu, bad_weights, first_check };

class Statuses {
 public:
  explicit Statuses(const ObjectSpec& spec);

  struct Entry {
    /// As in "BAD_SIZES".
    std::string label;
    std::string message;
  };
  /// By code.
  const std::vector<Entry>& all() const { return all_; }
  /// `check` is a message as a plan has it.
  int code_of(const std::string& check) const { return codes_.at(check); }

 private:
  std::vector<Entry> all_;
  std::map<std::string, int> codes_;
};

struct Object {
  std::string bytes;
  /// Where the rest of the weights must be put in, after their header, if the object holds any. LLVM would copy them.
  std::optional<std::size_t> weights_position;
  /// The most that a call, or a task on another thread, needs.
  std::int64_t stack_bytes = 0;
};

/// Throws `Error` unless `name` can start the header's identifiers.
void check_model_name(const std::string& name);

/// Throws `Error` unless one object can hold code for them all.
void check_targets(const std::vector<Target>& targets);

Object write_object(const ObjectSpec& spec);
std::string write_header(const ObjectSpec& spec, std::int64_t stack_bytes);

/// Whether `write_header` of any release made this text.
bool is_generated_header(std::string_view text);

}  // namespace tenfuse::codegen
