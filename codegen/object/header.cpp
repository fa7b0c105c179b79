// The C header of an object file.

#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/object/c_text.h"
#include "codegen/object/capacity.h"
#include "codegen/object/object.h"
#include "codegen/size_names.h"
#include "codegen/size_program.h"

namespace tenfuse::codegen {
namespace {

using fmt::arg;

constexpr std::string_view kHeader = R"(/* {name}: a model compiled by tenfuse for {triple} ({cpus}).
 *
 * Link with the object file that came with this header. Threads may make calls at once, each with memory of its own
 * for all that a call writes. */
#ifndef TENFUSE_MODEL_{name}_H
#define TENFUSE_MODEL_{name}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#ifndef TENFUSE_THREADS_DEFINED
#define TENFUSE_THREADS_DEFINED
/* Your own threads, for a model to share its work among. */
typedef struct tenfuse_threads {{
  /* Calls task(closure, i) once for each i from 0 to count - 1, on any threads, and returns when all are done. */
  void (*parallel_for)(void* pool, int count, void (*task)(void* closure, int i), void* closure);
  void* pool;
  /* The most tasks that parallel_for is given at a time. */
  int size;
}} tenfuse_threads;
#endif

/* What a call returns. After a failed check, the outputs mean nothing. */
enum {name}_status {{
{codes}
}};
const char* {name}_status_message(int status);

/* Whether this CPU can run the model; and the name of the level whose code it runs, or NULL. */
int {name}_cpu_supported(void);
const char* {name}_cpu_level(void);

{macros}{weights}{state}{entry_points}{routines}
#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kWeightsPart = R"(
/* `weights` are the bytes of the file that came with this header, mapped or read, and aligned to 64. Check them once,
 * with the file's size: a call can tell another model's file, but not one that was cut short. */
{macros}size_t {name}_weights_bytes(void);
int {name}_check_weights(const void* weights, size_t bytes);
)";

constexpr std::string_view kStatePart = R"(
/* `state` is memory that you own, aligned to 64 bytes, and that the entry points share. {name}_init_state gives it its
 * first values. It holds no address, so a copy of its bytes is a fork. */
{macros}size_t {name}_state_bytes(void);
int {name}_init_state({leading}void* state);
)";

constexpr std::string_view kEntryPart = R"(
/* Runs {what}.
 * Tensors are contiguous, in row-major order, and one that is written must overlap no other.
 *
{notes} */
int {prefix}_run({parameters});

/* The same, with the inputs and then the outputs in one array, and the sizes in another. */
int {prefix}_call({call_parameters});

/* The scratch memory that a call needs, and that for one of its buffers; or 0 for sizes that are not valid.
{sizes} */
size_t {prefix}_workspace_bytes(const int64_t* sizes);
size_t {prefix}_buffer_bytes(const int64_t* sizes, int buffer);

{macros})";

std::string c_type_of(DType dtype) {
  if (dtype == DType::boolean) return "uint8_t";
  if (is_narrow_float(dtype)) return "uint16_t";
  if (is_float(dtype)) return dtype == DType::float32 ? "float" : "double";
  return fmt::format("{}_t", name_of(dtype));
}

/// On one line if that is short, and else one item to a line.
std::string listed(const std::vector<std::string>& items, std::size_t indent) {
  constexpr std::size_t kLineLength = 116;
  std::size_t length = indent;
  for (const std::string& item : items) length += item.size() + 2;
  return fmt::to_string(fmt::join(items, length <= kLineLength ? ", " : ",\n" + std::string(indent, ' ')));
}

/// `Size::kUnbounded` where there is no bound.
std::int64_t largest_workspace_of(const EntryPoint& entry) {
  std::int64_t most = 0;
  for (const Variant& variant : entry.variants) most = std::max(most, interval_of(variant.plan.workspace_bytes).high);
  return most;
}

/// Users' names may run together, as in "a_b" "c" and "a" "b_c", so a later macro of the same name gets a number.
class Macros {
 public:
  void reserve(const std::string& name) { taken_.insert(upper_case(name)); }

  /// Nothing for a value that is unbounded.
  std::string define(const std::string& name, std::int64_t value, std::string_view note = "") {
    if (value == Size::kUnbounded || value == -Size::kUnbounded) return "";
    std::string own = upper_case(name);
    for (int copy = 2; !taken_.insert(own).second; ++copy) own = fmt::format("{}_{}", upper_case(name), copy);
    return fmt::format("#define {} {}{}\n", own, value < 0 ? fmt::format("({})", value) : fmt::to_string(value),
                       note.empty() ? "" : fmt::format(" /* {} */", comment_text(note)));
  }

