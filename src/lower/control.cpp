// Cuts a program at its controls. Each stage goes to the last segment that can have it, where it fuses with its
// readers.
//
//   a = x * 2; n = sum(m)          kernel0(m, n)
//   bind u0 = n              =>    let u0 = n
//   y[i < u0] = a[i] + 1           kernel1(x, y):  y[i] = x[i] * 2 + 1

#include <algorithm>
#include <unordered_set>

#include "core/fail.h"
#include "core/layout.h"
#include "lower/nest.h"
#include "lower/user/user_nest.h"

namespace tenfuse {
namespace {

template <typename Value>
using ByBuffer = std::unordered_map<Buffer, Value, BufferHash>;

Size bytes_of(const Buffer& buffer) { return product(buffer.sizes()) * size_of(buffer.dtype()); }

/// What a control itself takes from the program that it is in.
std::vector<Buffer> operands_of(const Control& control) {
  if (const auto* binding = std::get_if<Binding>(&control.form)) return {binding->values};
  if (const auto* branches = std::get_if<Branches>(&control.form)) return {branches->condition};
  if (const auto* nest = std::get_if<ScheduledNest>(&control.form)) return nest->operands;
  const auto* loop = std::get_if<Recurrence>(&control.form);
  return loop != nullptr ? loop->initial : std::vector<Buffer>();
}

std::span<const TensorProgram> blocks_of(const Control& control) {
  if (const auto* branches = std::get_if<Branches>(&control.form)) return branches->blocks;
  const auto* loop = std::get_if<Recurrence>(&control.form);
  return loop != nullptr ? std::span<const TensorProgram>(loop->body.get(), 1) : std::span<const TensorProgram>();
}

/// Who needs which stage. A view, and what is made of constants, is computed again by each segment that reads it.
class Uses {
 public:
  struct Facts {
    const Stage* stage = nullptr;
    std::size_t position = 0;
    const TensorProgram* block = nullptr;
    bool is_constant = false;
    /// Itself, unless it is computed again; then the buffer that it shows, if any.
    Buffer source;
    /// The stages and controls that will still read it.
    int readers = 0;
  };

  explicit Uses(const TensorProgram& program) {
    add_block(program);
    for (const Buffer& buffer : topological_order(roots_)) {
      const Facts* facts = find(buffer);
      if (facts == nullptr || facts->source != buffer) continue;
      for (const Buffer& read : reads_of(*buffer->definition)) note(read, facts->block);
    }
  }

  /// Null for a buffer that is no stage.
  Facts* find(const Buffer& buffer) {
    const auto found = stages_.find(buffer);
    return found == stages_.end() ? nullptr : &found->second;
  }
  void release(const Buffer& read) {
    if (Facts* source = source_of(read)) --source->readers;
  }
  /// The stages before a control that its blocks read.
  const std::vector<Buffer>& captures_of(const Control& control) { return captures_[&control]; }

 private:
  Facts* source_of(const Buffer& buffer) {
    const Facts* facts = find(buffer);
    return facts != nullptr ? find(facts->source) : nullptr;
  }

  void add_stage(const Stage& stage, const TensorProgram& block) {
    const Definition& definition = *stage.buffer->definition;
    Facts facts{&stage, stages_.size(), &block, !definition.is<Routine>(), stage.buffer};
    for (const Buffer& read : reads_of(definition))
      facts.is_constant &= read->values || (find(read) && find(read)->is_constant);
    if (!definition.is<Pointwise>()) {
      facts.is_constant &= std::ranges::all_of(stage.buffer.sizes(), &Size::is_constant) &&
                           std::ranges::all_of(inner_axes_of(definition), &Size::is_constant, &Size::end);
    }
    if (facts.is_constant) {
      facts.source = {};
    } else if (const Expr value = term_of(definition); definition.is<Pointwise>() && value->op == Op::load &&
                                                       std::ranges::none_of(value->indices, has_opaque)) {
      facts.source = find(value->buffer) ? find(value->buffer)->source : value->buffer;
    }
    stages_.emplace(stage.buffer, std::move(facts));
  }

