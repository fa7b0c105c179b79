#pragma once

// The archive's names and numbers, which are not TorchScript's.

#include "io/json.h"
#include "tenfuse/import.h"

namespace tenfuse::io::pt2 {

/// From a `TensorMeta`. Throws `Error` for a dtype or a layout that we lack.
DType dtype_of_tensor(const Json& meta, std::string_view name);

/// From a `SymInt`, and from a `TensorMeta`.
RecordedSize recorded_size(const Json& sym_int);
RecordedType recorded_tensor(const Json& meta);

/// The value of a tagged argument such as `{"as_int": 1}`, or null if it is no such scalar.
std::optional<Importer::Value> scalar_of(std::string_view tag, const Json& value);

}  // namespace tenfuse::io::pt2
