// Lowering's stages as text, for `tenfuse show`.
//
//   float32 linear[i0 < 8, i1 < 64] = contract(r0 < 32: x[i0, r0], weight[i1, r0])  // aten::linear

#include <fmt/ranges.h>

#include "core/fail.h"
#include "core/layout.h"
#include "loops/print.h"
#include "lower/fuse/group.h"

namespace tenfuse {
namespace {

std::string comment_for(const std::vector<Origin>& origins) {
  std::string text;
  for (const Origin& origin : origins) text += (text.empty() ? "  // " : " ") + origin.op;
  return text;
}

/// Prints definitions, with a name of its own for each buffer.
class DefinitionPrinter {
 public:
  const Buffer& named(const Buffer& buffer) {
    Buffer& twin = twins_[buffer];
    if (twin.defined()) return twin;
    const int earlier = uses_[buffer.name()]++;
    return twin = {earlier == 0 ? buffer.name() : fmt::format("{}'{}", buffer.name(), earlier), buffer.dtype(),
                   buffer.sizes()};
  }

  std::string line(const Buffer& buffer, Definition definition) {
    Rewriter rename([&](const Expr& x) { return x->op == Op::load ? named(x->buffer).at(x->indices) : x; });
    rewrite(definition, rename);
    replace_operands(definition, [&](const Buffer& operand) { return named(operand); });
    const std::string form = std::visit([](const auto& each) { return text(each); }, definition.form);
    return fmt::format("{} {}[{}] = {}", name_of(buffer.dtype()), named(buffer).name(), ranges(definition.axes), form);
  }

 private:
  static std::string ranges(const Sizes& vars) {
    std::vector<std::string> parts;
    for (const Size& var : vars) parts.push_back(fmt::format("{} < {}", var.name(), var.end().str()));
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  static std::string text(const Combiner& reducer, DType term) {
    const DType dtype = reducer.identity.defined() ? reducer.identity.dtype() : term;
    return reducer.combine(Buffer("so_far", dtype, {})(), Buffer("term", term, {})()).str();
  }

  static std::string text(const Pointwise& x) { return x.value.str(); }
  static std::string text(const Reduction& x) {
    constexpr std::array kOrders{"", "_in_lanes", "_in_chunks"};
    return fmt::format("reduce{}({}: {}; from {} by {})", kOrders[static_cast<int>(x.order)], ranges(x.inner_axes),
                       x.term.str(), x.reducer.identity.str(), text(x.reducer, x.term.dtype()));
  }
  static std::string text(const Contraction& x) {
    std::string operands = fmt::format("{}: {}, {}", ranges(x.inner_axes), x.left.str(), x.right.str());
    constexpr std::array kOrders{"", "_in_order", "_unfused"};
    if (!x.bytes) return fmt::format("contract{}({})", kOrders.at(static_cast<std::size_t>(x.summation)), operands);
    if (x.bytes->zero_point.defined()) operands += fmt::format(" less {}", x.bytes->zero_point.str());
    if (x.bytes->has_scales())
      operands += fmt::format("; scales {}, {}", x.bytes->left_scale.str(), x.bytes->right_scale.str());
    return fmt::format("contract_bytes({})", operands);
  }
  static std::string text(const Fold& x) {
    std::vector<Expr> so_far;
    for (const Expr& first : x.initial)
      so_far.push_back(Buffer(fmt::format("so_far{}", so_far.size()), first.dtype(), {})());
    std::vector<std::string> steps;
    for (std::size_t k = 0; k < so_far.size(); ++k)
      steps.push_back(fmt::format("from {} by {}", x.initial[k].str(), with_parameters(x.next[k], so_far).str()));
    return fmt::format("fold({}: {})[{}]", ranges(x.inner_axes), fmt::join(steps, "; "), x.result);
  }
  static std::string text(const Attention& x) {
    return fmt::format("{}attention({}: {}, {}, {}; scale {}{})", x.causal ? "causal_" : "",
                       ranges({x.key_axis, x.depth_axis}), x.query.str(), x.key.str(), x.value.str(), x.scale.str(),
                       x.bias.defined() ? ", bias " + x.bias.str() : "");
  }
  static std::string text(const Scan& x) {
    return fmt::format("scan(i{}: {}; by {})", x.axis, x.term.str(), text(x.reducer, x.term.dtype()));
  }
  static std::string text(const Update& x) {
    return fmt::format("update({}: {} takes {}; by {})", ranges(x.inner_axes), x.base.at(x.target).str(), x.value.str(),
                       text(x.reducer, x.value.dtype()));
  }
  static std::string text(const Routine& x) {
    std::vector<std::string> names;
    for (const Buffer& operand : x.operands) names.push_back(operand.name());
    return fmt::format("routine({})", fmt::join(names, ", "));
  }

  std::unordered_map<Buffer, Buffer, BufferHash> twins_;
  std::unordered_map<std::string, int> uses_;
};

std::string nest_text(const NestProgram& program, const Nest& nest, DefinitionPrinter& printer) {
  std::string text = printer.line(nest.buffer, nest.definition) + comment_for(nest.origins);
  text += fmt::format("\n  strides {}{}\n", to_string(program.strides_of(nest.buffer)),
                      nest.constant ? ", in the setup" : "");
  if (!nest.gemm) return text;
  if (nest.gemm->group_width != 0) return text + fmt::format("  groups of {} side by side\n", nest.gemm->group_width);
  const GemmChoice& choice = nest.gemm->choice;
  constexpr std::array kPackings{"not packed", "packed by panel", "packed whole"};
  const auto& few = nest.gemm->few_rows;
  return text + fmt::format("  GEMM: tiles of {} x {}{}, {}, {} tiles a block{}\n", choice.rows, choice.lanes,
                            choice.bytes ? fmt::format(" by {}", name_of(choice.bytes->op)) : "",
                            kPackings.at(static_cast<std::size_t>(choice.packing)), choice.tiles_per_block,
                            few ? fmt::format("; for few rows, of {} x {}", few->rows, few->lanes) : "");
}

std::string slot_text(const Plan& plan, const Slot& slot) {
  switch (slot.kind) {
    case Slot::Kind::input: return plan.inputs[slot.index].name;
    case Slot::Kind::output: return fmt::format("output_{}", slot.index);
    case Slot::Kind::constant: return fmt::format("constant_{}", slot.index);
    case Slot::Kind::prepared: return fmt::format("prepared_{}", slot.index);
    case Slot::Kind::block: return fmt::format("block_{}", slot.index);
    default: return "workspace + " + plan.workspace_offsets[slot.index].str();
  }
}

class StepPrinter {
 public:
  StepPrinter(const Plan& plan, std::string indent) : plan_(plan), indent_(std::move(indent)) {}

