#include "codegen/asmjit/selector.h"

#include <algorithm>

#include "core/fail.h"

namespace tenfuse::codegen::x86 {
namespace {

constexpr Reg kBuffers{0, 8};
constexpr Reg kSymbols{1, 8};
constexpr Reg kTaskBegin{2, 8};
constexpr Reg kTaskEnd{3, 8};

/// Whether `words` is `pattern` in the low half, and the same four further on in the high half.
bool repeats(const std::array<int, 8>& words, const std::array<int, 4>& pattern) {
  for (int k = 0; k < 8; ++k) {
    if (words[k] >= 0 && words[k] != pattern[k % 4] + k / 4 * 4) return false;
  }
  return true;
}

}  // namespace

Selector::Selector(const linear::Function& function) : function_(function) {
  held_.reserve(function.instructions.size());
  out_.steps.reserve(function.instructions.size() * 3 / 2);
}

Program Selector::run() {
  place_locals();
  for (const Instruction& x : function_.instructions) held_.push_back(select(x));
  return std::move(out_);
}

Selector::Held Selector::select(const Instruction& x) {
  const auto id = static_cast<Id>(held_.size());
  const auto entry = [&](Reg array) {
    const Address address{array.value, static_cast<std::int32_t>(8 * x.immediate)};
    return out_.load(Inst::kIdMov, 8, (x.a == linear::kNone ? address : moved(address, reg(x.a), 8)).at(0, 8));
  };
  switch (x.code) {
    case Code::constant: return constant(x);
    case Code::iota: return iota(x);
    case Code::symbol: return {{entry(kSymbols)}};
    case Code::task_begin: return {{kTaskBegin}};
    case Code::task_end: return {{kTaskEnd}};
    case Code::argument: return {{entry(kBuffers)}};
    case Code::local: return {.parts = {Reg{kFrame, 8}}, .offset = locals_[x.immediate].offset};
    case Code::table: {
      const Tensor& table = function_.constants[x.immediate];
      return {{out_.load(Inst::kIdLea, 8, {kPool, out_.embed(table.data(), table.span_bytes())})}};
    }
    case Code::advance: return {{out_.load(Inst::kIdLea, 8, element_address(x.a, x.b, 0))}};
    case Code::address: return {{reg(x.a)}};
    case Code::compute: return compute(x);
    case Code::from_half: return from_half(x);
    case Code::to_half: return to_half(x);
    case Code::shift_right_logical: return shift_right_logical(x);
    case Code::broadcast: return broadcast(x);
    case Code::shuffle: return shuffle(x);
    case Code::any: return {{out_.flag(test(id))}};
    case Code::load:
    case Code::gather: return load(x);
    case Code::store:
    case Code::scatter: store(x); return {};
    case Code::prefetch:
      out_.store(x.streaming ? Inst::kIdPrefetcht1 : Inst::kIdPrefetcht0, element_address(x.a, x.b, x.immediate), {});
      return {};
    case Code::fail:
      out_.open_branch(test(x.a), true);
      out_.store(Inst::kIdMov, Address{kFrame}.at(frame::kStatus, 4), {}, {}, x.immediate);
      out_.close_branch();
      return {};
    case Code::loop: scopes_.push_back(id); return {{out_.open_loop(reg(x.a))}};
    case Code::branch:
      scopes_.push_back(id);
      out_.open_branch(test(x.a), x.immediate != 0);
      return {};
    case Code::end: {
      const Id opener = scopes_.back();
      scopes_.pop_back();
      if (at(opener).code == Code::loop) {
        out_.close_loop(reg(opener), reg(at(opener).b));
      } else {
        out_.close_branch();
      }
      return {};
    }
    case Code::call: break;
  }
  internal_error("an instruction has no x86 form");
}

Selector::Held Selector::constant(const Instruction& x) {
  if (in_general_register(x.dtype, x.lanes)) return {{out_.integer(x.value.as_integer())}, true};
  const Layout layout(x);
  const std::uint64_t bits = x.dtype == DType::boolean ? -x.value.bits : x.value.bits;
  return {each_part(layout, [&](int) { return out_.splat(bits, layout.lane_bytes, layout.register_bytes()); }), true};
}

Selector::Held Selector::iota(const Instruction& x) {
  if (x.lanes == 1) return constant(x);
  const Layout layout(x);
  const auto part_of = [&](int part) {
    const std::uint32_t first = 4 * part;
    const Words words =
        layout.is_wide() ? Words{first, 0, first + 1, 0, first + 2, 0, first + 3, 0} : Words{0, 1, 2, 3, 4, 5, 6, 7};
    return out_.vector(words, layout.register_bytes());
  };
  return {each_part(layout, part_of), true};
}

Selector::Held Selector::broadcast(const Instruction& x) {
  const Layout layout(x);
  Reg scalar = reg(x.a);
  // A load broadcasts for nothing.
  if (const auto address = out_.fresh_address_of(scalar);
      address && is_float(x.dtype) && layout.register_bytes() == 32) {
    const Reg all = out_.load(layout.is_wide() ? Inst::kIdVbroadcastsd : Inst::kIdVbroadcastss, 32, *address);
    return {each_part(layout, [&](int) { return all; })};
  }
  if (x.dtype == DType::boolean) scalar = out_.tied(Inst::kIdNeg, scalar);
  if (!is_float(x.dtype)) scalar = out_.from_register(Inst::kIdVmovq, 16, scalar);
  const Reg all = out_.from_register(layout.is_wide() ? Inst::kIdVpbroadcastq : Inst::kIdVpbroadcastd,
                                     layout.register_bytes(), scalar);
  return {each_part(layout, [&](int) { return all; }), held_[x.a].is_extended};
}

Reg Selector::permute(const std::vector<Reg>& sources, const std::array<int, 8>& words, int bytes) {
  if (sources.size() == 2) {
    const Reg a = sources[0].as(bytes);
    const Reg b = sources[1].as(bytes);
    if (repeats(words, {0, 8, 1, 9})) return out_.binary(Inst::kIdVunpcklps, a, b);
    if (repeats(words, {2, 10, 3, 11})) return out_.binary(Inst::kIdVunpckhps, a, b);
    if (repeats(words, {0, 1, 8, 9})) return out_.binary(Inst::kIdVunpcklpd, a, b);
    if (repeats(words, {2, 3, 10, 11})) return out_.binary(Inst::kIdVunpckhpd, a, b);
  }
  Reg result;
  for (int source = 0; source < std::ssize(sources); ++source) {
    Words order{};
    int taken = 0;
    bool moves = false;
    bool crosses_halves = false;
    for (int k = 0; k < 8; ++k) {
      if (words[k] < 0 || words[k] / 8 != source) continue;
      order[k] = words[k] % 8;
      taken |= 1 << k;
      moves |= words[k] % 8 != k;
      crosses_halves |= words[k] % 8 / 4 != k / 4;
    }
    if (taken == 0) continue;
    Reg arranged = sources[source].as(bytes);
    if (crosses_halves) {
      arranged = out_.binary(Inst::kIdVpermps, out_.vector(order, 32), arranged.as(32)).as(bytes);
    } else if (moves) {
      arranged = out_.binary(Inst::kIdVpermilps, arranged, out_.vector(order, bytes));
    }
    result = result ? out_.binary(Inst::kIdVblendps, result, arranged, taken) : arranged;
  }
  return result;
}

Selector::Held Selector::shuffle(const Instruction& x) {
  const Layout from(at(x.a));
  const Layout to(x);
  std::vector<Reg> sources;
  for (const Id operand : {x.a, x.b == linear::kNone ? x.a : x.b}) {
    const Parts parts = x.dtype == DType::boolean ? mask(operand, false) : held_[operand].parts;
    sources.insert(sources.end(), parts.begin(), parts.begin() + from.parts());
  }
  const std::vector<int>& lanes = function_.shuffles[x.immediate];
  const int lane_words = to.lane_bytes / 4;
  const Parts parts = each_part(to, [&](int part) {
    std::array<int, 8> words{};
    for (int k = 0; k < 8; ++k) {
      const int position = (8 * part + k) / lane_words;
      if (position >= to.lanes) {
        words[k] = -1;
        continue;
      }
      const int lane = x.a == x.b ? lanes[position] % from.lanes : lanes[position];
      words[k] = lane / from.lanes * from.parts() * 8 + lane % from.lanes * lane_words + k % lane_words;
    }
    return permute(sources, words, to.register_bytes());
  });
  if (!in_general_register(x.dtype, x.lanes)) return {parts};
  const Reg scalar = out_.from_register(Inst::kIdVmovq, 8, parts[0]);
  return {{x.dtype == DType::boolean ? out_.tied(Inst::kIdAnd, scalar, out_.integer(1)) : scalar}};
}

// Comparing again beside the jump is cheaper than keeping the bool in a register.
Condition Selector::test(Id condition) {
  const Instruction& x = at(condition);
  if (x.code == Code::any) {
    const Held& lanes = held_[x.a];
    const Reg either =
        lanes.parts[1] ? out_.commutative(Inst::kIdVorps, lanes.parts[0], lanes.parts[1]) : lanes.parts[0];
    const int words = std::min(8, at(x.a).lanes * (lanes.is_wide ? 2 : 1));
    out_.compare(Inst::kIdTest, out_.from_register(Inst::kIdVmovmskps, 4, either), out_.integer((1 << words) - 1));
    return Condition::kNE;
  }
  if (x.code == Code::compute && x.op >= Op::lt && x.op <= Op::ne && !is_float(at(x.a).dtype)) {
    const Reg a = extended(x.a)[0];
    out_.compare(Inst::kIdCmp, a, extended(x.b)[0]);
    constexpr std::array kConditions{Condition::kL, Condition::kLE, Condition::kE, Condition::kNE};
    return kConditions[static_cast<int>(x.op) - static_cast<int>(Op::lt)];
  }
  out_.compare(Inst::kIdCmp, reg(condition), out_.integer(0));
  return Condition::kNE;
}

void Selector::for_each_lane(Reg count, const std::function<void(Reg)>& body) {
  const Reg lane = out_.open_loop(out_.integer(0));
  body(lane);
  out_.close_loop(lane, count);
}

}  // namespace tenfuse::codegen::x86
