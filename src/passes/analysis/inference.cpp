#include "passes/analysis/inference.h"

#include <set>

#include "core/fail.h"
#include "graph/annotation.h"
#include "graph/limits.h"
#include "graph/spelling.h"

namespace tenfuse::passes {
namespace {

constexpr std::size_t kReportedProblems = 20;

/// An input's type, with contiguous strides where it states none.
ir::Type with_default_strides(const ir::Type& type) {
  if (!type.is_tensor() || type.tensor()) return type;
  ir::PartialTensor partial = type.partial();
  const std::optional<Sizes> sizes = ir::all_known(partial.sizes);
  if (!partial.dtype || !sizes) return type;
  const Sizes strides = TensorType::contiguous(*partial.dtype, *sizes).strides;
  partial.strides.emplace(strides.begin(), strides.end());
  return ir::Type::of(std::move(partial));
}

bool lacks_values(const ir::Constant& constant) {
  const auto* list = constant.as<ir::Constant::List>();
  return list ? std::ranges::any_of(*list, lacks_values) : constant.as<ir::MissingTensor>() != nullptr;
}

/// `stated` tells a list from a tuple, and a device from a string.
ir::Type type_of(const ops::Value& value, const ir::Type& stated) {
  if (const auto* tensor = value.as<ops::TensorValue>()) {
    const TensorType inferred = tensor->type();
    const TensorType* full = stated.tensor();
    // Stated strides are PyTorch's own, or the user's wish.
    if (full && full->dtype == inferred.dtype && same_sizes(full->sizes, inferred.sizes)) return stated;
    return ir::Type::of(inferred);
  }
  if (const auto* items = value.as<ops::Values>()) {
    if (stated.is(Kind::list)) return stated;
    if (!stated.is(Kind::tuple)) {
      const bool has_tensors =
          std::ranges::any_of(*items, [](const ops::Value& item) { return item.as<ops::TensorValue>(); });
      const bool has_none = std::ranges::any_of(*items, &ops::Value::is_none);
      const ir::Type element = has_tensors || items->empty() ? ir::Type(Kind::tensor) : type_of(items->front(), {});
      return ir::Type::list(has_tensors && has_none ? ir::Type::optional(element) : element);
    }
    std::vector<ir::Type> elements = stated.elements();
    elements.resize(items->size());
    for (std::size_t i = 0; i < items->size(); ++i) elements[i] = type_of((*items)[i], elements[i]);
    return ir::Type::tuple(std::move(elements));
  }
  if (const Expr* number = value.as<Expr>()) {
    return ir::Type(is_float(number->dtype())     ? Kind::floating
                    : is_integer(number->dtype()) ? Kind::integer
                                                  : Kind::boolean);
  }
  if (value.as<std::string>()) return stated.is(Kind::device) ? stated : ir::Type(Kind::string);
  return ir::Type(value.is_none()    ? Kind::none
                  : value.as<bool>() ? Kind::boolean
                  : value.as<Size>() ? Kind::integer
                                     : Kind::floating);
}

void check_limits(const ops::Value& result) {
  if (const Size* size = result.as<Size>()) ir::require_within_limits(*size);
  const auto* tensor = result.as<ops::TensorValue>();
  if (!tensor) return;
  if (tensor->rank() > ir::kMaxRank) fail("a tensor has at most {} dimensions", ir::kMaxRank);
  for (const Size& size : tensor->sizes()) ir::require_within_limits(size);
}

void check_annotation(const Node& node, const Value* output, const ops::Value& result) {
  const auto* tensor = result.as<ops::TensorValue>();

  if (tensor ? ir::admits(output->type(), tensor->type()) : !output->type().is_tensor() || result.is_none()) return;
  fail_at(node.place(), "{}: %{} is annotated as {}, but the op gives {}", node.kind(), output->name(),
          output->type().str(), ops::describe(result));
}

std::string symbol_name_for(const Value* input, std::set<std::string>& taken) {
  std::string name = ir::is_identifier(input->name()) ? input->name() : "n";
  while (!taken.insert(name).second) name += '_';
  return name;
}

}  // namespace

Inference::Inference(const ir::Graph& graph, const OpTable& table) : graph_(graph), table_(table) {
  ir::for_each_node(graph, [&](const Node* node) { has_changing_containers_ |= changes_container(*node); });
  for (const Value* input : graph.inputs()) facts(input).type = with_default_strides(input->type());
}

Inference::Facts& Inference::facts(const Value* value) {
  if (std::cmp_greater_equal(value->id(), facts_.size())) facts_.resize(value->id() + 1);
  return facts_[value->id()];
}

bool Inference::is_stable(const Value* container) {
  if (!has_changing_containers_) return true;
  std::optional<bool>& verdict = facts(container).is_frozen;
  if (!verdict) verdict = is_frozen(container, table_);
  return *verdict;
}

const ir::Type& Inference::type(const Value* value) {
  const Facts& entry = facts(value);
  return entry.type ? *entry.type : value->type();
}

const ops::Value* Inference::known(const Value* value) {
  Facts& entry = facts(value);
  if (!entry.known) entry.known = read_off(value);
  if (!entry.known || (entry.known->as<ops::Values>() && !is_stable(value))) return nullptr;
  return &*entry.known;
}

/// What the value's producer or type tells, with no op applied.
std::optional<ops::Value> Inference::read_off(const Value* value) {
  if (const ir::Constant* constant = value->constant(); constant && !lacks_values(*constant)) {
    return ops::value_of(*constant, ir::is_traced_number(value));
  }
  const ir::Type& stated = type(value);
  if (stated.tensor()) return ops::placeholder(*stated.tensor());
  if (stated.symbol()) return *stated.symbol();
  if (stated.is(Kind::none)) return ops::Value();
  if (value->node()->is(ir::kListConstruct)) {
    const auto is_flat = [](const Value* element) { return !constructs(*element->node()); };
    if (!std::ranges::all_of(value->node()->inputs(), is_flat)) return std::nullopt;
    if (auto list = construct(*value->node())) return std::move(list->results[0]);
  }
  if (!value->node()->is(ir::kParam) && value->node()->blocks().empty()) return std::nullopt;
  if (stated.is(Kind::floating)) return ops::unknown_number(DType::float64);
  if (stated.is(Kind::boolean)) return ops::unknown_number(DType::boolean);
  if (stated.is(Kind::integer)) return ops::unknown_number(DType::int64);
  return std::nullopt;
}

std::optional<ops::Evaluation> Inference::construct(const Node& node) {
  Facts& entry = facts(node.output());
  entry.leaves = 1;
  ops::Values items;
  for (const Value* input : node.inputs()) {
    const ops::Value* item = known(input);
    if (!item) return std::nullopt;
    entry.leaves += facts(input).leaves;
    entry.depth = std::max(entry.depth, facts(input).depth + 1);
    if (entry.depth > ir::kMaxNesting) fail_at(node.place(), "lists and tuples nest at most {} deep", ir::kMaxNesting);
    count_list_values(node, entry.leaves, facts(input).leaves);
    items.push_back(*item);
  }
  ops::Evaluation evaluation;
  evaluation.results.emplace_back(std::move(items));
  return evaluation;
}

void Inference::count_list_values(const Node& node, std::int64_t length, std::int64_t added) {
  list_values_ += added;
  if (length > ir::kMaxListValues || list_values_ > ir::kMaxListValuesInAll) {
    fail_at(node.place(), "a list or a tuple holds at most {} values, and all together {}", ir::kMaxListValues,
            ir::kMaxListValuesInAll);
  }
}

std::optional<ops::Evaluation> Inference::unpack(const Node& node) {
  const ops::Value* container = known(node.input(0));
  if (!container) return std::nullopt;
  const auto* items = container->as<ops::Values>();
  if (!items) fail_at(node.place(), "{}: expected a list or a tuple, found {}", node.kind(), ops::describe(*container));
  return ops::Evaluation{.results = *items};
}

std::optional<ops::Evaluation> Inference::evaluate(const Node& node) {
  if (node.is(ir::kListConstruct) || node.is(ir::kTupleConstruct)) return construct(node);
  if (node.is(ir::kListUnpack) || node.is(ir::kTupleUnpack)) return unpack(node);
  ops::Values arguments;
  arguments.reserve(node.inputs().size());
  for (const Value* input : node.inputs()) {
    const ops::Value* argument = known(input);
    if (!argument) return std::nullopt;
    arguments.push_back(*argument);
  }
  std::string_view kind = node.kind();
  if (node.is("prim::TupleIndex")) kind = "aten::__getitem__";
  if (node.is("prim::ConstantChunk") && node.attribute("chunks") && node.attribute("dim")) {
    for (const char* name : {"chunks", "dim"}) arguments.push_back(ops::value_of(*node.attribute(name)));
    kind = "aten::chunk";
  }
  if (!table_.contains(std::string(kind)) || changes_container(node)) return std::nullopt;

  const ir::Type stated = node.outputs().empty() ? ir::Type() : node.output()->type();
  const std::optional<DType> dtype = stated.tensor() ? stated.tensor()->dtype : stated.partial().dtype;
  try {
    ops::DataSizes data_sizes{ir::data_sizes_of(node)};
    if (may_name_) data_sizes.new_name = [this] { return new_name(); };
    ops::Evaluation evaluation = ops::evaluate(table_, kind, arguments, dtype, data_sizes);
    if (node.is("prim::ConstantChunk")) evaluation.results = ops::Values(*evaluation.results[0].as<ops::Values>());
    for (const ops::Value& result : evaluation.results) check_limits(result);
    return evaluation;
  } catch (const Error& error) {
    throw error.at(node.place());
  }
}

std::optional<ops::Evaluation> Inference::infer(const Node& node) {
  if (node.is(ir::kConstant)) {
    const Tensor* values = node.output()->constant()->as<Tensor>();
    if (!values) return std::nullopt;
    if (!ir::admits(node.output()->type(), values->type()))
      check_annotation(node, node.output(), ops::constant_tensor(*values));
    facts(node.output()).type = ir::Type::of(values->type());
    return std::nullopt;
  }
  std::optional<ops::Evaluation> evaluation = evaluate(node);
  if (!evaluation) return std::nullopt;
  ops::Values& results = evaluation->results;
  if (results.empty() && node.outputs().size() == 1 && !node.is(ir::kListUnpack)) results.emplace_back();
  if (results.size() != node.outputs().size()) {
    fail_at(node.place(), "{}: expected {} results, found {}", node.kind(), results.size(), node.outputs().size());
  }
  for (std::size_t i = 0; i < results.size(); ++i) remember(node, node.output(i), results[i]);
  return evaluation;
}

std::optional<ops::Evaluation> Inference::infer_and_name(Node& node) {
  std::optional<ops::Evaluation> evaluation;
  may_name_ = true;
  try {
    evaluation = infer(node);
  } catch (const Error&) {
    may_name_ = false;
    if (!make_sizes_of_ints(node)) throw;
    return infer_and_name(node);
  }
  may_name_ = false;
  if (evaluation && !evaluation->data_sizes.empty())
    node.set_attribute(ir::kDataSizes, ir::Constant::of_ints(evaluation->data_sizes));
  return evaluation;
}

bool Inference::make_sizes_of_ints(Node& node) {
  bool changed = false;
  for (std::size_t k = 0; k < node.inputs().size() && !node.is(kAsSize); ++k) {
    Value* input = node.input(k);
    if (input->node()->is(ir::kListConstruct) && !node.is(ir::kListConstruct) && make_sizes_of_ints(*input->node())) {
      infer(*input->node());
      changed = true;
    }
    const Expr* number = known(input) ? known(input)->as<Expr>() : nullptr;
    if (number == nullptr || !is_integer(number->dtype())) continue;
    node.set_input(k, as_size(input));
    changed = true;
  }
  return changed;
}

Value* Inference::as_size(Value* integer, std::optional<Size> symbol) {
  if (!known(integer) || !known(integer)->as<Expr>()) return integer;
  // It comes right after the int, so that it serves all of that one's users.
  Node* producer = integer->node();
  Node* binder = producer->next();
  if (!binder->is(kAsSize) || binder->inputs() != Values{integer} || binder->outputs().size() != 1) {
    binder = producer->owner().insert(binder, kAsSize, {integer});
    binder->set_place_from(*producer);
    binder->add_output(ir::Type(Kind::integer));
    if (symbol) binder->set_attribute(ir::kDataSizes, ir::Constant::of_ints({*symbol}));
  }
  infer_and_name(*binder);
  return binder->output();
}

std::string Inference::new_name() {
  if (!taken_names_) {
    taken_names_.emplace();
    for (const Size& symbol : ir::symbols_of(graph_)) taken_names_->insert(symbol.name());
  }
  std::string name;
  do name = fmt::format("u{}", next_name_++);
  while (taken_names_->contains(name));
  return name;
}

void Inference::remember(const Node& node, const Value* output, const ops::Value& result) {
  // PyTorch's own versions of an op disagree on some results that nobody reads.
  if (output->is_used() || output->index() == 0) check_annotation(node, output, result);
  Facts& entry = facts(output);
  const bool needs_hint = output->type().is(Kind::unknown) && node.is(ir::kTupleConstruct);
  entry.type = type_of(result, needs_hint ? ir::Type::tuple({}) : output->type());
  const auto* tensor = result.as<ops::TensorValue>();
  if (tensor && tensor->strides() != entry.type->tensor()->strides) {
    entry.known = ops::placeholder(*entry.type->tensor());
  } else {
    entry.known = constructs(node) ? result : ops::abstract(result);
  }
}

void Inference::observe(const Node& node) {
  const bool is_literal = node.is(ir::kConstant) && !node.output()->type().is_tensor();
  if (is_literal || constructs(node) || std::ranges::all_of(node.outputs(), &Value::tensor)) return;
  try {
    infer(node);
  } catch (const Error&) {
    for (const Value* output : node.outputs()) assume(output, nullptr);
  }
}

void Inference::assume(const Value* value, const ops::Value* known) {
  Facts& entry = facts(value);
  entry.known = known ? std::optional(*known) : std::nullopt;
  entry.type = known ? std::optional(type_of(*known, value->type())) : std::nullopt;
}

bool Inference::annotate(Value* value) {
  const ir::Type& better = type(value);
  if (better == value->type()) return false;
  value->set_type(better);
  return true;
}

std::optional<ir::Constant> to_constant(const ops::Value& value) {
  return std::visit(
      []<typename Form>(const Form& form) -> std::optional<ir::Constant> {
        if constexpr (std::same_as<Form, Expr> || std::same_as<Form, ops::TensorValue>) {
          return std::nullopt;
        } else if constexpr (std::same_as<Form, ops::Values>) {
          ir::Constant::List list;
          for (const ops::Value& item : form) {
            std::optional<ir::Constant> element = to_constant(item);
            if (!element) return std::nullopt;
            list.push_back(*std::move(element));
          }
          return ir::Constant{std::move(list)};
        } else {
          return ir::Constant{form};
        }
      },
      value.form);
}

bool complete_input_types(ir::Graph& graph) {
  bool changed = false;
  std::optional<std::set<std::string>> taken;
  for (Value* input : graph.inputs()) {
    ir::Type type = with_default_strides(input->type());
    if (type.is(Kind::integer) && !type.symbol() && input->is_used()) {
      if (!taken) {
        taken.emplace();
        for (const Size& symbol : ir::symbols_of(graph)) taken->insert(symbol.name());
      }
      type = ir::Type::symbolic_int(Size::symbol(symbol_name_for(input, *taken), -Size::kUnbounded));
    }
    changed |= type != input->type();
    input->set_type(std::move(type));
  }
  return changed;
}

void report(const std::vector<Error>& problems) {
  if (problems.empty()) return;
  std::string message = problems[0].message();
  for (std::size_t i = 1; i < std::min(problems.size(), kReportedProblems); ++i)
    message += fmt::format("\n{}", problems[i].what());
  if (problems.size() > kReportedProblems) message += fmt::format("\nand {} more", problems.size() - kReportedProblems);
  throw Error(problems[0].place(), message, problems[0].kind());
}

}  // namespace tenfuse::passes
