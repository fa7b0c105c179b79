// The C header of an object file.

#include <algorithm>

#include "codegen/c_text.h"
#include "codegen/capacity.h"
#include "codegen/object.h"
#include "codegen/size_program.h"
#include "core/fail.h"

namespace tenfuse::codegen {
namespace {

constexpr std::string_view kHeader = R"(/* {name}: a model compiled by tenfuse for {triple} ({cpu}).
 *
 * Link with the object file that came with this header; it needs nothing else. Calls keep no state, so threads may
 * make them at once, each with a workspace of its own. */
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

/* The stack that a call needs, on each of its threads. */
#define {NAME}_STACK_BYTES {stack}
{constants}
/* What a call returns. After a failed check, the outputs mean nothing. */
enum {name}_status {{
{codes}
}};

static inline const char* {name}_status_message(int status) {{
  switch (status) {{
{messages}    default: return "unknown status";
  }}
}}

/* Whether this CPU can run the functions below. */
int {name}_cpu_supported(void);

/* The scratch memory that a call needs, or 0 for sizes that are not valid.
{sizes} */
size_t {name}_workspace_bytes(const int64_t* sizes);

/* As {name}_run, with the inputs and then the outputs in one array, and the sizes in another. */
int {name}_call(void* const* buffers, const int64_t* sizes, void* workspace, const tenfuse_threads* threads);

/* Runs the model. Tensors are contiguous, in row-major order, and one that is written must overlap no other.
 *
{parameter_notes} */
static inline int {name}_run({parameters}) {{
  void* const buffers[] = {{{buffers}}};
{size_array}  return {name}_call(buffers, {size_argument}, workspace, threads);
}}

#ifdef __cplusplus
}}
#endif

#endif
)";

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
  const std::string separator = length <= kLineLength ? ", " : ",\n" + std::string(indent, ' ');
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : separator) + item;
  return text;
}

class HeaderWriter {
 public:
  HeaderWriter(const Plan& plan, const std::string& name)
      : plan_(plan),
        name_(name),
        prefix_(upper_case(name)),
        identifiers_({"buffers", "sizes", "workspace", "threads", "tenfuse_threads", name + "_call"}) {}

  std::string write(std::int64_t stack_bytes) {
    for (const Size& symbol : plan_.symbols) {
      symbol_names_.push_back(identifiers_.add(symbol.name()));
      renamed_.emplace_back(symbol, Size::symbol(symbol_names_.back(), symbol.begin(), symbol.end()));
    }
    if (const auto bytes = plan_.workspace_bytes.as_constant()) {
      constants_ +=
          fmt::format("/* What {}_workspace_bytes gives. */\n#define {}_WORKSPACE_BYTES {}\n", name_, prefix_, *bytes);
    }
    for (const PlanInput& input : plan_.inputs) add_input(input);
    for (std::size_t k = 0; k < plan_.outputs.size(); ++k) {
      add_tensor(fmt::format("output_{}", k), plan_.outputs[k], "", "result");
    }
    if (!plan_.found_symbols.empty()) add_found_sizes();
    const std::vector<std::string> checks = checks_of(plan_);
    const bool has_capacity = std::ranges::count(checks, kCapacityFault) != 0;
    for (const std::string& symbol : symbol_names_) {
      const bool is_capacity = has_capacity && &symbol == &symbol_names_.back();
      add_parameter("int64_t", symbol, is_capacity ? "the most that a size from the data may be" : "a size");
    }
    add_parameter("void*", "workspace",
                  fmt::format("{}_workspace_bytes of scratch memory, aligned to 64 bytes", name_));
    add_parameter("const tenfuse_threads*", "threads", "NULL for this thread alone");
    add_statuses();
    if (buffers_.empty()) buffers_.emplace_back("NULL");

    const bool is_static = symbol_names_.empty();
    using fmt::arg;
    return fmt::format(
        fmt::runtime(kHeader), arg("name", name_), arg("NAME", prefix_),
        arg("triple", comment_text(plan_.target.triple)), arg("cpu", plan_.target.cpu), arg("stack", stack_bytes),
        arg("constants", constants_), arg("codes", codes_), arg("messages", messages_), arg("sizes", sizes_note()),
        arg("parameter_notes", parameter_notes()),
        arg("parameters", listed(parameters_, name_.size() + std::string_view("static inline int _run(").size())),
        arg("buffers", listed(buffers_, std::string_view("  void* const buffers[] = {").size())),
        arg("size_array",
            is_static ? "" : fmt::format("  const int64_t sizes[] = {{{}}};\n", listed(symbol_names_, 4))),
        arg("size_argument", is_static ? "NULL" : "sizes"));
  }

