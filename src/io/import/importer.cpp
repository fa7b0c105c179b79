#include "core/fail.h"
#include "core/layout.h"
#include "core/stack.h"
#include "io/import/complex_values.h"
#include "io/import/control_flow.h"
#include "io/import/recorded_types.h"
#include "io/import/weights.h"
#include "passes/prepare/observed_strides.h"

namespace tenfuse {
namespace {

/// Exports assert that a view at a position from data has no negative one. Any other use is refused.
constexpr std::string_view kStorageOffset = "aten::sym_storage_offset";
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
        weights(graph),
        complex(graph, table) {}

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
      with_stack(kCompilerStackBytes, [&] { results = wrap(add_any(node, kind, place)); });
    } catch (const Error& error) {
      if (error.place().known()) throw;
      throw error.at(place, fmt::format("{}: ", kind));
    }
    return results;
  }

  /// The op that draws from a state of its own in place of `kind`, if there is one.
  std::optional<std::string> random_twin_of(std::string_view kind) const {
    if (options.guarded || !kind.starts_with("aten::")) return std::nullopt;
    std::string twin =
        kind == "aten::normal_" ? "random::normal_functional" : "random" + std::string(kind.substr(kind.find(':')));
    if (twin.ends_with('_')) twin.pop_back();
    return table.contains(twin) ? std::optional(std::move(twin)) : std::nullopt;
  }

  void write_back(ir::Value* target, ir::Value* value) {
    weights.note_write_back(target);
    write_backs_.emplace_back(target, value);
  }

  Model finish(ir::Values outputs) {
    for (ir::Node* offset : offsets_) {
      if (offset->is_used() || std::ranges::count(outputs, offset->output()) > 0) {
        ++missing_.try_emplace(offset->kind(), Missing{offset->place()}).first->second.uses;
      } else {
        offset->destroy();
      }
    }
    report_missing();
    if (std::ranges::any_of(outputs, [&](const ir::Value* output) { return complex.is_complex(output); }))
      fail("a result of the model is complex; return torch.view_as_real of it");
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
    weights.lift_written(model, !options.file.empty());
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
  io::ComplexValues complex;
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
  std::optional<ops::Evaluation> infer(ir::Node& node) {
    try {
      return inference.infer_and_name(node);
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
      ir::Node* cast = node.owner().insert(
          &node, "aten::to", {before[k], node.owner().insert_constant(&node, {Size(ops::code_of(dtype))})});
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
      if (in_complex_views_.contains(weights.base_of(node.input(0))))
        fail("a write to memory that is also seen as complex numbers is not supported; clone it first");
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
    if (kind == "aten::split" && operands && operands->size() > 1 && !infer_parts(*made))
      count_parts(*made, node.results.size());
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
    // With a symbol at once, sums and differences of such ints stay exact.
    if (passes::is_any(*made, {"aten::item", "aten::_local_scalar_dense"}) && is_typed && results.size() == 1)
      return {inference.as_size(results[0], types.symbol_like(node.results[0].type))};
    return results;
  }

  /// Whether the sizes tell how many parts a split has.
  bool infer_parts(const ir::Node& split) {
    try {
      inference.evaluate(split);
    } catch (const Error& error) {
      return error.kind() != Error::Kind::symbolic_size;
    }
    return true;
  }

  void count_parts(ir::Node& split, std::size_t count) {
    split.set_kind("tenfuse::split_into");
    if (split.inputs().size() == 2) split.add_input(graph.insert_constant(&split, {Size(0)}));
    split.add_input(graph.insert_constant(&split, {Size(count)}));
  }

  ir::Values add_any(const Node& node, const std::string& kind, const Place& place) {
    if (io::ControlFlow::knows(kind)) return add_control_flow(node, kind, place);
    if (kind == kStorageOffset) {
      offsets_.push_back(append(kind, {}, place));
      return {offsets_.back()->add_output()};
    }
    if (kind == "aten::ge" && node.arguments.size() == 2 && use(node.arguments[0].value)->node()->is(kStorageOffset) &&
        passes::int_of(use(node.arguments[1].value)) == 0)
      return {graph.append_constant({true})};
    const auto is_given_complex = [&](const Argument& x) { return !x.subgraph && complex.has_complex(use(x.value)); };
    const bool gives_complex = !node.results.empty() && node.results[0].type.kind == RecordedType::Kind::complex_tensor;
    if (gives_complex || (has_complex_ && std::ranges::any_of(node.arguments, is_given_complex)) ||
        kind == "aten::stft")
      return add_complex(node, kind, place, gives_complex);
    const bool only_passes_on =
        kind == "aten::dropout" && node.arguments.size() == 3 && passes::bool_of(use(node.arguments[2].value)) == false;
    if (const auto twin = random_twin_of(kind); twin && !only_passes_on) return add_random(node, kind, *twin, place);
    return add_op(node, kind, place);
  }

  /// An op of our own making, with one result.
  ir::Value* add_step(const std::string& kind, const Values& operands, const Place& place) {
    Node step{kind, place, {}, {{}}};
    for (const Value& operand : operands) step.arguments.push_back({operand});
    return add_op(step, kind, place)[0];
  }

  ir::Values add_control_flow(const Node& node, const std::string& kind, const Place& place) {
    std::vector<io::ControlFlow::Argument> arguments;
    for (const Argument& argument : node.arguments) {
      if (!argument.subgraph) {
        arguments.emplace_back(use(argument.value));
        continue;
      }
      arguments.emplace_back([&](const ir::Values& operands) {
        ir::Values results;
        for (const Value& result : argument.subgraph(wrap(operands))) results.push_back(use(result));
        types.forget_assertions();
        return results;
      });
    }
    return io::ControlFlow(graph, inference, place).add(kind, arguments);
  }

  ir::Values add_random(Node node, const std::string& kind, const std::string& twin, const Place& place) {
    if (random_state_ == nullptr) {
      const Tensor state = Tensor::empty(DType::int64, {2});
      std::ranges::copy(std::array<std::int64_t, 2>{options.seed, 0}, state.data_as<std::int64_t>());
      random_state_ = weights.add(std::string(kRandomState), state, state);
    }
    if (kind == "aten::bernoulli_" && node.arguments.size() == 1) node.arguments.push_back({0.5});
    const Value state = builder.wrap(random_state_);
    node.arguments.insert(node.arguments.begin(), {state});
    ir::Values results = add_op(node, twin, place);
    add_step("aten::add_", {builder.wrap(add_step("aten::select", {state, 0, 1}, place)), 1}, place);
    if (!kind.ends_with('_') || results.size() != 1 || node.arguments.size() < 2) return results;
    return {add_step("aten::copy_", {node.arguments[1].value, builder.wrap(results[0])}, place)};
  }

  /// The real or the imaginary part of an argument. Only the first may be a real tensor that counts as complex.
  Value part_of(const Value& argument, int part, bool is_first, const Place& place) {
    ir::Value* value = use(argument);
    if (complex.is_complex(value)) return builder.wrap(value->node()->input(part));
    if (is_first && value->node()->is(ir::kListConstruct)) {
      ir::Values parts;
      for (ir::Value* element : value->node()->inputs())
        parts.push_back(use(part_of(builder.wrap(element), part, true, place)));
      return builder.wrap(graph.append(ir::kListConstruct, std::move(parts))->add_output());
    }
    return is_first && part == 1 && inference.tensor(value)
               ? builder.wrap(add_step("aten::zeros_like", {argument}, place))
               : argument;
  }

  ir::Values add_complex(const Node& given, const std::string& kind, const Place& place, bool gives_complex) {
    has_complex_ = true;
    Node node = given;
    for (Result& result : node.results) {
      if (result.type.kind != RecordedType::Kind::complex_tensor) continue;
      result.type.kind = RecordedType::Kind::tensor;
      result.type.strides.clear();
    }
    ir::Values results;
    if (const auto twin = complex.twin_of(kind); twin && node.results.size() == 1) {
      node.returns_list = gives_complex;
      if (gives_complex) node.results = {{}, {}};
      results = add_op(node, *twin, place);
      if (io::ComplexValues::is_view(kind) && !node.arguments.empty()) {
        in_complex_views_.insert(results.begin(), results.end());
        in_complex_views_.insert(weights.base_of(use(node.arguments[0].value)));
      }
      if (!gives_complex) return results;
      for (ir::Value*& part : results)
        part = add_step("aten::to", {builder.wrap(part), given.results[0].type.dtype}, place);
    } else if (complex.works_on_parts(kind)) {
      for (int part = 0; part < (gives_complex ? 2 : 1); ++part) {
        for (std::size_t k = 0; k < node.arguments.size(); ++k)
          node.arguments[k].value = part_of(given.arguments[k].value, part, k == 0, place);
        std::ranges::copy(add_op(node, kind, place), std::back_inserter(results));
      }
      if (!gives_complex) return results;
    } else {
      ++missing_.try_emplace(kind + " on complex numbers", Missing{place}).first->second.uses;
      ir::Node* stand_in = append(kind, {}, place);
      for (const Result& result : node.results) stand_in->add_output({}, result.name);
      return stand_in->outputs();
    }
    const std::size_t count = results.size() / 2;
    for (std::size_t k = 0; k < count; ++k) results[k] = complex.join(results[k], results[k + count]);
    results.resize(count);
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
  std::vector<ir::Node*> offsets_;
  ir::Value* random_state_ = nullptr;
  bool has_complex_ = false;
  std::unordered_set<const ir::Value*> in_complex_views_;
};

Importer::Importer(ImportOptions options) : state_(std::make_unique<State>(std::move(options))) {}
Importer::~Importer() = default;

bool Importer::knows(std::string_view target) const {
  const std::string kind = kind_of(target);
  return io::ControlFlow::knows(kind) || is_wrapper(kind) || state_->table.contains(kind) ||
         state_->complex.twin_of(kind) || state_->random_twin_of(kind);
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
