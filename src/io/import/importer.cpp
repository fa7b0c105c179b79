#include "core/fail.h"
#include "core/layout.h"
#include "core/stack.h"
#include "io/import/recorded_types.h"
#include "io/import/weights.h"
#include "passes/prepare/observed_strides.h"

namespace tenfuse {
namespace {

constexpr std::string_view kCond = "higher_order::cond";
/// These only set a mode around a subgraph, whose operands follow it.
constexpr std::string_view kWrappers[] = {"higher_order::wrap_with_set_grad_enabled",
                                          "higher_order::wrap_with_autocast"};

bool is_wrapper(std::string_view kind) { return std::ranges::count(kWrappers, kind) > 0; }

/// Whether `torch.autocast` runs this op in a narrow float.
bool is_narrowed(const ir::Node& node) {
  return passes::is_any(
      node, {"aten::linear", "aten::matmul", "aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm", "aten::conv1d",
             "aten::conv2d", "aten::conv3d", "aten::conv_transpose1d", "aten::conv_transpose2d",
             "aten::conv_transpose3d", "aten::prelu", "aten::einsum", "aten::scaled_dot_product_attention"});
}

}  // namespace

class Importer::State {
 public:
  explicit State(ImportOptions given)
      : options(std::move(given)),
        table(options.ops != nullptr ? *options.ops : OpTable()),
        graph(ir_of(*builder.graph_)),
        inference(graph, table),
        types(graph, inference, options),
        weights(graph) {}

  /// PyTorch's own versions of an op disagree on some further results, so those are held only once they are read.
  ir::Value* use(const Value& given) {
    ir::Value* value = builder.resolve(given);
    if (auto pending = unread_.extract(value)) types.hold(value, pending.mapped(), false);
    return value;
  }

  Values wrap(const ir::Values& values) const {
    Values wrapped;
    for (ir::Value* value : values) wrapped.push_back(builder.wrap(value));
    return wrapped;
  }

  Values add(const Node& node) {
    const std::string kind = kind_of(node.target);
    const auto body = std::ranges::find_if(node.arguments, [](const Argument& x) { return x.subgraph != nullptr; });
    if (is_wrapper(kind) && body != node.arguments.end()) {
      Values operands;
      for (auto each = body + 1; each != node.arguments.end(); ++each) operands.push_back(each->value);
      return body->subgraph(operands);
    }
    Values results;
    const Place place = node.place.known() ? node.place : Place{options.file};
    try {
      with_stack(kCompilerStackBytes,
                 [&] { results = wrap(kind == kCond ? add_cond(node, place) : add_op(node, kind, place)); });
    } catch (const Error& error) {
      if (error.place().known()) throw;
      throw error.at(place, fmt::format("{}: ", kind));
    }
    return results;
  }

  void write_back(ir::Value* target, ir::Value* value) {
    weights.note_write(target);
    write_backs_.emplace_back(target, value);
  }

  Model finish(ir::Values outputs) {
    report_missing();
    compare_in_default_dtype();
    // A new value or a result may be the old value of a target, so all are read before any is written.
    const auto copy = [&](ir::Value*& value) {
      if (weights.is_written(value)) value = graph.append("aten::clone", {value})->add_output();
    };
    if (!write_backs_.empty()) std::ranges::for_each(outputs, copy);
    for (auto& [target, value] : write_backs_) copy(value);
    for (const auto& [target, value] : write_backs_) graph.append("aten::copy_", {target, value})->add_output();
    for (ir::Value* input : graph.inputs()) {
      if (fixes_written_strides && weights.is_written(input) && !types.was_made_dense(input->name()))
        passes::require_strides(graph, input);
    }
    graph.result()->set_inputs(std::move(outputs));
    Model model{.example_sizes = types.examples()};
    weights.lift_written(model);
    ir::verify(graph);
    model.graph = std::move(*builder.graph_);
    return model;
  }

  ImportOptions options;
  OpTable table;
  GraphBuilder builder;
  ir::Graph& graph;
  passes::Inference inference;
  io::RecordedTypes types;
  io::Weights weights;
  bool fixes_written_strides = false;

 private:
  struct Missing {
    Place first;
    int uses = 0;
  };

