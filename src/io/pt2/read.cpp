#include "io/pt2/read.h"

#include "core/fail.h"
#include "io/pt2/arguments.h"
#include "io/pt2/codes.h"
#include "io/pt2/nodes.h"

namespace tenfuse::io::pt2 {
namespace {

void add_constant_leaf(Structure& structure, const Json& argument) {
  const Json value = argument.alternative();
  if (value.key().starts_with("as_sym_")) return add_constant_leaf(structure, value);
  // JSON has no infinities, so they are stored as strings; Python reads them bare.
  const bool is_word = value.key() == "as_float" && value.is_string();
  structure.constants.push_back(value.key() == "as_none" ? "null" : is_word ? value.string() : value.dump());
}

class ProgramReader {
 public:
  ProgramReader(const File& file, const OpTable* ops)
      : archive_(file),
        module_(archive_.program()["graph_module"]),
        importer_(
            {.ops = ops, .range_of = [this](const std::string& name) { return range_of(name); }, .file = file.path}),
        nodes_(importer_, archive_, module_["graph"]) {}

  Model read() && {
    for (const Json& spec : module_["signature"]["input_specs"].elements()) read_input(spec.alternative());
    read_structure();
    read_assumptions();
    nodes_.read_nodes();
    for (const Json& spec : module_["signature"]["output_specs"].elements()) read_output(spec.alternative());
    Model model = importer_.finish(results_);
    for (auto& [name, values] : model.state) values = values.dense_copy();
    model.inputs = std::move(inputs_);
    model.argument_names = std::move(argument_names_);
    const std::vector<std::string> names = result_names(outputs_.tree, module_.find("treespec_namedtuple_fields"));
    for (std::size_t k = 0; k < std::min(names.size(), outputs_.constants.size()); ++k) {
      if (outputs_.constants[k].empty()) model.output_names.push_back(names[k]);
    }
    model.outputs = std::move(outputs_);
    return model;
  }

 private:
  SymbolRange range_of(const std::string& symbol) const {
    SymbolRange range;
    const auto stated = archive_.program()["range_constraints"].find(symbol);
    if (const auto least = stated ? stated->find("min_val") : std::nullopt) range.least = least->integer();
    if (const auto most = stated ? stated->find("max_val") : std::nullopt) range.most = most->integer();
    return range;
  }

  void read_input(const Json& spec) {
    const std::string kind(spec.key());
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant")
      return nodes_.bind_weight(spec["arg"]["name"].string(), spec[kind + "_name"].string());
    if (kind != "user_input" && kind != "constant_input")
      fail("the program has an input of the kind '{}'; tenfuse takes tensors and numbers", kind);
    const Json argument = spec[kind == "user_input" ? "arg" : "value"];
    const std::string* name = name_in(argument);
    if (name == nullptr) {
      leaves_.emplace_back();
      return add_constant_leaf(inputs_, argument);
    }
    if (argument.find("as_tensor")) dtype_of_tensor(module_["graph"]["tensor_values"][*name], *name);
    nodes_.bind(*name, *leaves_.emplace_back(importer_.input(*name, nodes_.recorded_type(argument))));
    inputs_.constants.emplace_back();
  }

  void read_structure() {
    const std::vector<Json> calls = module_["module_call_graph"].elements();
    const auto signature = calls.empty() ? std::nullopt : calls[0].find("signature");
    if (!signature) return;
    inputs_.tree = (*signature)["in_spec"].string();
    outputs_.tree = (*signature)["out_spec"].string();
    if (const auto names = signature->find("forward_arg_names")) {
      for (const Json& name : names->elements()) argument_names_.push_back(name.string());
    }
  }

  /// An export holds only the path that Python took for its example, and lists what that path assumed of the sizes.
  void read_assumptions() {
    // `x.contiguous()` leaves no trace where it does nothing.
    importer_.assume_strides_of_written_inputs();
    const auto guards = archive_.program().find("guards_code");
    if (!guards || guards->elements().empty()) return;
    const ArgumentPaths paths(inputs_.tree, argument_names_, module_.find("treespec_namedtuple_fields"));
    const auto find = [&](const ArgumentPaths::Path& path) {
      const std::size_t leaf = paths.find(path);
      if (leaf >= leaves_.size() || !leaves_[leaf]) fail("the graph has no such input");
      return *leaves_[leaf];
    };
    for (const Json& guard : guards->elements()) importer_.assume(guard.string(), guard.string(), find);
  }

  void read_output(const Json& spec) {
    const std::string_view kind = spec.key();
    if (kind == "user_output") {
      if (name_in(spec["arg"]) == nullptr) return add_constant_leaf(outputs_, spec["arg"]);
      results_.push_back(nodes_.read_argument(spec["arg"]));
      outputs_.constants.emplace_back();
      return;
    }
    // A program that was made functional returns the new value of what it changes.
    std::optional<Importer::Value> target;
    if (kind == "buffer_mutation") target = nodes_.weight(spec["buffer_name"].string());
    if (kind == "parameter_mutation") target = nodes_.weight(spec["parameter_name"].string());
    if (kind == "user_input_mutation") target = nodes_.look_up(spec["user_input_name"].string());
    if (!target) fail("the program has an output of the kind '{}'; export it for inference", kind);
    importer_.write_back(*target, nodes_.look_up(spec["arg"]["name"].string()));
  }

  Archive archive_;
  Json module_;
  Importer importer_;
  NodeReader nodes_;
  Structure inputs_;
  Structure outputs_;
  std::vector<std::string> argument_names_;
  /// For each leaf of the arguments, its input; or nothing for a constant.
  std::vector<std::optional<Importer::Value>> leaves_;
  Importer::Values results_;
};

}  // namespace

Model read(const File& file, const OpTable* ops) {
  try {
    return ProgramReader(file, ops).read();
  } catch (const Error& error) {
    if (error.place().known()) throw;
    throw Error({file.path}, error.message());
  }
}

}  // namespace tenfuse::io::pt2
