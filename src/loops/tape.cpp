#include "loops/tape.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "core/fail.h"
#include "loops/math/expand.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

using Code = TapeStep::Code;

/// A slot, and the depth of the scope whose steps fill it.
struct Value {
  TapeSlot slot = 0;
  int depth = 0;
};

/// A loop's body or one side of a branch.
struct Scope {
  bool is_loop = false;
  std::vector<TapeStep> steps;
  /// What is known only in here.
  std::vector<const ExprNode*> exprs;
  Sizes sizes;
};

struct Memory {
  Value pointer;
  Value limit;
  std::int32_t number = 0;
};

Code code_for(Op op, DType dtype) {
  if (op == Op::select) return Code::select;
  if (dtype != DType::float32) return Code::apply;
  switch (op) {
    case Op::add: return Code::add_float;
    case Op::mul: return Code::multiply_float;
    case Op::fma: return Code::fma_float;
    default: return Code::apply;
  }
}

class Recorder {
 public:
  Recorder(const Kernel& kernel, MathLibrary math) : kernel_(kernel), math_(math), failures_(failures_of(kernel)) {}

  Tape record() && {
    tape_.name = kernel_.name;
    scopes_.push_back({.is_loop = true});
    for (const Buffer& buffer : kernel_.buffers) tape_.pointer_count += places_of(buffer);
    tape_.slots.resize(Tape::kFirstPointer + tape_.pointer_count);
    tape_.symbol_count = static_cast<int>(kernel_.symbols.size());
    for (const Size& symbol : kernel_.symbols) symbols_[symbol] = fresh();
    const auto* outermost = as<For>(kernel_.body);
    const bool has_tasks = outermost != nullptr && outermost->kind == LoopKind::parallel;
    symbols_[first_task()] = has_tasks ? pure({.code = Code::maximum}, integer(0), {.slot = Tape::kBegin}) : integer(0);
    TapeSlot pointer = Tape::kFirstPointer;
    for (const Buffer& buffer : kernel_.buffers) {
      declare(buffer, {.slot = pointer});
      pointer += places_of(buffer);
    }
    statement(kernel_.body);
    tape_.steps = std::move(scopes_.front().steps);
    return std::move(tape_);
  }

 private:
  static int places_of(const Buffer& buffer) { return std::max(1, static_cast<int>(buffer->members.size())); }
  int depth() const { return static_cast<int>(scopes_.size()) - 1; }
  std::vector<TapeStep>& steps() { return scopes_.back().steps; }

  Value fresh() {
    tape_.slots.emplace_back();
    return {static_cast<TapeSlot>(tape_.slots.size() - 1), depth()};
  }

  Value constant(Scalar value) {
    const auto [entry, is_new] = constants_.try_emplace(value.bits, static_cast<TapeSlot>(tape_.slots.size()));
    if (is_new) tape_.slots.push_back(value);
    return {.slot = entry->second};
  }
  Value integer(std::int64_t value) { return constant(Scalar::of_integer(value)); }

  /// Adds a step that reads no memory, outside each loop that its operands do not change in.
  Value pure(TapeStep step, Value a, Value b = {}, Value c = {}) {
    int target = std::max({a.depth, b.depth, c.depth});
    if (std::none_of(scopes_.begin() + target + 1, scopes_.end(), [](const Scope& scope) { return scope.is_loop; })) {
      target = depth();
    }
    step.result = fresh().slot;
    step.a = a.slot;
    step.b = b.slot;
    step.c = c.slot;
    scopes_[target].steps.push_back(step);
    return {step.result, target};
  }

