// Loads and stores. No byte is touched that the instruction does not name.

#include <algorithm>
#include <bit>

#include "codegen/asmjit/selector.h"
#include "core/fail.h"

namespace tenfuse::codegen::x86 {
namespace {

/// Leaves room in a 32-bit displacement for the bytes of a vector.
constexpr std::int64_t kLongestOffset = std::int64_t{1} << 30;
constexpr int kScratchBytes = 64;

int log2_of(int bytes) { return std::countr_zero(static_cast<unsigned>(bytes)); }

bool is_contiguous(const Instruction& x) { return !x.is_indexed() && x.stride == linear::kNone; }

}  // namespace

Address Selector::moved(Address address, Reg index, int element_bytes) {
  if (const auto known = out_.immediate_of(index)) {
    const std::int64_t offset = address.offset + std::int64_t{*known} * element_bytes;
    if (std::abs(offset) < kLongestOffset) return address.at(static_cast<int>(offset - address.offset), 0);
  }
  if (address.index != kNoValue) address = {out_.load(Inst::kIdLea, 8, address).value};
  address.index = index.value;
  address.shift = log2_of(element_bytes);
  return address;
}

Address Selector::element_address(Id pointer, Id index, std::int64_t elements) {
  const int size = size_of(at(pointer).dtype);
  Address address{reg(pointer).value, held_[pointer].offset};
  if (std::abs(elements) < kLongestOffset / 16) {
    address.offset += static_cast<std::int32_t>(elements * size);
  } else {
    address = moved(address, out_.integer(elements), size);
  }
  return index == linear::kNone ? address : moved(address, reg(index), size);
}

/// That of the first lane, or for scattered lanes that of offset 0, with their offsets left in scratch memory.
Address Selector::address_of(const Instruction& x) {
  if (x.is_indexed()) to_scratch(1, held_[x.b].parts);
  const Address address = element_address(x.a, x.is_indexed() ? linear::kNone : x.b, x.immediate);
  if (is_contiguous(x) || address.index == kNoValue || (!x.is_indexed() && out_.immediate_of(reg(x.stride)))) {
    return address;
  }
  return {out_.load(Inst::kIdLea, 8, address).value};
}

/// `lane` counts runs where the access is strided.
Address Selector::lane_address(const Instruction& x, Address first, Reg lane) {
  Reg index = lane;
  if (x.is_indexed()) {
    index = load_element(at(x.b).dtype, moved(to_scratch(1, {}), lane, size_of(at(x.b).dtype)));
  } else if (!is_contiguous(x)) {
    const auto stride = out_.immediate_of(reg(x.stride));
    const auto known = out_.immediate_of(lane);
    if (known == 0) return first;
    index =
        stride && known ? out_.integer(std::int64_t{*stride} * *known) : out_.tied(Inst::kIdImul, reg(x.stride), lane);
  }
  return moved(first, index, size_of(x.dtype));
}

std::optional<int> Selector::known_count(const Instruction& x) const {
  return x.count == linear::kNone ? x.lanes : out_.immediate_of(reg(x.count));
}

Reg Selector::count_mask(const Instruction& x, int part) {
  const Layout layout(x);
  const int bytes = layout.register_bytes();
  const auto known = known_count(x);
  Words words{};
  for (int k = 0; k < 8; ++k) {
    const int lane = (8 * part + k) * 4 / layout.lane_bytes;
    words[k] = !known ? lane : lane < *known ? -1 : 0;
  }
  if (known) return out_.vector(words, bytes);
  const Reg count =
      out_.from_register(Inst::kIdVpbroadcastd, bytes, out_.from_register(Inst::kIdVmovq, 16, reg(x.count)));
  return out_.binary(Inst::kIdVpcmpgtd, count, out_.vector(words, bytes));
}

Reg Selector::load_element(DType dtype, Address address) {
  address = address.at(0, size_of(dtype));
  switch (dtype) {
    case DType::float32: return out_.load(Inst::kIdVmovss, 16, address);
    case DType::float64: return out_.load(Inst::kIdVmovsd, 16, address);
    case DType::int64: return out_.load(Inst::kIdMov, 8, address);
    case DType::int32: return out_.load(Inst::kIdMovsxd, 8, address);
    case DType::uint8: return out_.load(Inst::kIdMovzx, 8, address);
    default: return out_.load(Inst::kIdMovsx, 8, address);
  }
}

void Selector::store_element(DType dtype, Address address, Reg value) {
  address = address.at(0, size_of(dtype));
  if (is_float(dtype)) return out_.store(dtype == DType::float32 ? Inst::kIdVmovss : Inst::kIdVmovsd, address, value);
  out_.store(Inst::kIdMov, address, value.as(size_of(dtype)));
}

Address Selector::to_scratch(int place, const Parts& parts) {
  const Address address{kFrame, frame::kScratch + kScratchBytes * place};
  for (int part = 0; part < 2 && parts[part]; ++part) {
    out_.store(Inst::kIdVmovups, address.at(32 * part, parts[part].bytes), parts[part]);
  }
  return address;
}

Parts Selector::from_scratch(int place, Layout layout) {
  const int bytes = layout.register_bytes();
  return each_part(
      layout, [&](int part) { return out_.load(Inst::kIdVmovups, bytes, to_scratch(place, {}).at(32 * part, bytes)); });
}

void Selector::for_each_block(const Instruction& x, int count, const std::function<void(Address, int)>& visit) {
  const int size = size_of(x.dtype);
  const int run = is_contiguous(x) ? x.lanes : x.is_indexed() ? 1 : x.run;
  const Address first = address_of(x);
  for (int lane = 0; lane < count; lane += run) {
    const Address start = is_contiguous(x) ? first : lane_address(x, first, out_.integer(lane / run));
    const int bytes = std::min(run, count - lane) * size;
    for (int done = 0; done < bytes;) {
      const int block = std::min(32, static_cast<int>(std::bit_floor(static_cast<unsigned>(bytes - done))));
      visit(start.at(done, block), lane * size + done);
      done += block;
    }
  }
}

void Selector::copy_counted_lanes(const Instruction& x, bool to_memory) {
  ensure(x.stride == linear::kNone || x.run == 1, "runs of several lanes cannot be counted at run time");
  const Address first = address_of(x);
  out_.compare(Inst::kIdCmp, reg(x.count), out_.integer(0));
  out_.open_branch(Condition::kG, false);
  for_each_lane(reg(x.count), [&](Reg lane) {
    const Address far = lane_address(x, first, lane);
    const Address near = moved(to_scratch(0, {}), lane, size_of(x.dtype));
    store_element(x.dtype, to_memory ? far : near, load_element(x.dtype, to_memory ? near : far));
  });
  out_.close_branch();
}

Parts Selector::load_blocks(const Instruction& x, int count) {
  const Layout layout(size_of(x.dtype), x.lanes);
  const Reg zero = out_.splat(0, 4, 16);
  Parts whole;
  std::array halves{zero, zero, zero, zero};
  for_each_block(x, count, [&](Address address, int position) {
    constexpr std::array kInsert{Inst::kIdVpinsrb, Inst::kIdVpinsrw, Inst::kIdVpinsrd, Inst::kIdVpinsrq};
    const int bytes = address.bytes;
    Reg& half = halves[position / 16];
    if (bytes == 32) {
      whole[position / 32] = out_.load(Inst::kIdVmovups, 32, address);
    } else if (bytes == 16 && position % 32 == 16) {
      whole[position / 32] = out_.load(Inst::kIdVinsertf128, 32, address, halves[position / 16 - 1].as(32), 1);
    } else if (bytes >= 4 && position % 16 == 0) {
      half = out_.load(bytes == 16 ? Inst::kIdVmovups : bytes == 8 ? Inst::kIdVmovq : Inst::kIdVmovd, 16, address);
    } else {
      half = out_.load(kInsert[log2_of(bytes)], 16, address, half, position % 16 / bytes);
    }
  });
  return each_part(layout, [&](int part) {
    if (whole[part]) return whole[part];
    if (layout.register_bytes() == 16) return halves[0];
    return out_.binary(Inst::kIdVinsertf128, halves[2 * part].as(32), halves[2 * part + 1], 1);
  });
}

void Selector::store_blocks(const Instruction& x, int count, const Parts& value) {
  Parts upper_halves;
  for_each_block(x, count, [&](Address address, int position) {
    constexpr std::array kExtract{Inst::kIdVpextrb, Inst::kIdVpextrw, Inst::kIdVpextrd, Inst::kIdVpextrq};
    const int bytes = address.bytes;
    Reg source = value[position / 32];
    if (position % 32 >= 16) {
      Reg& upper = upper_halves[position / 32];
      if (!upper) upper = out_.from_register(Inst::kIdVextractf128, 16, source, 1);
      source = upper;
    }
    if (bytes >= 16) {
      out_.needs_fence |= x.streaming;
      out_.store(x.streaming ? Inst::kIdVmovntps : Inst::kIdVmovups, address, source.as(bytes));
    } else if (bytes >= 4 && position % 16 == 0) {
      out_.store(bytes == 8 ? Inst::kIdVmovq : Inst::kIdVmovd, address, source.as(16));
    } else {
      out_.store(kExtract[log2_of(bytes)], address, source.as(16), {}, position % 16 / bytes);
    }
  });
}

Selector::Held Selector::load(const Instruction& x) {
  if (Local* local = register_local(x)) return load_local(*local, x);
  if (x.lanes == 1) return {{load_element(x.dtype, element_address(x.a, x.b, x.immediate))}, true};
  const Layout layout(size_of(x.dtype), x.lanes);
  const int bytes = layout.register_bytes();
  const auto count = known_count(x);
  Parts parts;
  if (is_contiguous(x) && layout.lane_bytes >= 4 && (!count || !std::has_single_bit(static_cast<unsigned>(*count)))) {
    const Address address = address_of(x);
    parts = each_part(layout, [&](int part) {
      return out_.load(Inst::kIdVmaskmovps, bytes, address.at(32 * part, bytes), count_mask(x, part));
    });
  } else if (count) {
    parts = load_blocks(x, *count);
  } else {
    to_scratch(0, each_part(layout, [&](int) { return out_.splat(0, 4, bytes); }));
    copy_counted_lanes(x, false);
    parts = from_scratch(0, layout);
  }
  if (layout.lane_bytes >= 4) return {parts};
  return {.parts = {unpack(parts[0], x.dtype, x.lanes)}, .is_extended = true, .packed = parts[0]};
}

void Selector::store(const Instruction& x) {
  if (Local* local = register_local(x)) return store_local(*local, x);
  if (x.lanes == 1) return store_element(x.dtype, element_address(x.a, x.b, x.immediate), reg(x.c));
  const bool is_narrow = size_of(x.dtype) < 4;
  const Parts value = is_narrow ? Parts{packed(x.c)} : held_[x.c].parts;
  if (const auto count = known_count(x)) return store_blocks(x, *count, value);
  if (is_narrow || !is_contiguous(x)) {
    to_scratch(0, value);
    return copy_counted_lanes(x, true);
  }
  const Address address = address_of(x);
  for (int part = 0; part < Layout(x).parts(); ++part) {
    out_.store(Inst::kIdVmaskmovps, address.at(32 * part, value[part].bytes), count_mask(x, part), value[part]);
  }
}

}  // namespace tenfuse::codegen::x86
