#include "codegen/asmjit/selector.h"
#include "core/fail.h"

namespace tenfuse::codegen::x86 {
namespace {

/// Whether the low bits of the result depend on the high bits of the operands.
bool needs_extension(Op op) {
  return op == Op::div || op == Op::rem || op == Op::abs || op == Op::min || op == Op::max || op == Op::shr;
}

}  // namespace

Selector::Held Selector::compute(const Instruction& x) {
  if (x.op == Op::cast) return cast(x);
  if (x.op == Op::bitcast) return bitcast(x);
  if (x.op == Op::select) return choice(x);
  if (x.op >= Op::lt && x.op <= Op::ne) return comparison(x);
  if (is_float(x.dtype)) return {each_part(Layout(x), [&](int part) { return real(x, part); })};
  if (x.lanes == 1) return {{scalar_integer(x)}};
  return {.parts = vector_integer(x), .is_wide = held_[x.a].is_wide};
}

Reg Selector::divide(Op op, Reg a, Reg b) {
  return out_.add({.form = Form::divide, .sources = {a, b}, .immediate = op == Op::rem ? 1 : 0}, 8);
}

Reg Selector::scalar_integer(const Instruction& x) {
  const auto operand = [&](Id id) {
    return id == linear::kNone ? Reg{} : needs_extension(x.op) ? extended(id)[0] : reg(id);
  };
  const Reg a = operand(x.a);
  const Reg b = x.op == Op::shl ? extended(x.b)[0] : operand(x.b);
  const auto shift = [&](Inst by_constant, Inst by_register) {
    return out_.immediate_of(b) ? out_.tied(by_constant, a, b) : out_.add({.inst = by_register, .sources = {a, b}}, 8);
  };
  switch (x.op) {
    case Op::add: return out_.tied(Inst::kIdAdd, a, b);
    case Op::sub: return out_.tied(Inst::kIdSub, a, b);
    case Op::mul: return out_.tied(Inst::kIdImul, a, b);
    case Op::div:
    case Op::rem: return divide(x.op, a, b);
    case Op::neg: return out_.tied(Inst::kIdNeg, a);
    case Op::abs: {
      const Reg negated = out_.tied(Inst::kIdNeg, a);
      out_.compare(Inst::kIdCmp, a, out_.integer(0));
      return out_.choose(Condition::kL, negated, a);
    }
    case Op::min:
    case Op::max:
      out_.compare(Inst::kIdCmp, a, b);
      return out_.choose(x.op == Op::min ? Condition::kG : Condition::kL, b, a);
    case Op::bit_and: return out_.tied(Inst::kIdAnd, a, b);
    case Op::bit_or: return out_.tied(Inst::kIdOr, a, b);
    case Op::bit_xor: return out_.tied(Inst::kIdXor, a, b);
    case Op::bit_not: return out_.tied(Inst::kIdXor, a, out_.integer(x.dtype == DType::boolean ? 1 : -1));
    case Op::shl: return shift(Inst::kIdShl, Inst::kIdShlx);
    case Op::shr: return shift(Inst::kIdSar, Inst::kIdSarx);
    default: internal_error("not an operation on integers");
  }
}

Reg Selector::shift_lanes(Inst by_constant, Inst by_lane, Reg a, Id count, int part) {
  if (at(count).code == Code::constant) return out_.shift(by_constant, a, static_cast<int>(at(count).value.bits));
  return out_.binary(by_lane, a, extended(count)[part]);
}

Reg Selector::multiply_wide(Reg a, Reg b) {
  const auto high_by_low = [&](Reg high, Reg low) {
    return out_.commutative(Inst::kIdVpmuludq, out_.shift(Inst::kIdVpsrlq, high, 32), low);
  };
  const Reg first = high_by_low(a, b);
  const Reg crossed = out_.shift(Inst::kIdVpsllq, out_.commutative(Inst::kIdVpaddq, first, high_by_low(b, a)), 32);
  return out_.commutative(Inst::kIdVpaddq, crossed, out_.commutative(Inst::kIdVpmuludq, a, b));
}

/// min, max and abs.
Reg Selector::ordered_integer(Op op, DType dtype, Reg a, Reg b) {
  if (dtype != DType::int64) {
    if (op == Op::abs) return out_.unary(Inst::kIdVpabsd, a.bytes, a);
    return out_.commutative(op == Op::min ? Inst::kIdVpminsd : Inst::kIdVpmaxsd, a, b);
  }
  if (op == Op::abs) b = out_.binary(Inst::kIdVpsubq, out_.splat(0, 8, a.bytes), a);
  const Reg greater = out_.binary(Inst::kIdVpcmpgtq, a, b);
  return op == Op::min ? out_.blend(greater, b, a) : out_.blend(greater, a, b);
}

Parts Selector::vector_integer(const Instruction& x) {
  if (x.op == Op::div || x.op == Op::rem) return lane_by_lane(x, [&](Reg a, Reg b) { return divide(x.op, a, b); });
  const Layout layout = held_[x.a].is_wide ? Layout(8, x.lanes) : Layout(x);
  const bool wide = layout.is_wide();
  const auto operand = [&](Id id) {
    if (id == linear::kNone) return Parts{};
    if (x.dtype == DType::boolean) return mask(id, wide);
    return needs_extension(x.op) ? extended(id) : held_[id].parts;
  };
  const Parts first = operand(x.a);
  const Parts second = operand(x.b);
  return each_part(layout, [&](int part) {
    const Reg a = first[part];
    const Reg b = second[part];
    const Inst subtract = wide ? Inst::kIdVpsubq : Inst::kIdVpsubd;
    switch (x.op) {
      case Op::add: return out_.commutative(wide ? Inst::kIdVpaddq : Inst::kIdVpaddd, a, b);
      case Op::sub: return out_.binary(subtract, a, b);
      case Op::dot2:
        return out_.commutative(Inst::kIdVpaddd, held_[x.c].parts[part], out_.commutative(Inst::kIdVpmaddwd, a, b));
      case Op::dot2_twice:
        return out_.commutative(Inst::kIdVpaddw, held_[x.c].parts[part], out_.binary(Inst::kIdVpmaddubsw, a, b));
      case Op::mul: return wide ? multiply_wide(a, b) : out_.commutative(Inst::kIdVpmulld, a, b);
      case Op::neg: return out_.binary(subtract, out_.splat(0, 4, a.bytes), a);
      case Op::abs:
      case Op::min:
      case Op::max: return ordered_integer(x.op, x.dtype, a, b);
      case Op::bit_and: return out_.commutative(Inst::kIdVpand, a, b);
      case Op::bit_or: return out_.commutative(Inst::kIdVpor, a, b);
      case Op::bit_xor: return out_.commutative(Inst::kIdVpxor, a, b);
      case Op::bit_not: return out_.commutative(Inst::kIdVpxor, a, out_.splat(-1, 4, a.bytes));
      case Op::shl:
        return wide ? shift_lanes(Inst::kIdVpsllq, Inst::kIdVpsllvq, a, x.b, part)
                    : shift_lanes(Inst::kIdVpslld, Inst::kIdVpsllvd, a, x.b, part);
      case Op::shr: {
        if (!wide) return shift_lanes(Inst::kIdVpsrad, Inst::kIdVpsravd, a, x.b, part);
        // Only zeros can be shifted into 64-bit lanes, so a negative one is inverted before and after.
        const Reg sign = out_.binary(Inst::kIdVpcmpgtq, out_.splat(0, 4, a.bytes), a);
        const Reg inverted = out_.commutative(Inst::kIdVpxor, a, sign);
        return out_.commutative(Inst::kIdVpxor, shift_lanes(Inst::kIdVpsrlq, Inst::kIdVpsrlvq, inverted, x.b, part),
                                sign);
      }
      default: internal_error("not an operation on integers");
    }
  });
}

Reg Selector::real(const Instruction& x, int part) {
  const bool wide = x.dtype == DType::float64;
  const Reg a = held_[x.a].parts[part];
  const Reg b = x.b == linear::kNone ? Reg{} : held_[x.b].parts[part];
  const std::uint64_t sign = std::uint64_t{1} << (wide ? 63U : 31U);
  const auto round = [&](int mode) {
    constexpr int kQuietly = 8;
    return out_.unary(wide ? Inst::kIdVroundpd : Inst::kIdVroundps, a.bytes, a, kQuietly | mode);
  };
  switch (x.op) {
    case Op::add: return out_.commutative(wide ? Inst::kIdVaddpd : Inst::kIdVaddps, a, b);
    case Op::sub: return out_.binary(wide ? Inst::kIdVsubpd : Inst::kIdVsubps, a, b);
    case Op::mul: return out_.commutative(wide ? Inst::kIdVmulpd : Inst::kIdVmulps, a, b);
    case Op::div: return out_.binary(wide ? Inst::kIdVdivpd : Inst::kIdVdivps, a, b);
    case Op::min: return out_.binary(wide ? Inst::kIdVminpd : Inst::kIdVminps, a, b);
    case Op::max: return out_.binary(wide ? Inst::kIdVmaxpd : Inst::kIdVmaxps, a, b);
    case Op::neg: return out_.commutative(Inst::kIdVxorps, a, out_.splat(sign, size_of(x.dtype), a.bytes));
    case Op::abs: return out_.commutative(Inst::kIdVandps, a, out_.splat(~sign, size_of(x.dtype), a.bytes));
    case Op::sqrt: return out_.unary(wide ? Inst::kIdVsqrtpd : Inst::kIdVsqrtps, a.bytes, a);
    case Op::round: return round(0);
    case Op::floor: return round(1);
    case Op::ceil: return round(2);
    case Op::trunc: return round(3);
    case Op::fma: {
      int signs = 0;
      const auto without_negation = [&](Id id, int sign_bit) {
        const bool negated = at(id).code == Code::compute && at(id).op == Op::neg;
        if (negated) signs ^= sign_bit;
        return held_[negated ? at(id).a : id].parts[part];
      };
      const std::array sources{without_negation(x.a, 1), without_negation(x.b, 1), without_negation(x.c, 2)};
      const Inst inst = wide ? Inst::kIdVfmadd231pd : Inst::kIdVfmadd231ps;
      return out_.add({.form = Form::fma, .inst = inst, .sources = sources, .immediate = signs}, a.bytes);
    }
    default: internal_error("not an operation on floats");
  }
}

Selector::Held Selector::comparison(const Instruction& x) {
  const DType dtype = at(x.a).dtype;
  if (in_general_register(dtype, x.lanes)) return {{out_.flag(test(static_cast<Id>(held_.size())))}};
  const Layout layout(at(x.a));
  const bool wide = layout.is_wide();
  const Parts a = extended(x.a);
  const Parts b = extended(x.b);
  const Parts parts = each_part(layout, [&](int part) {
    if (is_float(dtype)) {
      // The quiet predicates for lt, le, eq and ne; and the same with the operands exchanged.
      constexpr std::array kPredicates{0x11, 0x12, 0x00, 0x04};
      constexpr std::array kExchanged{0x1e, 0x1d, 0x00, 0x04};
      const int which = static_cast<int>(x.op) - static_cast<int>(Op::lt);
      const Inst inst = wide ? Inst::kIdVcmppd : Inst::kIdVcmpps;
      return at(x.a).code == Code::constant ? out_.binary(inst, b[part], a[part], kExchanged[which])
                                            : out_.binary(inst, a[part], b[part], kPredicates[which]);
    }
    const Inst greater = wide ? Inst::kIdVpcmpgtq : Inst::kIdVpcmpgtd;
    if (x.op == Op::lt) return out_.binary(greater, b[part], a[part]);
    const Reg found = x.op == Op::le ? out_.binary(greater, a[part], b[part])
                                     : out_.commutative(wide ? Inst::kIdVpcmpeqq : Inst::kIdVpcmpeqd, a[part], b[part]);
    return x.op == Op::eq ? found : out_.commutative(Inst::kIdVpxor, found, out_.splat(-1, 4, found.bytes));
  });
  if (x.lanes > 1) return {.parts = parts, .is_wide = wide};
  return {{out_.tied(Inst::kIdAnd, out_.from_register(Inst::kIdVmovq, 8, parts[0]), out_.integer(1))}};
}

Selector::Held Selector::choice(const Instruction& x) {
  const bool is_extended = held_[x.b].is_extended && held_[x.c].is_extended;
  if (in_general_register(x.dtype, x.lanes)) return {{out_.choose(test(x.a), reg(x.b), reg(x.c))}, is_extended};
  const Layout layout(x);
  const Parts condition = x.lanes == 1
                              ? Parts{out_.from_register(Inst::kIdVmovq, 16, out_.tied(Inst::kIdNeg, reg(x.a)))}
                              : mask(x.a, layout.is_wide());
  const Parts if_true = x.dtype == DType::boolean ? mask(x.b, false) : held_[x.b].parts;
  const Parts if_false = x.dtype == DType::boolean ? mask(x.c, false) : held_[x.c].parts;
  const auto is_zero = [&](Id id) { return at(id).code == Code::constant && at(id).value.bits == 0; };
  const auto part_of = [&](int part) {
    if (is_zero(x.c)) return out_.commutative(Inst::kIdVandps, condition[part], if_true[part]);
    if (is_zero(x.b)) return out_.binary(Inst::kIdVandnps, condition[part], if_false[part]);
    return out_.blend(condition[part], if_true[part], if_false[part]);
  };
  return {each_part(layout, part_of), is_extended};
}

Selector::Held Selector::shift_right_logical(const Instruction& x) {
  const bool wide = x.dtype == DType::int64;
  if (x.lanes == 1) return {{out_.tied(Inst::kIdShr, reg(x.a).as(wide ? 8 : 4), out_.integer(x.immediate)).as(8)}};
  return {each_part(Layout(x), [&](int part) {
    return out_.shift(wide ? Inst::kIdVpsrlq : Inst::kIdVpsrld, held_[x.a].parts[part], static_cast<int>(x.immediate));
  })};
}

}  // namespace tenfuse::codegen::x86
