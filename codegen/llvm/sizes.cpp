#include "codegen/llvm/sizes.h"

#include "codegen/object/capacity.h"

namespace tenfuse::codegen {
namespace {

llvm::Value* size_operation(FunctionBuilder& b, SizeProgram::Code code, llvm::Value* x, llvm::Value* y,
                            llvm::Value*& overflowed) {
  using Operation = SizeProgram::Code;
  if (code == Operation::minimum) return b.smaller(x, y);
  if (code == Operation::maximum) return b.larger(x, y);
  if (code == Operation::quotient) {
    llvm::Value* divisor = b.larger(y, b.getInt64(1));
    llvm::Value* rounded = b.CreateSDiv(x, divisor);
    return b.CreateAdd(rounded, b.CreateAShr(b.CreateSRem(x, divisor), 63));
  }
  llvm::Value* result = b.CreateBinaryIntrinsic(
      code == Operation::add ? llvm::Intrinsic::sadd_with_overflow : llvm::Intrinsic::smul_with_overflow, x, y);
  overflowed = b.CreateOr(b.CreateExtractValue(result, 1), overflowed);
  return b.CreateExtractValue(result, 0);
}

}  // namespace

LlvmValues compute_sizes(FunctionBuilder& b, const Sizes& symbols, LlvmValues values, const Sizes& wanted,
                         const Sizes& non_negative, llvm::Value* refusal) {
  SizeProgram program(symbols);
  const std::vector<int> checked = program.add(non_negative);
  const std::vector<int> numbers = program.add(wanted);
  llvm::Value* invalid = b.getFalse();
  for (const SizeProgram::Instruction& x : program.instructions()) {
    values.push_back(x.code == SizeProgram::Code::constant
                         ? b.getInt64(x.a)
                         : size_operation(b, x.code, values[x.a], values[x.b], invalid));
  }
  for (const int number : checked) invalid = b.CreateOr(b.CreateIsNeg(values[number]), invalid);
  if (invalid != b.getFalse()) b.return_if(invalid, [&] { return refusal; });
  LlvmValues results;
  for (const int number : numbers) results.push_back(values[number]);
  return results;
}

LlvmValues compute_call_sizes(FunctionBuilder& b, const Plan& plan, llvm::Value* sizes, const Sizes& wanted,
                              llvm::Value* refusal) {
  Sizes non_negative;
  for (const Guard& guard : guards_of(plan)) non_negative.push_back(guard.non_negative);
  for (const TensorType& output : plan.outputs) non_negative.push_back(bytes_for(plan, output));
  if (!plan.symbols.empty()) b.return_if(b.CreateIsNull(sizes), [&] { return refusal; });
  LlvmValues values;
  for (std::size_t k = 0; k < plan.symbols.size(); ++k)
    values.push_back(b.CreateLoad(b.getInt64Ty(), b.word(sizes, k)));
  return compute_sizes(b, plan.symbols, std::move(values), wanted, non_negative, refusal);
}

}  // namespace tenfuse::codegen
