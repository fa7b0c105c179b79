#pragma once

// PyTorch saves a weight of a tensor subclass, such as torchao's, with `torch.save`: a zip of a pickle and raw
// storages. The pickle is only parsed, as a description. Nothing that it names is looked up or called.

#include <span>

#include "io/zip.h"

namespace tenfuse::io::pt2 {

/// The plain tensor behind these attributes of the saved object. `name` goes into messages.
Tensor read_inner_tensor(ZipArchive& saved, std::span<const std::string> attributes, const std::string& name);

}  // namespace tenfuse::io::pt2
