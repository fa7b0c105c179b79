#pragma once

// The memory of weights. Equal bytes are kept once, whoever compiles them, and are freed with their last user.

#include "tenfuse/tensor.h"

namespace tenfuse::jit {

/// Hands out the pieces of one mapping, so that huge pages cover weights that are each smaller than one.
class WeightArena {
 public:
  /// With room for pieces of these sizes.
  explicit WeightArena(const std::vector<std::size_t>& bytes);
  WeightArena(const WeightArena&) = delete;
  WeightArena& operator=(const WeightArena&) = delete;
  ~WeightArena();

  /// Zeros, to fill and then to `share`. No strides means contiguous.
  Tensor take(DType dtype, Shape sizes, Shape strides = {});

 private:
  char* next_ = nullptr;
  char* end_ = nullptr;
};

/// An arena's tensor, or else the same values in memory that was shared before. Nothing may write to it after this.
Tensor share(const Tensor& filled);

bool is_shared(const Tensor& tensor);

/// Compares their memory, and gives the pages of a mapped file back as it goes.
bool have_same_bytes(const Tensor& a, const Tensor& b);
/// Gives back the first so many bytes, if they are a mapped file's.
void evict(const Tensor& tensor, std::size_t bytes);

}  // namespace tenfuse::jit
