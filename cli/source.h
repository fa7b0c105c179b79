#pragma once

#include "command.h"
#include "tenfuse/compile.h"
#include "tenfuse/io.h"

namespace tenfuse::cli {

/// What every command is told of its graph.
struct SourceOptions {
  std::string graph;
  std::string entry;
  std::string input;
  std::string passes;
  Quantize quantize = Quantize::none;
  bool exact = false;
  bool accept_rounded = false;

  void add_to(Command& command);
  /// Throws `Error` if writing `output` would replace the graph.
  void protect_from(const std::string& output) const;
};

struct Source {
  Model model;
  /// With the passes, the tensors of `--input` as examples, and progress on a terminal.
  CompileOptions options;
};

void add_quantize(Command& command, Quantize& format);

/// "x" for "x.1", which a tensor of that name also serves for.
std::string_view without_number(std::string_view name);

Source load_source(const SourceOptions& given);

/// `--backend` and `--threads`.
struct CallOptions {
  Backend backend = Backend::tiered;
  int threads = 0;

  void add_to(Command& command);
  void apply_to(CompileOptions& options) const;
};

std::string_view name_of(Backend backend);

}  // namespace tenfuse::cli
