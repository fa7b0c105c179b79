#include "io/pt2/nodes.h"

#include <algorithm>

#include "core/fail.h"
#include "io/pt2/codes.h"
#include "ops/table.h"
#include "passes/inference.h"

namespace tenfuse::io::pt2 {
namespace {

bool is_symbolic(std::string_view tag) { return tag == "as_sym_int" || tag == "as_sym_float" || tag == "as_sym_bool"; }

bool is_list_of_tagged(std::string_view tag) {
  return tag == "as_optional_tensors" || (tag.ends_with('s') && is_symbolic(tag.substr(0, tag.size() - 1)));
}

void bind_names(const std::vector<Json>& arguments, const ir::Values& values, NodeReader::Scope& scope) {
  if (arguments.size() != values.size())
    fail("damaged: a subgraph has {} values for {}", values.size(), arguments.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (const std::string* name = name_in(arguments[i])) scope[*name] = values[i];
  }
}

}  // namespace

const std::string* name_in(const Json& argument) {
  const Json tagged = argument.alternative();
  if (tagged.key() == "as_tensor") return &tagged["name"].string();
  const auto name = is_symbolic(tagged.key()) ? tagged.find("as_name") : std::nullopt;
  return name ? &name->string() : nullptr;
}

ir::Value* NodeReader::look_up(const std::string& name, const Scope& scope) {
  const auto found = scope.find(name);
  if (found == scope.end()) fail("damaged: '{}' is used before it is defined", name);
  if (const auto* key = std::get_if<std::string>(&found->second)) return weights_.get(*key);
  return std::get<ir::Value*>(found->second);
}

ir::Value* NodeReader::read_argument(const Json& argument, const Scope& scope) {
  return read_tagged(argument.alternative(), scope);
}

ir::Value* NodeReader::read_tagged(const Json& tagged, const Scope& scope) {
  const std::string_view tag = tagged.key();
  if (tag == "as_tensor") return look_up(tagged["name"].string(), scope);
  if (tag == "as_name") return look_up(tagged.string(), scope);
  if (is_symbolic(tag) || tag == "as_optional_tensor") return read_argument(tagged, scope);
  if (tag == "as_tensors" || is_list_of_tagged(tag)) {
    ir::Values elements;
    for (const Json& element : tagged.elements()) {
      elements.push_back(tag == "as_tensors" ? look_up(element["name"].string(), scope)
                                             : read_argument(element, scope));
    }
    return graph_.append(ir::kListConstruct, std::move(elements))->add_output();
  }
  auto literal = literal_of(tagged);
  if (!literal) fail("tenfuse has no arguments of the kind '{}'", tag);
  return graph_.append_constant(std::move(*literal));
}

std::optional<ir::Values> NodeReader::read_operands(const Json& node, const std::string& kind, const Scope& scope) {
  // Python's own operators have made-up parameter names.
  const bool is_named = node["target"].string().starts_with("torch.ops.");
  const std::vector<Json> inputs = node["inputs"].elements();
  std::vector<std::string> names;
  for (const Json& input : inputs) names.push_back(is_named ? input["name"].string() : "");
  auto order = ops::order_arguments(table_, kind, names);
  if (!order) {
    // An overload that we serve by another may call its positional parameters differently.
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      constexpr std::int64_t kPositional = 1;
      if (const auto how = inputs[i].find("kind"); how && how->integer() == kPositional) names[i].clear();
    }
    order = ops::order_arguments(table_, kind, names);
  }
  if (!order) return std::nullopt;
  ir::Values operands;
  for (const ops::OrderedArgument& argument : *order) {
    const int* position = std::get_if<int>(&argument);
    operands.push_back(position != nullptr
                           ? read_argument(inputs.at(*position)["arg"], scope)
                           : graph_.append_constant(*passes::to_constant(std::get<ops::Value>(argument))));
  }
  return operands;
}

ir::Values NodeReader::bind_results(const Json& node, ir::Node* made, Scope& scope) {
  ir::Values named;
  const auto bind = [&](ir::Node* producer, const std::string& name) {
    scope[name] = named.emplace_back(producer->add_output({}, name));
  };
  const std::vector<Json> results = node["outputs"].elements();
  for (const Json& result : results) {
    if (const std::string* name = name_in(result)) {
      bind(made, *name);
    } else if (const auto list = result.find("as_tensors")) {
      ir::Node* unpack = graph_.append(ir::kListUnpack, {made->add_output()});
      unpack->set_place_from(*made);
      for (const Json& element : list->elements()) bind(unpack, element["name"].string());
    } else if (results.size() > 1 || !result.find("as_none")) {
      made->add_output();
    }
  }
  return named;
}

