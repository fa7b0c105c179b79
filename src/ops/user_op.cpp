#include "ops/user_op.h"

#include <algorithm>

#include "loops/nest/clamps.h"
#include "loops/nest/in_bounds.h"
#include "loops/nest/nest.h"
#include "ops/build.h"
#include "ops/user_sums.h"

namespace tenfuse::ops {
namespace {

/// For each buffer that a user's definitions may read, the one that holds its values.
using Sources = std::unordered_map<Buffer, Buffer, BufferHash>;

void collect_sources(const Value& value, Sources& sources) {
  if (const auto* tensor = value.as<TensorValue>()) {
    sources.emplace(tensor->buffer, tensor->buffer);
    // `OpArguments::number` may give what a 0-d tensor is defined as.
    if (const Expr known = known_element(tensor->buffer); known.defined()) collect_sources(known, sources);
  } else if (const auto* number = value.as<Expr>()) {
    for_each_expr(*number, [&](const Expr& x) { sources.emplace(x->buffer, x->buffer); });
  } else if (const auto* items = value.as<Values>()) {
    for (const Value& item : *items) collect_sources(item, sources);
  }
}

/// `value` on buffers with no definition, so that a nest holds none of the graph before it.
Value with_stand_ins(const Value& value, const std::string& name, Sources& sources) {
  const auto stand_in = [&](const Buffer& real) {
    return sources.emplace(Buffer(name, real.dtype(), real.sizes()), real).first->first;
  };
  if (const auto* tensor = value.as<TensorValue>()) return stand_in(tensor->buffer);
  if (const auto* number = value.as<Expr>()) return stand_in(scalar_buffer(*number))();
  const auto* items = value.as<Values>();
  if (items == nullptr) return value;
  Values all;
  for (const Value& item : *items) all.push_back(with_stand_ins(item, message("{}{}", name, all.size()), sources));
  return all;
}

void collect_symbols(const Value& value, Sizes& symbols) {
  if (const auto* tensor = value.as<TensorValue>()) add_symbols_of(tensor->buffer, symbols);
  if (const auto* size = value.as<Size>()) add_symbols_of(Buffer("", DType::int64, {*size}), symbols);
  if (const auto* items = value.as<Values>()) {
    for (const Value& item : *items) collect_symbols(item, symbols);
  }
}

[[noreturn]] void refuse_stray(const Buffer& buffer) {
  refuse("its function reads {}, which is neither an argument nor computed", buffer.name());
}

/// `results`, defined anew on the sources, for the compiler to schedule.
std::vector<Buffer> as_stages(std::vector<Buffer> results, Sources sources, std::vector<Guard>& guards,
                              const std::string& prefix) {
  const auto current = [&](const Buffer& buffer) { return buffer->values ? buffer : sources.at(buffer); };
  const auto is_given = [&](const Buffer& buffer) { return sources.contains(buffer) || buffer->values; };
  for (const Buffer& buffer : topological_order(results, is_given)) {
    if (!buffer->definition) refuse_stray(buffer);
    Definition definition = in_bounds(buffer, in_fastest_form(*buffer->definition), guards, prefix);
    const bool has_rows = definition.is<Pointwise>() && buffer.rank() > 0;
    Rewriter rewriter([&](const Expr& x) {
      if (x->op != Op::load) return x;
      const Expr load = current(x->buffer).at(x->indices);
      return has_rows ? clamps_as_cases(load, definition.axes.back()) : load;
    });
    rewrite(definition, rewriter);
    replace_operands(definition, [&](const Buffer& operand) {
      return definition.is<Routine>() ? restrided(current(operand), operand.strides()) : current(operand);
    });
    sources[buffer] = define(buffer.name(), buffer.dtype(), std::move(definition), buffer.strides());
  }
  std::ranges::transform(results, results.begin(), current);
  return results;
}

ScheduledNest as_control(const LoopTree& tree, const Sources& sources) {
  ScheduledNest nest{tree.root(), tree.sources(), tree.temporaries(), tree.symbols()};
  for (const Buffer& source : tree.sources()) {
    if (!source->values && !sources.contains(source)) refuse_stray(source);
    nest.operands.push_back(source->values ? source : restrided(sources.at(source), source.strides()));
  }
  for (const Buffer& output : tree.outputs()) {
    nest.parameters.push_back(output);
    nest.results.emplace_back(output.name(), output.dtype(), output.sizes(), output.strides());
  }
  return nest;
}

void require_all(const Call& call, const std::vector<Guard>& guards) {
  for (const Guard& guard : guards) call.require_le(0, guard.non_negative, "{}", guard.message);
}

std::vector<Buffer> fused(const Call& call, std::vector<Buffer> results, Sources sources) {
  std::vector<Guard> guards;
  results = as_stages(std::move(results), std::move(sources), guards, message("{}: ", call.name()));
  require_all(call, guards);
  return results;
}

}  // namespace

std::vector<Buffer> results_of(const Call& call, const OpFunction& function) {
  std::vector<Buffer> results = function(OpArguments(call));
  for (const Buffer& buffer : results) expect(buffer.defined(), "its function gave an empty Buffer");
  Sources sources;
  collect_sources(call.arguments(), sources);
  return fused(call, std::move(results), std::move(sources));
}

std::vector<Buffer> results_of(const Call& call, const NestFunction& function) {
  Sources sources;
  Values arguments;
  for (int k = 0; k < std::ssize(call.arguments()); ++k)
    arguments.push_back(with_stand_ins(call[k], call.parameter_name(k), sources));
  const LoopNest nest = function(OpArguments(call.with_arguments(std::move(arguments))));
  const LoopTree& tree = nest.nest();
  Sizes known;
  collect_symbols(call.arguments(), known);
  for (const Size& symbol : tree.symbols())
    expect(std::ranges::count(known, symbol) > 0, "its function uses the size {}, which no argument tells", symbol);
  if (tree.schedule == LoopTree::Schedule::automatic) return fused(call, tree.outputs(), std::move(sources));
  require_all(call, tree.guards());
  const ScheduledNest control = as_control(tree, sources);
  call.run(control);
  return control.results;
}

TensorProgram program_of(const LoopNest& nest, const std::vector<Buffer>& inputs) {
  const LoopTree& tree = nest.nest();
  TensorProgram program;
  program.symbols = tree.symbols();
  Sources sources;
  for (const Buffer& input : inputs) {
    const std::string& name = name_of(input);
    expect(!input->definition && !input->values, "{} cannot be an input: it is computed, or a constant", name);
    expect(sources.emplace(input, input).second, "{} is given twice as an input", name);
    guard_sizes(input, program.guards);
    add_symbols_of(input, program.symbols);
    program.inputs.push_back({name, {input.dtype(), input.sizes(), input.strides()}, input});
  }
  for (const Buffer& source : tree.sources())
    expect(source->values || sources.contains(source), "the loop nest reads {}, which is not among the inputs",
           source.name());
  for (const Size& symbol : program.symbols) {
    expect(std::ranges::count(program.symbols, symbol.name(), &Size::name) == 1,
           "two sizes with different ranges are named {}", symbol);
  }

  std::vector<Buffer> results;
  if (tree.schedule == LoopTree::Schedule::automatic) {
    results = as_stages(tree.outputs(), std::move(sources), program.guards, "");
    for (const Buffer& stage : topological_order(results, [](const Buffer& x) { return !x->definition; }))
      program.stages.push_back({stage, {stage.name()}});
  } else {
    program.guards.insert(program.guards.end(), tree.guards().begin(), tree.guards().end());
    results = std::get<ScheduledNest>(program.controls.emplace_back(Control{as_control(tree, sources)}).form).results;
  }
  for (const Buffer& result : results) program.outputs.push_back({result});
  return program;
}

}  // namespace tenfuse::ops