  void add_block(const TensorProgram& block) {
    for (const Stage& stage : block.stages) add_stage(stage, block);
    const auto add_roots = [&](const std::vector<Buffer>& roots) {
      for (const Buffer& root : roots) note(roots_.emplace_back(root), &block);
    };
    for (const Control& control : block.controls) {
      add_roots(control.checks);
      add_roots(operands_of(control));
      for (const TensorProgram& inner : blocks_of(control)) {
        parents_[&inner] = {&block, &control};
        add_block(inner);
      }
    }
    add_roots(block.checks);
    for (const ProgramOutput& output : block.outputs) add_roots({output.buffer});
    for (const WriteBack& write : block.write_backs) add_roots({write.value});
  }

  void note(const Buffer& read, const TensorProgram* reader) {
    Facts* source = source_of(read);
    if (source == nullptr) return;
    ++source->readers;
    const Control* outermost = nullptr;
    while (reader != source->block) std::tie(reader, outermost) = parents_.at(reader);
    if (outermost != nullptr) captures_[outermost].push_back(source->source);
  }

  ByBuffer<Facts> stages_;
  std::vector<Buffer> roots_;
  std::unordered_map<const TensorProgram*, std::pair<const TensorProgram*, const Control*>> parents_;
  std::unordered_map<const Control*, std::vector<Buffer>> captures_;
};

class ControlLowering {
 public:
  ControlLowering(const TensorProgram& program, Draft& draft) : program_(program), draft_(draft), uses_(program) {}

  void run() {
    TensorProgram inputs_alone;
    inputs_alone.inputs = program_.inputs;
    plan_.inputs = draft_.add_segment({inputs_alone}, plan_.steps).inputs;
    for (int k = 0; k < std::ssize(plan_.inputs); ++k)
      places_[program_.inputs[k].buffer] = {{Slot::Kind::input, k}, plan_.inputs[k].type};
    for (const WriteBack& write : program_.write_backs) plan_.inputs[write.input].written = true;

    add_controls(program_, plan_.steps);
    TensorProgram rest;
    rest.inputs = program_.inputs;
    rest.checks = program_.checks;
    rest.write_backs = program_.write_backs;
    std::vector<Slot> outputs;
    for (const ProgramOutput& output : program_.outputs) {
      const Slot slot{Slot::Kind::output, static_cast<int>(plan_.outputs.size())};
      plan_.outputs.push_back(TensorType::contiguous(output.buffer.dtype(), output.buffer.sizes()));
      if (places_.contains(output.buffer) && places_.at(output.buffer).slot == slot) continue;
      rest.outputs.push_back(output);
      outputs.push_back(slot);
      for (const Size& symbol : bound_) {
        const auto has_it = [&](const Size& size) { return mentions(size, symbol); };
        if (std::ranges::any_of(output.buffer.sizes(), has_it) && std::ranges::count(plan_.found_symbols, symbol) == 0)
          plan_.found_symbols.push_back(symbol);
      }
    }
    if (!plan_.found_symbols.empty()) plan_.steps.push_back({SizeOutputs{}});
    const std::vector<TensorType> types = finish_block(rest, outputs, plan_.steps);
    for (std::size_t k = 0; k < outputs.size(); ++k) plan_.outputs[outputs[k].index] = types[k];
  }

 private:
  /// Where a value lies between segments.
  struct Place {
    Slot slot;
    TensorType type;
  };