  std::string text(const std::vector<Step>& steps) const {
    std::string all;
    for (const Step& step : steps)
      all += indent_ + std::visit([this](const auto& form) { return this->text(form); }, step.form);
    return all;
  }

  std::string text(const Launch& launch) const {
    std::string buffers;
    for (const Slot& slot : launch.buffers) buffers += (buffers.empty() ? "" : ", ") + slot_text(plan_, slot);
    return fmt::format("{}({}){}\n", plan_.kernels[launch.kernel].name, buffers, comment_for(launch.origins));
  }

 private:
  std::string inner(const std::vector<Step>& steps) const { return StepPrinter(plan_, indent_ + "  ").text(steps); }

  std::string text(const Repeat& x) const {
    return fmt::format("for {} in {}..{}{}:\n{}", x.var.name(), x.begin.str(), x.end.str(),
                       x.condition ? ", while " + slot_text(plan_, *x.condition) : "", inner(x.body));
  }
  std::string text(const Branch& x) const {
    return fmt::format("if {}:\n{}{}else:\n{}", slot_text(plan_, x.condition), inner(x.blocks[0]), indent_,
                       inner(x.blocks[1]));
  }
  std::string text(const Let& x) const {
    return fmt::format("let {} = {}\n", to_string(x.symbols), slot_text(plan_, x.slot));
  }
  static std::string text(const Require& x) { return fmt::format("require {} >= 0\n", x.guard.non_negative.str()); }
  std::string text(const Reserve& x) const {
    return fmt::format("reserve {} bytes in {}\n", x.bytes.str(), slot_text(plan_, x.slot));
  }
  static std::string text(const SizeOutputs&) { return "size the outputs\n"; }

