// An object file's entry points: they compute the sizes, check them, and call the kernels in order.

#include "codegen/object.h"

#include <llvm/IR/DiagnosticInfo.h>

#include <map>
#include <set>

#include "codegen/llvm/function_builder.h"
#include "codegen/llvm/kernel.h"
#include "codegen/llvm/runtime.h"
#include "codegen/size_program.h"
#include "codegen/spare_memory.h"
#include "core/fail.h"

namespace tenfuse::codegen {
namespace {

using llvm::Value;

/// The frames that LLVM has laid out. It reports those above a function's "warn-stack-size".
struct Frames final : llvm::DiagnosticHandler {
  std::int64_t largest_kernel = 0;
  std::int64_t others = 0;
  std::set<const llvm::Function*> kernels;

  bool handleDiagnostics(const llvm::DiagnosticInfo& info) override {
    const auto* frame = llvm::dyn_cast<llvm::DiagnosticInfoResourceLimit>(&info);
    if (frame == nullptr) return false;
    const auto bytes = static_cast<std::int64_t>(frame->getResourceSize());
    if (kernels.contains(&frame->getFunction())) {
      largest_kernel = std::max(largest_kernel, bytes);
    } else {
      others += bytes;
    }
    return true;
  }
};

class ObjectWriter {
 public:
  ObjectWriter(const Plan& plan, const std::string& name, const SlotContents& contents,
               const std::vector<linear::Function>& functions)
      : plan_(plan),
        functions_(functions),
        name_(name),
        contents_(contents),
        machine_(plan.target, ""),
        module_(machine_.new_module(context_)),
        b_(*module_, machine_),
        checks_(checks_of(plan)) {
    auto frames = std::make_unique<Frames>();
    frames_ = frames.get();
    context_.setDiagnosticHandler(std::move(frames));
  }

  bool needs_stack_probes() const { return module_->getTargetTriple().isOSWindows(); }

  Object write(std::int64_t probed_bytes) {
    add_cpu_check(*module_, machine_, name_ + "_cpu_supported");
    add_workspace_bytes();
    add_call(add_step_runner(*module_, machine_, name_ + "_step", probed_bytes));
    for (llvm::Function& function : *module_) {
      if (!function.isDeclaration()) function.addFnAttr("warn-stack-size", "0");
    }
    std::string bytes = machine_.emit(*module_, Output::object);
    // Return addresses, alignment and the red zone.
    constexpr std::int64_t kSlack = 1024;
    // A probe's frames are a little larger than the bytes that they count.
    const std::int64_t deepest =
        std::max(frames_->largest_kernel, probed_bytes + probed_bytes / 16 + (probed_bytes > 0 ? 4096 : 0));
    return {std::move(bytes), (deepest + frames_->others + 2 * kSlack - 1) / kSlack * kSlack};
  }

 private:
  Value* status(Status code) { return b_.getInt32(static_cast<int>(code)); }

  /// The values of `wanted`. Returns `refusal` from the function where the caller's sizes are not valid.
  std::vector<Value*> compute_sizes(Value* sizes, const Sizes& wanted, Value* refusal) {
    SizeProgram program(plan_.symbols);
    std::vector<int> non_negative;
    for (const Guard& guard : guards_of(plan_)) non_negative.push_back(program.add(guard.non_negative));
    for (const TensorType& output : plan_.outputs) {
      non_negative.push_back(program.add(product(output.sizes) * size_of(output.dtype)));
    }
    const std::vector<int> numbers = program.add(wanted);

    if (!plan_.symbols.empty()) b_.return_if(b_.CreateIsNull(sizes), [&] { return refusal; });
    std::vector<Value*> values;
    for (std::size_t k = 0; k < plan_.symbols.size(); ++k) {
      values.push_back(b_.CreateLoad(b_.getInt64Ty(), b_.CreateConstGEP1_64(b_.getInt64Ty(), sizes, k)));
    }
    Value* invalid = b_.getFalse();
    for (const SizeProgram::Instruction& x : program.instructions()) {
      values.push_back(x.code == SizeProgram::Code::constant ? b_.getInt64(x.a)
                                                             : compute(x.code, values[x.a], values[x.b], invalid));
    }
    for (const int number : non_negative) invalid = b_.CreateOr(b_.CreateIsNeg(values[number]), invalid);
    b_.return_if(invalid, [&] { return refusal; });
    std::vector<Value*> results;
    for (const int number : numbers) results.push_back(values[number]);
    return results;
  }