  void add_controls(const TensorProgram& block, std::vector<Step>& steps) {
    for (const Control& control : block.controls) {
      if (const auto* guard = std::get_if<Guard>(&control.form)) {
        steps.push_back({Require{*guard, control.origin.place}});
        continue;
      }
      if (const auto* nest = std::get_if<ScheduledNest>(&control.form)) {
        add_nest(*nest, control, steps);
        continue;
      }
      TensorProgram segment;
      segment.checks = control.checks;
      std::vector<Slot> operands;
      for (const Buffer& operand : operands_of(control)) {
        segment.outputs.push_back({operand});
        draft_.reserve(operands.emplace_back(draft_.new_variable(bytes_of(operand))), bytes_of(operand), steps);
      }
      add_segment(std::move(segment), operands, uses_.captures_of(control), steps);
      std::visit([&](const auto& form) { this->add(form, operands, steps); }, control.form);
    }
  }

  static void add(const std::variant<Guard, ScheduledNest>&, const std::vector<Slot>&, std::vector<Step>&) {}

  void add_nest(const ScheduledNest& nest, const Control& control, std::vector<Step>& steps) {
    // What the operands show is computed first, so that a view which moves nothing needs no copy.
    TensorProgram segment;
    segment.checks = control.checks;
    std::vector<Buffer> shown;
    for (const Buffer& operand : nest.operands) {
      const Uses::Facts* facts = uses_.find(operand);
      if (facts != nullptr && facts->source.defined() && lies_like(operand, facts->source, facts->source.strides()))
        shown.push_back(facts->source);
    }
    add_segment(std::exchange(segment, {}), {}, shown, steps);
    std::vector<Slot> slots;
    std::vector<Slot> copies;
    for (const Buffer& operand : nest.operands) {
      if (const std::optional<Slot> slot = slot_with(operand)) {
        slots.push_back(*slot);
        uses_.release(operand);
        continue;
      }
      // Only a nest's own input, where the options overrule its strides.
      if (operand.strides() != contiguous_strides(operand.sizes()))
        fail("{} is passed contiguous, and the loop nest is scheduled for the strides {}", operand.name(),
             to_string(operand.strides()));
      segment.outputs.push_back({operand});
      draft_.reserve(copies.emplace_back(draft_.new_variable(bytes_of(operand))), bytes_of(operand), steps);
      slots.push_back(copies.back());
    }
    add_segment(std::move(segment), copies, {}, steps);

    for (const Buffer& result : nest.results) {
      const Size bytes = max(span_of(result), 0) * size_of(result.dtype());
      const std::optional<Slot> output = output_for(result);
      draft_.reserve(slots.emplace_back(output ? *output : draft_.new_variable(bytes)), bytes, steps);
      places_[result] = {slots.back(), {result.dtype(), result.sizes(), result.strides()}};
    }
    Sizes symbols = plan_.symbols;
    std::ranges::copy_if(bound_, std::back_inserter(symbols),
                         [&](const Size& symbol) { return std::ranges::count(nest.symbols, symbol) > 0; });
    lower_nest(nest, slots, symbols, control.origin, draft_, steps);
  }

  /// Whether each element of `view`, by its own strides, is where `source` with these has it.
  static bool lies_like(const Buffer& view, const Buffer& source, const Sizes& strides) {
    const Sizes axes = indices_of(make_axes(view.sizes(), "i"));
    Expr load = view.at(axes);
    while (load->op == Op::load && load->buffer != source)
      load = substitute(term_of(*load->buffer->definition), zip(load->buffer->definition->axes, load->indices));
    const Buffer memory(source.name(), source.dtype(), source.sizes(), strides);
    return load->op == Op::load && provably_equal(address_of(memory, load->indices), address_of(view, axes));
  }

  /// Memory that holds `operand` in its own strides already.
  std::optional<Slot> slot_with(const Buffer& operand) {
    const Uses::Facts* facts = uses_.find(operand);
    const Buffer& source = facts != nullptr ? facts->source : operand;
    if (operand->values) return draft_.add_constant(*operand->values);
    const auto place = places_.find(source);
    if (place == places_.end() || !lies_like(operand, source, place->second.type.strides)) return std::nullopt;
    return place->second.slot;
  }

