#include "io/onnx/read.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "graph/ir.h"
#include "graph/limits.h"
#include "graph/spelling.h"
#include "io/onnx/idioms.h"
#include "io/onnx/translate.h"
#include "io/stored_tensor.h"
#include "tenfuse/import.h"
#include "tenfuse/ops.h"

namespace tenfuse::io::onnx {
namespace {

/// Gives each name once, with a number after it where it would repeat.
class UniqueNames {
 public:
  std::string take(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wanted, ++repeats_[wanted]);
    return name;
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

/// Runs of the characters that `allowed` refuses become one underscore.
std::string spelled_with(std::string_view name, bool (*allowed)(char)) {
  std::string spelled;
  for (const char c : printable(name)) {
    if (allowed(c) || !spelled.ends_with('_')) spelled += allowed(c) ? c : '_';
  }
  return spelled;
}

/// Makes the graph's inputs. Dimensions of one name are one symbol.
class InputReader {
 public:
  explicit InputReader(Model& model) : model_(model) { input_names_.take(std::string(kRandomState)); }

  void add(const ValueInfoProto& input) {
    const std::string name = printable(input.name);
    if (name.empty() || !given_.insert(input.name).second)
      fail("damaged: an input's name is empty or repeated: '{}'", name);
    if (!input.shape || input.data_type == 0)
      fail("the input '{}' states no dtype or no rank; give it a shape, whose sizes may be names", name);
    const DType dtype = dtype_of(input.data_type);
    Shape least;
    for (const auto& dimension : *input.shape) least.push_back(std::max<std::int64_t>(dimension.value, 0));
    check_layout(name, dtype, least, Shape(least.size()));
    Sizes sizes;
    for (const auto& dimension : *input.shape)
      sizes.push_back(dimension.value >= 0 ? Size(dimension.value) : symbol_for(dimension.name, name, sizes.size()));
    ir_of(model_.graph)
        .add_input(ir::Type::of(TensorType::contiguous(dtype, sizes)),
                   input_names_.take(spelled_with(input.name, ir::is_name_character)));
    model_.argument_names.push_back(argument_names_.take(name));
  }

 private:
  Size symbol_for(std::string_view name, const std::string& input, std::size_t axis) {
    // Converters write these for any size that they do not know.
    const bool is_anonymous = name.empty() || name == "?" || name == "None" || name == "-1" || name == "*";
    if (is_anonymous) return new_symbol(fmt::format("{}_dim{}", input, axis));
    const auto known = symbols_.find(name);
    return known != symbols_.end() ? known->second : symbols_[name] = new_symbol(name);
  }

  Size new_symbol(std::string_view name) {
    if (++symbol_count_ > kMaxOnnxSymbols) fail("the inputs have more than {} dynamic sizes", kMaxOnnxSymbols);
    std::string identifier = spelled_with(name, ir::continues_identifier);
    if (!ir::is_identifier(identifier)) identifier = "n" + identifier;
    return Size::symbol(symbol_names_.take(identifier));
  }

  Model& model_;
  std::set<std::string_view> given_;
  UniqueNames input_names_;
  UniqueNames argument_names_;
  UniqueNames symbol_names_;
  std::map<std::string_view, Size> symbols_;
  int symbol_count_ = 0;
};

// The nodes of a `Structure`'s tree.
constexpr std::string_view kLeaf = R"({"type": null})";
constexpr std::string_view kNoKeywords = R"({"type": "builtins.dict", "context": "[]", "children_spec": []})";

std::string tuple_of(const std::vector<std::string_view>& children) {
  return fmt::format(R"({{"type": "builtins.tuple", "context": "null", "children_spec": [{}]}})",
                     fmt::join(children, ", "));
}

Structure structure_of(std::string_view root, std::size_t leaves) {
  return {fmt::format("[1, {}]", root), std::vector<std::string>(leaves)};
}

Model read_model(const File& file, Access access, const OpTable& table) {
  const ModelProto proto = parse_model(file.bytes);
  if (proto.graph.outputs.empty()) fail("the ONNX file is damaged: its graph has no output");
  Functions functions;
  for (const FunctionProto& function : proto.functions) functions[function.name.str()] = &function;
  survey(proto, functions);

  Model model;
  ir::Graph& graph = ir_of(model.graph);
  InputReader inputs(model);
  for (const ValueInfoProto* input : free_inputs(proto.graph)) inputs.add(*input);
  Builder builder(model, table);
  Arrays operands;
  for (ir::Value* input : graph.inputs()) operands.push_back(builder.wrap(input));
  StoredTensors tensors(file, access);
  Translation translation{file.path, functions, tensors, builder};
  const Arrays results = translate(proto, operands, translation);

  builder.set_place(file.path, "the outputs");
  for (const Array& result : results) graph.add_output(builder.value_of(call("aten::contiguous", result)));
  model.outputs_go_by_name = true;
  for (const auto& output : proto.graph.outputs) model.output_names.push_back(printable(output.name));
  fuse_idioms(model.graph, table);
  ir::verify(graph);

  model.inputs = structure_of(tuple_of({tuple_of(std::vector(operands.size(), kLeaf)), kNoKeywords}), operands.size());
  model.outputs = structure_of(results.size() == 1 ? std::string(kLeaf) : tuple_of(std::vector(results.size(), kLeaf)),
                               results.size());
  return model;
}

}  // namespace

bool recognises(const File& front) {
  // The field `ir_version`, which no text begins with.
  return front.bytes.starts_with('\x08');
}

void check_length(std::size_t bytes, const std::string& path) {
  if (bytes > kMaxOnnxBytes)
    fail_at({path}, "an ONNX file has at most {} bytes, found {}; save its weights as external data", kMaxOnnxBytes,
            bytes);
}

Model read(const File& file, Access access, const OpTable* ops) {
  try {
    return read_model(file, access, ops != nullptr ? *ops : OpTable());
  } catch (const Error& error) {
    if (error.place().known()) throw;
    throw error.at({file.path});
  } catch (const std::bad_alloc&) {
    fail_at({file.path}, "out of memory while reading the model");
  }
}

}  // namespace tenfuse::io::onnx
