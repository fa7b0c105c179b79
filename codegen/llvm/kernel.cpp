// A kernel's frame: its arguments, values and control flow.

#include <llvm/IR/Dominators.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "codegen/llvm/emitter.h"
#include "core/fail.h"

namespace tenfuse::codegen {

using linear::Code;
using linear::kNone;

namespace {

std::vector<linear::Id> find_sole_users(const linear::Function& function) {
  std::vector<linear::Id> users(function.instructions.size(), kNone);
  std::vector<int> uses(function.instructions.size());
  const auto use = [&](linear::Id operand, linear::Id user) {
    if (operand != kNone) users[operand] = ++uses[operand] == 1 ? user : kNone;
  };
  for (linear::Id id = 0; id < std::ssize(function.instructions); ++id) {
    const linear::Instruction& x = function.instructions[id];
    for (const linear::Id operand : {x.a, x.b, x.c, x.stride, x.count}) use(operand, id);
    if (x.code != Code::call) continue;
    for (const linear::Id size : function.calls[x.immediate].sizes) use(size, id);
  }
  return users;
}

}  // namespace

llvm::Function* add_kernel(llvm::Module& module, const Machine& machine, const linear::Function& function,
                           const std::string& name) {
  llvm::IRBuilder<> types(module.getContext());
  auto* signature = llvm::FunctionType::get(
      types.getInt32Ty(), {types.getPtrTy(), types.getPtrTy(), types.getInt64Ty(), types.getInt64Ty()}, false);
  llvm::Function* kernel = machine.new_function(module, signature, name);
  for (const auto& [argument, label] : llvm::zip(kernel->args(), std::array{"buffers", "symbols", "begin", "end"})) {
    argument.setName(label);
  }
  KernelEmitter(function, *kernel, machine.target()).run();
  return kernel;
}

llvm::GlobalVariable* add_data(llvm::Module& module, std::string_view bytes) {
  auto* contents = llvm::ConstantDataArray::getString(module.getContext(), bytes, /*AddNull=*/false);
  auto* data = new llvm::GlobalVariable(module, contents->getType(), /*isConstant=*/true,
                                        llvm::GlobalValue::PrivateLinkage, contents, "data");
  data->setAlignment(llvm::Align(64));
  return data;
}

KernelEmitter::KernelEmitter(const linear::Function& source, llvm::Function& function, const Target& target)
    : source_(source),
      function_(function),
      target_(target),
      builder_(llvm::BasicBlock::Create(function.getContext(), "entry", &function)),
      values_(source.instructions.size()),
      mask_dtypes_(source.instructions.size(), DType::int32),
      wide_masks_(source.instructions.size()),
      sole_users_(find_sole_users(source)) {}

void KernelEmitter::run() {
  status_ = variable(builder_.getInt32Ty());
  place_locals();
  for (const Tensor& table : source_.constants) {
    tables_.push_back(add_data(*function_.getParent(), {table.data_as<char>(), table.span_bytes()}));
  }
  for (Id id = 0; id < std::ssize(values_); ++id) {
    // A loop may have given its counter's multiple a value already.
    if (values_[id] == nullptr) values_[id] = emit(id);
  }
  if (has_streamed_) builder_.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, {});
  builder_.CreateRet(builder_.CreateLoad(builder_.getInt32Ty(), status_));
  if (instruction_set_ != InstructionSet::neon) pin_tile_operands();
  llvm::DominatorTree dominators(function_);
  llvm::PromoteMemToReg(variables_, dominators);
}

/// x86's instruction selector moves loads from neighbouring addresses together, and the next step's operands then
/// crowd a register tile's accumulators out. It leaves volatile loads where they are.
void KernelEmitter::pin_tile_operands() {
  // A lower tile has registers to spare.
  constexpr int kRows = 3;
  const std::vector<Instruction>& code = source_.instructions;
  std::vector<bool> is_step(code.size());
  for (const Instruction& x : code) {
    if (x.code != Code::store || code[x.a].code != Code::local || !source_.locals[code[x.a].immediate].is_tile)
      continue;
    // Each step adds to its third operand, or is masked by a select.
    for (Id id = x.c; code[id].code == Code::compute && code[id].c != kNone && !is_step[id];) {
      is_step[id] = true;
      id = code[id].op == Op::select ? code[id].b : code[id].c;
    }
  }
  std::vector<int> steps(code.size());
  std::vector<bool> has_other_users(code.size());
  for (Id id = 0; id < std::ssize(code); ++id) {
    for (const Id operand : {code[id].a, code[id].b, code[id].c}) {
      if (operand == kNone) continue;
      ++steps[operand];
      if (!is_step[id]) has_other_users[operand] = true;
    }
  }
  for (Id id = 0; id < std::ssize(code); ++id) {
    const Instruction& x = code[id];
    if (x.code != Code::load || x.lanes == 1 || is_in_cells(x) || steps[id] < kRows || has_other_users[id]) continue;
    if (auto* load = llvm::dyn_cast<llvm::LoadInst>(values_[id])) load->setVolatile(true);
  }
}

