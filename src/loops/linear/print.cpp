// The linear form as text: one instruction a line, named by its position.

#include "loops/print.h"

#include "core/fail.h"
#include "loops/linear.h"

namespace tenfuse::linear {

std::string to_string(const Function& function) {
  constexpr std::array kCodes{
      "constant",  "iota",    "symbol",  "task_begin", "task_end",  "argument", "local",
      "table",     "advance", "address", "compute",    "from_half", "to_half",  "shift_right_logical",
      "broadcast", "shuffle", "any",     "load",       "store",     "gather",   "scatter",
      "prefetch",  "fail",    "call",    "loop",       "branch",    "end"};
  static_assert(kCodes.size() == static_cast<std::size_t>(Code::end) + 1);
  std::string text = function.name + ":\n";
  for (const auto& [dtype, elements, in_registers, is_tile] : function.locals) {
    text += fmt::format("  local {}[{}]{}{}\n", name_of(dtype), elements, in_registers ? " in registers" : "",
                        is_tile ? ", a tile" : "");
  }
  std::size_t depth = 1;
  for (Id id = 0; id < std::ssize(function.instructions); ++id) {
    const Instruction& x = function.instructions[id];
    if (x.code == Code::end) --depth;
    text += fmt::format("{:{}}%{} = {}", "", 2 * depth, id,
                        x.code == Code::compute ? name_of(x.op) : kCodes.at(static_cast<std::size_t>(x.code)));
    if (x.code < Code::fail)
      text += fmt::format(" {}{}", name_of(x.dtype), x.lanes > 1 ? fmt::format("x{}", x.lanes) : "");
    if (x.code == Code::constant) text += " " + constant_text(x.dtype, x.value);
    for (const auto& [label, operand] :
         {std::pair("", x.a), {"", x.b}, {"", x.c}, {"stride=", x.stride}, {"count=", x.count}}) {
      if (operand != kNone) text += fmt::format(" {}%{}", label, operand);
    }
    const bool is_numbered = x.code == Code::symbol || (x.code >= Code::argument && x.code <= Code::table);
    text += fmt::format("{}{}\n", x.immediate != 0 || is_numbered ? fmt::format(" #{}", x.immediate) : "",
                        x.streaming ? " streaming" : "");
    if (x.code == Code::loop || x.code == Code::branch) ++depth;
  }
  return text;
}

}  // namespace tenfuse::linear
