#include "tenfuse/compiled_nest.h"

#include <algorithm>

#include "jit/aot/compiled_object.h"
#include "jit/compiling.h"
#include "jit/executable.h"
#include "ops/user_op.h"

namespace tenfuse {
namespace {

/// The symbols that no input tells become int inputs.
CompiledGraph compile_nest(const LoopNest& nest, const std::vector<Buffer>& inputs, const NestOptions& options) {
  return jit::as_a_compile([&] {
    Plan plan = jit::plan_for_calls(ops::program_of(nest, inputs), options);
    for (const Size& symbol : Sizes(jit::Signature(plan, {}).untold()))
      plan.inputs.push_back({symbol.name(), {DType::int64}, symbol});
    return CompiledGraph(std::make_shared<const jit::Executable>(plan, options));
  });
}

std::int64_t value_of(const Size& symbol, const Substitution& sizes, const CompiledGraph& graph,
                      const std::vector<Tensor>& outputs) {
  if (const auto given = std::ranges::find(sizes, symbol, [](const auto& x) { return x.first; }); given != sizes.end())
    return given->second.constant();
  for (std::size_t k = 0; k < std::min(outputs.size(), graph.outputs().size()); ++k) {
    const Sizes& wanted = graph.outputs()[k].sizes;
    for (std::size_t axis = 0; axis < std::min(wanted.size(), outputs[k].sizes().size()); ++axis) {
      const auto factor = stride_of(wanted[axis], symbol).value_or(0).as_constant().value_or(0);
      const auto rest = (wanted[axis] - symbol * factor).as_constant();
      if (factor != 0 && rest) return (outputs[k].sizes()[axis] - *rest) / factor;
    }
  }
  fail("no tensor's size tells the value of {}; pass it in `sizes`", symbol.name());
}

}  // namespace

CompiledNest::CompiledNest(const LoopNest& nest, const std::vector<Buffer>& inputs, const NestOptions& options)
    : graph_(compile_nest(nest, inputs, options)) {}

std::vector<Tensor> CompiledNest::with_ints(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs,
                                            const Substitution& sizes) const {
  const std::vector<InputInfo>& all = graph_.inputs();
  const auto count = std::ranges::count_if(all, [](const InputInfo& input) { return !input.value; });
  if (std::ssize(inputs) != count) fail("expected {} inputs, found {}", count, inputs.size());
  for (const InputInfo& input : std::span(all).subspan(count)) {
    *inputs.emplace_back(Tensor::empty(DType::int64, {})).data_as<std::int64_t>() =
        value_of(*input.value, sizes, graph_, outputs);
  }
  for (const auto& [symbol, value] : sizes) {
    const auto position = std::ranges::find(graph_.symbols(), symbol) - graph_.symbols().begin();
    if (position == std::ssize(graph_.symbols())) fail("{} is not a size of the loop nest", symbol.str());
    if (const Size told = graph_.sizes_for(inputs)[position]; told != value)
      fail("{} is given as {}, and the tensors tell {}", symbol.name(), value.str(), told.str());
  }
  return inputs;
}

std::vector<Tensor> CompiledNest::operator()(const std::vector<Tensor>& inputs, const Substitution& sizes) const {
  return graph_(with_ints(inputs, {}, sizes));
}

void CompiledNest::call_into(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                             const Substitution& sizes) const {
  graph_.call_into(with_ints(inputs, outputs, sizes), outputs);
}

void save_object(const std::string& path, const LoopNest& nest, const std::vector<Buffer>& inputs,
                 const ObjectOptions& object, const NestOptions& options) {
  jit::as_a_compile([&] {
    jit::check_object_options(object, &path);
    const TensorProgram program = ops::program_of(nest, inputs);
    jit::ObjectEntry entry{[&](const Target& target) { return lower(program, {target, true, options.fuse}); }};
    for (const Buffer& output : nest.outputs()) entry.output_names.push_back(output.name());
    return jit::CompiledObject({entry}, {}, object, options);
  }).save(path);
}

std::string show(const LoopNest& nest, const std::vector<Buffer>& inputs, ShowStage stage, const NestOptions& options,
                 const std::optional<Target>& target) {
  if (stage < ShowStage::program) fail("a loop nest has no graph; its stages begin with 'program'");
  return jit::as_a_compile([&] { return jit::show(ops::program_of(nest, inputs), stage, options, target); });
}

}  // namespace tenfuse
