#include "io/pt2/read.h"

#include "core/fail.h"
#include "io/pt2/assumptions.h"
#include "io/pt2/dimensions.h"
#include "io/pt2/nodes.h"

namespace tenfuse::io::pt2 {
namespace {

class ProgramReader {
 public:
  ProgramReader(const File& file, const OpTable& table)
      : archive_(file),
        module_(archive_.program()["graph_module"]),
        dimensions_(archive_.program()["range_constraints"]),
        graph_(ir_of(model_.graph)),
        weights_(archive_, graph_),
        nodes_(graph_, weights_, table, file.path) {}

  Model read(const std::string& path, const WarningHandler& warn) && {
    for (const Json& spec : module_["signature"]["input_specs"].elements()) read_input(spec.alternative());
    read_structure();
    add_assumptions(archive_.program(), model_, path, warn);
    nodes_.read_nodes(module_["graph"], scope_);
    nodes_.report_missing();
    read_outputs();
    model_.state = weights_.lift_written();
    model_.example_sizes = dimensions_.examples();
    ir::verify(graph_);
    return std::move(model_);
  }

 private:
  void read_input(const Json& spec) {
    const std::string kind(spec.key());
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      scope_[spec["arg"]["name"].string()] = spec[kind + "_name"].string();
    } else if (kind == "constant_input") {
      add_constant_leaf(model_.inputs, spec["value"]);
    } else if (kind == "user_input") {
      read_user_input(spec["arg"]);
    } else {
      fail("the program has an input of the kind '{}'; tenfuse takes tensors and numbers", kind);
    }
  }

  void read_user_input(const Json& argument) {
    const std::string* name = name_in(argument);
    if (name == nullptr) return add_constant_leaf(model_.inputs, argument);
    const std::string_view tag = argument.alternative().key();
    ir::Type type(tag == "as_sym_bool" ? ir::Type::Kind::boolean : ir::Type::Kind::floating);
    if (tag == "as_tensor") {
      type = ir::Type::of(dimensions_.input_type(module_["graph"]["tensor_values"][*name], *name));
    } else if (tag == "as_sym_int") {
      const Size size = dimensions_.size(module_["graph"]["sym_int_values"][*name]);
      type = size.is_symbol() ? ir::Type::symbolic_int(size) : ir::Type(ir::Type::Kind::integer);
    }
    scope_[*name] = graph_.add_input(std::move(type), *name);
    model_.inputs.constants.emplace_back();
  }

  static void add_constant_leaf(Structure& structure, const Json& argument) {
    const Json value = argument.alternative();
    if (value.key().starts_with("as_sym_")) return add_constant_leaf(structure, value);
    // JSON has no infinities, so they are stored as strings; Python reads them bare.
    const bool is_word = value.key() == "as_float" && value.is_string();
    structure.constants.push_back(value.key() == "as_none" ? "null" : is_word ? value.string() : value.dump());
  }

  void read_outputs() {
    std::vector<ir::Values> writes;
    for (const Json& each : module_["signature"]["output_specs"].elements()) {
      const Json spec = each.alternative();
      const std::string_view kind = spec.key();
      if (kind == "user_output") {
        read_user_output(spec["arg"]);
        continue;
      }
      // A program that was made functional returns the new value of what it changes.
      ir::Value* target = nullptr;
      if (kind == "buffer_mutation") target = weights_.get(spec["buffer_name"].string());
      if (kind == "parameter_mutation") target = weights_.get(spec["parameter_name"].string());
      if (kind == "user_input_mutation") target = nodes_.look_up(spec["user_input_name"].string(), scope_);
      if (target == nullptr) fail("the program has an output of the kind '{}'; export it for inference", kind);
      // The new value may be the old one of another target, so all are read before any is written.
      ir::Value* value = nodes_.look_up(spec["arg"]["name"].string(), scope_);
      writes.push_back({target, graph_.append("aten::clone", {value})->add_output()});
    }
    for (const ir::Values& write : writes) {
      weights_.note_write(write[0]);
      graph_.append("aten::copy_", write)->add_output();
    }
  }

  void read_user_output(const Json& argument) {
    if (name_in(argument) == nullptr) return add_constant_leaf(model_.outputs, argument);
    graph_.add_output(nodes_.read_argument(argument, scope_));
    model_.outputs.constants.emplace_back();
  }

  void read_structure() {
    const std::vector<Json> calls = module_["module_call_graph"].elements();
    const auto signature = calls.empty() ? std::nullopt : calls[0].find("signature");
    if (!signature) return;
    model_.inputs.tree = (*signature)["in_spec"].string();
    model_.outputs.tree = (*signature)["out_spec"].string();
    if (const auto names = signature->find("forward_arg_names")) {
      for (const Json& name : names->elements()) model_.argument_names.push_back(name.string());
    }
  }

  Model model_;
  Archive archive_;
  Json module_;
  Dimensions dimensions_;
  ir::Graph& graph_;
  Weights weights_;
  NodeReader nodes_;
  NodeReader::Scope scope_;
};

}  // namespace

Model read(const File& file, const OpTable& table, const WarningHandler& warn) {
  try {
    return ProgramReader(file, table).read(file.path, warn);
  } catch (const Error& error) {
    if (error.place().known()) throw;
    throw Error({file.path}, error.message());
  }
}

}  // namespace tenfuse::io::pt2
