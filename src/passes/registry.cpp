// The passes by name.

#include "graph/spelling.h"
#include "passes/driver.h"
#include "passes/optimize/stack_experts.h"

namespace tenfuse {
namespace {

using namespace passes;

struct Invocation {
  Graph& graph;
  const PassOptions& options;
  std::string_view argument;

  int count() const {
    const std::optional<std::int64_t> number = parse_int(argument);
    if (!number || !std::in_range<int>(*number))
      fail("expected a whole number after '=' in the passes, found '{}'", argument);
    return static_cast<int>(*number);
  }
};

struct Entry {
  PassInfo info;
  bool (*run)(const Invocation&);
};

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else if (c != ' ') {
      parts.back() += c;
    }
  }
  return parts;
}

template <bool (*pass)(Graph&, const PassOptions&)>
bool plain(const Invocation& call) {
  return pass(call.graph, call.options);
}

bool run_annotate(const Invocation& call) {
  if (call.options.examples.empty()) fail("annotate-input-shapes needs tensors among the examples");
  return annotate_input_shapes(call.graph, call.options.examples);
}

bool run_peephole(const Invocation& call) {
  if (!call.argument.empty() && call.argument != "no-shapes")
    fail("expected peephole or peephole=no-shapes, found peephole={}", call.argument);
  return peephole(call.graph, call.options, call.argument.empty() ? Shapes::trust : Shapes::ignore);
}

bool run_quantize(const Invocation& call) {
  for (const auto& [name, format] : kQuantizeFormats) {
    if (name == call.argument) return quantize(call.graph, format, call.options);
  }
  fail("expected quantize=int8 or quantize=int4, found quantize={}", call.argument);
}

constexpr Entry kPasses[] = {
    {{"annotate-input-shapes", "", "Give each input the type of its example, and bind the weights"}, run_annotate},
    {{"remove-unused-self", "", "Drop the first input if it is a module that nothing uses"},
     [](const Invocation& c) { return remove_unused_self(c.graph); }},
    {{"fixup-types", "", "Infer every value's dtype, sizes and strides, and check the annotations"},
     plain<fixup_types>},
    {{"functionalize", "", "Make in-place ops and writes through views pure"}, plain<functionalize>},
    {{"check-compilable", "", "Report all that keeps the graph from compiling"}, plain<check_compilable>},
    {{"symbolize-shapes", "=N:M", "Make symbols of the dimensions of these sizes, or of axes such as x.0"},
     [](const Invocation& c) { return !symbolize_shapes(c.graph, split(c.argument, ':'), c.options).empty(); }},
    {{"remove-output", "=I", "Drop output I"},
     [](const Invocation& c) { return remove_output(c.graph, c.count(), c.options); }},
    {{"list-output-to-tuple", "", "Return a tuple in place of a constructed list"},
     [](const Invocation& c) { return list_output_to_tuple(c.graph); }},
    {{"trim", "=K", "K times, return an output's operands in its place"},
     [](const Invocation& c) { return trim(c.graph, c.count(), c.options); }},
    {{"dequantize-outputs", "", "Return floats in place of quantized tensors"}, plain<dequantize_outputs>},
    {{"move-cat-after-use", "", "Apply elementwise ops to a cat's operands, and concatenate last"},
     plain<move_cat_after_use>},
    {{"prune-empty", "", "Drop a cat's empty operands"}, plain<prune_empty>},
    {{"remove-no-ops", "", "Remove ops that change nothing, and expands that broadcasting does anyway"},
     plain<remove_no_ops>},
    {{"split-to-slices", "", "Turn split, chunk and unbind into a slice for each part"}, plain<split_to_slices>},
    {{"peephole", "[=no-shapes]", "Apply small local rules; no-shapes leaves out those that trust tensor types"},
     run_peephole},
    {{"fuse-addmm", "", "Turn mm(a, b) + c into addmm"}, plain<fuse_addmm>},
    {{"fuse-attention", "", "Make one op of a softmax between two products"}, plain<fuse_attention>},
    {{"dce", "", "Remove what nothing uses"}, plain<dce>},
    {{"cse", "", "Compute equal values once"}, plain<cse>},
    {{"merge-linears", "", "Make one of the linear layers with constant weights that share an input"},
     plain<merge_linears>},
    {{"fold-constants", "", "Compute scalars and small tensors, take constant branches, unroll constant loops"},
     plain<fold_constants>},
    {{"fold-batch-norm", "", "Fold a batch norm into the constant weight before it"}, plain<fold_batch_norm>},
    {{"fuse-dequantize", "", "Multiply the integers where a layer's input and weight are both dequantized"},
     plain<fuse_dequantize>},
    {{"stack-experts", "", "Give the experts of a grouped product one weight, to be packed and quantized"},
     plain<stack_experts>},
    {{"quantize", "=int8|int4", "Round the constant weights of the layers where that pays"}, run_quantize},
    {{"winograd", "", "Compute wide 3x3 convolutions with fewer multiplications"}, plain<winograd>},
};

std::pair<const Entry*, std::string_view> look_up(std::string_view request) {
  const std::string_view name = request.substr(0, request.find('='));
  const Entry* entry = std::ranges::find(kPasses, name, [](const Entry& pass) { return pass.info.name; });
  if (entry == std::end(kPasses)) {
    fail("unknown pass '{}'; the passes are {}", name,
         ir::join(kPasses, [](const Entry& pass) { return pass.info.name; }));
  }
  const std::string_view argument = request.substr(std::min(name.size() + 1, request.size()));
  const std::string_view form = entry->info.argument;
  if (argument.empty() ? form.starts_with('=') : form.empty())
    fail("expected the pass {}{}, found '{}'", name, form, request);
  return {entry, argument};
}

}  // namespace

std::vector<PassInfo> list_passes() {
  std::vector<PassInfo> infos;
  for (const Entry& entry : kPasses) infos.push_back(entry.info);
  return infos;
}

bool run_passes(Graph& graph, std::string_view passes, const PassOptions& options) {
  std::vector<std::string> requests = split(passes, ',');
  std::erase(requests, "");
  // A misspelt name is reported before anything runs.
  for (const std::string& request : requests) look_up(request);
  Driver driver(graph, options);
  for (const std::string& request : requests) {
    const auto [entry, argument] = look_up(request);
    const Invocation call{graph, options, argument};
    driver.run(entry->info.name, [&, run = entry->run] { return run(call); });
  }
  return driver.changed();
}

}  // namespace tenfuse
