#include "jit/setup.h"

#include "core/fail.h"
#include "core/interrupt.h"
#include "jit/shared_weights.h"

namespace tenfuse::jit {
namespace {

constexpr int kUnused = -1;
constexpr int kKept = std::numeric_limits<int>::max();

/// For each slot of this kind, the last setup step that uses it; or `kKept` if a call does.
std::vector<int> last_uses(const Plan& plan, Slot::Kind kind, std::size_t count) {
  std::vector<int> last(count, kUnused);
  const auto mark = [&](const Launch& launch, int use) {
    for (const Slot& slot : launch.buffers) {
      if (slot.kind == kind) last[slot.index] = use;
    }
  };
  for (int k = 0; k < std::ssize(plan.setup); ++k) mark(plan.setup[k], k);
  for (const Launch& launch : launches_in(plan.steps)) mark(launch, kKept);
  return last;
}

WeightArena arena_for_kept(const Plan& plan, const std::vector<int>& last_use) {
  std::vector<std::size_t> bytes;
  for (std::size_t k = 0; k < last_use.size(); ++k) bytes.push_back(last_use[k] == kKept ? plan.prepared_bytes[k] : 0);
  return WeightArena(bytes);
}

}  // namespace

void* FixedMemory::address_of(const Slot& slot) const {
  if (slot.kind == Slot::Kind::constant) return constants[slot.index].data();
  return slot.kind == Slot::Kind::prepared ? prepared[slot.index].data() : nullptr;
}

CompiledKernels compile_launches(const Plan& plan, const std::vector<Launch>& launches, const CodeOptions& options) {
  std::vector<int> positions(plan.kernels.size(), kUnused);
  std::vector<Kernel> used;
  for (const Launch& launch : launches) {
    if (positions[launch.kernel] != kUnused) continue;
    positions[launch.kernel] = static_cast<int>(used.size());
    used.push_back(plan.kernels[launch.kernel]);
  }
  const CompiledKernels compiled = compile_kernels(used, options);
  CompiledKernels kernels;
  for (const int position : positions) kernels.push_back(position == kUnused ? nullptr : compiled[position]);
  return kernels;
}

FixedMemory run_setup(const Plan& plan, CodeOptions options, const Threads& threads) {
  // Code that runs once is never worth a second tier.
  if (options.backend == Backend::tiered) options.backend = Backend::asmjit;
  const CompiledKernels kernels = compile_launches(plan, plan.setup, options);
  const std::vector<int> constant_uses = last_uses(plan, Slot::Kind::constant, plan.constants.size());
  const std::vector<int> prepared_uses = last_uses(plan, Slot::Kind::prepared, plan.prepared_bytes.size());
  FixedMemory memory{plan.constants, std::vector<Tensor>(prepared_uses.size())};
  WeightArena arena = arena_for_kept(plan, prepared_uses);
  const auto allocate = [&](std::size_t k) {
    const std::int64_t bytes = plan.prepared_bytes[k];
    memory.prepared[k] = prepared_uses[k] == kKept
                             ? arena.take(DType::uint8, {bytes})
                             : WeightArena({static_cast<std::size_t>(bytes)}).take(DType::uint8, {bytes});
  };

  const auto count = static_cast<int>(plan.setup.size());
  const std::vector<std::int64_t> symbols(plan.symbols.size() + plan.bound_symbols.size());
  for (int k = 0; k < count; ++k) {
    poll_interrupt();
    const Launch& launch = plan.setup[k];
    std::vector<void*> buffers;
    for (const Slot& slot : launch.buffers) {
      if (slot.kind == Slot::Kind::prepared && !memory.prepared[slot.index].storage()) allocate(slot.index);
      buffers.push_back(memory.address_of(slot));
    }
    const std::int64_t tasks = launch.tasks.constant();
    const std::int32_t status = run_kernel(*kernels[launch.kernel], buffers.data(), symbols.data(), tasks, threads,
                                           threads.worth(tasks, launch.work.constant()));
    if (status != 0) fail_check(launch.origins, failures_of(plan.kernels[launch.kernel])[status - 1]);

    for (const Slot& slot : launch.buffers) {
      if (slot.kind == Slot::Kind::prepared) {
        if (prepared_uses[slot.index] == k) memory.prepared[slot.index] = {};
      } else if (const Tensor& weight = plan.constants[slot.index]; constant_uses[slot.index] == k) {
        evict(weight, weight.span_bytes());
      }
    }
    if (options.progress) options.progress("packing weights", k + 1, count);
  }
  for (std::size_t k = 0; k < constant_uses.size(); ++k) {
    if (constant_uses[k] != kKept) memory.constants[k] = {};
  }
  for (std::size_t k = 0; k < prepared_uses.size(); ++k) {
    if (prepared_uses[k] != kKept) continue;
    if (!memory.prepared[k].storage()) allocate(k);
    memory.prepared[k] = share(memory.prepared[k]);
  }
  return memory;
}

void fail_check(const std::vector<Origin>& origins, const std::string& message) {
  const auto named =
      std::ranges::find_if(origins, [&](const Origin& origin) { return message.starts_with(origin.op + ":"); });
  if (named != origins.end()) throw Error(named->place, message);
  throw Error(origins.empty() ? Place() : origins.front().place, message);
}

}  // namespace tenfuse::jit
