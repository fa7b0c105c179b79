#include "tenfuse/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "core/fail.h"
#include "core/layout.h"
#include "core/scalar.h"

namespace tenfuse {
namespace {

constexpr std::size_t kAlignment = 64;
/// 1 TiB. Keeps all arithmetic on a tensor's bytes far from overflow.
constexpr std::int64_t kMaxTensorBytes = 1LL << 40;

class HeapStorage final : public Storage {
 public:
  explicit HeapStorage(std::size_t bytes)
      : data_(std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment)) {
    if (!data_) fail("out of memory for a tensor of {} bytes", bytes);
  }
  ~HeapStorage() override { std::free(data_); }

  void* data() const { return data_; }

 private:
  void* data_;
};

/// Copies along `order[depth]` and the axes inside it.
void copy_axes(const Tensor& to, char* target, const Tensor& from, const char* source, const std::vector<int>& order,
               std::size_t depth) {
  const std::int64_t width = size_of(to.dtype());
  if (depth == order.size()) {
    std::memcpy(target, source, width);
    return;
  }
  const int axis = order[depth];
  if (depth + 1 == order.size() && to.strides()[axis] == 1 && from.strides()[axis] == 1) {
    std::memmove(target, source, to.sizes()[axis] * width);
    return;
  }
  for (std::int64_t k = 0; k < to.sizes()[axis]; ++k) {
    copy_axes(to, target + k * to.strides()[axis] * width, from, source + k * from.strides()[axis] * width, order,
              depth + 1);
  }
}

}  // namespace

TensorType TensorType::contiguous(DType dtype, Sizes sizes) {
  Sizes strides = contiguous_strides(sizes);
  return {dtype, std::move(sizes), std::move(strides)};
}

std::string TensorType::str() const {
  return fmt::format("{}{}{}", quantization ? "quantized " : "", name_of(dtype), to_string(sizes));
}

Storage::~Storage() = default;
void Storage::evict(const void* /*data*/, std::size_t /*bytes*/) const {}

Tensor::Tensor(void* data, DType dtype, Shape sizes, Shape strides, std::shared_ptr<const Storage> storage)
    : data_(data), dtype_(dtype), sizes_(std::move(sizes)), strides_(std::move(strides)), storage_(std::move(storage)) {
  const auto negative = [](std::int64_t value) { return value < 0; };
  if (std::ranges::any_of(sizes_, negative)) fail("a tensor's sizes cannot be negative, found {}", to_string(sizes_));
  if (std::ranges::any_of(strides_, negative)) {
    fail("a tensor's strides cannot be negative, found {}; pass a copy", to_string(strides_));
  }
  if (!strides_.empty() && strides_.size() != sizes_.size()) {
    fail("a tensor with sizes {} has strides {}", to_string(sizes_), to_string(strides_));
  }
  double count = 1;
  double span = 1;
  for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
    const double size = std::max(static_cast<double>(sizes_[axis]), 1.0);
    count *= size;
    if (!strides_.empty()) span += (size - 1) * static_cast<double>(strides_[axis]);
  }
  if (std::max(count, span) * size_of(dtype) > static_cast<double>(kMaxTensorBytes)) {
    fail("a {} tensor with sizes {} is past the limit of {} bytes", name_of(dtype), to_string(sizes_), kMaxTensorBytes);
  }
  if (strides_.empty()) strides_ = contiguous_strides(sizes_);
}

Tensor Tensor::empty(DType dtype, Shape sizes, Shape strides) {
  Tensor tensor(nullptr, dtype, std::move(sizes), std::move(strides));
  auto storage = std::make_shared<const HeapStorage>(tensor.span_bytes());
  tensor.data_ = storage->data();
  tensor.storage_ = std::move(storage);
  return tensor;
}

Tensor Tensor::of(DType dtype, Shape sizes, const std::vector<double>& values) {
  Tensor tensor = empty(dtype, std::move(sizes));
  if (std::cmp_not_equal(values.size(), tensor.numel())) {
    fail("a tensor with sizes {} needs {} values, found {}", to_string(tensor.sizes()), tensor.numel(), values.size());
  }
  for (std::size_t k = 0; k < values.size(); ++k) {
    store_scalar(dtype, tensor.data_as<char>() + k * size_of(dtype),
                 convert(DType::float64, dtype, Scalar::of_double(values[k])));
  }
  return tensor;
}

TensorType Tensor::type() const { return {dtype_, to_sizes(sizes_), to_sizes(strides_), quantization_}; }

std::int64_t Tensor::numel() const {
  std::int64_t count = 1;
  for (const std::int64_t size : sizes_) count *= size;
  return count;
}

std::size_t Tensor::span_bytes() const {
  if (numel() == 0) return 0;
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < sizes_.size(); ++axis) span += (sizes_[axis] - 1) * strides_[axis];
  return span * size_of(dtype_);
}

bool Tensor::is_contiguous() const {
  std::int64_t expected = 1;
  for (std::size_t axis = sizes_.size(); axis-- > 0;) {
    if (sizes_[axis] != 1 && strides_[axis] != expected) return numel() == 0;
    expected *= sizes_[axis];
  }
  return true;
}

double Tensor::at(std::int64_t position) const {
  if (position < 0 || position >= numel()) fail("element {} is outside a tensor of {}", position, numel());
  std::int64_t offset = 0;
  for (std::size_t axis = sizes_.size(); axis-- > 0;) {
    offset += position % sizes_[axis] * strides_[axis];
    position /= sizes_[axis];
  }
  return convert(dtype_, DType::float64, load_scalar(dtype_, data_as<char>() + offset * size_of(dtype_))).as_double();
}

Tensor Tensor::quantized(Quantization quantization) const {
  Tensor result = *this;
  result.quantization_ = quantization;
  return result;
}

Tensor Tensor::contiguous() const {
  if (is_contiguous()) return *this;
  Tensor result = empty(dtype_, sizes_);
  result.quantization_ = quantization_;
  result.copy_from(*this);
  return result;
}

Tensor Tensor::dense_copy() const {
  const bool keeps_strides = is_dense(sizes_, strides_) && numel() > 0;
  Shape strides;
  for (const Size& stride : dense_strides(to_sizes(sizes_), memory_order(to_sizes(sizes_), to_sizes(strides_))))
    strides.push_back(stride.constant());
  Tensor copy = empty(dtype_, sizes_, keeps_strides ? strides_ : strides);
  copy.quantization_ = quantization_;
  if (keeps_strides) {
    std::memcpy(copy.data_, data_, span_bytes());
  } else {
    copy.copy_from(*this);
  }
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  if (dtype_ != source.dtype_ || sizes_ != source.sizes_) {
    fail("cannot copy a {} tensor into a {} one", source.type().str(), type().str());
  }
  if (numel() == 0) return;
  copy_axes(*this, data_as<char>(), source, source.data_as<char>(), memory_order(to_sizes(sizes_), to_sizes(strides_)),
            0);
}

}  // namespace tenfuse
