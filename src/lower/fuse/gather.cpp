// From stages to nests: the inputs and outputs get their memory, and each stage the form that its schedule wants.
//
//   y[i] = sum(r < 2: x[i, r])    =>    y[i] = (0 + x[i, 0]) + (0 + x[i, 1])
//   return y, x                         output_1[i, j] = x[i, j]

#include <algorithm>

#include "core/layout.h"
#include "lower/nest.h"
#include "lower/schedule/attention.h"
#include "lower/schedule/gemm.h"

namespace tenfuse {
namespace {

/// A row this short is reduced in straight-line code, with the vector across rows.
constexpr std::int64_t kShortRow = 4;

/// The bits of `ReductionOrder::lanes`: accumulators that take no term hold the identity, and change nothing.
Expr unrolled(const Reduction& reduction) {
  const auto& [axes, term, reducer, order] = reduction;
  std::vector<Expr> partial;
  for (std::int64_t k = 0; k < axes[0].end().constant(); ++k)
    partial.push_back(reducer.combine(reducer.identity, substitute(term, {{axes[0], k}})));
  for (std::size_t half = kShortRow / 2; half > 0; half /= 2) {
    for (std::size_t k = half; k < partial.size(); ++k)
      partial[k - half] = reducer.combine(partial[k - half], partial[k]);
    partial.resize(std::min(partial.size(), half));
  }
  return partial.empty() ? reducer.identity : partial[0];
}

class Gatherer {
 public:
  Gatherer(const TensorProgram& source, const LoweringOptions& options, NestProgram& program, Plan& plan)
      : source_(source), options_(options), program_(program), plan_(plan) {}

  void run() {
    program_.symbols = source_.symbols;
    for (const ProgramInput& input : source_.inputs) add_input(input);
    for (const Stage& stage : source_.stages) {
      add_stage({.buffer = stage.buffer, .definition = *stage.buffer->definition, .origins = {stage.origin}});
    }
    for (const Buffer& check : source_.checks) add_check(*nests_.at(check));
    for (const ProgramOutput& output : source_.outputs) add_output(output);
    // Every new value is in memory before any input changes, since one may read another's old value.
    std::vector<Buffer> values;
    for (const WriteBack& write : source_.write_backs) values.push_back(in_memory(write));
    for (std::size_t k = 0; k < values.size(); ++k) add_write_back(source_.write_backs[k].input, values[k]);
  }

 private:
  Sizes dense_like(const Buffer& buffer) const {
    return dense_strides(buffer.sizes(), memory_order(buffer.sizes(), buffer.strides()));
  }

  void add_input(const ProgramInput& input) {
    TensorType type = input.type;
    if (options_.contiguous) type.strides = contiguous_strides(type.sizes);
    if (input.buffer.defined()) {
      program_.place(input.buffer, {Slot::Kind::input, static_cast<int>(plan_.inputs.size())}, type.strides);
    }
    const bool needs_own_strides = input.needs_own_strides && type.strides == input.type.strides;
    plan_.inputs.push_back({input.name, std::move(type), input.symbol, false, needs_own_strides});
  }

  bool is_constant(const Buffer& buffer) {
    if (const auto found = nests_.find(buffer); found != nests_.end()) return found->second->constant;
    if (buffer->values && !program_.placements.contains(buffer)) {
      program_.place(buffer, {Slot::Kind::constant, static_cast<int>(program_.constants.size())}, buffer.strides());
      program_.constants.push_back(*buffer->values);
    }
    return buffer->values.has_value();
  }

  bool mentions_a_size(const Nest& nest) const {
    if (source_.symbols.empty()) return false;
    const auto symbolic = [](const Size& axis) { return !axis.end().is_constant(); };
    if (std::ranges::any_of(nest.definition.axes, symbolic) ||
        std::ranges::any_of(inner_axes_of(nest.definition), symbolic)) {
      return true;
    }
    std::vector<Expr> expressions = expressions_of(nest.definition);
    if (const auto* update = nest.definition.as<Update>())
      expressions.insert(expressions.end(), update->target.begin(), update->target.end());
    return std::ranges::any_of(source_.symbols, [&](const Size& symbol) {
      return std::ranges::any_of(expressions, [&](const Expr& expr) { return mentions(expr, symbol); });
    });
  }

  Nest& append(Nest nest) {
    nest.constant = !nest.definition.is<Routine>() && !mentions_a_size(nest);
    for (const Buffer& read : reads_of(nest.definition)) nest.constant &= is_constant(read);
    // The setup would fail for code that may never run.
    if (nest.constant && program_.is_conditional && may_fail(nest)) nest.constant = false;
    program_.nests.push_back(std::move(nest));
    return *(nests_[program_.nests.back().buffer] = &program_.nests.back());
  }