  Value* compute(SizeProgram::Code code, Value* a, Value* b, Value*& overflowed) {
    using Code = SizeProgram::Code;
    if (code == Code::minimum) return b_.smaller(a, b);
    if (code == Code::maximum) return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, b);
    if (code == Code::quotient) {
      Value* divisor = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, b, b_.getInt64(1));
      return b_.CreateAdd(b_.CreateSDiv(a, divisor), b_.CreateAShr(b_.CreateSRem(a, divisor), 63));
    }
    Value* result = b_.CreateBinaryIntrinsic(
        code == Code::add ? llvm::Intrinsic::sadd_with_overflow : llvm::Intrinsic::smul_with_overflow, a, b);
    overflowed = b_.CreateOr(b_.CreateExtractValue(result, 1), overflowed);
    return b_.CreateExtractValue(result, 0);
  }

  void add_workspace_bytes() {
    llvm::Function* function =
        b_.start(name_ + "_workspace_bytes", b_.getInt64Ty(), {b_.getPtrTy()}, FunctionBuilder::Linkage::exported);
    b_.CreateRet(compute_sizes(function->getArg(0), {plan_.workspace_bytes}, b_.getInt64(0))[0]);
  }

  llvm::Function* kernel_of(const Launch& launch) {
    llvm::Function*& kernel = kernels_[launch.kernel];
    if (kernel != nullptr) return kernel;
    const linear::Function& function = functions_[launch.kernel];
    if (!function.calls.empty()) {
      const Origin origin = launch.origins.empty() ? Origin{function.name} : launch.origins.front();
      fail_at(origin.place, "{} calls a routine of this process, which an object file cannot hold", origin.op);
    }
    kernel = add_kernel(*module_, machine_, function, fmt::format("{}_kernel_{}", name_, launch.kernel));
    kernel->setLinkage(llvm::GlobalValue::InternalLinkage);
    frames_->kernels.insert(kernel);
    return kernel;
  }

  Value* data_of(const Slot& slot) {
    Value*& data = data_[{slot.kind, slot.index}];
    if (data != nullptr) return data;
    return data = add_data(*module_, contents_(slot));
  }

  /// A kernel numbers its own checks; the object numbers all of them.
  Value* status_of(const Launch& launch, Value* kernel_status) {
    Value* result = kernel_status;
    int own = 0;
    for (const std::string& message : failures_of(plan_.kernels[launch.kernel])) {
      const auto code =
          static_cast<int>(Status::first_check) + (std::ranges::lower_bound(checks_, message) - checks_.begin());
      result = b_.CreateSelect(b_.CreateICmpEQ(kernel_status, b_.getInt32(++own)), b_.getInt32(code), result);
    }
    return result;
  }

