#include "codegen/llvm/steps.h"

#include "codegen/llvm/sizes.h"
#include "core/fail.h"

namespace tenfuse::codegen {
namespace {

using llvm::Value;

class StepWriter {
 public:
  StepWriter(FunctionBuilder& b, const EntryPoint& entry, const Variant& variant,
             std::span<llvm::Function* const> kernels, llvm::Function* run_step, const Statuses& statuses)
      : b_(b), entry_(entry), variant_(variant), kernels_(kernels), run_step_(run_step), statuses_(statuses) {
    for (const PlanInput& input : plan_.inputs) {
      input_positions_.push_back(first_output_);
      if (!entry.state_offsets.contains(input.name)) ++first_output_;
    }
  }

  llvm::Function* write(const std::string& name) {
    function_ = b_.start(name, b_.getInt32Ty(), std::vector<llvm::Type*>(kCallParameters, b_.getPtrTy()));
    Sizes wanted = plan_.workspace_offsets;
    std::size_t most_buffers = 1;
    std::size_t most_symbols = 0;
    for (const Launch& launch : launches_in(plan_.steps)) {
      most_buffers = std::max(most_buffers, launch.buffers.size());
      if (has_bound_symbols(launch)) most_symbols = std::max(most_symbols, plan_.kernels[launch.kernel].symbols.size());
      if (!has_bound_symbols(launch)) wanted.insert(wanted.end(), {launch.tasks, launch.work});
    }
    wanted.push_back(plan_.workspace_bytes);
    arguments_ = b_.CreateAlloca(b_.getPtrTy(), b_.getInt32(most_buffers));
    if (most_symbols > 0) kernel_symbols_ = b_.CreateAlloca(b_.getInt64Ty(), b_.getInt32(most_symbols));
    for (const Size& symbol : plan_.bound_symbols) symbols_[symbol] = b_.CreateAlloca(b_.getInt64Ty());
    for (const Size& symbol : plan_.bound_symbols) b_.CreateStore(b_.getInt64(0), symbols_[symbol]);
    const LlvmValues values = compute_call_sizes(b_, plan_, given(kCallSizes), wanted, b_.status(Status::bad_sizes));
    for (std::size_t k = 0; k < wanted.size(); ++k) known_.emplace(wanted[k], values[k]);
    for (std::size_t k = 0; k < plan_.symbols.size(); ++k) symbols_[plan_.symbols[k]] = b_.word(given(kCallSizes), k);

    Value* unusable = b_.is_null_or_misaligned(given(kWorkspace));
    b_.refuse_if(b_.CreateAnd(unusable, b_.CreateIsNotNull(values.back())), Status::bad_argument);
    b_.refuse_if(b_.CreateIsNull(given(kPassed)), Status::bad_argument);
    add(plan_.steps);
    b_.CreateRet(b_.status(Status::ok));
    return function_;
  }

 private:
  Value* given(CallParameter parameter) const { return function_->getArg(parameter); }
  Value* passed(std::size_t position) { return b_.CreateLoad(b_.getPtrTy(), b_.word(given(kPassed), position)); }

  /// For the symbols' present values.
  LlvmValues values_of(const Sizes& sizes) {
    Sizes symbols = symbols_in(sizes);
    std::erase_if(symbols, [&](const Size& symbol) { return !symbols_.contains(symbol); });
    LlvmValues values;
    for (const Size& symbol : symbols) values.push_back(b_.CreateLoad(b_.getInt64Ty(), symbols_.at(symbol)));
    return compute_sizes(b_, symbols, std::move(values), sizes, {}, b_.status(Status::bad_sizes));
  }

  Value* status_of(const std::string& check) { return b_.getInt32(statuses_.code_of(check)); }

  /// A kernel numbers its own checks; the object numbers all of them.
  Value* status_of(const Launch& launch, Value* kernel_status) {
    Value* result = kernel_status;
    int own = 0;
    for (const std::string& message : failures_of(plan_.kernels[launch.kernel])) {
      result = b_.CreateSelect(b_.CreateICmpEQ(kernel_status, b_.getInt32(++own)), status_of(message), result);
    }
    return result;
  }

  bool has_bound_symbols(const Launch& launch) const {
    const Sizes& own = plan_.kernels[launch.kernel].symbols;
    return std::ranges::mismatch(own, plan_.symbols).in1 != own.end();
  }

