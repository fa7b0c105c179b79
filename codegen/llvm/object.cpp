// An object file's entry points: they compute the sizes, check them, and call the kernels in order.

#include "codegen/object.h"

#include <llvm/IR/DiagnosticInfo.h>

#include <map>
#include <set>

#include "codegen/capacity.h"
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
      non_negative.push_back(program.add(product(room_for(plan_, output.sizes)) * size_of(output.dtype)));
    }
    const std::vector<int> numbers = program.add(wanted);

    if (!plan_.symbols.empty()) b_.return_if(b_.CreateIsNull(sizes), [&] { return refusal; });
    std::vector<Value*> values;
    for (std::size_t k = 0; k < plan_.symbols.size(); ++k) {
      values.push_back(b_.CreateLoad(b_.getInt64Ty(), b_.CreateConstGEP1_64(b_.getInt64Ty(), sizes, k)));
    }
    return compute(program, std::move(values), non_negative, numbers, refusal);
  }

  /// The values that are `wanted`, from those of the symbols. Returns `refusal` on overflow, or for a negative one.
  std::vector<Value*> compute(const SizeProgram& program, std::vector<Value*> values,
                              const std::vector<int>& non_negative, const std::vector<int>& wanted, Value* refusal) {
    Value* invalid = b_.getFalse();
    for (const SizeProgram::Instruction& x : program.instructions()) {
      values.push_back(x.code == SizeProgram::Code::constant ? b_.getInt64(x.a)
                                                             : compute(x.code, values[x.a], values[x.b], invalid));
    }
    for (const int number : non_negative) invalid = b_.CreateOr(b_.CreateIsNeg(values[number]), invalid);
    if (invalid != b_.getFalse()) b_.return_if(invalid, [&] { return refusal; });
    std::vector<Value*> results;
    for (const int number : wanted) results.push_back(values[number]);
    return results;
  }

  /// For the symbols' present values.
  std::vector<Value*> values_of(const Sizes& sizes) {
    Sizes symbols = symbols_in(sizes);
    std::erase_if(symbols, [&](const Size& symbol) { return !symbols_.contains(symbol); });
    SizeProgram program(symbols);
    const std::vector<int> numbers = program.add(sizes);
    std::vector<Value*> values;
    for (const Size& symbol : symbols) values.push_back(b_.CreateLoad(b_.getInt64Ty(), symbols_.at(symbol)));
    return compute(program, std::move(values), {}, numbers, status(Status::bad_sizes));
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

  Value* status_of(const std::string& check) {
    return b_.getInt32(static_cast<int>(Status::first_check) +
                       (std::ranges::lower_bound(checks_, check) - checks_.begin()));
  }

  /// A kernel numbers its own checks; the object numbers all of them.
  Value* status_of(const Launch& launch, Value* kernel_status) {
    Value* result = kernel_status;
    int own = 0;
    for (const std::string& message : failures_of(plan_.kernels[launch.kernel])) {
      result = b_.CreateSelect(b_.CreateICmpEQ(kernel_status, b_.getInt32(++own)), status_of(message), result);
    }
    return result;
  }

  void add_call(llvm::Function* run_step) {
    llvm::Type* pointer = b_.getPtrTy();
    llvm::Function* call = b_.start(name_ + "_call", b_.getInt32Ty(), {pointer, pointer, pointer, pointer},
                                    FunctionBuilder::Linkage::exported);
    call_ = {call->getArg(0), call->getArg(1), call->getArg(2), call->getArg(3), run_step};

    Sizes wanted = plan_.workspace_offsets;
    std::size_t most_buffers = 1;
    std::size_t most_symbols = 0;
    for (const Launch& launch : launches_in(plan_.steps)) {
      most_buffers = std::max(most_buffers, launch.buffers.size());
      if (has_bound_symbols(launch)) most_symbols = std::max(most_symbols, plan_.kernels[launch.kernel].symbols.size());
      if (!has_bound_symbols(launch)) wanted.insert(wanted.end(), {launch.tasks, launch.work});
    }
    wanted.push_back(plan_.workspace_bytes);
    call_.arguments = b_.CreateAlloca(pointer, b_.getInt32(most_buffers));
    if (most_symbols > 0) call_.kernel_symbols = b_.CreateAlloca(b_.getInt64Ty(), b_.getInt32(most_symbols));
    for (const Size& symbol : plan_.bound_symbols) symbols_[symbol] = b_.CreateAlloca(b_.getInt64Ty());
    for (const Size& symbol : plan_.bound_symbols) b_.CreateStore(b_.getInt64(0), symbols_[symbol]);
    const std::vector<Value*> values = compute_sizes(call_.sizes, wanted, status(Status::bad_sizes));
    for (std::size_t k = 0; k < wanted.size(); ++k) known_.emplace(wanted[k], values[k]);
    for (std::size_t k = 0; k < plan_.symbols.size(); ++k) symbols_[plan_.symbols[k]] = word(call_.sizes, k);

    Value* misaligned = b_.CreateIsNotNull(b_.CreateAnd(b_.CreatePtrToInt(call_.workspace, b_.getInt64Ty()), 63));
    Value* unusable =
        b_.CreateAnd(b_.CreateOr(misaligned, b_.CreateIsNull(call_.workspace)), b_.CreateIsNotNull(values.back()));
    b_.return_if(b_.CreateOr(unusable, b_.CreateIsNull(call_.buffers)), [&] { return status(Status::bad_argument); });
    add(plan_.steps);
    b_.CreateRet(status(Status::ok));
  }

  bool has_bound_symbols(const Launch& launch) const {
    const Sizes& own = plan_.kernels[launch.kernel].symbols;
    return std::ranges::mismatch(own, plan_.symbols).in1 != own.end();
  }

  /// An element of an array of pointers or of int64s.
  Value* word(Value* array, std::size_t k) { return b_.CreateConstGEP1_64(b_.getInt64Ty(), array, k); }
  Value* passed(std::size_t position) { return b_.CreateLoad(b_.getPtrTy(), word(call_.buffers, position)); }

  Value* address_of(const Slot& slot) {
    if (slot.kind == Slot::Kind::workspace)
      return b_.CreatePtrAdd(call_.workspace, known_.at(plan_.workspace_offsets[slot.index]));
    if (slot.kind != Slot::Kind::input && slot.kind != Slot::Kind::output) return data_of(slot);
    return passed(slot.index + (slot.kind == Slot::Kind::output ? plan_.inputs.size() : 0));
  }

  Value* holds(const Slot& condition) {
    return b_.CreateIsNotNull(b_.CreateLoad(b_.getInt8Ty(), address_of(condition)));
  }
  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(context_, "", b_.GetInsertBlock()->getParent()); }

  void add(const std::vector<Step>& steps) {
    for (const Step& step : steps) std::visit([this](const auto& form) { this->add(form); }, step.form);
  }

  void add(const Launch& launch) {
    for (std::size_t k = 0; k < launch.buffers.size(); ++k)
      b_.CreateStore(address_of(launch.buffers[k]), word(call_.arguments, k));
    std::vector<Value*> counts;
    Value* symbols = call_.sizes;
    if (has_bound_symbols(launch)) {
      counts = values_of({launch.tasks, launch.work});
      store(plan_.kernels[launch.kernel].symbols, symbols = call_.kernel_symbols);
    } else {
      counts = {known_.at(launch.tasks), known_.at(launch.work)};
    }
    Value* result = b_.CreateCall(call_.run_step,
                                  {kernel_of(launch), call_.arguments, symbols, counts[0], counts[1], call_.threads});
    b_.return_if(b_.CreateIsNotNull(result), [&] { return status_of(launch, result); });
  }

  void store(const Sizes& symbols, Value* array) {
    for (std::size_t k = 0; k < symbols.size(); ++k)
      b_.CreateStore(b_.CreateLoad(b_.getInt64Ty(), symbols_.at(symbols[k])), word(array, k));
  }

  void add(const Repeat& repeat) {
    const std::vector<Value*> range = values_of({repeat.begin, repeat.end});
    Value* var = symbols_.at(repeat.var);
    llvm::BasicBlock* head = new_block();
    llvm::BasicBlock* body = new_block();
    llvm::BasicBlock* after = new_block();
    b_.CreateStore(range[0], var);
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    Value* step = b_.CreateLoad(b_.getInt64Ty(), var);
    Value* goes_on = b_.CreateICmpSLT(step, range[1]);
    b_.CreateCondBr(repeat.condition ? b_.CreateAnd(goes_on, holds(*repeat.condition)) : goes_on, body, after);
    b_.SetInsertPoint(body);
    add(repeat.body);
    b_.CreateStore(b_.CreateAdd(step, b_.getInt64(1)), var);
    b_.CreateBr(head);
    b_.SetInsertPoint(after);
  }

  void add(const Branch& branch) {
    const std::array blocks{new_block(), new_block()};
    llvm::BasicBlock* after = new_block();
    b_.CreateCondBr(holds(branch.condition), blocks[0], blocks[1]);
    for (std::size_t k = 0; k < blocks.size(); ++k) {
      b_.SetInsertPoint(blocks[k]);
      add(branch.blocks[k]);
      b_.CreateBr(after);
    }
    b_.SetInsertPoint(after);
  }

  void add(const Let& let) {
    for (std::size_t k = 0; k < let.symbols.size(); ++k)
      b_.CreateStore(b_.CreateLoad(b_.getInt64Ty(), word(address_of(let.slot), k)), symbols_.at(let.symbols[k]));
  }

  void add(const Require& require) {
    b_.return_if(b_.CreateIsNeg(values_of({require.guard.non_negative})[0]),
                 [&] { return status_of(require.guard.message); });
  }

  static void add(const Reserve&) { internal_error("an object's plan has blocks"); }
  void add(const SizeOutputs&) { store(plan_.found_symbols, passed(plan_.inputs.size() + plan_.outputs.size())); }

  /// The arguments of the entry point, and what its steps share.
  struct EntryPoint {
    Value* buffers = nullptr;
    Value* sizes = nullptr;
    Value* workspace = nullptr;
    Value* threads = nullptr;
    llvm::Function* run_step = nullptr;
    Value* arguments = nullptr;
    Value* kernel_symbols = nullptr;
  } call_;
  /// Where each symbol's value is kept, and the sizes that the call has computed first.
  std::unordered_map<Size, Value*, SizeHash> symbols_;
  std::unordered_map<Size, Value*, SizeHash> known_;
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
  for_each_step(plan.steps, [&](const Step& step) {
    if (const auto* require = std::get_if<Require>(&step.form)) messages.insert(require->guard.message);
  });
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