  /// The output that a nest can write at once. Where data sizes any output, they all get their memory last.
  std::optional<Slot> output_for(const Buffer& result) const {
    bool is_early = result.strides() == contiguous_strides(result.sizes());
    for (const ProgramOutput& output : program_.outputs) {
      for (const Size& size : output.buffer.sizes())
        for_each_leaf(size, [&](const Size& leaf) { is_early &= std::ranges::count(plan_.symbols, leaf) > 0; });
    }
    const auto found = std::ranges::find(program_.outputs, result, &ProgramOutput::buffer);
    if (!is_early || found == program_.outputs.end()) return std::nullopt;
    return Slot{Slot::Kind::output, static_cast<int>(found - program_.outputs.begin())};
  }

  void add(const Binding& binding, const std::vector<Slot>& operands, std::vector<Step>& steps) {
    for (const Size& symbol : binding.symbols) {
      declare(symbol);
      if (binding.is_bounded) draft_.note_bounded(symbol);
    }
    steps.push_back({Let{binding.symbols, operands[0]}});
  }

  void add(const Branches& branches, const std::vector<Slot>& operands, std::vector<Step>& steps) {
    const std::size_t outer = bound_.size();
    Sizes differing;
    for (const Buffer& result : branches.results) {
      for (const Size& size : result.sizes()) {
        if (!size.is_symbol() || std::ranges::count(plan_.symbols, size) + std::ranges::count(bound_, size) != 0)
          continue;
        declare(differing.emplace_back(size));
      }
    }
    std::vector<Slot> results;
    for (const Buffer& result : branches.results)
      place(result, results.emplace_back(draft_.new_variable(bytes_of(result))));
    Branch branch{operands[0]};
    ++open_branches_;
    for (std::size_t k = 0; k < branch.blocks.size(); ++k) {
      const TensorProgram& block = branches.blocks[k];
      bound_.resize(outer);
      add_controls(block, branch.blocks[k]);
      for (std::size_t result = 0; result < results.size(); ++result)
        draft_.reserve(results[result], bytes_of(block.outputs[result].buffer), branch.blocks[k]);
      finish_block(block, results, branch.blocks[k]);
    }
    --open_branches_;
    bound_.resize(outer);
    std::ranges::copy(differing, std::back_inserter(bound_));
    steps.push_back({std::move(branch)});
  }

  void add(const Recurrence& loop, const std::vector<Slot>& operands, std::vector<Step>& steps) {
    const std::size_t outer = bound_.size();
    for (std::size_t k = 0; k < operands.size(); ++k) place(loop.body->inputs[k].buffer, operands[k]);
    Repeat repeat{loop.counter, 0, loop.count, {}, loop.has_condition ? std::optional(operands[0]) : std::nullopt};
    declare(loop.counter);
    const Size outer_counter = std::exchange(counter_, loop.counter);
    add_controls(*loop.body, repeat.body);
    finish_block(*loop.body, {}, repeat.body);
    counter_ = outer_counter;
    bound_.resize(outer);
    steps.push_back({std::move(repeat)});
  }

  void declare(const Size& symbol) {
    std::erase(bound_, symbol);
    bound_.push_back(symbol);
    if (std::ranges::count(plan_.bound_symbols, symbol) == 0) plan_.bound_symbols.push_back(symbol);
  }

  void place(const Buffer& buffer, const Slot& slot) {
    places_[buffer] = {slot, TensorType::contiguous(buffer.dtype(), buffer.sizes())};
  }

  /// Returns the outputs' types.
  std::vector<TensorType> finish_block(const TensorProgram& block, const std::vector<Slot>& outputs,
                                       std::vector<Step>& steps) {
    TensorProgram segment;
    segment.checks = block.checks;
    segment.outputs = block.outputs;
    for (const auto& [input, value] : block.write_backs) {
      segment.write_backs.push_back({static_cast<int>(segment.inputs.size()), value});
      add_input(segment, block.inputs[input].buffer);
    }
    return add_segment(std::move(segment), outputs, {}, steps);
  }