  /// The steps that `fill` adds, in a scope of their own.
  std::vector<TapeStep> scoped(bool is_loop, const std::function<void()>& fill) {
    scopes_.push_back({.is_loop = is_loop});
    fill();
    Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const ExprNode* node : scope.exprs) exprs_.erase(node);
    for (const Size& size : scope.sizes) sizes_.erase(size);
    return std::move(scope.steps);
  }

  /// Adds `body` behind a jump over it.
  void guarded(TapeStep jump, const std::vector<TapeStep>& body) {
    jump.extra = static_cast<std::int32_t>(body.size());
    steps().push_back(jump);
    steps().insert(steps().end(), body.begin(), body.end());
  }

  bool is_known(const Size& size) const {
    bool known = true;
    for_each_leaf(size, [&](const Size& leaf) { known = known && symbols_.contains(leaf); });
    return known;
  }

  /// A kernel need not be told the sizes that its code does not use, so not every buffer has a limit.
  const Memory& declare(const Buffer& buffer, Value pointer) {
    const Size span = buffer->members.empty() ? span_of(buffer) : Size(Size::kUnbounded);
    Memory memory{pointer, index(is_known(span) ? span : Size(Size::kUnbounded)),
                  static_cast<std::int32_t>(tape_.buffers.size())};
    tape_.buffers.push_back(buffer);
    return memory_.insert_or_assign(buffer, memory).first->second;
  }

  Memory memory_of(const Buffer& buffer) {
    if (const auto found = memory_.find(buffer); found != memory_.end()) return found->second;
    if (!buffer->values) internal_error(fmt::format("kernel {} is not given buffer {}", kernel_.name, buffer.name()));
    return declare(buffer, constant(scalar_of_pointer(buffer->values->data())));
  }

  void access(Code code, const Buffer& buffer, const Sizes& indices, TapeSlot value) {
    Memory memory = memory_of(buffer);
    if (!buffer->members.empty()) {
      const TapeSlot position = index(indices.front()).slot;
      const TapeSlot first = std::exchange(memory.pointer, fresh()).slot;
      steps().push_back({.code = Code::member,
                         .result = memory.pointer.slot,
                         .a = first,
                         .b = position,
                         .c = integer(places_of(buffer)).slot,
                         .extra = memory.number});
    }
    const TapeSlot address = index(address_of(buffer, indices)).slot;
    steps().push_back({.code = code,
                       .dtype = buffer.dtype(),
                       .result = value,
                       .a = memory.pointer.slot,
                       .b = address,
                       .c = memory.limit.slot,
                       .extra = memory.number});
  }

  Value index(const Size& size) {
    if (size.is_constant()) return integer(size.constant());
    if (const auto found = sizes_.find(size); found != sizes_.end()) return found->second;
    const Atom* atom = atom_of(size);
    const Value result = atom != nullptr ? index_atom(size, *atom) : index_sum(size);
    scopes_[result.depth].sizes.push_back(size);
    sizes_.emplace(size, result);
    return result;
  }

  /// The terms that change least often come first, so that their sum leaves the inner loops.
  Value index_sum(const Size& size) {
    std::vector<std::pair<Value, std::int64_t>> terms;
    for (const Term& term : terms_of(size)) terms.emplace_back(index(term.unit()), term.coefficient);
    std::ranges::sort(terms, {}, [](const auto& term) { return term.first.depth; });
    Value sum = integer(offset_of(size));
    for (const auto& [value, coefficient] : terms) {
      sum = pure({.code = Code::multiply_add}, sum, value, integer(coefficient));
    }
    return sum;
  }

  Value index_atom(const Size& size, const Atom& atom) {
    if (atom.kind == Atom::Kind::opaque) return value(expr_of(atom));
    if (atom.kind == Atom::Kind::symbol) {
      const auto found = symbols_.find(size);
      if (found != symbols_.end()) return found->second;
      internal_error(fmt::format("kernel {} uses {} in [{}, {}), which nothing binds", kernel_.name, size.name(),
                                 size.begin().str(), size.end().str()));
    }
    Value result = index(atom.operands.front());
    for (const Size& operand : std::span(atom.operands).subspan(1)) {
      const Value next = index(operand);
      switch (atom.kind) {
        case Atom::Kind::product: result = pure({.code = Code::multiply_add}, integer(0), result, next); break;
        case Atom::Kind::quotient: result = pure({.code = Code::quotient}, result, next); break;
        case Atom::Kind::minimum: result = pure({.code = Code::minimum}, result, next); break;
        default: result = pure({.code = Code::maximum}, result, next); break;
      }
    }
    return result;
  }

  /// What must be computed before `expr`, whichever way its branches go.
  std::vector<Expr> needs_of(const Expr& expr) {
    if (expr->op == Op::cases) return {};
    if (expr->op == Op::rarely) return {expr->operands[0], expr->operands[2]};
    if (expr->op != Op::math || math_ == MathLibrary::libm) return expr->operands;
    std::vector<Expr> needs = {expansion_of(expr)};
    needs.insert(needs.end(), expr->operands.begin(), expr->operands.end());
    return needs;
  }

  const Expr& expansion_of(const Expr& math) {
    Expr& expansion = expansions_[math.node()];
    if (!expansion.defined()) expansion = expand_math(math->function, math->operands);
    return expansion;
  }

  Value value(const Expr& root) {
    std::vector<Expr> pending = {root};
    while (!pending.empty()) {
      const Expr expr = pending.back();
      if (exprs_.contains(expr.node().get())) {
        pending.pop_back();
        continue;
      }
      const std::size_t before = pending.size();
      for (const Expr& need : needs_of(expr)) {
        if (!exprs_.contains(need.node().get())) pending.push_back(need);
      }
      if (pending.size() > before) continue;
      const Value result = compute(expr);
      // A check's value may be older than the check, which must not be forgotten with its branch.
      scopes_[expr->op == Op::checked ? depth() : result.depth].exprs.push_back(expr.node().get());
      exprs_.emplace(expr.node().get(), std::pair(expr, result));
    }
    return known(root);
  }

  Value known(const Expr& expr) const { return exprs_.at(expr.node().get()).second; }

  Value compute(const Expr& expr) {
    const auto operand = [&](std::size_t k) { return k < expr->operands.size() ? known(expr->operands[k]) : Value{}; };
    switch (expr->op) {
      case Op::constant: return constant(expr->value);
      case Op::index: return index(expr->indices.front());
      case Op::load: {
        const Value result = fresh();
        access(Code::load, expr->buffer, expr->indices, result.slot);
        return result;
      }
      case Op::checked: {
        const auto position = std::ranges::lower_bound(failures_, expr->message) - failures_.begin();
        steps().push_back({.code = Code::check,
                           .op = expr->operands.size() > 2 ? Op::index : Op::constant,
                           .a = operand(1).slot,
                           .b = operand(2).slot,
                           .c = operand(3).slot,
                           .extra = static_cast<int>(position) + 1});
        return {operand(0).slot, depth()};
      }
      case Op::rarely: {
        const Value result = fresh();
        steps().push_back({.code = Code::copy, .result = result.slot, .a = operand(2).slot});
        guarded({.code = Code::jump_unless, .a = operand(0).slot}, assignment(result, expr->operands[1]));
        return result;
      }
      case Op::cases: return choose(expr);
      case Op::math:
        if (math_ == MathLibrary::own) return known(expansion_of(expr));
        return pure({.code = Code::libm, .dtype = expr->dtype, .extra = static_cast<int>(expr->function)}, operand(0),
                    operand(1));
      default:
        return pure({code_for(expr->op, expr->dtype), expr->op, expr->dtype, expr->operands.front()->dtype}, operand(0),
                    operand(1), operand(2));
    }
  }

  std::vector<TapeStep> assignment(Value result, const Expr& expr) {
    return scoped(false, [&] {
      const TapeSlot source = value(expr).slot;
      steps().push_back({.code = Code::copy, .result = result.slot, .a = source});
    });
  }

  Value choose(const Expr& cases) {
    const Value result = fresh();
    std::vector<TapeSlot> indices;
    for (const Size& size : cases->indices) indices.push_back(index(size).slot);
    std::vector<std::size_t> exits;
    for (std::size_t k = 0; k + 1 < indices.size(); ++k) {
      std::vector<TapeStep> side = assignment(result, cases->operands[k]);
      side.push_back({.code = Code::jump});
      guarded({.code = Code::jump_unless_below, .a = indices.front(), .b = indices[k + 1]}, side);
      exits.push_back(steps().size());
    }
    const std::vector<TapeStep> last = assignment(result, cases->operands.back());
    steps().insert(steps().end(), last.begin(), last.end());
    for (const std::size_t exit : exits) steps()[exit - 1].extra = static_cast<std::int32_t>(steps().size() - exit);
    return result;
  }

  void statement(const Stmt& stmt) {
    // The statement before may have changed what was loaded.
    exprs_ = {};
    sizes_ = {};
    std::visit([&](const auto& form) { add(form); }, stmt->form);
  }

  void add(const Store& store) { access(Code::store, store.buffer, store.indices, value(store.value).slot); }

  void add(const Block& block) {
    for (const Stmt& stmt : block.stmts) statement(stmt);
  }

  void add(const If& branch) {
    const TapeSlot condition = value(branch.condition).slot;
    guarded({.code = Code::jump_unless, .a = condition}, scoped(false, [&] { statement(branch.body); }));
  }

  void add(const For& loop) {
    Value begin = index(loop.var.begin());
    Value end = index(loop.var.end());
    if (loop.kind == LoopKind::parallel && &loop == as<For>(kernel_.body)) {
      begin = pure({.code = Code::maximum}, begin, {.slot = Tape::kBegin});
      end = pure({.code = Code::minimum}, end, {.slot = Tape::kEnd});
    }
    const TapeSlot var = fresh().slot;
    auto outer_symbols = symbols_;
    std::vector<TapeStep> body = scoped(true, [&] {
      symbols_[loop.var] = {var, depth()};
      statement(loop.body);
    });
    symbols_ = std::move(outer_symbols);
    body.push_back({.code = Code::repeat, .result = var, .a = end.slot, .extra = -static_cast<int>(body.size()) - 1});
    steps().push_back({.code = Code::copy, .result = var, .a = begin.slot});
    guarded({.code = Code::jump_unless_below, .a = var, .b = end.slot}, body);
  }

  void add(const Allocate& allocation) {
    const Memory memory = declare(allocation.buffer, fresh());
    steps().push_back({.code = Code::allocate,
                       .dtype = allocation.buffer.dtype(),
                       .result = memory.pointer.slot,
                       .a = index(span_of(allocation.buffer)).slot,
                       .extra = tape_.allocation_count++});
    statement(allocation.body);
    memory_.erase(allocation.buffer);
  }

  void add(const Prefetch& /*hint*/) {}

  void add(const Call& call) {
    TapeCall recorded{.function = address_of(call.routine)};
    for (const Buffer& buffer : call.buffers) recorded.pointers.push_back(memory_of(buffer).pointer.slot);
    for (const Size& size : call.sizes) recorded.sizes.push_back(index(size).slot);
    steps().push_back({.code = Code::call, .extra = static_cast<std::int32_t>(tape_.calls.size())});
    tape_.calls.push_back(std::move(recorded));
  }

  const Kernel& kernel_;
  MathLibrary math_;
  std::vector<std::string> failures_;
  Tape tape_;
  std::vector<Scope> scopes_;
  std::unordered_map<std::uint64_t, TapeSlot> constants_;
  std::unordered_map<Size, Value, SizeHash> symbols_;
  std::unordered_map<Buffer, Memory, BufferHash> memory_;
  std::unordered_map<Size, Value, SizeHash> sizes_;
  /// The node is held too, so that its address is not reused.
  std::unordered_map<const ExprNode*, std::pair<Expr, Value>> exprs_;
  std::unordered_map<std::shared_ptr<const ExprNode>, Expr> expansions_;
};

}  // namespace

Tape record_tape(const Kernel& kernel, MathLibrary math) { return Recorder(kernel, math).record(); }

}  // namespace tenfuse