void NodeReader::read_op(const Json& node, const std::string& kind, const Place& place, Scope& scope) {
  const bool is_known = table_.contains(kind);
  const auto operands = is_known ? read_operands(node, kind, scope) : std::nullopt;
  if (!operands) {
    const std::string label = is_known ? "this form of " + node["target"].string() : kind;
    ++missing_.try_emplace(label, Missing{place}).first->second.uses;
  }
  ir::Node* made = graph_.append(kind, operands.value_or(ir::Values{}));
  made->set_place(place);
  const ir::Values results = bind_results(node, made, scope);
  if (made->inputs().empty()) return;

  const auto twin = ops::pure_twin(table_, kind);
  if (twin && !ops::traits_of(table_, *twin).view) weights_.note_write(made->input(0));
  if (twin || ops::traits_of(table_, kind).view) {
    for (const ir::Value* result : results) weights_.note_view(result, made->input(0));
  }
}

ir::Values NodeReader::inline_graph(const Json& argument, const ir::Values& operands) {
  const Json graph = argument["as_graph"]["graph"];
  Scope inner;
  bind_names(graph["inputs"].elements(), operands, inner);
  read_nodes(graph, inner);
  ir::Values results;
  for (const Json& output : graph["outputs"].elements()) results.push_back(read_argument(output, inner));
  return results;
}

bool NodeReader::read_higher_order(const Json& node, const std::string& kind, const Place& place, Scope& scope) {
  std::vector<Json> arguments;
  for (const Json& input : node["inputs"].elements()) arguments.push_back(input["arg"]);
  const auto body = std::ranges::find_if(arguments, [](const Json& each) { return each.find("as_graph").has_value(); });
  if (body == arguments.end()) return false;

  ir::Values results;
  if (kind == "higher_order::wrap_with_set_grad_enabled" || kind == "higher_order::wrap_with_autocast") {
    if (kind.ends_with("autocast") && body - arguments.begin() > 2 && arguments[2]["as_bool"].boolean()) {
      fail(
          "the casts of torch.autocast are not in the graph; call run_decompositions({{}}) on the program, then save "
          "it");
    }
    ir::Values operands;
    for (auto each = body + 1; each != arguments.end(); ++each) operands.push_back(read_argument(*each, scope));
    results = inline_graph(*body, operands);
  } else if (kind == "higher_order::cond" && arguments.size() == 4 && arguments[0].find("as_tensor") &&
             arguments[3].find("as_tensors")) {
    // The branches are pure and their results alike, so both may run.
    ir::Value* condition = graph_.append("aten::squeeze", {read_argument(arguments[0], scope)})->add_output();
    const ir::Values operands = read_argument(arguments[3], scope)->node()->inputs();
    const ir::Values taken = inline_graph(arguments[1], operands);
    const ir::Values other = inline_graph(arguments[2], operands);
    for (std::size_t i = 0; i < std::min(taken.size(), other.size()); ++i) {
      ir::Node* choice = graph_.append("aten::where", {condition, taken[i], other[i]});
      choice->set_place(place);
      results.push_back(choice->add_output());
    }
  } else {
    return false;
  }
  const std::vector<Json> outputs = node["outputs"].elements();
  if (const auto list = outputs.size() == 1 ? outputs[0].find("as_tensors") : std::nullopt) {
    const std::vector<Json> tensors = list->elements();
    for (std::size_t i = 0; i < std::min(tensors.size(), results.size()); ++i)
      scope[tensors[i]["name"].string()] = results[i];
  } else if (!results.empty() && !outputs.empty()) {
    bind_names(outputs, results, scope);
  }
  return true;
}

void NodeReader::read_nodes(const Json& graph, Scope& scope) {
  for (const Json& node : graph["nodes"].elements()) {
    const std::string kind = kind_of(node["target"].string());
    const auto trace = node["metadata"].find("stack_trace");
    Place place = trace ? place_of(trace->string()) : Place{};
    if (!place.known()) place = {path_};
    try {
      if (!kind.starts_with("higher_order::") || !read_higher_order(node, kind, place, scope)) {
        read_op(node, kind, place, scope);
      }
    } catch (const Error& error) {
      if (error.place().known() || error.message().find("damaged") != std::string::npos) throw;
      fail_at(place, "{}: {}", kind, error.message());
    }
  }
}

void NodeReader::report_missing() const {
  if (missing_.empty()) return;
  std::string lines;
  for (const auto& [label, missing] : missing_) {
    lines += fmt::format("\n{}: {}", missing.first.str(), label);
    if (missing.uses > 1) lines += fmt::format(" ({} uses)", missing.uses);
  }
  fail(
      "the model uses ops that tenfuse lacks:{}\nExport it after run_decompositions(), which may replace them, or use "
      "torch.compile(backend=\"tenfuse\"), which leaves them to PyTorch.",
      lines);
}

}  // namespace tenfuse::io::pt2