  void add_input(TensorProgram& segment, const Buffer& buffer) const {
    segment.inputs.push_back({buffer.name(), places_.at(buffer).type, buffer});
  }

  /// Completes a segment that has its outputs, checks and write-backs, and lowers it. It also computes `captures`.
  std::vector<TensorType> add_segment(TensorProgram segment, std::vector<Slot> outputs,
                                      const std::vector<Buffer>& captures, std::vector<Step>& steps) {
    std::vector<Buffer> roots = segment.checks;
    for (const ProgramOutput& output : segment.outputs) roots.push_back(output.buffer);
    for (const WriteBack& write : segment.write_backs) roots.push_back(write.value);
    for (const Buffer& root : roots) uses_.release(root);
    roots.insert(roots.end(), captures.begin(), captures.end());
    gather_stages(segment, roots);

    const std::size_t given = outputs.size();
    for (const Stage& stage : segment.stages) {
      const Uses::Facts& facts = *uses_.find(stage.buffer);
      if (facts.source != stage.buffer || facts.readers == 0) continue;
      segment.outputs.push_back({stage.buffer});
      draft_.reserve(outputs.emplace_back(draft_.new_variable(bytes_of(stage.buffer))), bytes_of(stage.buffer), steps);
    }
    std::vector<Slot> inputs;
    for (const ProgramInput& input : segment.inputs) inputs.push_back(places_.at(input.buffer).slot);
    segment.symbols = symbols_of(segment);
    std::vector<TensorType> types =
        draft_.add_segment({segment, inputs, outputs, counter_, open_branches_ > 0}, steps).outputs;
    for (std::size_t k = given; k < outputs.size(); ++k) places_[segment.outputs[k].buffer] = {outputs[k], types[k]};
    return types;
  }

  void gather_stages(TensorProgram& segment, const std::vector<Buffer>& roots) {
    std::unordered_set<Buffer, BufferHash> inputs;
    for (const ProgramInput& input : segment.inputs) inputs.insert(input.buffer);
    std::vector<Buffer> stages = topological_order(roots, [&](const Buffer& buffer) {
      if (places_.contains(buffer) && inputs.insert(buffer).second) add_input(segment, buffer);
      return places_.contains(buffer) || buffer->values;
    });
    std::ranges::sort(stages, {}, [&](const Buffer& buffer) { return uses_.find(buffer)->position; });
    for (const Buffer& buffer : stages) {
      const Uses::Facts& facts = *uses_.find(buffer);
      segment.stages.push_back(*facts.stage);
      if (facts.source == buffer)
        std::ranges::for_each(reads_of(*buffer->definition), [&](const Buffer& x) { uses_.release(x); });
    }
  }

  Sizes symbols_of(const TensorProgram& segment) const {
    std::unordered_set<Size, SizeHash> mentioned;
    const auto note = [&](const Size& symbol) { mentioned.insert(symbol); };
    for (const ProgramInput& input : segment.inputs)
      for_each_symbol(Buffer(input.name, input.type.dtype, input.type.sizes), note);
    for (const Stage& stage : segment.stages) for_each_symbol(stage.buffer, note);
    Sizes symbols = plan_.symbols;
    std::ranges::copy_if(bound_, std::back_inserter(symbols), [&](const Size& x) { return mentioned.contains(x); });
    return symbols;
  }

  const TensorProgram& program_;
  Draft& draft_;
  Plan& plan_ = draft_.plan;
  Uses uses_;
  ByBuffer<Place> places_;
  /// The symbols that steps have given values by now.
  Sizes bound_;
  Size counter_;
  int open_branches_ = 0;
};

}  // namespace

void lower_controls(const TensorProgram& program, Draft& draft) { ControlLowering(program, draft).run(); }

}  // namespace tenfuse
