#pragma once

#include "command.h"
#include "tenfuse/compile.h"
#include "tenfuse/io.h"

namespace tenfuse::cli {

/// What every command is told of its graph.
struct SourceOptions {
  std::string graph;
  std::string entry;
  /// Each a file, or "NAME=FILE" for one with a single tensor.
  std::vector<std::string> inputs;
  std::string passes;
  Quantize quantize = Quantize::none;
  bool exact = false;
  bool accept_rounded = false;

  void add_to(Command& command);
  /// All but the graph.
  void add_options_to(Command& command);
  /// The file to blame for inputs that do not fit.
  Place input_place() const;
};

/// Throws `Error` if writing `output` would replace the graph.
void protect_graph(const std::string& graph, const std::string& output);

struct Source {
  Model model;
  /// With the passes, the tensors of `--input` as examples, and progress on a terminal.
  CompileOptions options;
};

struct Sources {
  Models models;
  CompileOptions options;
};

/// "x" for "x.1", which a tensor of that name also serves for.
std::string_view without_number(std::string_view name);

Source load_source(const SourceOptions& given);
/// The entry points of all the graphs, in place of `given.graph`. A lone graph's is named after its file.
Sources load_sources(const std::vector<std::string>& graphs, const SourceOptions& given);

/// `--backend` and `--threads`.
struct CallOptions {
  Backend backend = Backend::tiered;
  int threads = 0;

  void add_to(Command& command);
  void apply_to(CompileOptions& options) const;
};

std::string_view name_of(Backend backend);

}  // namespace tenfuse::cli
