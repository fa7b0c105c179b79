#include "jit/cache.h"

#include <list>
#include <unordered_map>

#include "codegen/native.h"
#include "jit/disk_cache.h"
#include "jit/process.h"
#include "tenfuse/cache.h"

namespace tenfuse {
namespace jit {
namespace {

/// Values as bytes. A list starts with its length, so different functions never read the same.
class Description {
 public:
  template <typename... Values>
  void add(const Values&... values) {
    static_assert((std::has_unique_object_representations_v<Values> && ...));
    (bytes_.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  }
  void add_bytes(std::string_view bytes) {
    add(bytes.size());
    bytes_ += bytes;
  }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Covers all that the object depends on. The graph and the options have had their effect on the function already.
std::string key_of(const linear::Function& function) {
  static const std::string& machine = *new std::string(Target::host().cpu + " " + codegen::host_cpu());
  Description description;
  description.add_bytes(TENFUSE_CODE_VERSION);
  description.add_bytes(machine);
  for (const Feature feature : Target::host().features) description.add(feature);
  description.add(function.instructions.size(), function.locals.size(), function.constants.size());
  for (const auto& [code, op, dtype, streaming, lanes, run, a, b, c, stride, count, immediate, value] :
       function.instructions) {
    description.add(code, op, dtype, streaming, lanes, run, a, b, c, stride, count, immediate, value);
  }
  for (const auto& [dtype, elements, in_registers, is_tile] : function.locals)
    description.add(dtype, elements, in_registers, is_tile);
  for (const Tensor& table : function.constants) description.add_bytes({table.data_as<char>(), table.span_bytes()});
  for (const std::vector<int>& lanes : function.shuffles) {
    description.add_bytes({reinterpret_cast<const char*>(lanes.data()), lanes.size() * sizeof(int)});
  }
  return digest_of(description.bytes());
}

/// Drops what was used longest ago. It is guarded by `process_mutex`.
class MemoryCache {
 public:
  std::optional<std::string> find(const std::string& key) {
    const auto found = positions_.find(key);
    if (found == positions_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  void add(const std::string& key, const std::string& object) {
    if (positions_.contains(key)) return;
    entries_.emplace_front(key, object);
    positions_.emplace(key, entries_.begin());
    for (bytes_ += object.size(); bytes_ > kMaxMemoryCacheBytes; entries_.pop_back()) {
      bytes_ -= entries_.back().second.size();
      positions_.erase(entries_.back().first);
    }
  }

 private:
  using Entries = std::list<std::pair<std::string, std::string>>;
  Entries entries_;
  std::unordered_map<std::string, Entries::iterator> positions_;
  std::size_t bytes_ = 0;
};

MemoryCache& memory_cache() {
  static MemoryCache& cache = *new MemoryCache;
  return cache;
}

/// The address of a user's routine is in the code, and means nothing to another compile.
bool can_cache(const linear::Function& function, Caching caching) {
  return caching != Caching::off && function.calls.empty();
}

}  // namespace

std::optional<std::string> find_in_cache(const linear::Function& function, Caching caching) {
  if (!can_cache(function, caching)) return std::nullopt;
  const std::string key = key_of(function);
  std::unique_lock lock(process_mutex());
  if (auto object = memory_cache().find(key); object || caching != Caching::disk) return object;
  lock.unlock();
  auto object = DiskCache::of_user().find(key);
  lock.lock();
  if (object) memory_cache().add(key, *object);
  return object;
}

void add_to_cache(const linear::Function& function, const std::string& object, Caching caching) {
  if (!can_cache(function, caching)) return;
  const std::string key = key_of(function);
  if (caching == Caching::disk) DiskCache::of_user().add(key, object);
  const std::scoped_lock lock(process_mutex());
  memory_cache().add(key, object);
}

}  // namespace jit

CacheInfo cache_info() { return jit::DiskCache::of_user().info(); }

void clear_cache() {
  {
    const std::scoped_lock lock(jit::process_mutex());
    jit::memory_cache() = {};
  }
  jit::DiskCache::of_user().clear();
}

}  // namespace tenfuse
