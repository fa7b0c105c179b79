// The ops of loops/dot.h: one instruction where the target has it, and else their meaning in plain vectors.

#include "loops/dot.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/llvm/emitter.h"
#include "core/cpu_features.h"

namespace tenfuse::codegen {
namespace {

/// The x86 instruction for a whole register of so many words, if there is one.
llvm::Intrinsic::ID x86_instruction_for(Op op, int lanes, const Target& target) {
  using namespace llvm::Intrinsic;
  const auto by_width = [&](ID narrow, ID wide, ID widest) {
    return lanes == 4 ? narrow : lanes == 8 ? wide : lanes == 16 && target.lanes() == 16 ? widest : not_intrinsic;
  };
  if (op == Op::dot2) return by_width(x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512);
  if (op == Op::dot2_twice) return by_width(x86_ssse3_pmadd_ub_sw_128, x86_avx2_pmadd_ub_sw, x86_avx512_pmaddubs_w_512);
  if (op != Op::dot4_unsigned || !has_dot4(target)) return not_intrinsic;
  return by_width(x86_avx512_vpdpbusd_128, x86_avx512_vpdpbusd_256, x86_avx512_vpdpbusd_512);
}

}  // namespace

llvm::Value* KernelEmitter::emit_dot(const Instruction& x) {
  const auto vector_of = [&](int bits, int count) {
    return llvm::FixedVectorType::get(builder_.getIntNTy(bits), x.lanes * count);
  };
  const int count = x.op == Op::dot2 ? 2 : kWordBytes;
  llvm::Type* operands = vector_of(32 / count, count);
  Value* a = builder_.CreateBitCast(value_of(x.a), operands);
  Value* b = builder_.CreateBitCast(value_of(x.b), operands);
  const int sums = x.op == Op::dot1_fourfold ? 4 : x.op == Op::dot2_twice ? 2 : 1;
  Value* sum = builder_.CreateBitCast(value_of(x.c), vector_of(sums == 1 ? 32 : 16, sums));
  const auto result = [&](Value* value) { return builder_.CreateBitCast(value, type_of(x.dtype, x.lanes)); };

  if (instruction_set_ != InstructionSet::neon) {
    if (const auto instruction = x86_instruction_for(x.op, x.lanes, target_)) {
      return x.op == Op::dot4_unsigned ? builder_.CreateIntrinsic(instruction, {sum, a, b})
                                       : result(builder_.CreateAdd(sum, builder_.CreateIntrinsic(instruction, {a, b})));
    }
  } else if (x.op == Op::dot4 && x.lanes == target_.lanes() && has_dot4(target_)) {
    return builder_.CreateIntrinsic(llvm::Intrinsic::aarch64_neon_sdot, {sum->getType(), operands}, {sum, b, a});
  }

  // Each product fits twice its operands' width.
  llvm::Type* wide = vector_of(64 / count, count);
  const bool is_signed = x.op != Op::dot4_unsigned && x.op != Op::dot2_twice;
  Value* terms = builder_.CreateMul(builder_.CreateIntCast(a, wide, is_signed), builder_.CreateSExt(b, wide));
  if (instruction_set_ == InstructionSet::neon && x.op == Op::dot4 && x.lanes == target_.lanes()) {
    // LLVM does not find this pairwise sum that widens.
    const auto half = [&](int first) {
      Value* products = extract_lanes(terms, first, 8);
      return builder_.CreateIntrinsic(llvm::Intrinsic::aarch64_neon_saddlp, {sum->getType(), products->getType()},
                                      {products});
    };
    Value* low = half(0);
    return builder_.CreateAdd(sum, builder_.CreateBinaryIntrinsic(llvm::Intrinsic::aarch64_neon_addp, low, half(8)));
  }
  for (int left = count / 2; left >= sums; left /= 2) {
    if (sums == 1) terms = builder_.CreateSExt(terms, vector_of(32, 2 * left));
    Value* even = builder_.CreateShuffleVector(terms, llvm::createStrideMask(0, 2, x.lanes * left));
    Value* odd = builder_.CreateShuffleVector(terms, llvm::createStrideMask(1, 2, x.lanes * left));
    terms = sums == 1 ? builder_.CreateAdd(even, odd)
                      : builder_.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, even, odd);
  }
  return result(builder_.CreateAdd(sum, terms));
}

}  // namespace tenfuse::codegen
