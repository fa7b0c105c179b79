#pragma once

#include <llvm/Support/raw_ostream.h>

#include <optional>
#include <string>

namespace tenfuse::codegen {

/// Keeps what LLVM writes, but for so many bytes after a marker. LLVM streams a run of zeros without holding it, in any
/// object format, so the weights can take the place of such a run and never be copied.
class GapStream final : public llvm::raw_pwrite_stream {
 public:
  /// An empty marker is never found.
  GapStream(std::string& bytes, std::string_view marker, std::size_t gap) : bytes_(bytes), marker_(marker), gap_(gap) {}
  ~GapStream() override { flush(); }

  /// In `bytes`.
  std::optional<std::size_t> gap_position() {
    flush();
    return position_;
  }

 private:
  void write_impl(const char* data, std::size_t size) override {
    for (const char* end = data + size; data != end;) {
      if (position_ && skipped_ < gap_) {
        const std::size_t count = std::min<std::size_t>(gap_ - skipped_, end - data);
        skipped_ += count;
        data += count;
        continue;
      }
      bytes_ += *data++;
      if (!position_ && !marker_.empty() && bytes_.ends_with(marker_)) position_ = bytes_.size();
    }
  }

  void pwrite_impl(const char* data, std::size_t size, std::uint64_t offset) override {
    flush();
    bytes_.replace(position_ && offset >= *position_ ? offset - gap_ : offset, size, data, size);
  }

  std::uint64_t current_pos() const override { return bytes_.size() + skipped_; }

  std::string& bytes_;
  std::string_view marker_;
  std::size_t gap_;
  std::size_t skipped_ = 0;
  std::optional<std::size_t> position_;
};

}  // namespace tenfuse::codegen
