// Named tensors in any of the formats, and the convention for quantized ones.

#include "io/tensor_files.h"

#include <cmath>
#include <filesystem>

#include "core/fail.h"
#include "io/file_kinds.h"
#include "io/numpy.h"
#include "io/safetensors.h"
#include "io/zip.h"

namespace tenfuse {
namespace {

bool is_numpy(const io::File& front) { return io::is_npy(front) || io::ZipArchive::recognises(front); }

void check_tensor_file(const io::File& front, std::size_t /*bytes*/) {
  if (is_numpy(front) || io::may_be_safetensors(front)) return;
  io::refuse_other_kinds(front, "a safetensors file, a .npz or a .npy");
  fail_at({front.path}, "not a safetensors file, a .npz or a .npy; write one with safetensors.torch.save_file");
}

void attach_quantization(NamedTensors& tensors) {
  for (auto& [name, tensor] : tensors) {
    const auto scale = tensors.find(name + ".scale");
    const auto zero_point = tensors.find(name + ".zero_point");
    if (!is_integer(tensor.dtype()) || scale == tensors.end() || zero_point == tensors.end()) continue;
    if (scale->second.numel() != 1 || zero_point->second.numel() != 1) continue;
    const double step = scale->second.at(0);
    const double zero = zero_point->second.at(0);
    if (!std::isfinite(step) || step <= 0) fail("'{}' must be positive, and is {}", scale->first, step);
    if (zero != std::trunc(zero) || std::abs(zero) > 0x1p31) {
      fail("'{}' must be a 32-bit integer, and is {}", zero_point->first, zero);
    }
    tensor = tensor.quantized({step, static_cast<std::int64_t>(zero)});
    tensors.erase(scale);
    tensors.erase(zero_point);
  }
}

/// Contiguous, and not marked as quantized.
NamedTensors plain_tensors(const NamedTensors& tensors) {
  NamedTensors plain;
  for (const auto& [name, tensor] : tensors) {
    plain.insert_or_assign(name, tensor.contiguous());
    if (const auto& quantization = tensor.quantization()) {
      plain.emplace(name + ".scale", Tensor::of(DType::float64, {}, {quantization->scale}));
      plain.emplace(name + ".zero_point",
                    Tensor::of(DType::int64, {}, {static_cast<double>(quantization->zero_point)}));
    }
  }
  return plain;
}

}  // namespace

NamedTensors io::read_tensors(const File& file, const LoadOptions& options) {
  check_tensor_file(file, file.bytes.size());
  try {
    NamedTensors tensors = is_numpy(file) ? read_numpy(file, options) : read_safetensors(file, options);
    attach_quantization(tensors);
    return tensors;
  } catch (const Error& error) {
    throw Error({file.path}, error.message());
  }
}

NamedTensors load_tensors(const std::string& path, const LoadOptions& options) {
  const io::Access access = options.mmap ? io::Access::copy_on_write : io::Access::copy;
  return io::read_tensors(io::read_file(path, access, check_tensor_file), options);
}

void save_tensors(const std::string& path, const NamedTensors& tensors) {
  const std::filesystem::path extension = std::filesystem::path(path).extension();
  const auto write = extension == ".npy" ? io::write_npy : extension == ".npz" ? io::write_npz : io::write_safetensors;
  write(path, plain_tensors(tensors));
}

}  // namespace tenfuse
