#include "jit/aot/compiled_object.h"

#include <algorithm>

#include "codegen/object/c_text.h"
#include "codegen/object/capacity.h"
#include "jit/compiling.h"
#include "jit/memory.h"
#include "jit/process.h"
#include "jit/setup.h"

namespace tenfuse::jit {
namespace {

/// Lowers each entry point for each target, the best first. A level asks only for the features that its code uses, and
/// is dropped if it then asks the same as a better one.
void add_levels(const std::vector<ObjectEntry>& entries, std::vector<Target> targets, codegen::ObjectSpec& spec) {
  std::ranges::stable_sort(targets, std::greater(),
                           [](const Target& target) { return std::pair(target.lanes(), target.features.size()); });
  for (const Target& target : targets) {
    Target level{target.triple, target.cpu, target.instruction_set};
    std::vector<Plan> plans;
    for (const ObjectEntry& entry : entries) {
      const Plan& plan = plans.emplace_back(entry.plan_for(target));
      level.features.insert(plan.target.features.begin(), plan.target.features.end());
    }
    const auto asks_the_same = [&](const Target& other) {
      return other.instruction_set == level.instruction_set && other.features == level.features;
    };
    if (std::ranges::any_of(spec.levels, asks_the_same)) continue;
    spec.levels.push_back(std::move(level));
    for (std::size_t k = 0; k < plans.size(); ++k) spec.entry_points[k].variants.push_back({std::move(plans[k])});
  }
  for (codegen::EntryPoint& entry : spec.entry_points) {
    if (std::ranges::none_of(entry.variants, codegen::needs_capacity, &codegen::Variant::plan)) continue;
    for (codegen::Variant& variant : entry.variants) variant.plan = codegen::with_capacity(std::move(variant.plan));
  }
}

void add_weights(codegen::Variant& variant, const CompileOptions& options, WeightsImage& weights) {
  const Backend backend = Target::has_host() ? Backend::tiered : Backend::interp;
  const FixedMemory memory = run_setup(variant.plan, {backend, Caching::off, options.threads, options.progress},
                                       {options.threads, options.pool.get()});
  for (const Launch& launch : launches_in(variant.plan.steps)) {
    for (const auto& [kind, index] : launch.buffers) {
      if ((kind != Slot::Kind::constant && kind != Slot::Kind::prepared) ||
          variant.weight_offsets.contains({kind, index}))
        continue;
      variant.weight_offsets[{kind, index}] =
          weights.add((kind == Slot::Kind::constant ? memory.constants : memory.prepared)[index]);
    }
  }
}

/// Returns the offsets, by key.
std::map<std::string, std::int64_t> add_state(const NamedTensors& state, codegen::ObjectSpec& spec,
                                              WeightsImage& weights) {
  std::map<std::string, std::int64_t> offsets;
  for (const auto& [key, stored] : state) {
    const Tensor values = stored.contiguous();
    const std::string_view memory(values.data_as<char>(), values.span_bytes());
    codegen::StateTensor tensor{key, values.type(), offsets[key] = spec.state_bytes(),
                                static_cast<std::int64_t>(round_up(memory.size(), codegen::kObjectAlignment))};
    if (memory.find_first_not_of('\0') != std::string_view::npos) tensor.initial_offset = weights.add(values);
    spec.state.push_back(std::move(tensor));
  }
  return offsets;
}

}  // namespace

CompiledObject::CompiledObject(const std::vector<ObjectEntry>& entries, const NamedTensors& state, ObjectOptions object,
                               const CompileOptions& options)
    : options_(std::move(object)) {
  check_object_options(options_);
  check_thread_count(options.threads);
  codegen::ObjectSpec spec{.name = options_.name, .has_weights_file = !options_.weights.empty()};
  const std::map<std::string, std::int64_t> state_offsets = add_state(state, spec, weights_);
  codegen::Identifiers names({});
  for (const ObjectEntry& entry : entries) {
    codegen::EntryPoint& added = spec.entry_points.emplace_back();
    if (entries.size() > 1) added.name = names.add(entry.name, "entry");
    added.output_names = entry.output_names;
    for (const auto& [input, key] : entry.state_keys) added.state_offsets[input] = state_offsets.at(key);
  }
  report(options, "fusing and scheduling");
  add_levels(entries, options_.targets, spec);
  for (codegen::EntryPoint& entry : spec.entry_points) {
    for (codegen::Variant& variant : entry.variants) add_weights(variant, options, weights_);
  }
  spec.weights_header = weights_.header();
  spec.weights_bytes = weights_.bytes();
  report(options, "compiling with LLVM");
  const CompileScope scope;
  code_ = codegen::write_object(spec);
  header_ = codegen::write_header(spec, code_.stack_bytes);
}

std::vector<std::string_view> CompiledObject::object_pieces() const {
  const std::string_view code = code_.bytes;
  if (!code_.weights_position) return {code};
  std::vector<std::string_view> pieces = weights_.pieces();
  pieces.insert(pieces.begin(), code.substr(0, *code_.weights_position));
  pieces.push_back(code.substr(*code_.weights_position));
  return pieces;
}

ObjectFile CompiledObject::in_memory() const {
  ObjectFile file{.header = header_};
  file.object.reserve(code_.bytes.size() + weights_.bytes());
  for (const std::string_view piece : object_pieces()) file.object += piece;
  return file;
}

}  // namespace tenfuse::jit
