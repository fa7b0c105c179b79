#include "loops/linear/builder.h"

#include <algorithm>

#include "core/hash.h"

namespace tenfuse::linear {
namespace {

constexpr std::array kOperands = {&Instruction::a, &Instruction::b, &Instruction::c, &Instruction::stride,
                                  &Instruction::count};

bool has_effect(Code code) { return code == Code::store || code == Code::scatter || code >= Code::prefetch; }

}  // namespace

std::size_t Builder::KeyHash::operator()(const Key& key) const {
  const Instruction& x = key.instruction;
  const auto pair = [](std::int32_t high, std::int32_t low) {
    return std::uint64_t{static_cast<std::uint32_t>(high)} << 32U | static_cast<std::uint32_t>(low);
  };
  const int tag = static_cast<int>(x.code) << 16 | static_cast<int>(x.op) << 8 | static_cast<int>(x.dtype);
  return mix(mix(mix(pair(x.a, x.b), pair(x.c, tag)), x.immediate + x.value.bits), pair(key.version, x.lanes));
}

Builder::Builder() : scopes_(1), open_{true} { known_.reserve(256); }

Id Builder::constant(DType dtype, Scalar value, int lanes) {
  return share({{.code = Code::constant, .dtype = dtype, .lanes = static_cast<std::int16_t>(lanes), .value = value}},
               0);
}

Id Builder::integer(std::int64_t value, DType dtype, int lanes) {
  return constant(dtype, tenfuse::convert(DType::int64, dtype, Scalar::of_integer(value)), lanes);
}

std::optional<std::int64_t> Builder::integer_of(Id id) const {
  const Instruction& x = (*this)[id];
  return x.code == Code::constant && !is_float(x.dtype) ? std::optional(x.value.as_integer()) : std::nullopt;
}

std::optional<Id> Builder::fold(const Instruction& x) {
  if (x.code == Code::to_half && (*this)[x.a].code == Code::from_half) return (*this)[x.a].a;
  if (x.code == Code::broadcast && (*this)[x.a].code == Code::constant) {
    return constant(x.dtype, (*this)[x.a].value, x.lanes);
  }
  if (x.code == Code::advance && integer_of(x.b) == 0) return x.a;
  if (x.code != Code::compute) return std::nullopt;

  const Instruction a = (*this)[x.a];
  const auto is_constant = [&](Id id) { return id == kNone || (*this)[id].code == Code::constant; };
  if (is_constant(x.a) && is_constant(x.b) && is_constant(x.c)) {
    const auto value = [&](Id id) { return id == kNone ? Scalar{} : (*this)[id].value; };
    return constant(x.dtype, apply(x.op, x.dtype, a.dtype, a.value, value(x.b), value(x.c)), x.lanes);
  }
  if ((x.op == Op::cast || x.op == Op::bitcast) && a.dtype == x.dtype) return x.a;
  if (x.op == Op::bitcast && a.code == Code::compute && a.op == Op::bitcast) return convert(Op::bitcast, x.dtype, a.a);
  if (x.op == Op::select && a.code == Code::constant) return a.value.bits != 0 ? x.b : x.c;
  if (x.op == Op::add || x.op == Op::mul) {
    const std::int64_t identity = x.op == Op::add ? 0 : 1;
    if (integer_of(x.a) == identity) return x.b;
    if (integer_of(x.b) == identity) return x.a;
  }
  if (x.op == Op::sub && integer_of(x.b) == 0) return x.a;
  if (x.op == Op::mul && (integer_of(x.a) == 0 || integer_of(x.b) == 0)) return integer(0, x.dtype, x.lanes);
  return std::nullopt;
}

int Builder::operand_depth(const Instruction& instruction) const {
  int depth = 0;
  for (const auto operand : kOperands) {
    if (instruction.*operand != kNone) depth = std::max(depth, depth_of(instruction.*operand));
  }
  return depth;
}

template <typename Predicate>
int Builder::innermost(Predicate stops) const {
  int depth = static_cast<int>(scopes_.size()) - 1;
  while (depth > 0 && !stops((*this)[scopes_[depth].opener], scopes_[depth])) --depth;
  return depth;
}

Id Builder::append(const Instruction& instruction, int depth) {
  const auto id = static_cast<Id>(values_.size());
  values_.push_back({instruction, depth, scopes_[depth].id});
  scopes_[depth].contents.push_back(id);
  return id;
}

Id Builder::share(const Key& key, int depth) {
  const auto [entry, added] = known_.try_emplace(key, kNone);
  if (added || !available(entry->second)) entry->second = append(key.instruction, depth);
  return entry->second;
}

Id Builder::pure(const Instruction& instruction) {
  if (const auto folded = fold(instruction)) return *folded;
  // Work that is rarely needed stays where it is rarely done.
  const int rare = innermost(
      [](const Instruction& opener, const Scope&) { return opener.code == Code::branch && opener.immediate; });
  return share({instruction}, std::max(operand_depth(instruction), rare));
}

Id Builder::compute(Op op, Id a, Id b, Id c) {
  DType dtype = (*this)[is_dot(op) ? c : op == Op::select ? b : a].dtype;
  if (op >= Op::lt && op <= Op::ne) dtype = DType::boolean;
  return pure({.code = Code::compute, .op = op, .dtype = dtype, .lanes = (*this)[a].lanes, .a = a, .b = b, .c = c});
}

Id Builder::convert(Op op, DType dtype, Id a) {
  return pure({.code = Code::compute, .op = op, .dtype = dtype, .lanes = (*this)[a].lanes, .a = a});
}

Id Builder::unary(Code code, DType dtype, Id a, std::int64_t immediate) {
  const std::int16_t lanes = code == Code::any ? 1 : (*this)[a].lanes;
  if (code == Code::any && (*this)[a].lanes == 1) return a;
  return pure({.code = code, .dtype = dtype, .lanes = lanes, .a = a, .immediate = immediate});
}

Id Builder::broadcast(Id scalar, int lanes) {
  if ((*this)[scalar].lanes == lanes) return scalar;
  return pure({.code = Code::broadcast,
               .dtype = (*this)[scalar].dtype,
               .lanes = static_cast<std::int16_t>(lanes),
               .a = scalar});
}

Id Builder::shuffle(Id a, Id b, std::vector<int> lanes) {
  auto& shuffles = function_.shuffles;
  const auto count = static_cast<std::int16_t>(lanes.size());
  const std::int64_t position = std::ranges::find(shuffles, lanes) - shuffles.begin();
  if (position == std::ssize(shuffles)) shuffles.push_back(std::move(lanes));
  return pure(
      {.code = Code::shuffle, .dtype = (*this)[a].dtype, .lanes = count, .a = a, .b = b, .immediate = position});
}

Builder::Memory Builder::new_memory() {
  versions_.push_back(0);
  return static_cast<Memory>(versions_.size()) - 1;
}

void Builder::declare_write(Memory memory) {
  scopes_.back().writes.push_back(memory);
  ++versions_[memory];
}

Id Builder::read(const Instruction& instruction, Memory memory) {
  // A branch may be what keeps the read in bounds. Loops always run once, so they need no such care.
  const int limit = innermost([&](const Instruction& opener, const Scope& scope) {
    return opener.code == Code::branch || std::ranges::count(scope.writes, memory) != 0;
  });
  return share({instruction, versions_[memory]}, std::max(operand_depth(instruction), limit));
}

void Builder::write(const Instruction& instruction, Memory memory) {
  append(instruction, static_cast<int>(scopes_.size()) - 1);
  ++versions_[memory];
}

void Builder::hint(const Instruction& instruction) { append(instruction, static_cast<int>(scopes_.size()) - 1); }

void Builder::fail_if(Id condition, int status) {
  if (integer_of(condition) == 0) return;
  const int branch = innermost([](const Instruction& opener, const Scope&) { return opener.code == Code::branch; });
  share({{.code = Code::fail, .a = condition, .immediate = status}}, std::max(depth_of(condition), branch));
}

void Builder::call(ExternalCall call, Memory written) {
  function_.calls.push_back(std::move(call));
  write({.code = Code::call, .immediate = std::ssize(function_.calls) - 1}, written);
}

Id Builder::open(const Instruction& opener) {
  const auto id = static_cast<Id>(values_.size());
  scopes_.push_back({id, static_cast<int>(open_.size())});
  open_.push_back(true);
  return append(opener, static_cast<int>(scopes_.size()) - 1);
}

Id Builder::open_loop(Id begin, Id end) { return open({.code = Code::loop, .a = begin, .b = end}); }

void Builder::open_branch(Id condition, bool rare) {
  open({.code = Code::branch, .a = condition, .immediate = rare ? 1 : 0});
}

void Builder::close() {
  append({.code = Code::end}, static_cast<int>(scopes_.size()) - 1);
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  open_[scope.id] = false;
  // The scope joins its parent only now, behind all that was hoisted out of it.
  scopes_.back().contents.insert(scopes_.back().contents.end(), scope.contents.begin(), scope.contents.end());
}

Function Builder::finish() {
  const std::vector<Id>& order = scopes_[0].contents;
  std::vector<bool> live(values_.size());
  for (const ExternalCall& call : function_.calls) {
    for (const Id id : call.pointers) live[id] = true;
    for (const Id id : call.sizes) live[id] = true;
  }
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const Instruction& instruction = (*this)[*id];
    if (!live[*id] && !has_effect(instruction.code)) continue;
    live[*id] = true;
    for (const auto operand : kOperands) {
      if (instruction.*operand != kNone) live[instruction.*operand] = true;
    }
  }

  std::vector<Id> renamed(values_.size(), kNone);
  for (const Id id : order) {
    if (!live[id]) continue;
    Instruction instruction = (*this)[id];
    for (const auto operand : kOperands) {
      if (instruction.*operand != kNone) instruction.*operand = renamed[instruction.*operand];
    }
    renamed[id] = static_cast<Id>(function_.instructions.size());
    function_.instructions.push_back(instruction);
  }
  for (ExternalCall& call : function_.calls) {
    for (Id& id : call.pointers) id = renamed[id];
    for (Id& id : call.sizes) id = renamed[id];
  }
  return std::move(function_);
}

}  // namespace tenfuse::linear
