#include "tenfuse/compiled_nest.h"

#include <algorithm>

#include "core/fail.h"
#include "jit/executable.h"

namespace tenfuse {
namespace {

/// The symbols that no input tells become int inputs. The last of them is the number of threads.
CompiledGraph compile_nest(Plan plan, const NestOptions& options) {
  for (const Size& symbol : Sizes(jit::Signature(plan, {}).untold()))
    plan.inputs.push_back({symbol.name(), {DType::int64}, symbol});
  // Nothing tells a nest's kernel how much work it does, so it would never leave the first tier.
  const Backend backend = options.backend == Backend::tiered ? Backend::llvm : options.backend;
  const CompileOptions all{
      .backend = backend, .threads = options.threads, .pool = options.pool, .caching = Caching::off};
  return CompiledGraph(std::make_shared<const jit::Executable>(plan, all));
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

CompiledNest::CompiledNest(const LoopNest& nest, std::vector<Buffer> inputs, const NestOptions& options)
    : graph_(compile_nest(lower(nest, inputs, Target::host()), options)), options_(options) {}

std::vector<Tensor> CompiledNest::with_ints(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs,
                                            const Substitution& sizes) const {
  const std::vector<InputInfo>& all = graph_.inputs();
  const auto count = std::ranges::count_if(all, [](const InputInfo& input) { return !input.value; });
  if (std::ssize(inputs) != count) fail("expected {} inputs, found {}", count, inputs.size());
  for (const InputInfo& input : std::span(all).subspan(count)) {
    *inputs.emplace_back(Tensor::empty(DType::int64, {})).data_as<std::int64_t>() =
        &input == &all.back() ? jit::Threads{options_.threads, options_.pool.get()}.available()
                              : value_of(*input.value, sizes, graph_, outputs);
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

}  // namespace tenfuse
