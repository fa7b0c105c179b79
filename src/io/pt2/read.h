#pragma once

#include "io/file.h"
#include "tenfuse/io.h"

namespace tenfuse::io::pt2 {

/// Reads what `torch.export.save` writes. Null `ops` are the built-in ones.
Model read(const File& file, const OpTable* ops = nullptr);

}  // namespace tenfuse::io::pt2
