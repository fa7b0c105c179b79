// Operations on values. No instruction carries a flag that would let LLVM change a bit.

#include <llvm/IR/IntrinsicsX86.h>

#include <cmath>

#include "codegen/llvm/emitter.h"
#include "core/fail.h"

namespace tenfuse::codegen {
namespace {

bool is_signed(DType dtype) { return dtype != DType::uint8 && dtype != DType::boolean; }

}  // namespace

llvm::Value* KernelEmitter::emit_compute(const Instruction& x) {
  if (is_dot(x.op)) return emit_dot(x);
  Value* a = value_of(x.a);
  Value* b = value_of(x.b);
  Value* c = value_of(x.c);
  const DType operand = source_.instructions[x.a].dtype;
  if (x.op == Op::select) return builder_.CreateSelect(a, b, c);
  if (x.op == Op::cast) return emit_cast(a, operand, x.dtype, x.lanes);
  if (x.op == Op::bitcast) return builder_.CreateBitCast(a, type_of(x.dtype, x.lanes));
  return is_float(operand) ? float_operation(x.op, a, b, c) : integer_operation(x.op, is_signed(operand), a, b, c);
}

llvm::Value* KernelEmitter::emit_cast(Value* a, DType from, DType to, int lanes) {
  llvm::Type* type = type_of(to, lanes);
  if (is_float(from)) return is_float(to) ? builder_.CreateFPCast(a, type) : truncate_float(a, from, to, lanes);
  if (!is_float(to)) return builder_.CreateIntCast(a, type, is_signed(from));
  return is_signed(from) ? builder_.CreateSIToFP(a, type) : builder_.CreateUIToFP(a, type);
}

/// What is out of range gives the minimum, as x86's own instructions do.
llvm::Value* KernelEmitter::truncate_float(Value* a, DType from, DType to, int lanes) {
  llvm::Type* type = type_of(to, lanes);
  if (instruction_set_ != InstructionSet::neon && from == DType::float32 && to == DType::int32) {
    if (lanes == 4) return builder_.CreateIntrinsic(llvm::Intrinsic::x86_sse2_cvttps2dq, {a});
    if (lanes == 8) return builder_.CreateIntrinsic(llvm::Intrinsic::x86_avx_cvtt_ps2dq_256, {a});
  }
  const int bits = 8 * size_of(to);
  Value* in_range = builder_.CreateFCmpOLT(builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, a),
                                           llvm::ConstantFP::get(a->getType(), std::ldexp(1.0, bits - 1)));
  return builder_.CreateSelect(in_range, builder_.CreateFPToSI(a, type),
                               llvm::ConstantInt::get(type, llvm::APInt::getSignedMinValue(bits)));
}

llvm::Value* KernelEmitter::float_operation(Op op, Value* a, Value* b, Value* c) {
  switch (op) {
    case Op::add: return builder_.CreateFAdd(a, b);
    case Op::sub: return builder_.CreateFSub(a, b);
    case Op::mul: return builder_.CreateFMul(a, b);
    case Op::div: return builder_.CreateFDiv(a, b);
    case Op::fma: {
      Value* sum = builder_.CreateIntrinsic(llvm::Intrinsic::fma, {a->getType()}, {a, b, c});
      // LLVM would fold a later negation into AArch64's scalar FNMADD, which gives a zero the other sign.
      const bool would_fold = instruction_set_ == InstructionSet::neon && !a->getType()->isVectorTy();
      return would_fold ? builder_.CreateArithmeticFence(sum, sum->getType()) : sum;
    }
    case Op::neg: return builder_.CreateFNeg(a);
    case Op::abs: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, a);
    case Op::sqrt: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, a);
    case Op::floor: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::floor, a);
    case Op::ceil: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::ceil, a);
    case Op::trunc: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::trunc, a);
    case Op::round: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, a);
    case Op::min: return builder_.CreateSelect(builder_.CreateFCmpOLT(a, b), a, b);
    case Op::max: return builder_.CreateSelect(builder_.CreateFCmpOGT(a, b), a, b);
    case Op::lt: return builder_.CreateFCmpOLT(a, b);
    case Op::le: return builder_.CreateFCmpOLE(a, b);
    case Op::eq: return builder_.CreateFCmpOEQ(a, b);
    case Op::ne: return builder_.CreateFCmpUNE(a, b);
    default: internal_error("not an operation on floats");
  }
}

llvm::Value* KernelEmitter::integer_operation(Op op, bool is_signed, Value* a, Value* b, Value* c) {
  using llvm::Intrinsic::smax, llvm::Intrinsic::smin, llvm::Intrinsic::umax, llvm::Intrinsic::umin;
  switch (op) {
    case Op::add: return builder_.CreateAdd(a, b);
    case Op::sub: return builder_.CreateSub(a, b);
    case Op::mul: return builder_.CreateMul(a, b);
    case Op::div: return is_signed ? builder_.CreateSDiv(a, b) : builder_.CreateUDiv(a, b);
    case Op::rem: return is_signed ? builder_.CreateSRem(a, b) : builder_.CreateURem(a, b);
    case Op::fma: return builder_.CreateAdd(builder_.CreateMul(a, b), c);
    case Op::neg: return builder_.CreateNeg(a);
    case Op::abs: return is_signed ? builder_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, a, builder_.getFalse()) : a;
    case Op::min: return builder_.CreateBinaryIntrinsic(is_signed ? smin : umin, a, b);
    case Op::max: return builder_.CreateBinaryIntrinsic(is_signed ? smax : umax, a, b);
    case Op::bit_and: return builder_.CreateAnd(a, b);
    case Op::bit_or: return builder_.CreateOr(a, b);
    case Op::bit_xor: return builder_.CreateXor(a, b);
    case Op::bit_not: return builder_.CreateNot(a);
    case Op::shl: return builder_.CreateShl(a, b);
    case Op::shr: return is_signed ? builder_.CreateAShr(a, b) : builder_.CreateLShr(a, b);
    case Op::lt: return is_signed ? builder_.CreateICmpSLT(a, b) : builder_.CreateICmpULT(a, b);
    case Op::le: return is_signed ? builder_.CreateICmpSLE(a, b) : builder_.CreateICmpULE(a, b);
    case Op::eq: return builder_.CreateICmpEQ(a, b);
    case Op::ne: return builder_.CreateICmpNE(a, b);
    default: internal_error("not an operation on integers");
  }
}

llvm::Value* KernelEmitter::emit_any(Value* mask, int lanes) {
  if (lanes == 1) return mask;
  if (instruction_set_ == InstructionSet::neon) return builder_.CreateOrReduce(mask);
  return builder_.CreateIsNotNull(builder_.CreateBitCast(mask, builder_.getIntNTy(lanes)));
}

}  // namespace tenfuse::codegen
