#include "jit/shared_weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <unordered_map>
#include <utility>

#include "core/fail.h"
#include "jit/disk_cache.h"
#include "jit/memory.h"
#include "jit/process.h"

namespace tenfuse::jit {
namespace {

/// A smaller weight comes from the heap, since it would waste much of its pages.
constexpr std::size_t kLeastMappedBytes = std::size_t{32} << 10U;

std::size_t room_for(std::size_t bytes) {
  return bytes < kLeastMappedBytes ? 0 : round_up(bytes, static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
}

class Piece;

/// By digest. It is guarded by `process_mutex`, and keeps nothing alive.
auto& shared_pieces() {
  static auto& pieces = *new std::unordered_map<std::string, std::weak_ptr<const Piece>>;
  return pieces;
}

class Piece final : public Storage {
 public:
  Piece(std::shared_ptr<char> memory, std::size_t bytes) : memory_(std::move(memory)), bytes_(bytes) {}
  ~Piece() override {
    const std::scoped_lock lock(process_mutex());
    const auto entry = shared_pieces().find(digest_);
    if (entry != shared_pieces().end() && entry->second.expired()) shared_pieces().erase(entry);
  }

  char* data() const { return memory_.get(); }
  std::string_view bytes() const { return {data(), bytes_}; }

  static std::shared_ptr<const Piece> earliest_like(const std::shared_ptr<const Piece>& piece) {
    piece->digest_ = digest_of(piece->bytes());
    std::unique_lock lock(process_mutex());
    std::weak_ptr<const Piece>& entry = shared_pieces()[piece->digest_];
    const std::shared_ptr<const Piece> known = entry.lock();
    if (!known) entry = piece;
    lock.unlock();
    // The digest is quick, and no proof against a file that was made to collide.
    return known && known->bytes() == piece->bytes() ? known : piece;
  }

 private:
  std::shared_ptr<char> memory_;
  std::size_t bytes_;
  mutable std::string digest_;
};

}  // namespace

WeightArena::WeightArena(const std::vector<std::size_t>& bytes) {
  std::size_t total = 0;
  for (const std::size_t each : bytes) total += room_for(each);
  if (total == 0) return;
  next_ = map_huge_pages(total);
  if (next_ == nullptr) fail("out of memory: cannot allocate {} bytes", total);
  end_ = next_ + round_up(total, kHugePage);
}

WeightArena::~WeightArena() {
  if (next_ != end_) munmap(next_, end_ - next_);
}

Tensor WeightArena::take(DType dtype, Shape sizes, Shape strides) {
  const std::size_t bytes = Tensor(nullptr, dtype, sizes, strides).span_bytes();
  const std::size_t room = room_for(bytes);
  ensure(std::cmp_less_equal(room, end_ - next_), "the arena is too small");
  const auto unmap = [room](char* data) { munmap(data, room); };
  const auto piece = std::make_shared<const Piece>(
      room == 0 ? allocate_zeroed(bytes) : std::shared_ptr<char>(std::exchange(next_, next_ + room), unmap), bytes);
  return {piece->data(), dtype, std::move(sizes), std::move(strides), piece};
}

Tensor share(const Tensor& filled) {
  const auto piece = Piece::earliest_like(std::static_pointer_cast<const Piece>(filled.storage()));
  const Tensor shared(piece->data(), filled.dtype(), filled.sizes(), filled.strides(), piece);
  return filled.quantization() ? shared.quantized(*filled.quantization()) : shared;
}

bool is_shared(const Tensor& tensor) { return dynamic_cast<const Piece*>(tensor.storage().get()) != nullptr; }

bool have_same_bytes(const Tensor& a, const Tensor& b) {
  constexpr std::size_t kChunk = std::size_t{8} << 20U;
  const std::size_t bytes = a.span_bytes();
  if (bytes != b.span_bytes()) return false;
  for (std::size_t done = 0; done < bytes && a.data() != b.data(); done += kChunk) {
    const std::size_t count = std::min(kChunk, bytes - done);
    if (std::memcmp(a.data_as<char>() + done, b.data_as<char>() + done, count) != 0) return false;
    for (const Tensor* each : {&a, &b}) {
      if (each->storage()) each->storage()->evict(each->data_as<char>() + done, count);
    }
  }
  return true;
}

void evict(const Tensor& tensor, std::size_t bytes) {
  if (tensor.storage()) tensor.storage()->evict(tensor.data(), bytes);
}

}  // namespace tenfuse::jit