 private:
  std::set<std::string> taken_;
};

class EntryDeclarations {
 public:
  EntryDeclarations(const ObjectSpec& spec, const EntryPoint& entry, Macros& macros)
      : spec_(spec), entry_(entry), plan_(entry.plan()), prefix_(spec.prefix_of(entry)), macros_(macros) {}

  std::string write() {
    if (spec_.has_weights_file) add_fixed("const void*", "weights", "the weights file's bytes");
    if (!spec_.state.empty()) add_fixed("void*", "state", "from " + spec_.name + "_init_state");
    std::vector<std::string> call_parameters = parameters_;
    add_workspace_macros();
    name_sizes();
    for (const PassedBuffer& buffer : buffers_of(entry_)) add_buffer(buffer);
    for (const std::string& size : size_names_) {
      const bool is_capacity = has_capacity(plan_) && &size == &size_names_.back();
      add_parameter("int64_t", size, is_capacity ? "the most that a size from the data may be" : "a size");
    }
    add_parameter("void*", "workspace", prefix_ + "_workspace_bytes of scratch memory, aligned to 64 bytes");
    add_parameter("const tenfuse_threads*", "threads", "NULL for this thread alone");
    call_parameters.insert(call_parameters.end(), {"void* const* buffers", "const int64_t* sizes", "void* workspace",
                                                   "const tenfuse_threads* threads"});
    const std::size_t indent = prefix_.size() + std::string_view("int _run(").size();
    return fmt::format(fmt::runtime(kEntryPart), arg("prefix", prefix_), arg("notes", parameter_notes()),
                       arg("what", entry_.name.empty() ? "the model" : "the entry point " + entry_.name),
                       arg("parameters", listed(parameters_, indent)), arg("sizes", sizes_note()),
                       arg("call_parameters", listed(call_parameters, indent + 1)), arg("macros", definitions_));
  }

 private:
  void add_parameter(const std::string& type, const std::string& identifier, std::string note) {
    parameters_.push_back(type + " " + identifier);
    notes_.emplace_back(identifier, std::move(note));
  }

  void add_fixed(const std::string& type, const char* name, std::string note) {
    add_parameter(type, identifiers_.add(name), std::move(note));
  }

  void define(const std::string& suffix, std::int64_t value) {
    definitions_ += macros_.define(prefix_ + "_" + suffix, value);
  }

  void add_workspace_macros() {
    const auto is_fixed = [](const Variant& variant) { return variant.plan.workspace_bytes.is_constant(); };
    if (std::ranges::all_of(entry_.variants, is_fixed)) define("workspace_bytes", largest_workspace_of(entry_));
    if (!entry_.name.empty()) define("max_workspace_bytes", largest_workspace_of(entry_));
  }

  void name_sizes() {
    const SizeNames names(plan_);
    for (const Size& symbol : plan_.symbols) {
      const std::string& name = size_names_.emplace_back(identifiers_.add(names.in(symbol.name())));
      renamed_.emplace_back(symbol, Size::symbol(name, symbol.begin(), symbol.end()));
      define(name + "_min", interval_of(symbol).low);
      define(name + "_max", interval_of(symbol).high);
    }
  }

  void add_buffer(const PassedBuffer& buffer) {
    using Role = PassedBuffer::Role;
    if (buffer.role == Role::found_sizes)
      return add_fixed("int64_t*", "found_sizes", "result: the values of " + to_string(plan_.found_symbols));
    if (buffer.role == Role::int_input) {
      const std::string value = substitute(buffer.value, renamed_).str();
      if (value != buffer.name) notes_.emplace_back(comment_text(buffer.name), "the int input " + value);
      return;
    }
    const std::string identifier = identifiers_.add(buffer.name, buffer.role == Role::output ? "output" : "input");
    TensorType type = buffer.type;
    const Size elements = product(type.sizes);
    Sizes room = room_for(plan_, type.sizes);
    define(identifier + (elements.is_constant() ? "_elements" : "_max_elements"), interval_of(product(room)).high);
    for (Sizes* sizes : {&type.sizes, &room}) {
      for (Size& size : *sizes) size = substitute(size, renamed_);
    }
    const char* role = buffer.role == Role::output  ? "result"
                       : buffer.role == Role::input ? "input"
                                                    : "input that the call changes";
    std::string note = fmt::format("{}: {}", role, type.str());
    if (room != type.sizes) note += ", in room for " + to_string(room);
    if (type.dtype == DType::boolean) note += ", as bytes of 0 or 1";
    if (is_narrow_float(type.dtype)) note += ", as its bits";
    if (const auto& q = type.quantization)
      note += fmt::format(", with scale {} and zero point {}", q->scale, q->zero_point);
    add_parameter((buffer.role == Role::input ? "const " : "") + c_type_of(type.dtype) + "*", identifier, note);
  }

