// What an object and its header must agree on.

#include <set>

#include "codegen/object/c_text.h"
#include "codegen/object/capacity.h"
#include "codegen/object/object.h"
#include "codegen/size_names.h"
#include "core/fail.h"
#include "core/identifier.h"

namespace tenfuse::codegen {
namespace {

void add_checks_of(const Plan& plan, std::set<std::string>& messages) {
  std::set<int> kernels;
  for_each_step(plan.steps, [&](const Step& step) {
    if (const auto* launch = std::get_if<Launch>(&step.form)) kernels.insert(launch->kernel);
    if (const auto* require = std::get_if<Require>(&step.form)) messages.insert(require->guard.message);
  });
  for (const int kernel : kernels) {
    for (std::string& message : failures_of(plan.kernels[kernel])) messages.insert(std::move(message));
  }
}

}  // namespace

std::vector<PassedBuffer> buffers_of(const EntryPoint& entry) {
  using Role = PassedBuffer::Role;
  const Plan& plan = entry.plan();
  std::vector<PassedBuffer> buffers;
  for (const PlanInput& input : plan.inputs) {
    if (entry.state_offsets.contains(input.name)) continue;
    const Role role = input.symbol ? Role::int_input : input.written ? Role::changed_input : Role::input;
    buffers.push_back({role, input.name, input.type, input.symbol.value_or(0)});
  }
  for (std::size_t k = 0; k < plan.outputs.size(); ++k) {
    const bool is_named = k < entry.output_names.size() && !entry.output_names[k].empty();
    buffers.push_back({Role::output, is_named ? entry.output_names[k] : fmt::format("output_{}", k), plan.outputs[k]});
  }
  if (!plan.found_symbols.empty())
    buffers.push_back(
        {Role::found_sizes, "found_sizes", TensorType::contiguous(DType::int64, {plan.found_symbols.size()})});
  return buffers;
}

std::set<std::string> routines_of(const ObjectSpec& spec) {
  std::set<std::string> symbols;
  for (const EntryPoint& entry : spec.entry_points) {
    for (const Kernel& kernel : entry.plan().kernels) {
      for_each_stmt(kernel.body, [&](const Stmt& stmt) {
        if (const auto* call = as<Call>(stmt)) symbols.insert(call->routine.symbol);
      });
    }
  }
  symbols.erase("");
  return symbols;
}

Statuses::Statuses(const ObjectSpec& spec)
    : all_{{"OK", "success"},
           {"BAD_ARGUMENT", "the buffers, the workspace or the state are missing, or not aligned"},
           {"BAD_SIZES", "the sizes are missing or not valid"},
           {"UNSUPPORTED_CPU", "this processor lacks instructions that the model was compiled for"},
           {"BAD_WEIGHTS", "the weights are missing, not aligned, cut short, or of another model or version"}} {
  for (const EntryPoint& entry : spec.entry_points) {
    std::set<std::string> checks;
    for (const Variant& variant : entry.variants) add_checks_of(variant.plan, checks);
    const SizeNames names(entry.plan());
    for (const std::string& check : checks) {
      const std::size_t number = codes_.size();
      if (!codes_.emplace(check, all_.size()).second) continue;
      all_.push_back(
          {check == kCapacityFault ? "CAPACITY_TOO_SMALL" : fmt::format("FAILED_CHECK_{}", number), names.in(check)});
    }
  }
}

void check_model_name(const std::string& name) {
  if (!is_c_identifier(name)) {
    fail("the model's name must be a C identifier, of letters, digits and underscores; found {}", string_literal(name));
  }
}

}  // namespace tenfuse::codegen
