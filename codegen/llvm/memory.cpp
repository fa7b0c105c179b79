// Loads and stores. None touches a byte outside its lanes, and only AVX-512 stores under a mask: AVX2's masked stores
// are microcoded on AMD's processors.

#include <llvm/IR/Metadata.h>

#include <bit>

#include "codegen/llvm/emitter.h"

namespace tenfuse::codegen {

using linear::Code;
using linear::kNone;

namespace {

constexpr int kMaxLanes = 16;

llvm::Align alignment_of(DType dtype) { return llvm::Align(size_of(dtype)); }

/// The lanes that one plain access can reach.
int run_of(const linear::Instruction& x) { return x.is_indexed() ? 1 : std::min(x.run, x.lanes); }

/// Whether one plain access covers just so many lanes.
bool is_one_piece(std::optional<int> count) {
  return count && (*count == 0 || std::has_single_bit(static_cast<unsigned>(*count)));
}

/// Calls `visit(first, lanes)` on pieces that cover `count` lanes: each a power of two, and within one run.
template <typename Visit>
void for_each_piece(int count, int run, Visit visit) {
  for (int first = 0; first < count;) {
    const int lanes = std::min(run, static_cast<int>(std::bit_floor(static_cast<unsigned>(count - first))));
    visit(first, lanes);
    first += lanes;
  }
}

}  // namespace

llvm::Value* KernelEmitter::advance(DType dtype, Value* pointer, Value* elements) {
  return elements == nullptr ? pointer : builder_.CreateGEP(type_of(dtype), pointer, elements);
}

llvm::Value* KernelEmitter::advance(DType dtype, Value* pointer, std::int64_t elements) {
  return elements == 0 ? pointer : advance(dtype, pointer, builder_.getInt64(elements));
}

llvm::Value* KernelEmitter::address_of(const Instruction& x, std::int64_t lane) {
  Value* offset = value_of(x.b);
  if (x.is_indexed()) offset = extract_lanes(offset, static_cast<int>(lane), 1);
  Value* address = advance(x.dtype, value_of(x.a), offset);
  const int run = run_of(x);
  if (!x.is_indexed() && lane >= run) {
    address = advance(x.dtype, address, builder_.CreateMul(value_of(x.stride), builder_.getInt64(lane / run)));
  }
  return advance(x.dtype, address, x.immediate + lane % run);
}

/// A lane past the count goes to `otherwise`, which needs no branch.
llvm::Value* KernelEmitter::guarded_address(const Instruction& x, int lane, Value* otherwise) {
  Value* active = builder_.CreateICmpSGT(value_of(x.count), builder_.getInt64(lane));
  return builder_.CreateSelect(active, address_of(x, lane), otherwise);
}

std::optional<int> KernelEmitter::known_count(const Instruction& x) const {
  if (x.count == kNone) return x.lanes;
  const auto* count = llvm::dyn_cast<llvm::ConstantInt>(values_[x.count]);
  return count != nullptr ? std::optional(static_cast<int>(count->getSExtValue())) : std::nullopt;
}

llvm::Value* KernelEmitter::scratch() {
  if (scratch_ == nullptr) scratch_ = stack_memory(llvm::ArrayType::get(builder_.getInt64Ty(), kMaxLanes), 16);
  return scratch_;
}

llvm::Value* KernelEmitter::first_lanes_mask(const Instruction& x) {
  const DType dtype = size_of(x.dtype) == 8 ? DType::int64 : DType::int32;
  Value* count = builder_.CreateVectorSplat(x.lanes, builder_.CreateTrunc(value_of(x.count), type_of(dtype)));
  return builder_.CreateICmpSLT(emit_constant({.code = Code::iota, .dtype = dtype, .lanes = x.lanes}), count);
}

llvm::Value* KernelEmitter::load_lanes(DType dtype, int lanes, Value* address) {
  return builder_.CreateAlignedLoad(type_of(dtype, lanes), address, alignment_of(dtype));
}

/// One branch for each bit of the count.
void KernelEmitter::copy_first_lanes(const Instruction& x, Value* to, Value* from) {
  Value* count = value_of(x.count);
  for (int piece = x.lanes; piece >= 1; piece /= 2) {
    llvm::BasicBlock* after = open_branch(builder_.CreateIsNotNull(builder_.CreateAnd(count, piece)));
    Value* first = piece >= x.lanes / 2 ? nullptr : builder_.CreateAnd(count, x.lanes - 2 * piece);
    builder_.CreateAlignedStore(load_lanes(x.dtype, piece, advance(x.dtype, from, first)), advance(x.dtype, to, first),
                                alignment_of(x.dtype));
    close_branch(after);
  }
}

llvm::Value* KernelEmitter::emit_load(const Instruction& x) {
  llvm::Type* type = type_of(x.dtype, x.lanes);
  Value* result = llvm::Constant::getNullValue(type);
  const std::optional<int> count = known_count(x);
  const bool can_mask =
      instruction_set_ == InstructionSet::avx512 || (instruction_set_ == InstructionSet::avx2 && size_of(x.dtype) >= 4);
  if (x.lanes > 1 && run_of(x) == x.lanes && can_mask && !is_one_piece(count)) {
    return builder_.CreateMaskedLoad(type, address_of(x), alignment_of(x.dtype), first_lanes_mask(x), result);
  }
  if (!count) return load_first_lanes(x);
  for_each_piece(*count, run_of(x), [&](int first, int lanes) {
    result = insert_lanes(result, first, load_lanes(x.dtype, lanes, address_of(x, first)));
  });
  return result;
}

llvm::Value* KernelEmitter::load_first_lanes(const Instruction& x) {
  Value* result = llvm::Constant::getNullValue(type_of(x.dtype, x.lanes));
  builder_.CreateAlignedStore(result, scratch(), alignment_of(x.dtype));
  if (run_of(x) == x.lanes) {
    copy_first_lanes(x, scratch(), address_of(x));
    return load_lanes(x.dtype, x.lanes, scratch());
  }
  for (int lane = 0; lane < x.lanes; ++lane) {
    result = insert_lanes(result, lane, load_lanes(x.dtype, 1, guarded_address(x, lane, scratch())));
  }
  return result;
}

void KernelEmitter::emit_store(const Instruction& x) {
  const std::optional<int> count = known_count(x);
  // LLVM 22 must not see a mask of one lane: it drops a truncation before such a store, and writes the wider value.
  if (x.lanes > 1 && run_of(x) == x.lanes && !is_one_piece(count) && instruction_set_ == InstructionSet::avx512) {
    Value* address = address_of(x);
    builder_.CreateMaskedStore(value_of(x.c), address, alignment_of(x.dtype), first_lanes_mask(x));
    return;
  }
  if (!count) return store_first_lanes(x);
  for_each_piece(*count, run_of(x), [&](int first, int lanes) {
    Value* value = lanes == x.lanes ? value_of(x.c) : extract_lanes(value_of(x.c), first, lanes);
    llvm::StoreInst* store = builder_.CreateAlignedStore(value, address_of(x, first), alignment_of(x.dtype));
    if (x.streaming && lanes == x.lanes && instruction_set_ != InstructionSet::neon) {
      store->setAlignment(llvm::Align(lanes * size_of(x.dtype)));
      store->setMetadata(llvm::LLVMContext::MD_nontemporal,
                         llvm::MDNode::get(builder_.getContext(), llvm::ConstantAsMetadata::get(builder_.getInt32(1))));
      has_streamed_ = true;
    }
  });
}

void KernelEmitter::store_first_lanes(const Instruction& x) {
  if (run_of(x) == x.lanes) {
    builder_.CreateAlignedStore(value_of(x.c), scratch(), alignment_of(x.dtype));
    return copy_first_lanes(x, address_of(x), scratch());
  }
  for (int lane = 0; lane < x.lanes; ++lane) {
    Value* value = extract_lanes(value_of(x.c), lane, 1);
    builder_.CreateAlignedStore(value, guarded_address(x, lane, scratch()), alignment_of(x.dtype));
  }
}

}  // namespace tenfuse::codegen
