#pragma once

// From graphs to an object file and a C header, which need no part of tenfuse.

#include <string>

#include "tenfuse/compile.h"
#include "tenfuse/io.h"

namespace tenfuse {

struct ObjectOptions {
  /// A C identifier, which starts each symbol.
  std::string name = "model";
  /// Of one triple. The object has code for each, and runs the best that the processor can.
  std::vector<Target> targets = {Target::named("")};
  /// The file to write the weights to. Empty, they go into the object.
  std::string weights;
  /// The program that makes a shared library. Empty for `ld`, or `TRIPLE-ld` for another architecture.
  std::string linker;
};

/// `Target::named` for each of `cpus`, as in "x86-64-v3,x86-64-v4".
TENFUSE_API std::vector<Target> targets_named(const std::string& triple, const std::string& cpus);

/// Writes the models as the entry points of one object, with the header beside it under the extension ".h": all the
/// files or none. A `path` that ends in ".so" gives a shared library. Inputs and outputs are contiguous. The options
/// that concern calls and the cache have no effect.
TENFUSE_API void save_object(const std::string& path, Models models, const ObjectOptions& object = {},
                             const CompileOptions& options = {});

struct ObjectFile {
  std::string object;
  std::string header;

  /// Writes the object to `path`, and the header beside it: both or neither.
  TENFUSE_API void save(const std::string& path) const;
};

/// As `save_object`, for one graph and one target, and in memory.
TENFUSE_API ObjectFile compile_object(Graph graph, const std::string& name, const Target& target = Target::named(""),
                                      const CompileOptions& options = {});

}  // namespace tenfuse