 private:
  void add_parameter(const std::string& type, const std::string& identifier, std::string note) {
    parameters_.push_back(type + " " + identifier);
    notes_.emplace_back(identifier, std::move(note));
  }

  void add_input(const PlanInput& input) {
    if (!input.symbol)
      return add_tensor(input.name, input.type, input.written ? "" : "const ",
                        input.written ? "input that the call changes" : "input");
    buffers_.emplace_back("NULL");
    if (input.symbol->is_symbol() && input.symbol->name() == input.name) return;
    notes_.emplace_back(comment_text(input.name), "the int input " + substitute(*input.symbol, renamed_).str());
  }

  void add_tensor(const std::string& name, TensorType type, const std::string& qualifier, std::string_view role) {
    const std::string identifier = identifiers_.add(name);
    Sizes room = room_for(plan_, type.sizes);
    for (Sizes* sizes : {&type.sizes, &room}) {
      for (Size& size : *sizes) size = substitute(size, renamed_);
    }
    std::string note = fmt::format("{}: {}", role, type.str());
    if (room != type.sizes) note += ", in room for " + to_string(room);
    if (type.dtype == DType::boolean) note += ", as bytes of 0 or 1";
    if (is_narrow_float(type.dtype)) note += ", as its bits";
    if (const auto& q = type.quantization)
      note += fmt::format(", with scale {} and zero point {}", q->scale, q->zero_point);
    add_parameter(qualifier + c_type_of(type.dtype) + "*", identifier, note);
    buffers_.push_back(qualifier.empty() ? identifier : "(void*)(uintptr_t)" + identifier);
    if (const auto elements = product(type.sizes).as_constant()) {
      if (!has_element_counts_) constants_ += "/* The elements in each tensor. */\n";
      has_element_counts_ = true;
      constants_ += fmt::format("#define {}_{}_ELEMENTS {}\n", prefix_, upper_case(identifier), *elements);
    }
  }

  void add_found_sizes() {
    const std::string identifier = identifiers_.add("found_sizes");
    add_parameter("int64_t*", identifier, "result: the values of " + to_string(plan_.found_symbols));
    buffers_.push_back(identifier);
  }

  void add_statuses() {
    const auto add = [&](const std::string& label, int code, std::string_view message) {
      codes_ += fmt::format("{}  {}_{} = {} /* {} */", codes_.empty() ? "" : ",\n", prefix_, label, code,
                            comment_text(message));
      messages_ += fmt::format("    case {}_{}: return {};\n", prefix_, label, string_literal(message));
    };
    add("OK", static_cast<int>(Status::ok), "success");
    add("BAD_ARGUMENT", static_cast<int>(Status::bad_argument),
        "the buffers or the workspace are missing, or the workspace is not aligned");
    add("BAD_SIZES", static_cast<int>(Status::bad_sizes), "the sizes are missing or not valid");
    int check = 0;
    for (const std::string& message : checks_of(plan_)) {
      add(message == kCapacityFault ? "CAPACITY_TOO_SMALL" : fmt::format("FAILED_CHECK_{}", check),
          static_cast<int>(Status::first_check) + check, message);
      ++check;
    }
  }

  std::string sizes_note() const {
    if (symbol_names_.empty()) return " * This model's sizes are fixed, so pass NULL.";
    std::string note = fmt::format(" * The sizes are {{{}}}.", listed(symbol_names_, 0));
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

  const Plan& plan_;
  const std::string& name_;
  std::string prefix_;
  Identifiers identifiers_;
  std::vector<std::string> symbol_names_;
  Substitution renamed_;
  std::vector<std::string> parameters_;
  std::vector<std::pair<std::string, std::string>> notes_;
  std::vector<std::string> buffers_;
  std::string constants_;
  bool has_element_counts_ = false;
  std::string codes_;
  std::string messages_;
};

}  // namespace

void check_model_name(const std::string& name) {
  if (!is_c_identifier(name)) {
    fail("the model's name must be a C identifier, of letters, digits and underscores; found {}", string_literal(name));
  }
}

bool is_generated_header(std::string_view text) {
  return text.find("#define TENFUSE_THREADS_DEFINED") != std::string_view::npos;
}

std::string write_header(const Plan& plan, const std::string& name, std::int64_t stack_bytes) {
  return HeaderWriter(plan, name).write(stack_bytes);
}

}  // namespace tenfuse::codegen