  Value* address_of(const Slot& slot) {
    switch (slot.kind) {
      case Slot::Kind::workspace:
        return b_.CreatePtrAdd(given(kWorkspace), known_.at(plan_.workspace_offsets[slot.index]));
      case Slot::Kind::output: return passed(first_output_ + slot.index);
      case Slot::Kind::input: {
        const auto state = entry_.state_offsets.find(plan_.inputs[slot.index].name);
        return state == entry_.state_offsets.end() ? passed(input_positions_[slot.index])
                                                   : b_.advanced(given(kState), state->second);
      }
      default: return b_.advanced(given(kWeights), variant_.weight_offsets.at({slot.kind, slot.index}));
    }
  }

  Value* holds(const Slot& condition) {
    return b_.CreateIsNotNull(b_.CreateLoad(b_.getInt8Ty(), address_of(condition)));
  }

  void add(const std::vector<Step>& steps) {
    for (const Step& step : steps) std::visit([this](const auto& form) { this->add(form); }, step.form);
  }

  void add(const Launch& launch) {
    for (std::size_t k = 0; k < launch.buffers.size(); ++k) {
      Value* address = address_of(launch.buffers[k]);
      b_.CreateStore(address, b_.word(arguments_, k));
    }
    LlvmValues counts;
    Value* symbols = given(kCallSizes);
    if (has_bound_symbols(launch)) {
      counts = values_of({launch.tasks, launch.work});
      store(plan_.kernels[launch.kernel].symbols, symbols = kernel_symbols_);
    } else {
      counts = {known_.at(launch.tasks), known_.at(launch.work)};
    }
    Value* result =
        b_.CreateCall(run_step_, {kernels_[launch.kernel], arguments_, symbols, counts[0], counts[1], given(kThreads)});
    b_.return_if(b_.CreateIsNotNull(result), [&] { return status_of(launch, result); });
  }

  void store(const Sizes& symbols, Value* array) {
    for (std::size_t k = 0; k < symbols.size(); ++k)
      b_.CreateStore(b_.CreateLoad(b_.getInt64Ty(), symbols_.at(symbols[k])), b_.word(array, k));
  }

  void add(const Repeat& repeat) {
    const LlvmValues range = values_of({repeat.begin, repeat.end});
    Value* var = symbols_.at(repeat.var);
    llvm::BasicBlock* head = b_.new_block();
    llvm::BasicBlock* body = b_.new_block();
    llvm::BasicBlock* after = b_.new_block();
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
    const std::array blocks{b_.new_block(), b_.new_block()};
    llvm::BasicBlock* after = b_.new_block();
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
      b_.CreateStore(b_.CreateLoad(b_.getInt64Ty(), b_.word(address_of(let.slot), k)), symbols_.at(let.symbols[k]));
  }

  void add(const Require& require) {
    b_.return_if(b_.CreateIsNeg(values_of({require.guard.non_negative})[0]),
                 [&] { return status_of(require.guard.message); });
  }

  static void add(const Reserve&) { internal_error("an object's plan has blocks"); }
  void add(const SizeOutputs&) { store(plan_.found_symbols, passed(first_output_ + plan_.outputs.size())); }

  FunctionBuilder& b_;
  const EntryPoint& entry_;
  const Variant& variant_;
  const Plan& plan_ = variant_.plan;
  std::span<llvm::Function* const> kernels_;
  llvm::Function* run_step_;
  const Statuses& statuses_;
  /// Among the caller's buffers, which leave out the state.
  std::vector<std::size_t> input_positions_;
  std::size_t first_output_ = 0;

  llvm::Function* function_ = nullptr;
  /// The arrays that each launch fills for its kernel.
  Value* arguments_ = nullptr;
  Value* kernel_symbols_ = nullptr;
  /// Where each symbol's value is kept, and the sizes that the call has computed first.
  std::unordered_map<Size, Value*, SizeHash> symbols_;
  std::unordered_map<Size, Value*, SizeHash> known_;
};

}  // namespace

llvm::Function* add_steps(FunctionBuilder& b, const std::string& name, const EntryPoint& entry, const Variant& variant,
                          std::span<llvm::Function* const> kernels, llvm::Function* run_step,
                          const Statuses& statuses) {
  return StepWriter(b, entry, variant, kernels, run_step, statuses).write(name);
}

}  // namespace tenfuse::codegen
