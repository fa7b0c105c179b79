#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenfuse/dtype.h"
#include "tenfuse/size.h"

namespace tenfuse {

using Shape = std::vector<std::int64_t>;

/// Per-tensor affine quantization: an integer q stands for `(q - zero_point) * scale`.
struct Quantization {
  double scale = 1;
  std::int64_t zero_point = 0;

  bool operator==(const Quantization&) const = default;
};

/// All that a compiled graph knows of a tensor. Strides count elements.
struct TENFUSE_API TensorType {
  DType dtype = DType::float32;
  Sizes sizes;
  Sizes strides;
  std::optional<Quantization> quantization;

  static TensorType contiguous(DType dtype, Sizes sizes);
  /// As in "float32[2, n]".
  std::string str() const;
  bool operator==(const TensorType&) const = default;
};

/// Keeps a tensor's memory alive.
class TENFUSE_API Storage {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage();

  /// A hint that these bytes will not be read soon. A mapped file gives the pages back; the values stay.
  virtual void evict(const void* data, std::size_t bytes) const;
};

/// Strided values in host memory. A copy shares the memory.
class TENFUSE_API Tensor {
 public:
  Tensor() = default;
  /// A view of memory that `storage`, or else the caller, keeps alive. No strides means contiguous.
  Tensor(void* data, DType dtype, Shape sizes, Shape strides = {}, std::shared_ptr<const Storage> storage = nullptr);

  /// Fresh memory, 64-byte aligned and not initialised.
  static Tensor empty(DType dtype, Shape sizes, Shape strides = {});
  /// A contiguous tensor of these values, each cast to `dtype`.
  static Tensor of(DType dtype, Shape sizes, const std::vector<double>& values);

  DType dtype() const { return dtype_; }
  const Shape& sizes() const { return sizes_; }
  const Shape& strides() const { return strides_; }
  void* data() const { return data_; }
  template <typename Element>
  Element* data_as() const {
    return static_cast<Element*>(data_);
  }
  const std::shared_ptr<const Storage>& storage() const { return storage_; }
  const std::optional<Quantization>& quantization() const { return quantization_; }
  TensorType type() const;

  std::int64_t numel() const;
  /// Bytes from the first element to the end of the last.
  std::size_t span_bytes() const;
  bool is_contiguous() const;

  /// Element `position` in row-major order, whatever the strides.
  double at(std::int64_t position) const;

  /// The same integers, marked as quantized.
  Tensor quantized(Quantization quantization) const;
  /// This tensor if it is contiguous, or else a copy that is.
  Tensor contiguous() const;
  /// A copy with no gap or overlap, and the axes in the same order in memory.
  Tensor dense_copy() const;
  /// Writes `source`'s values here. The dtypes and sizes must be equal.
  void copy_from(const Tensor& source) const;

 private:
  void* data_ = nullptr;
  DType dtype_ = DType::float32;
  Shape sizes_;
  Shape strides_;
  std::shared_ptr<const Storage> storage_;
  std::optional<Quantization> quantization_;
};

}  // namespace tenfuse
