// Loads and stores: addresses, and the cheapest way to reach a vector's lanes.

#include <algorithm>

#include "core/fail.h"
#include "loops/linear/emitter.h"
#include "loops/linear/operations.h"
#include "loops/walk.h"

namespace tenfuse::linear {
namespace {

/// All the vector registers of the largest target.
constexpr std::int64_t kRegisterBytes = 2048;
constexpr int kQuad = 4;

template <typename Function>
std::vector<int> lane_list(int width, Function source) {
  std::vector<int> lanes(width);
  for (int lane = 0; lane < width; ++lane) lanes[lane] = source(lane);
  return lanes;
}

}  // namespace

Emitter::Location Emitter::new_local(DType dtype, std::int64_t elements) {
  auto& locals = builder_.function().locals;
  locals.push_back({memory_dtype(dtype), elements, elements * size_of(dtype) <= kRegisterBytes});
  return {builder_.new_memory(), Code::local, std::ssize(locals) - 1, elements};
}

Emitter::Location& Emitter::locate(const Buffer& buffer) {
  if (const auto found = locations_.find(buffer); found != locations_.end()) return found->second;
  if (!buffer->values) internal_error(fmt::format("{} is neither passed nor allocated", buffer.name()));
  const Tensor& values = *buffer->values;
  const auto span = static_cast<std::int64_t>(values.span_bytes() / size_of(values.dtype()));
  auto& constants = builder_.function().constants;
  constants.emplace_back(values.data(), values.dtype(), Shape{span}, Shape{}, values.storage());
  return locations_[buffer] = {builder_.new_memory(), Code::table, std::ssize(constants) - 1};
}

Id Emitter::pointer_to(const Buffer& buffer, const Sizes& indices) {
  const Location& location = locate(buffer);
  Instruction pointer{.code = location.code, .dtype = memory_dtype(buffer.dtype()), .immediate = location.position};
  if (buffer->members.empty()) return builder_.pure(pointer);
  // Reading the table is a load too, which only its loop keeps in bounds.
  const Builder::Memory memory = location.memory;
  pointer.a = scalar_of(indices[0]);
  return builder_.read(pointer, memory);
}

Instruction Emitter::access_at(Id pointer, Affine address) {
  const DType dtype = builder_[pointer].dtype;
  Instruction access{.code = Code::load, .dtype = dtype, .a = pointer, .immediate = address.offset};
  // Each loop moves the pointer by its own terms. Those of the innermost become the index, which buffers can share.
  std::ranges::sort(address.terms, {}, [&](Id id) { return std::pair(builder_.depth_of(id), id); });
  for (auto first = address.terms.begin(); first != address.terms.end();) {
    const auto last = std::find_if(first, address.terms.end(),
                                   [&](Id id) { return builder_.depth_of(id) != builder_.depth_of(*first); });
    if (access.b != kNone)
      access.a = builder_.pure({.code = Code::advance, .dtype = dtype, .a = access.a, .b = access.b});
    access.b = sum_of({first, last}, 0);
    first = last;
  }
  return access;
}

Instruction Emitter::lanes_access(Id pointer, Affine first, Id stride, std::int64_t first_lane) {
  const auto known = builder_.integer_of(stride);
  if (known) {
    first.offset += *known * first_lane;
  } else if (first_lane != 0) {
    first.terms.push_back(builder_.compute(Op::mul, stride, builder_.integer(first_lane)));
  }
  Instruction access = access_at(pointer, std::move(first));
  access.lanes = static_cast<std::int16_t>(vector_->width);
  access.run = known == 1 ? access.lanes : std::int16_t{1};
  if (known != 1) access.stride = stride;
  return access;
}

/// A load or a gather for each part, or one scalar load.
std::vector<Instruction> Emitter::accesses_of(const Buffer& buffer, const Sizes& indices) {
  const Size address = address_of(buffer, indices);
  const Id pointer = pointer_to(buffer, indices);
  const bool any_varies = std::ranges::any_of(indices, [&](const Size& index) { return varies(index); });
  if (!any_varies) return {access_at(pointer, affine_of(address))};

  std::vector<Instruction> accesses;
  if (const auto stride = stride_of(address, vector_->var)) {
    const Affine first = affine_of(address);
    const Id step = scalar_of(*stride);
    for (std::int64_t part = 0; part < std::ssize(vector_->counts); ++part) {
      accesses.push_back(lanes_access(pointer, first, step, part * vector_->width));
    }
  } else {
    for (const Id offsets : index_value(address, DType::int64)) {
      accesses.push_back({.code = Code::gather,
                          .dtype = builder_[pointer].dtype,
                          .lanes = builder_[offsets].lanes,
                          .a = pointer,
                          .b = offsets});
    }
  }
  for (std::size_t part = 0; part < accesses.size(); ++part) accesses[part].count = vector_->counts[part];
  return accesses;
}

Instruction Emitter::fit_to_local(const Location& location, Instruction access) {
  if (location.code != Code::local) return access;
  Local& local = builder_.function().locals[location.position];
  const bool plain = access.code == Code::load && access.run == access.lanes;
  if (plain && access.b == kNone && access.immediate >= 0) {
    local.elements = std::max(local.elements, access.immediate + access.lanes);
  } else {
    local.in_registers = false;
    if (!plain || access.count == kNone) return access;
    if (!location.per_lane) {
      const std::int64_t reach = std::ssize(vector_->counts) * access.lanes;
      local.elements = std::max(local.elements, location.elements + reach);
    }
  }
  access.count = kNone;
  return access;
}

/// Where an unrolled loop steps along memory and the lanes step across it, four of its iterations load 4x4 blocks and
/// transpose them. The four share every load and shuffle.
std::optional<Id> Emitter::load_transposed(const Location& location, const Size& address, const Instruction& access) {
  const int width = access.lanes;
  const auto along = std::find_if(bindings_.rbegin(), bindings_.rend(), [&](const Binding& binding) {
    return binding.unrolled_extent >= kQuad && stride_of(address, binding.symbol) == Size(1);
  });
  if (width < kQuad || along == bindings_.rend() || along->conditions != conditions_) return std::nullopt;
  const std::int64_t column = along->iteration % kQuad;
  const bool whole_quad = along->iteration - column + kQuad <= along->unrolled_extent;
  const bool rectangular = std::none_of(bindings_.rbegin(), along, [&](const Binding& inner) {
    return mentions(inner.symbol.begin(), along->symbol) || mentions(inner.symbol.end(), along->symbol);
  });
  if (!whole_quad || !rectangular) return std::nullopt;

  std::array<Id, kQuad> rows{};
  for (int row = 0; row < kQuad; ++row) {
    Instruction quads = access;
    quads.run = kQuad;
    quads.immediate -= column;
    quads.stride = width == kQuad ? kNone : builder_.compute(Op::mul, access.stride, builder_.integer(kQuad));
    const Id shift = builder_.compute(Op::mul, access.stride, builder_.integer(row));
    if (const auto known = builder_.integer_of(shift)) {
      quads.immediate += *known;
    } else {
      quads.a = builder_.pure({.code = Code::advance, .dtype = access.dtype, .a = access.a, .b = shift});
    }
    rows[row] = builder_.read(quads, location.memory);
  }
  const int half = static_cast<int>(column) / 2 * 2;
  const int pair = static_cast<int>(column) % 2 * 2;
  const auto interleave =
      lane_list(width, [&](int k) { return k / kQuad * kQuad + half + k % kQuad / 2 + k % 2 * width; });
  const auto join = lane_list(width, [&](int k) { return k / kQuad * kQuad + pair + k % 2 + k % kQuad / 2 * width; });
  const Id upper = builder_.shuffle(rows[0], rows[1], interleave);
  return builder_.shuffle(upper, builder_.shuffle(rows[2], rows[3], interleave), join);
}

Id Emitter::load_lanes(const Location& location, const Size& address, const Instruction& access) {
  if (access.stride == kNone || access.count != kNone) return builder_.read(access, location.memory);
  const int width = access.lanes;
  const auto whole_vector = [&](std::int64_t offset) {
    Instruction whole = access;
    whole.run = access.lanes;
    whole.stride = kNone;
    whole.immediate += offset;
    return builder_.read(whole, location.memory);
  };
  const auto stride = static_cast<int>(std::clamp<std::int64_t>(builder_.integer_of(access.stride).value_or(0), -2, 5));
  if (stride == -1) {
    const Id forward = whole_vector(1 - width);
    return builder_.shuffle(forward, forward, lane_list(width, [&](int k) { return width - 1 - k; }));
  }
  if (const auto transposed = load_transposed(location, address, access)) return *transposed;
  if (stride < 2 || stride > kQuad || stride >= width) return builder_.read(access, location.memory);

  // Whole vectors cover a short stride; the last moves back so as to end at the last lane's element.
  Id gathered = whole_vector(0);
  for (int piece = 1; piece < stride; ++piece) {
    const int start = std::min(piece * width, (stride - 1) * (width - 1));
    gathered = builder_.shuffle(gathered, whole_vector(start), lane_list(width, [&](int k) {
                                  if (k * stride < piece * width) return piece == 1 ? k * stride : k;
                                  return width + std::min(k * stride - start, width - 1);
                                }));
  }
  return gathered;
}

/// Where the lanes take a local's elements in a fixed pattern, each part shuffles one of its vectors.
std::optional<Emitter::Parts> Emitter::load_shuffled(const Buffer& buffer, const Sizes& indices) {
  const Location location = locate(buffer);
  if (!vector_ || location.code != Code::local || location.per_lane || !vector_->var.begin().is_constant())
    return std::nullopt;
  const Size address = address_of(buffer, indices);
  if (has_opaque(address) || stride_of(address, vector_->var)) return std::nullopt;
  const int width = vector_->width;
  Parts parts;
  for (std::int64_t part = 0; part < std::ssize(vector_->counts); ++part) {
    std::vector<int> lanes;
    std::int64_t first = 0;
    for (int lane = 0; lane < width; ++lane) {
      const Size element = substitute(address, {{vector_->var, vector_->var.begin() + part * width + lane}});
      const std::int64_t offset = builder_.integer_of(scalar_of(element)).value_or(-1);
      if (lane == 0) first = offset / width * width;
      if (vector_->counts[part] != kNone || offset < first || offset >= first + width) return std::nullopt;
      lanes.push_back(static_cast<int>(offset - first));
    }
    const Instruction access = lanes_access(pointer_to(buffer, indices), {first}, builder_.integer(1), 0);
    const Id whole = builder_.read(fit_to_local(location, access), location.memory);
    parts.push_back(from_memory(builder_, buffer.dtype(), builder_.shuffle(whole, whole, std::move(lanes))));
  }
  loaded_.insert(buffer);
  return parts;
}

Emitter::Parts Emitter::load(const Buffer& buffer, const Sizes& indices) {
  if (auto shuffled = load_shuffled(buffer, indices)) return *std::move(shuffled);
  const std::vector<Instruction> accesses = accesses_of(buffer, indices);
  const Location location = locate(buffer);
  const Size address = accesses[0].stride == kNone ? Size() : address_of(buffer, indices);
  loaded_.insert(buffer);
  Parts parts;
  for (const Instruction& access : accesses) {
    parts.push_back(
        from_memory(builder_, buffer.dtype(), load_lanes(location, address, fit_to_local(location, access))));
  }
  return parts;
}

Id Emitter::should_stream(const Store& store, const std::vector<Instruction>& accesses) {
  const int width = accesses[0].lanes;
  const int bytes = width * size_of(store.buffer.dtype());
  const bool whole_vectors = std::ranges::all_of(
      accesses, [&](const Instruction& x) { return x.code == Code::load && x.run == width && x.count == kNone; });
  if (store.traffic == 0 || !whole_vectors || bytes < 16 || bytes * std::ssize(accesses) < kLineBytes)
    return builder_.integer(0, DType::boolean);
  // Rows of a symbolic length may well be aligned.
  const Size first = substitute(address_of(store.buffer, store.indices), {{vector_->var, vector_->var.begin()}});
  const Size skew = first % width;
  if (store.traffic.is_constant() && skew != 0) return builder_.integer(0, DType::boolean);
  const Id address = builder_.unary(Code::address, DType::int64, pointer_to(store.buffer, store.indices));
  const Id misalignment = builder_.compute(Op::bit_and, address, builder_.integer(bytes - 1));
  const Id aligned =
      builder_.compute(Op::eq, builder_.compute(Op::bit_or, misalignment, scalar_of(skew)), builder_.integer(0));
  const Id large = builder_.compute(Op::le, builder_.integer(kStreamingBytes), scalar_of(store.traffic));
  return builder_.compute(Op::bit_and, large, aligned);
}

void Emitter::store(const Store& store) {
  const Parts value = widened(value_of(store.value));
  std::vector<Instruction> accesses = accesses_of(store.buffer, store.indices);
  const Location location = locate(store.buffer);
  const Id streams = should_stream(store, accesses);
  for (std::size_t part = 0; part < accesses.size(); ++part) {
    Instruction access = fit_to_local(location, accesses[part]);
    Id stored = to_memory(builder_, store.buffer.dtype(), value[part]);
    // Lanes past the count keep their old values, unless they are only padding.
    const auto count = accesses[part].count == kNone ? std::nullopt : builder_.integer_of(accesses[part].count);
    const bool reaches_end = count && access.b == kNone && access.immediate + *count == location.elements;
    if (access.count != accesses[part].count && !location.per_lane && !reaches_end) {
      stored = builder_.compute(Op::select, lane_mask(part), stored, builder_.read(access, location.memory));
    }
    access.code = access.code == Code::gather ? Code::scatter : Code::store;
    access.c = stored;
    accesses[part] = access;
  }
  for (const bool streaming : {true, false}) {
    emit_guarded(streaming ? streams : builder_.compute(Op::bit_not, streams), [&] {
      for (Instruction access : accesses) {
        access.streaming = streaming;
        builder_.write(access, location.memory);
      }
    });
  }
  if (loaded_.contains(store.buffer)) {
    values_.clear();
    loaded_.clear();
  }
}

void Emitter::prefetch(const Prefetch& hint) {
  Instruction access = access_at(pointer_to(hint.buffer, {}), affine_of(hint.index));
  access.code = Code::prefetch;
  access.streaming = !hint.is_near;
  const std::int64_t lanes = varies(hint.index) ? std::ssize(vector_->counts) * vector_->width : 1;
  const std::int64_t per_line = kLineBytes / size_of(hint.buffer.dtype());
  for (std::int64_t lane = 0; lane < lanes; lane += per_line, access.immediate += per_line) builder_.hint(access);
}

}  // namespace tenfuse::linear
