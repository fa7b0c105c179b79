#pragma once

// The dtypes and the stored tensors of an ONNX file.

#include <map>
#include <unordered_map>

#include "io/file.h"
#include "io/onnx/proto.h"

namespace tenfuse::io::onnx {

/// For a `TensorProto.DataType`. Nothing if tenfuse lacks it.
std::optional<DType> find_dtype(std::int64_t data_type);
/// Throws `Error` instead.
DType dtype_of(std::int64_t data_type);
std::string name_of_data_type(std::int64_t data_type);
/// int4 and uint4, which only the weights of some ops may have. They are read as bytes.
bool is_nibble(std::int64_t data_type);

class StoredTensors {
 public:
  /// External data is read with the same `access`, from files under the model's folder.
  StoredTensors(File model, Access access) : model_(std::move(model)), access_(access) {}

  const Tensor& read(const TensorProto& tensor);

 private:
  struct External {
    File file;
    std::size_t bytes_taken = 0;
  };

  Tensor decode(const TensorProto& tensor);
  File bytes_of(const TensorProto& tensor, std::size_t width, std::size_t count);
  External& open(std::string_view location);

  File model_;
  Access access_;
  std::unordered_map<const TensorProto*, Tensor> tensors_;
  /// By their canonical paths.
  std::map<std::string, External> externals_;
};

}  // namespace tenfuse::io::onnx
