#pragma once

// The state of one kernel's linearization. Statements, values and memory accesses each have their own file.

#include <unordered_set>

#include "loops/linear/builder.h"

namespace tenfuse::linear {

class Emitter {
 public:
  Emitter(const Kernel& kernel, int register_lanes);
  Function run();

 private:
  /// One scalar that all lanes share, or one register for each part of the vector loop.
  using Parts = std::vector<Id>;

  /// `offset` plus a sum of int64 scalars.
  struct Affine {
    std::int64_t offset = 0;
    std::vector<Id> terms;
  };

  struct Binding {
    Size symbol;
    /// For a vector loop's variable, its value in the first lane.
    Id value = kNone;
    /// Set for an unrolled loop: how far it has come, its extent, and the conditions that stand around it.
    std::int64_t iteration = 0;
    std::int64_t unrolled_extent = 0;
    int conditions = 0;
  };

  struct VectorLoop {
    Size var;
    int width = 1;
    /// How many lanes of each part are active; `kNone` where all are.
    std::vector<Id> counts;
  };

  struct Location {
    Builder::Memory memory = 0;
    Code code = Code::argument;
    std::int64_t position = 0;
    /// A local's size before padding.
    std::int64_t elements = 0;
    /// Each lane has elements of its own, so inactive lanes may be written too.
    bool per_lane = false;
  };

  // Statements
  void emit(const Stmt& stmt);
  void emit(const For& loop);
  void emit_serial(const For& loop, const Stmt& body, Id begin, Id end, Id backward = kNone);
  void emit_vector(const For& loop, Id begin, Id extent);
  void emit(const Allocate& allocate);
  void emit(const Call& call);
  void emit_if(Id condition, const std::function<void()>& body);
  void emit_guarded(Id condition, const std::function<void()>& body);
  void emit_bound(Binding binding, const Stmt& body);
  Stmt give_lanes_their_locals(const For& loop);

  // Values
  Parts value_of(const Expr& expr);
  Parts compute_value(const Expr& expr);
  Parts choose_lazily(const Expr& expr);
  /// Whether a bool is true in an active lane.
  Id any_active(const Parts& condition);
  Id lane_mask(std::size_t part);
  template <typename Function>
  Parts map_parts(const std::vector<Parts>& operands, Function function);
  Parts widened(const Parts& value);

  // Indices
  bool varies(const Size& size) const { return vector_ && mentions(size, vector_->var); }
  /// The value in the first lane.
  Affine affine_of(const Size& size);
  Id scalar_of(const Size& size);
  Id sum_of(std::vector<Id> terms, std::int64_t offset);
  Parts index_value(const Size& size, DType dtype);
  Parts atom_value(const Term& term, bool first_lane);
  bool fits_int32(const Expr& expr) const;

  // Memory
  Location& locate(const Buffer& buffer);
  Id pointer_to(const Buffer& buffer, const Sizes& indices);
  Location new_local(DType dtype, std::int64_t elements);
  /// A scalar load of the element at `address`, as a pattern for the real access.
  Instruction access_at(Id pointer, Affine address);
  Instruction lanes_access(Id pointer, Affine first, Id stride, std::int64_t first_lane);
  Parts load(const Buffer& buffer, const Sizes& indices);
  std::optional<Parts> load_shuffled(const Buffer& buffer, const Sizes& indices);
  Id load_lanes(const Location& location, const Size& address, const Instruction& access);
  std::optional<Id> load_transposed(const Location& location, const Size& address, const Instruction& access);
  void store(const Store& store);
  /// A bool for whether the store should bypass the cache.
  Id should_stream(const Store& store, const std::vector<Instruction>& accesses);
  void prefetch(const Prefetch& hint);
  /// Notes an access to a local, and drops its count if padding makes that safe.
  Instruction fit_to_local(const Location& location, Instruction access);
  std::vector<Instruction> accesses_of(const Buffer& buffer, const Sizes& indices);

  const Kernel& kernel_;
  int register_lanes_;
  std::vector<std::string> failures_;
  Builder builder_;
  std::vector<Binding> bindings_;
  /// How many conditions stand around the current place, those that unrolling has decided included.
  int conditions_ = 0;
  std::optional<VectorLoop> vector_;
  std::unordered_map<Buffer, Location, BufferHash> locations_;
  std::unordered_set<Buffer, BufferHash> per_lane_buffers_;
  /// Values that hold until a binding or one of the `loaded_` buffers changes. The key is kept alive beside each.
  std::unordered_map<const ExprNode*, std::pair<Expr, Parts>> values_;
  std::unordered_set<Buffer, BufferHash> loaded_;
};

}  // namespace tenfuse::linear
