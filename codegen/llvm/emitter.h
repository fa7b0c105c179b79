#pragma once

// Translates one linear function to LLVM IR, instruction by instruction.

#include <llvm/IR/IRBuilder.h>

#include <map>
#include <vector>

#include "codegen/llvm/kernel.h"

namespace tenfuse::codegen {

class KernelEmitter {
 public:
  KernelEmitter(const linear::Function& source, llvm::Function& function, const Target& target);

  void run();

 private:
  using Id = linear::Id;
  using Instruction = linear::Instruction;
  using Value = llvm::Value;

  /// An open loop or branch.
  struct Scope {
    llvm::BasicBlock* after = nullptr;
    /// Null for a branch.
    llvm::PHINode* counter = nullptr;
    Value* step = nullptr;
    Value* end = nullptr;
  };

  /// Consecutive elements of a local that one register holds.
  struct Cell {
    int lanes = 1;
    llvm::AllocaInst* variable = nullptr;
  };

  // kernel.cpp: values and control flow.
  llvm::Type* type_of(DType dtype, int lanes = 1);
  Value* value_of(Id id);
  Value* emit(Id id);
  Value* emit_constant(const Instruction& x);
  Value* emit_loop(Id id);
  void emit_end();
  void pin_tile_operands();
  void emit_call(const linear::ExternalCall& call);
  llvm::BasicBlock* open_branch(Value* condition, bool rare = false);
  void close_branch(llvm::BasicBlock* after);
  llvm::AllocaInst* stack_memory(llvm::Type* type, int alignment);
  llvm::AllocaInst* variable(llvm::Type* type);

  // arithmetic.cpp
  Value* emit_compute(const Instruction& x);
  Value* emit_cast(Value* a, DType from, DType to, int lanes);
  Value* truncate_float(Value* a, DType from, DType to, int lanes);
  Value* float_operation(Op op, Value* a, Value* b, Value* c);
  Value* integer_operation(Op op, bool is_signed, Value* a, Value* b, Value* c);
  Value* emit_any(Value* mask, int lanes);

  // dot.cpp
  Value* emit_dot(const Instruction& x);

  // locals.cpp
  void place_locals();
  bool is_in_cells(const Instruction& access) const;
  Value* load_cell(const Instruction& x);
  void store_cell(const Instruction& x);
  Value* extract_lanes(Value* vector, int first, int lanes);
  Value* insert_lanes(Value* vector, int first, Value* part);

  // memory.cpp
  Value* emit_load(const Instruction& x);
  void emit_store(const Instruction& x);
  Value* advance(DType dtype, Value* pointer, Value* elements);
  Value* advance(DType dtype, Value* pointer, std::int64_t elements);
  Value* address_of(const Instruction& x, std::int64_t lane = 0);
  Value* guarded_address(const Instruction& x, int lane, Value* otherwise);
  Value* load_lanes(DType dtype, int lanes, Value* address);
  Value* load_first_lanes(const Instruction& x);
  void store_first_lanes(const Instruction& x);
  void copy_first_lanes(const Instruction& x, Value* to, Value* from);
  Value* first_lanes_mask(const Instruction& x);
  std::optional<int> known_count(const Instruction& x) const;
  Value* scratch();

  const linear::Function& source_;
  llvm::Function& function_;
  const Target& target_;
  InstructionSet instruction_set_ = target_.instruction_set;
  llvm::IRBuilder<> builder_;

  std::vector<Value*> values_;
  /// For each bool, the dtype whose width its lanes have in a register; and that form of it, once it is needed.
  std::vector<DType> mask_dtypes_;
  std::vector<Value*> wide_masks_;
  /// For each value, its one user; or `kNone`.
  std::vector<Id> sole_users_;
  std::vector<Scope> scopes_;

  /// For each local, its cells by first element; or else its memory.
  std::vector<std::map<std::int64_t, Cell>> cells_;
  std::vector<Value*> local_memory_;
  std::vector<Value*> tables_;
  /// These become registers at the end.
  std::vector<llvm::AllocaInst*> variables_;
  llvm::AllocaInst* status_ = nullptr;
  llvm::AllocaInst* scratch_ = nullptr;
  bool has_streamed_ = false;
};

}  // namespace tenfuse::codegen