  Nest& append_copy(const Buffer& source, Nest::Role role, std::vector<Origin> origins, const Sizes& strides = {}) {
    const Sizes axes = make_axes(source.sizes(), "i");
    const Definition definition{axes, Pointwise{source.at(indices_of(axes))}};
    return append(
        {.buffer = define(source.name(), source.dtype(), definition, strides.empty() ? source.strides() : strides),
         .definition = definition,
         .role = role,
         .required = true,
         .origins = std::move(origins)});
  }

  void add_stage(Nest nest) {
    Definition& definition = nest.definition;
    if (const auto* reduction = definition.as<Reduction>(); reduction != nullptr &&
                                                            reduction->order == ReductionOrder::lanes &&
                                                            is_at_most(reduction->inner_axes[0], kShortRow)) {
      definition.form = Pointwise{unrolled(*reduction)};
    }
    Substitution units;
    for (const Size& axis : definition.axes) {
      if (axis.end() == 1) units.emplace_back(axis, 0);
    }
    if (!units.empty()) {
      Rewriter rewriter(std::move(units));
      rewrite(nest.definition, rewriter);
    }

    const AddNest add = [this](Nest extra, const Sizes& strides) {
      const Nest& added = append(std::move(extra));
      if (!strides.empty()) program_.placements[added.buffer].strides = strides;
    };
    if (definition.is<Attention>()) prepare_attention(nest, options_.target, add);
    if (definition.is<Contraction>() && !split_dot_products(nest, add))
      prepare_gemm(nest, options_.target, [this](const Buffer& buffer) { return is_constant(buffer); }, add);
    // An update works in its own copy of the base. A routine expects its buffers' own strides.
    replace_operands(definition, [&](const Buffer& operand) {
      Buffer copy = append_copy(operand, Nest::Role::move, nest.origins).buffer;
      if (definition.is<Routine>()) program_.placements[copy].strides = copy.strides();
      return copy;
    });
    if (definition.is<Routine>()) program_.placements[nest.buffer].strides = nest.buffer.strides();
    nest.required = !nest.is_pointwise();
    Nest& added = append(std::move(nest));
    // On its own, a check can run before any input changes.
    if (!source_.write_backs.empty() && added.is_pointwise() && !added.constant && may_fail(added)) {
      added.role = Nest::Role::check;
      added.required = true;
    }
    if (const auto* update = added.definition.as<Update>()) nests_.at(update->base)->constant = added.constant;
  }

  void add_check(Nest& nest) {
    nest.role = Nest::Role::check;
    nest.required = true;
    nest.constant = false;
    program_.place(nest.buffer, {Slot::Kind::workspace}, {});
  }

  void add_output(const ProgramOutput& output) {
    const Buffer& value = output.buffer;
    const Sizes strides = options_.contiguous ? contiguous_strides(value.sizes()) : dense_like(value);
    const auto found = nests_.find(value);
    Nest* nest = found == nests_.end() ? nullptr : found->second;
    const bool owns_its_memory =
        nest != nullptr && !nest->constant && !program_.placements.contains(value) && !nest->definition.is<Update>();
    if (!owns_its_memory) {
      nest = &append_copy(value, Nest::Role::ordinary, {});
      nest->constant = false;
    }
    nest->required = true;
    program_.place(nest->buffer, {Slot::Kind::output, static_cast<int>(plan_.outputs.size())}, strides);
    plan_.outputs.push_back({value.dtype(), value.sizes(), strides, output.quantization});
  }

  Buffer in_memory(const WriteBack& write) {
    const auto found = nests_.find(write.value);
    Nest& nest = found != nests_.end() && !found->second->constant ? *found->second
                                                                   : append_copy(write.value, Nest::Role::move, {});
    nest.required = true;
    nest.constant = false;
    return nest.buffer;
  }

  void add_write_back(int input, const Buffer& value) {
    plan_.inputs[input].written = true;
    Nest& nest = append_copy(value, Nest::Role::write_back, {{"aten::copy_"}});
    nest.constant = false;
    program_.placements[nest.buffer] = program_.placements.at(source_.inputs[input].buffer);
  }

  const TensorProgram& source_;
  const LoweringOptions& options_;
  NestProgram& program_;
  Plan& plan_;
  std::unordered_map<Buffer, Nest*, BufferHash> nests_;
};

}  // namespace

void gather_nests(const TensorProgram& source, const LoweringOptions& options, NestProgram& program, Plan& plan) {
  Gatherer(source, options, program, plan).run();
}

}  // namespace tenfuse