llvm::Type* KernelEmitter::type_of(DType dtype, int lanes) {
  llvm::Type* element = dtype == DType::float32 ? builder_.getFloatTy()
                        : dtype == DType::float64
                            ? builder_.getDoubleTy()
                            : builder_.getIntNTy(dtype == DType::boolean ? 1 : 8 * size_of(dtype));
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

/// Without mask registers, LLVM packs a vector of bools that outlives its block and unpacks it at each use. So such a
/// mask crosses blocks as integers of the width that it was made with.
llvm::Value* KernelEmitter::value_of(Id id) {
  if (id == kNone) return nullptr;
  const Instruction& x = source_.instructions[id];
  if (x.dtype != DType::boolean || x.lanes == 1 || instruction_set_ == InstructionSet::avx512) return values_[id];
  auto* mask = llvm::dyn_cast<llvm::Instruction>(values_[id]);
  if (mask == nullptr || mask->getParent() == builder_.GetInsertBlock()) return values_[id];
  if (wide_masks_[id] == nullptr) {
    auto* wide = llvm::FixedVectorType::get(builder_.getIntNTy(8 * size_of(mask_dtypes_[id])), x.lanes);
    wide_masks_[id] = llvm::IRBuilder<>(mask->getParent()->getTerminator()).CreateSExt(mask, wide);
  }
  return builder_.CreateIsNeg(wide_masks_[id]);
}

llvm::Value* KernelEmitter::emit(Id id) {
  const Instruction& x = source_.instructions[id];
  llvm::Type* type = type_of(x.dtype, x.lanes);
  const auto halves = [&] { return type->getWithNewType(builder_.getHalfTy()); };
  switch (x.code) {
    case Code::constant:
    case Code::iota: return emit_constant(x);
    case Code::symbol: return builder_.CreateLoad(type, advance(DType::int64, function_.getArg(1), x.immediate));
    case Code::task_begin: return function_.getArg(2);
    case Code::task_end: return function_.getArg(3);
    case Code::argument: {
      Value* first = advance(DType::int64, function_.getArg(0), x.immediate);
      return builder_.CreateLoad(builder_.getPtrTy(), advance(DType::int64, first, value_of(x.a)));
    }
    case Code::local: return local_memory_[x.immediate];
    case Code::table: return tables_[x.immediate];
    case Code::advance: return advance(x.dtype, value_of(x.a), value_of(x.b));
    case Code::address: return builder_.CreatePtrToInt(value_of(x.a), type);
    case Code::compute: {
      const DType operand = source_.instructions[x.a].dtype;
      mask_dtypes_[id] = operand == DType::boolean ? mask_dtypes_[x.a] : operand;
      return emit_compute(x);
    }
    case Code::from_half: return builder_.CreateFPExt(builder_.CreateBitCast(value_of(x.a), halves()), type);
    case Code::to_half: return builder_.CreateBitCast(builder_.CreateFPTrunc(value_of(x.a), halves()), type);
    case Code::shift_right_logical: return builder_.CreateLShr(value_of(x.a), x.immediate);
    case Code::broadcast: return x.lanes == 1 ? value_of(x.a) : builder_.CreateVectorSplat(x.lanes, value_of(x.a));
    case Code::shuffle: {
      Value* a = value_of(x.a);
      Value* shuffled = builder_.CreateShuffleVector(a, value_of(x.b), source_.shuffles[x.immediate]);
      return x.lanes == 1 ? extract_lanes(shuffled, 0, 1) : shuffled;
    }
    case Code::any: return emit_any(value_of(x.a), source_.instructions[x.a].lanes);
    case Code::load:
    case Code::gather: return is_in_cells(x) ? load_cell(x) : emit_load(x);
    case Code::store:
    case Code::scatter: is_in_cells(x) ? store_cell(x) : emit_store(x); break;
    case Code::prefetch:
      builder_.CreateIntrinsic(
          llvm::Intrinsic::prefetch, {builder_.getPtrTy()},
          {address_of(x), /*read*/ builder_.getInt32(0), /*locality*/ builder_.getInt32(x.streaming ? 2 : 3),
           /*data*/ builder_.getInt32(1)});
      break;
    case Code::fail: {
      Value* before = builder_.CreateLoad(builder_.getInt32Ty(), status_);
      builder_.CreateStore(builder_.CreateSelect(value_of(x.a), builder_.getInt32(x.immediate), before), status_);
      break;
    }
    case Code::call: emit_call(source_.calls[x.immediate]); break;
    case Code::loop: return emit_loop(id);
    case Code::branch: scopes_.push_back({open_branch(value_of(x.a), x.immediate != 0)}); break;
    case Code::end: emit_end(); break;
  }
  return nullptr;
}

llvm::Value* KernelEmitter::emit_constant(const Instruction& x) {
  llvm::Type* element = type_of(x.dtype);
  const auto constant = [&](Scalar value) {
    const unsigned width = element->getScalarSizeInBits();
    return llvm::ConstantExpr::getBitCast(builder_.getInt(llvm::APInt(64, value.bits).zextOrTrunc(width)), element);
  };
  llvm::SmallVector<llvm::Constant*, 16> lanes(x.lanes, constant(x.value));
  for (int lane = 0; x.code == Code::iota && lane < x.lanes; ++lane) {
    lanes[lane] = constant(convert(DType::int64, x.dtype, Scalar::of_integer(lane)));
  }
  return x.lanes == 1 ? lanes[0] : llvm::ConstantVector::get(lanes);
}

/// Where the counter is only ever multiplied by a constant, the loop counts in those multiples.
llvm::Value* KernelEmitter::emit_loop(Id id) {
  const Instruction& x = source_.instructions[id];
  Value* step = builder_.getInt64(1);
  Id counted = id;
  if (const Id user = sole_users_[id]; user != kNone) {
    const Instruction& product = source_.instructions[user];
    if (product.code == Code::compute && product.op == Op::mul) {
      const Instruction& factor = source_.instructions[product.a == id ? product.b : product.a];
      // A larger step could wrap round to the end too early.
      constexpr std::int64_t kMaxStep = 1 << 20;
      if (factor.code == Code::constant && factor.value.bits - 1 < kMaxStep) {
        step = builder_.getInt64(factor.value.bits);
        counted = user;
      }
    }
  }
  const auto scaled = [&](Id bound) {
    return counted == id ? value_of(bound) : builder_.CreateMul(value_of(bound), step);
  };
  Value* begin = scaled(x.a);
  Value* end = scaled(x.b);
  llvm::BasicBlock* before = builder_.GetInsertBlock();
  auto* body = llvm::BasicBlock::Create(function_.getContext(), "loop", &function_);
  builder_.CreateBr(body);
  builder_.SetInsertPoint(body);
  llvm::PHINode* counter = builder_.CreatePHI(builder_.getInt64Ty(), 2, "i");
  counter->addIncoming(begin, before);
  scopes_.push_back({llvm::BasicBlock::Create(function_.getContext(), "done"), counter, step, end});
  values_[counted] = counter;
  return counter;
}

void KernelEmitter::emit_end() {
  const Scope scope = scopes_.back();
  scopes_.pop_back();
  if (scope.counter == nullptr) return close_branch(scope.after);
  Value* next = builder_.CreateAdd(scope.counter, scope.step);
  scope.counter->addIncoming(next, builder_.GetInsertBlock());
  builder_.CreateCondBr(builder_.CreateICmpNE(next, scope.end), scope.counter->getParent(), scope.after);
  scope.after->insertInto(&function_);
  builder_.SetInsertPoint(scope.after);
}

llvm::BasicBlock* KernelEmitter::open_branch(Value* condition, bool rare) {
  auto* body = llvm::BasicBlock::Create(function_.getContext(), "then", &function_);
  auto* after = llvm::BasicBlock::Create(function_.getContext(), "join");
  builder_.CreateCondBr(condition, body, after,
                        rare ? llvm::MDBuilder(function_.getContext()).createUnlikelyBranchWeights() : nullptr);
  builder_.SetInsertPoint(body);
  return after;
}

void KernelEmitter::close_branch(llvm::BasicBlock* after) {
  builder_.CreateBr(after);
  after->insertInto(&function_);
  builder_.SetInsertPoint(after);
}

void KernelEmitter::emit_call(const linear::ExternalCall& call) {
  const auto array_of = [&](const std::vector<Id>& ids) {
    Value* array = stack_memory(llvm::ArrayType::get(builder_.getInt64Ty(), ids.size()), 8);
    for (std::int64_t k = 0; k < std::ssize(ids); ++k) {
      builder_.CreateStore(value_of(ids[k]), advance(DType::int64, array, k));
    }
    return array;
  };
  llvm::Type* pointer = builder_.getPtrTy();
  auto* type = llvm::FunctionType::get(builder_.getVoidTy(), {pointer, pointer}, false);
  const auto& [address, symbol] = call.routine;
  Value* routine = address == nullptr
                       ? function_.getParent()->getOrInsertFunction(symbol, type).getCallee()
                       : builder_.CreateIntToPtr(builder_.getInt64(reinterpret_cast<std::uintptr_t>(address)), pointer);
  builder_.CreateCall(type, routine, {array_of(call.pointers), array_of(call.sizes)});
}

llvm::AllocaInst* KernelEmitter::stack_memory(llvm::Type* type, int alignment) {
  llvm::BasicBlock& entry = function_.getEntryBlock();
  llvm::AllocaInst* memory = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  memory->setAlignment(llvm::Align(alignment));
  return memory;
}

llvm::AllocaInst* KernelEmitter::variable(llvm::Type* type) {
  variables_.push_back(stack_memory(type, 64));
  builder_.CreateStore(llvm::Constant::getNullValue(type), variables_.back());
  return variables_.back();
}

}  // namespace tenfuse::codegen