  /// Nothing where the table has no such form of the op.
  std::optional<ir::Values> operands_of(const Node& node, const std::string& kind) {
    // Python's own operators have made-up parameter names.
    const bool is_named = node.target.starts_with("torch.ops.");
    std::vector<std::string> names;
    for (const Argument& argument : node.arguments) names.push_back(is_named ? argument.name : "");
    auto order = ops::order_arguments(table, kind, names);
    if (!order) {
      // An overload that we serve by another may call its positional parameters differently.
      for (std::size_t k = 0; k < names.size(); ++k) names[k] = node.arguments[k].by_keyword ? names[k] : "";
      order = ops::order_arguments(table, kind, names);
    }
    if (!order) return std::nullopt;
    ir::Values operands;
    for (const ops::OrderedArgument& argument : *order) {
      const int* position = std::get_if<int>(&argument);
      operands.push_back(position != nullptr
                             ? use(node.arguments.at(*position).value)
                             : graph.append_constant(*passes::to_constant(std::get<ops::Value>(argument))));
    }
    return operands;
  }

  ir::Node* append(std::string_view kind, ir::Values operands, const Place& place) {
    ir::Node* node = graph.append(kind, std::move(operands));
    node->set_place(place);
    return node;
  }

  /// Nothing where the op refuses: compiling reports that, along with all else.
  std::optional<ops::Evaluation> infer(const ir::Node& node) {
    try {
      return inference.infer(node);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// Casts each tensor operand for which `wanted` holds. Returns whether there was one.
  bool cast_operands(ir::Node& node, DType dtype, bool (*wanted)(DType)) {
    const ir::Values before = node.inputs();
    for (std::size_t k = 0; k < before.size(); ++k) {
      const TensorType* type = inference.tensor(before[k]);
      if (type == nullptr || type->dtype == dtype || !wanted(type->dtype)) continue;
      ir::Node* cast =
          graph.insert(&node, "aten::to", {before[k], graph.insert_constant(&node, {Size(ops::code_of(dtype))})});
      cast->set_place_from(node);
      node.set_input(k, cast->add_output());
      infer(*cast);
    }
    return node.inputs() != before;
  }

  /// The default dtype and the casts of `torch.autocast` are in no argument. They show in the result's dtype alone.
  std::optional<ops::Evaluation> infer_as(ir::Node& node, DType dtype) {
    node.output()->set_type(ir::Type::of(ir::PartialTensor{.dtype = dtype}));
    if (is_narrow_float(dtype) && is_narrowed(node))
      cast_operands(node, dtype, [](DType own) { return is_float(own) && own != DType::float64; });
    std::optional<ops::Evaluation> evaluation = infer(node);
    if (!evaluation && dtype == DType::float32 && !passes::is_in_place(node, table) &&
        cast_operands(node, dtype, is_narrow_float)) {
      evaluation = infer(node);
    }
    if (!evaluation) return evaluation;
    const bool shows_default = evaluation->used_default_float && is_float(dtype);
    if (shows_default && !options.default_float) shown_default_ = dtype;
    if (!shows_default || dtype == DType::float32) node.output()->set_type({});
    if (evaluation->used_default_float && dtype == DType::boolean) comparisons_.push_back(&node);
    return evaluation;
  }

  /// Integers are compared with a Python float in the default dtype, which no result's dtype shows.
  void compare_in_default_dtype() {
    const DType dtype = options.default_float.value_or(shown_default_);
    if (dtype == DType::float32) return;
    for (ir::Node* node : comparisons_) cast_operands(*node, dtype, [](DType own) { return !is_float(own); });
  }

  void note_memory(const ir::Node& node, const ir::Values& results, const std::optional<ops::Evaluation>& evaluation) {
    if (node.inputs().empty()) return;
    const bool in_place = passes::is_in_place(node, table);
    if (in_place && !passes::is_in_place_view(node, table)) {
      if (weights.base_of(node.input(0))->id() < first_in_branch_)
        fail("a branch of torch.cond may not write to its operands, since both branches run; clone them first");
      weights.note_write(node.input(0));
    }
    if (evaluation ? evaluation->aliases : in_place || ops::traits_of(table, node.kind()).view) {
      for (const ir::Value* result : results) weights.note_view(result, node.input(0));
    }
  }

  /// An export turns `self.buffer = value` into a last `copy_` of this name, which results must not see.
  bool rebinds_a_buffer(const Node& node, const ir::Values& operands) {
    if (node.target != "torch.ops.aten.copy_.default" || node.results.size() != 1 || operands.size() < 2 ||
        !node.results[0].name.starts_with("copy__default") || operands[0]->constant() == nullptr) {
      return false;
    }
    const TensorType* before = inference.tensor(operands[0]);
    const TensorType* after = inference.tensor(operands[1]);
    if (before && after && (before->dtype != after->dtype || !passes::same_sizes(before->sizes, after->sizes))) {
      fail("the model rebinds the buffer '{}' from {} to {}; keep its type", operands[0]->name(), before->str(),
           after->str());
    }
    return true;
  }

  ir::Values add_op(const Node& node, const std::string& kind, const Place& place) {
    const bool is_known = table.contains(kind);
    const auto operands = is_known ? operands_of(node, kind) : std::nullopt;
    if (!operands)
      ++missing_.try_emplace(is_known ? "this form of " + node.target : kind, Missing{place}).first->second.uses;
    if (operands && rebinds_a_buffer(node, *operands)) {
      write_back((*operands)[0], (*operands)[1]);
      return {(*operands)[1]};
    }
    ir::Node* made = append(kind, operands.value_or(ir::Values()), place);
    ir::Node* last = node.returns_list ? append(ir::kListUnpack, {made->add_output()}, place) : made;
    for (const Result& result : node.results) last->add_output({}, result.name);
    const ir::Values& results = last->outputs();
    if (!missing_.empty()) return results;

    const bool gives_tensor =
        last == made && !results.empty() && node.results[0].type.kind == RecordedType::Kind::tensor;
    const auto evaluation = gives_tensor ? infer_as(*made, node.results[0].type.dtype) : infer(*made);
    const bool is_typed = evaluation && (last == made || infer(*last));
    note_memory(*made, results, evaluation);
    for (std::size_t k = 0; k < results.size(); ++k) {
      const RecordedType& recorded = node.results[k].type;
      if (is_typed && last == made && k > 0) {
        unread_.emplace(results[k], recorded);
      } else if (is_typed) {
        types.hold(results[k], recorded, evaluation->aliases);
      } else if (last != made || k == 0) {
        types.annotate(results[k], recorded);
      }
    }
    return results;
  }

  /// Both branches run, and `where` chooses. So they must be pure, and their results alike.
  ir::Values add_cond(const Node& node, const Place& place) {
    const std::vector<Argument>& arguments = node.arguments;
    if (arguments.size() != 4 || !arguments[1].subgraph || !arguments[2].subgraph)
      fail("expected a condition, two branches and their operands");
    const ir::Node* list = use(arguments[3].value)->node();
    Values operands = wrap(list->inputs());
    if (const ir::Constant* constants = list->is(ir::kConstant) ? list->output()->constant() : nullptr) {
      for (const Size& each : constants->as_ints().value_or(Sizes())) operands.emplace_back(each);
    }
    const int outer = std::exchange(first_in_branch_, graph.value_count());
    const Values taken = arguments[1].subgraph(operands);
    const Values other = arguments[2].subgraph(operands);
    first_in_branch_ = outer;
    if (taken.size() != node.results.size() || other.size() != taken.size()) fail("the branches' results do not match");

    const auto op = [&](const char* target, const Values& values, const Result& result = {}) {
      Node step{target, place, {}, {result}};
      for (const Value& value : values) step.arguments.push_back({value});
      return add(step)[0];
    };
    const Value holds = op("torch.ops.aten.Bool.default", {arguments[0].value});
    ir::Values results;
    for (std::size_t k = 0; k < taken.size(); ++k) {
      const TensorType* a = inference.tensor(use(taken[k]));
      const TensorType* b = inference.tensor(use(other[k]));
      if (a && b && (a->dtype != b->dtype || !passes::same_sizes(a->sizes, b->sizes)))
        fail("the branches give {} and {}; tenfuse needs one type, since both run", a->str(), b->str());
      const bool is_tensor = node.results[k].type.kind == RecordedType::Kind::tensor;
      results.push_back(use(
          op(is_tensor ? "torch.ops.aten.where.self" : "torch.sym_ite", {holds, taken[k], other[k]}, node.results[k])));
    }
    return results;
  }

  void report_missing() const {
    if (missing_.empty()) return;
    std::string lines;
    for (const auto& [label, missing] : missing_) {
      lines += missing.first.known() ? fmt::format("\n{}: {}", missing.first.str(), label) : "\n" + label;
      if (missing.uses > 1) lines += fmt::format(" ({} uses)", missing.uses);
    }
    fail("the model uses ops that tenfuse lacks:{}\n{}torch.compile(backend=\"tenfuse\") leaves them to PyTorch.",
         lines, options.file.empty() ? "" : "Calling run_decompositions() before saving may replace them. ");
  }

  std::unordered_map<const ir::Value*, RecordedType> unread_;
  std::vector<std::pair<ir::Value*, ir::Value*>> write_backs_;
  std::map<std::string, Missing> missing_;
  std::vector<ir::Node*> comparisons_;
  DType shown_default_ = DType::float32;
  /// Values with a lower id were made outside the current branch.
  int first_in_branch_ = 0;
};

Importer::Importer(ImportOptions options) : state_(std::make_unique<State>(std::move(options))) {}
Importer::~Importer() = default;

bool Importer::knows(std::string_view target) const {
  const std::string kind = kind_of(target);
  return kind == kCond || is_wrapper(kind) || state_->table.contains(kind);
}

Importer::Value Importer::input(const std::string& name, const RecordedType& type) {
  return state_->builder.wrap(state_->graph.add_input(state_->types.input_type(name, type), name));
}

Importer::Value Importer::weight(const std::string& key, const Tensor& values, const Tensor& original) {
  if (!is_dense(original.sizes(), original.strides())) state_->types.note_made_dense(key);
  return state_->builder.wrap(state_->weights.add(key, values, original));
}

Importer::Value Importer::list(const Values& elements) {
  ir::Values values;
  ir::Constant::List literals;
  for (const Value& element : elements) {
    const auto literal = [&]<typename Form>(const Form& form) {
      if constexpr (!std::same_as<Form, Value::Made> && !std::same_as<Form, Tensor>) literals.push_back({form});
    };
    std::visit(literal, element.value_);
  }
  if (literals.size() == elements.size() && std::ranges::none_of(literals, &ir::Constant::is_none))
    return state_->builder.wrap(state_->graph.append_constant({std::move(literals)}));
  for (const Value& element : elements) values.push_back(state_->use(element));
  return state_->builder.wrap(state_->graph.append(ir::kListConstruct, std::move(values))->add_output());
}

Size Importer::size(const RecordedSize& recorded) { return state_->types.size(recorded); }

Importer::Values Importer::add(const Node& node) { return state_->add(node); }

void Importer::assume(std::string_view condition, const std::string& wording, const InputFinder& find) {
  io::RecordedTypes::InputFinder finder;
  if (find) finder = [&](const std::vector<std::string>& path) { return state_->use(find(path)); };
  with_stack(kCompilerStackBytes, [&] { state_->types.assume(condition, wording, finder); });
}

void Importer::assume_strides() {
  for (ir::Value* input : state_->graph.inputs()) {
    if (state_->types.was_made_dense(input->name())) {
      fail("the model depends on strides, and the example of '{}' has gaps or overlaps; pass a contiguous one",
           input->name());
    }
    passes::require_strides(state_->graph, input);
  }
}

void Importer::assume_strides_of_written_inputs() { state_->fixes_written_strides = true; }

int Importer::assumption_count() const { return state_->types.assumption_count(); }

void Importer::write_back(const Value& target, const Value& value) {
  state_->write_back(state_->use(target), state_->use(value));
}

Model Importer::finish(const Values& outputs) {
  ir::Values values;
  for (const Value& output : outputs) values.push_back(state_->use(output));
  return state_->finish(std::move(values));
}

}  // namespace tenfuse