  std::string sizes_note() const {
    if (size_names_.empty()) return " * The sizes are fixed, so pass NULL.";
    std::string note = fmt::format(" * The sizes are {{{}}}.", fmt::join(size_names_, ", "));
    std::set<std::string> conditions;
    for (const Guard& guard : guards_of(plan_)) conditions.insert(substitute(guard.non_negative, renamed_).str());
    if (!conditions.empty()) note += " They are valid where";
    for (const std::string& condition : conditions) note += fmt::format("\n *   {} >= 0", comment_text(condition));
    return note;
  }

  std::string parameter_notes() const {
    std::size_t width = 0;
    for (const auto& [name, note] : notes_) width = std::max(width, name.size());
    std::string text;
    for (const auto& [name, note] : notes_) text += fmt::format(" *   {:{}}  {}\n", name, width, comment_text(note));
    return text;
  }

  const ObjectSpec& spec_;
  const EntryPoint& entry_;
  const Plan& plan_;
  std::string prefix_;
  Macros& macros_;
  Identifiers identifiers_{{"workspace", "threads", "tenfuse_threads"}};
  std::vector<std::string> size_names_;
  Substitution renamed_;
  std::vector<std::string> parameters_;
  std::vector<std::pair<std::string, std::string>> notes_;
  std::string definitions_;
};

std::string state_part(const ObjectSpec& spec, Macros& macros) {
  if (spec.state.empty()) return "";
  std::string definitions = macros.define(spec.name + "_state_bytes", spec.state_bytes());
  Identifiers identifiers({});
  for (const StateTensor& tensor : spec.state) {
    const std::string name = fmt::format("{}_{}_offset", spec.name, identifiers.add(tensor.key, "state"));
    definitions += macros.define(name, tensor.offset, tensor.type.str());
  }
  return fmt::format(fmt::runtime(kStatePart), arg("name", spec.name), arg("macros", definitions),
                     arg("leading", spec.has_weights_file ? "const void* weights, " : ""));
}

}  // namespace

bool is_generated_header(std::string_view text) {
  return text.find("#define TENFUSE_THREADS_DEFINED") != std::string_view::npos;
}

std::string write_header(const ObjectSpec& spec, std::int64_t stack_bytes) {
  const std::string& name = spec.name;
  Macros macros;
  std::vector<std::string> codes;
  const Statuses statuses(spec);
  for (const auto& [label, message] : statuses.all()) {
    macros.reserve(name + "_" + label);
    codes.push_back(fmt::format("  {}_{} = {} /* {} */", upper_case(name), label, codes.size(), comment_text(message)));
  }
  std::int64_t workspace = 0;
  for (const EntryPoint& entry : spec.entry_points) workspace = std::max(workspace, largest_workspace_of(entry));
  std::string limits = macros.define(name + "_stack_bytes", stack_bytes, "for each thread of a call");
  limits += macros.define(name + "_max_workspace_bytes", workspace, "enough for any call");

  std::string weights;
  if (spec.has_weights_file) {
    weights = fmt::format(fmt::runtime(kWeightsPart), arg("name", name),
                          arg("macros", macros.define(name + "_weights_bytes", spec.weights_bytes)));
  }
  const std::string state = state_part(spec, macros);
  std::string entry_points;
  for (const EntryPoint& entry : spec.entry_points) entry_points += EntryDeclarations(spec, entry, macros).write();
  std::string routines;
  for (const std::string& symbol : routines_of(spec))
    routines += fmt::format("\n/* Yours to define. */\nvoid {}(void* const* buffers, const int64_t* sizes);\n", symbol);
  std::vector<std::string> cpus;
  for (const Target& level : spec.levels) cpus.push_back(level.cpu);
  return fmt::format(fmt::runtime(kHeader), arg("name", name), arg("triple", comment_text(spec.levels[0].triple)),
                     arg("cpus", fmt::join(cpus, ", ")), arg("codes", fmt::join(codes, ",\n")), arg("macros", limits),
                     arg("weights", weights), arg("state", state), arg("entry_points", entry_points),
                     arg("routines", routines));
}

}  // namespace tenfuse::codegen