  const Plan& plan_;
  std::string indent_;
};

std::string block_text(const TensorProgram& program, DefinitionPrinter& printer, const std::string& indent) {
  std::string text;
  const auto line = [&](const std::string& words) { text += indent + words + "\n"; };
  const auto names = [&](const std::vector<Buffer>& buffers) {
    std::vector<std::string> all;
    for (const Buffer& buffer : buffers) all.push_back(printer.named(buffer).name());
    return fmt::format("{}", fmt::join(all, ", "));
  };
  for (const auto& [buffer, origin] : program.stages)
    line(printer.line(buffer, *buffer->definition) + comment_for({origin}));
  for (const Control& control : program.controls) {
    if (const auto* binding = std::get_if<Binding>(&control.form)) {
      line(fmt::format("let {} = {}", to_string(binding->symbols), names({binding->values})));
    } else if (const auto* branches = std::get_if<Branches>(&control.form)) {
      line(fmt::format("{} = if {}:", names(branches->results), names({branches->condition})));
      text += block_text(branches->blocks[0], printer, indent + "  ");
      line("else:");
      text += block_text(branches->blocks[1], printer, indent + "  ");
    } else if (const auto* loop = std::get_if<Recurrence>(&control.form)) {
      line(fmt::format("for {} in 0..{}, from {}:", loop->counter.name(), loop->count.str(), names(loop->initial)));
      text += block_text(*loop->body, printer, indent + "  ");
    } else if (const auto* nest = std::get_if<ScheduledNest>(&control.form)) {
      line(fmt::format("{} = scheduled({})", names(nest->results), names(nest->operands)) +
           comment_for({control.origin}));
    }
  }
  for (const auto& [input, value] : program.write_backs)
    line(fmt::format("write {} to {}", names({value}), program.inputs[input].name));
  for (const ProgramOutput& output : program.outputs) line("return " + names({output.buffer}));
  return text;
}

}  // namespace

std::string to_string(const TensorProgram& program) {
  DefinitionPrinter printer;
  return block_text(program, printer, "");
}

std::string to_string(const NestProgram& program) {
  DefinitionPrinter printer;
  std::string text;
  for (const Nest& nest : program.nests) text += nest_text(program, nest, printer);
  return text;
}

std::string to_string(const NestProgram& program, const std::vector<Group>& groups) {
  // The names are those that the nests print with.
  DefinitionPrinter printer;
  for (const Nest& nest : program.nests) printer.line(nest.buffer, nest.definition);
  std::unordered_map<Buffer, std::size_t, BufferHash> numbers;
  for (std::size_t k = 0; k < groups.size(); ++k) {
    for (const Member& member : groups[k].members) numbers[member.nest->buffer] = k;
  }
  std::string text;
  for (const Group& group : groups) {
    constexpr std::array kKinds{"flat", "rows", "alone", "strips", "blocks"};
    text +=
        fmt::format("group {}, {}{}:\n", numbers.at(group.first().buffer),
                    kKinds.at(static_cast<std::size_t>(group.kind)), group.first().constant ? ", in the setup" : "");
    for (const Member& member : group.members) {
      const Nest& nest = *member.nest;
      text += fmt::format("  {}{}{}\n", printer.named(nest.buffer).name(), to_string(nest.buffer.sizes()),
                          comment_for(nest.origins));
      if (!nest.required) text += fmt::format("    not inlined: {}\n", nest.why_not_inlined);
      for (const auto& [other, reason] : member.refusals) {
        if (numbers.at(other) != numbers.at(nest.buffer))
          text += fmt::format("    not fused with group {}: {}\n", numbers.at(other), reason);
      }
    }
  }
  return text;
}

std::string to_string(const Plan& plan) {
  std::string text;
  for (const Kernel& kernel : plan.kernels) text += to_string(kernel) + "\n";
  const StepPrinter printer(plan, "  ");
  if (!plan.setup.empty()) text += "setup:\n";
  for (const Launch& launch : plan.setup) text += "  " + printer.text(launch);
  return text + fmt::format("call, with {} bytes of workspace:\n", plan.workspace_bytes.str()) +
         printer.text(plan.steps);
}

}  // namespace tenfuse