  void add_call(llvm::Function* run_step) {
    llvm::Type* pointer = b_.getPtrTy();
    llvm::Function* call = b_.start(name_ + "_call", b_.getInt32Ty(), {pointer, pointer, pointer, pointer},
                                    FunctionBuilder::Linkage::exported);
    Value* buffers = call->getArg(0);
    Value* sizes = call->getArg(1);
    Value* workspace = call->getArg(2);
    std::vector<Launch> launches;
    for (const Step& step : plan_.steps) launches.push_back(std::get<Launch>(step.form));
    Sizes wanted = plan_.workspace_offsets;
    std::size_t most_buffers = 1;
    for (const Launch& launch : launches) {
      wanted.insert(wanted.end(), {launch.tasks, launch.work});
      most_buffers = std::max(most_buffers, launch.buffers.size());
    }
    wanted.push_back(plan_.workspace_bytes);
    Value* arguments = b_.CreateAlloca(pointer, b_.getInt32(most_buffers));
    const std::vector<Value*> values = compute_sizes(sizes, wanted, status(Status::bad_sizes));

    Value* misaligned = b_.CreateIsNotNull(b_.CreateAnd(b_.CreatePtrToInt(workspace, b_.getInt64Ty()), 63));
    Value* unusable =
        b_.CreateAnd(b_.CreateOr(misaligned, b_.CreateIsNull(workspace)), b_.CreateIsNotNull(values.back()));
    b_.return_if(b_.CreateOr(unusable, b_.CreateIsNull(buffers)), [&] { return status(Status::bad_argument); });

    const auto address_of = [&](const Slot& slot) -> Value* {
      if (slot.kind == Slot::Kind::workspace) return b_.CreatePtrAdd(workspace, values[slot.index]);
      if (slot.kind != Slot::Kind::input && slot.kind != Slot::Kind::output) return data_of(slot);
      const std::size_t position = slot.index + (slot.kind == Slot::Kind::output ? plan_.inputs.size() : 0);
      return b_.CreateLoad(pointer, b_.CreateConstGEP1_64(pointer, buffers, position));
    };
    auto next = values.begin() + std::ssize(plan_.workspace_offsets);
    for (const Launch& launch : launches) {
      for (std::size_t k = 0; k < launch.buffers.size(); ++k) {
        b_.CreateStore(address_of(launch.buffers[k]), b_.CreateConstGEP1_64(pointer, arguments, k));
      }
      Value* result = b_.CreateCall(run_step, {kernel_of(launch), arguments, sizes, next[0], next[1], call->getArg(3)});
      next += 2;
      b_.return_if(b_.CreateIsNotNull(result), [&] { return status_of(launch, result); });
    }
    b_.CreateRet(status(Status::ok));
  }

  const Plan& plan_;
  const std::vector<linear::Function>& functions_;
  const std::string& name_;
  const SlotContents& contents_;
  Machine machine_;
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::Module> module_;
  FunctionBuilder b_;
  std::vector<std::string> checks_;
  Frames* frames_ = nullptr;
  std::map<int, llvm::Function*> kernels_;
  std::map<std::pair<Slot::Kind, int>, Value*> data_;
};

}  // namespace

std::vector<std::string> checks_of(const Plan& plan) {
  std::set<std::string> messages;
  for (const Launch& launch : launches_in(plan.steps)) {
    for (std::string& message : failures_of(plan.kernels[launch.kernel])) messages.insert(std::move(message));
  }
  return {messages.begin(), messages.end()};
}

Object write_object(const Plan& plan, const std::string& name, const SlotContents& contents) {
  std::map<std::pair<Slot::Kind, int>, std::size_t> weights;
  for (const Launch& launch : launches_in(plan.steps)) {
    for (const Slot& slot : launch.buffers) {
      if (slot.kind == Slot::Kind::constant || slot.kind == Slot::Kind::prepared)
        weights[{slot.kind, slot.index}] = contents(slot).size();
    }
  }
  std::size_t data_bytes = 0;
  for (const auto& [slot, bytes] : weights) data_bytes += bytes;
  if (data_bytes > kMaxObjectDataBytes)
    fail("the weights are past an object file's limit of {} MiB; make the largest ones inputs",
         kMaxObjectDataBytes >> 20U);
  const std::vector<linear::Function> functions = linearize(plan);
  require_spare_memory(functions, data_bytes);

  std::int64_t stack_bytes = 0;
  {
    ObjectWriter writer(plan, name, contents, functions);
    Object object = writer.write(0);
    constexpr std::int64_t kPage = 4096;
    if (!writer.needs_stack_probes() || object.stack_bytes < kPage) return object;
    stack_bytes = object.stack_bytes;
  }
  return ObjectWriter(plan, name, contents, functions).write(stack_bytes);
}

}  // namespace tenfuse::codegen
