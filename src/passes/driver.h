#pragma once

#include "core/fail.h"
#include "core/interrupt.h"
#include "core/stack.h"
#include "passes/analysis/queries.h"

namespace tenfuse::passes {

/// Runs passes on one graph. After each that changed it, the graph is verified and shown to `after_pass`.
class Driver {
 public:
  Driver(Graph& graph, const PassOptions& options) : graph_(graph), options_(options) {}

  template <std::invocable Pass>
  void run(std::string_view name, const Pass& pass) {
    bool changed = false;
    poll_interrupt();
    with_stack(kCompilerStackBytes, [&] { changed = pass(); });
    if (!changed) return;
    changed_ = true;
    try {
      ir::verify(ir_of(graph_));
    } catch (const Error& error) {
      internal_error(fmt::format("{} broke the graph: {}", name, error.what()));
    }
    if (options_.after_pass) options_.after_pass(name, graph_);
  }

  void run(std::string_view name, bool (*pass)(Graph&, const PassOptions&)) {
    run(name, [&] { return pass(graph_, options_); });
  }

  bool changed() const { return changed_; }

 private:
  Graph& graph_;
  const PassOptions& options_;
  bool changed_ = false;
};

}  // namespace tenfuse::passes
