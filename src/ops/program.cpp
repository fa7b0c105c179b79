// A graph's meaning, node by node.

#include <algorithm>
#include <unordered_set>

#include "graph/annotation.h"
#include "graph/ir.h"
#include "ops/build.h"
#include "ops/evaluate.h"

namespace tenfuse::ops {
namespace {

using TypeKind = ir::Type::Kind;

class Builder {
 public:
  Builder(const ir::Graph& graph, const OpTable& table) : graph_(graph), table_(table), values_(graph.value_count()) {}

  TensorProgram build() {
    for (const ir::Value* input : graph_.inputs()) add_input(*input);
    known_.insert(program_.symbols.begin(), program_.symbols.end());
    add_nodes(graph_);
    for (const ir::Value* output : graph_.outputs()) add_output(values_[output->id()]);
    return std::move(program_);
  }

 private:
  using SizeSet = std::unordered_set<Size, SizeHash>;

  /// The program that takes the nodes, and what holds within it alone.
  struct Scope {
    TensorProgram* program = nullptr;
    SizeSet guarded;
    Sizes bound;
  };

  TensorProgram& current() { return *scopes_.back().program; }

  void add_nodes(const ir::Block& block) {
    for (const ir::Node* node : block) {
      try {
        node->is(ir::kIf) ? add_if(*node) : node->is(ir::kLoop) ? add_loop(*node) : add_node(*node);
      } catch (const Error& error) {
        if (error.place().known()) throw;
        throw error.at(node->place());
      }
    }
  }

  void add_symbols(const Size& size) {
    for_each_leaf(size, [&](const Size& symbol) {
      if (std::ranges::count(program_.symbols, symbol) == 0) program_.symbols.push_back(symbol);
    });
  }

  void add_input(const ir::Value& value) {
    const ir::Type& type = value.type();
    ProgramInput& input = program_.inputs.emplace_back(ProgramInput{.name = value.name()});
    Value& meaning = values_[value.id()];
    if (const TensorType* tensor = type.tensor()) {
      const TensorValue given = placeholder(*tensor, value.name());
      input.type = given.type();
      input.buffer = given.buffer;
      meaning = given;
      for (const Size& size : joined(given.sizes(), given.strides())) add_symbols(size);
    } else if (type.is(TypeKind::integer)) {
      input.type = TensorType::contiguous(DType::int64, {});
      input.symbol = type.symbol() ? *type.symbol() : Size::symbol(value.name(), -Size::kUnbounded);
      meaning = *input.symbol;
      add_symbols(*input.symbol);
    } else if (type.is(TypeKind::floating) || type.is(TypeKind::boolean)) {
      input.type = TensorType::contiguous(type.is(TypeKind::floating) ? DType::float64 : DType::boolean, {});
      input.buffer = Buffer(value.name(), input.type.dtype, {});
      meaning = input.buffer.at({});
    } else {
      fail_at(graph_.param()->place(), "input '{}' is {}; expected a tensor of known type, a float, an int or a bool",
              value.name(), type.str());
    }
  }

  void add_node(const ir::Node& node) {
    if (node.is(ir::kConstant)) {
      values_[node.output()->id()] = value_of(*node.output()->constant(), ir::is_traced_number(node.output()));
      return;
    }
    Values arguments;
    for (const ir::Value* input : node.inputs()) arguments.push_back(values_[input->id()]);
    Values results = results_of(node, arguments);
    expect(results.size() == node.outputs().size(), "{}: it has {} results, not {}", node.kind(), results.size(),
           node.outputs().size());
    if (node.is("tenfuse::require_strides") && node.input(0)->node() == graph_.param())
      program_.inputs[node.input(0)->index()].needs_own_strides = true;
    if (node.is("aten::copy_")) add_write_back(*node.input(0), results[0]);
    set_results(node, std::move(results));
  }

  void set_results(const ir::Node& node, Values results) {
    for (std::size_t k = 0; k < results.size(); ++k) {
      keep_strides(results[k], *node.output(k));
      if (!node.is(ir::kListConstruct)) add_stages(results[k], node);
      values_[node.output(k)->id()] = std::move(results[k]);
    }
  }

  Values results_of(const ir::Node& node, const Values& arguments) {
    if (node.is(ir::kListUnpack) || node.is(ir::kTupleUnpack)) {
      const Values* items = arguments.at(0).as<Values>();
      expect(items != nullptr, "{}: expected a list or a tuple, found {}", node.kind(), describe(arguments[0]));
      return *items;
    }
    const TensorType* type = node.outputs().empty() ? nullptr : node.output()->tensor();
    Evaluation evaluation = evaluate(table_, node.kind(), arguments, type ? std::optional(type->dtype) : std::nullopt,
                                     {ir::data_sizes_of(node)});
    add_ready_guards(evaluation.guards, node);
    for (Control& control : evaluation.controls) {
      if (auto* loop = std::get_if<Recurrence>(&control.form)) add_stages_of(*loop, node);
      add_control(std::move(control), node);
      add_ready_guards(evaluation.guards, node);
    }
    for (Guard& guard : evaluation.guards) add_guard(std::move(guard), node);
    if (evaluation.check.defined()) add_stages(current().checks.emplace_back(evaluation.check), node);
    return std::move(evaluation.results);
  }

  /// Takes out those whose symbols have their values by now.
  void add_ready_guards(std::vector<Guard>& guards, const ir::Node& node) {
    std::erase_if(guards, [&](const Guard& guard) {
      bool is_ready = true;
      for_each_leaf(guard.non_negative, [&](const Size& leaf) { is_ready &= known_.contains(leaf); });
      if (is_ready) add_guard(guard, node);
      return is_ready;
    });
  }

  void add_guard(Guard guard, const ir::Node& node) {
    if (!scopes_.back().guarded.insert(guard.non_negative).second) return;
    bool is_on_inputs = scopes_.size() == 1;
    for_each_leaf(guard.non_negative,
                  [&](const Size& leaf) { is_on_inputs &= std::ranges::count(program_.symbols, leaf) != 0; });
    if (is_on_inputs) return program_.guards.push_back(std::move(guard));
    current().controls.push_back({std::move(guard), {node.kind(), node.place()}});
  }

  /// A symbol with two values would let sizes that must agree differ.
  void declare(const Size& symbol) {
    expect(known_.insert(symbol).second, "the size {} has a value already", symbol);
    scopes_.back().bound.push_back(symbol);
  }

  void add_control(Control control, const ir::Node& node) {
    control.origin = {node.kind(), node.place()};
    control.checks = std::exchange(current().checks, {});
    const auto* binding = std::get_if<Binding>(&control.form);
    if (binding != nullptr) add_stages(binding->values, node);
    if (const auto* nest = std::get_if<ScheduledNest>(&control.form)) {
      for (const Buffer& operand : nest->operands) add_stages(operand, node);
    }
    const Sizes stated = binding != nullptr && !binding->is_bounded ? binding->symbols : Sizes();
    current().controls.push_back(std::move(control));
    for (const Size& symbol : stated) {
      declare(symbol);
      const std::string fault =
          message("{}: a size from the data is outside the range that the model states", node.kind());
      if (symbol.begin() != -Size::kUnbounded) add_guard({symbol - symbol.begin(), fault}, node);
      if (symbol.end() != Size::kUnbounded) add_guard({symbol.end() - 1 - symbol, fault}, node);
    }
  }

  /// For a loop within an op. What does not change from step to step is computed before it.
  void add_stages_of(Recurrence& loop, const ir::Node& node) {
    TensorProgram& body = *loop.body;
    for (const Buffer& first : loop.initial) add_stages(first, node);
    std::unordered_set<Buffer, BufferHash> changing;
    for (const ProgramInput& input : body.inputs) changing.insert(input.buffer);
    SizeSet inner{loop.counter};
    std::vector<Buffer> roots;
    for (Control& control : body.controls) {
      control.origin = {node.kind(), node.place()};
      const Binding& binding = std::get<Binding>(control.form);
      inner.insert(binding.symbols.begin(), binding.symbols.end());
      roots.push_back(binding.values);
    }
    for (const WriteBack& write : body.write_backs) roots.push_back(write.value);
    for (const Buffer& buffer : new_stages(roots)) {
      bool changes =
          std::ranges::any_of(reads_of(*buffer->definition), [&](const Buffer& x) { return changing.contains(x); });
      for_each_symbol(buffer, [&](const Size& symbol) { changes |= inner.contains(symbol); });
      if (changes) changing.insert(buffer);
      (changes ? body : current()).stages.push_back({buffer, {node.kind(), node.place()}});
    }
  }

  template <typename Finish>
  void add_block(const ir::Block& block, TensorProgram& program, const Sizes& symbols, const Finish& finish) {
    scopes_.push_back({&program});
    std::ranges::for_each(symbols, [&](const Size& symbol) { declare(symbol); });
    add_nodes(block);
    finish();
    for (const Size& symbol : scopes_.back().bound) known_.erase(symbol);
    scopes_.pop_back();
  }

  /// What passes into or out of a block is contiguous, and a number is 0-d.
  Buffer passed(const ir::Value& value, const ir::Node& node) {
    const Value& meaning = values_[value.id()];
    const auto* tensor = meaning.as<TensorValue>();
    Buffer buffer = tensor != nullptr ? restrided(tensor->buffer, contiguous_strides(tensor->sizes()))
                                      : scalar_buffer(number_expr(meaning));
    add_stages(buffer, node);
    return buffer;
  }

  /// The buffer through which a value of this type passes, and what reads it.
  static std::pair<Buffer, Value> receiver(const ir::Value& value) {
    const ir::Type& type = value.type();
    if (const TensorType* tensor = type.tensor()) {
      const Buffer buffer(value.name(), tensor->dtype, tensor->sizes);
      return {buffer, TensorValue{buffer, tensor->quantization}};
    }
    const Buffer buffer(value.name(),
                        type.is(TypeKind::floating)  ? DType::float64
                        : type.is(TypeKind::boolean) ? DType::boolean
                                                     : DType::int64,
                        {});
    return {buffer, buffer.at({})};
  }

  static void expect_fits(const Buffer& given, const Buffer& wanted, const Sizes& sizes, const ir::Node& node) {
    expect(given.dtype() == wanted.dtype() && std::ranges::equal(given.sizes(), sizes, provably_equal),
           "{}: a block gives {}{} for {}{}", node.kind(), given.dtype(), given.sizes(), wanted.dtype(),
           wanted.sizes());
  }

  void add_if(const ir::Node& node) {
    Branches branches{passed(*node.input(0), node), std::vector<TensorProgram>(2)};
    expect(branches.condition.dtype() == DType::boolean && branches.condition.rank() == 0,
           "prim::If: the condition must be a bool");
    Values results;
    for (const ir::Value* output : node.outputs()) {
      auto [buffer, value] = receiver(*output);
      branches.results.push_back(std::move(buffer));
      results.push_back(std::move(value));
    }
    const Sizes differing = ir::data_sizes_of(node);
    for (std::size_t k = 0; k < branches.blocks.size(); ++k) {
      const ir::Block& block = *node.blocks()[k];
      add_block(block, branches.blocks[k], {}, [&] { finish_branch(block, branches.results, differing); });
    }
    add_control({std::move(branches)}, node);
    std::ranges::for_each(differing, [&](const Size& symbol) { declare(symbol); });
    set_results(node, std::move(results));
  }

  void finish_branch(const ir::Block& block, const std::vector<Buffer>& results, const Sizes& differing) {
    const ir::Node& node = *block.parent();
    Sizes values(differing.size());
    std::vector<bool> is_set(differing.size());
    for (std::size_t k = 0; k < results.size(); ++k) {
      const Buffer output = passed(*block.outputs()[k], node);
      Sizes wanted = results[k].sizes();
      for (int axis = 0; axis < std::min(output.rank(), results[k].rank()); ++axis) {
        const auto place = std::ranges::find(differing, wanted[axis]) - differing.begin();
        if (place == std::ssize(differing)) continue;
        if (!is_set[place]) values[place] = output.sizes()[axis];
        is_set[place] = true;
        wanted[axis] = values[place];
      }
      expect_fits(output, results[k], wanted, node);
      current().outputs.push_back({output});
    }
    expect(std::ranges::count(is_set, false) == 0, "prim::If: no result has some of the sizes {}", differing);
    for (std::size_t k = 0; k < differing.size(); ++k)
      add_control({Binding{{differing[k]}, filled({1}, values[k])}}, node);
  }

  void add_loop(const ir::Node& node) {
    const ir::Block& block = *node.blocks()[0];
    const Size* counter = block.inputs()[0]->type().symbol();
    const Size* count = values_[node.input(0)->id()].as<Size>();
    expect(counter && counter->is_symbol() && counter->begin() == 0 && count,
           "prim::Loop: the counter and the count must be sizes");
    if (counter->end() != Size::kUnbounded && !provably_le(*count, counter->end()))
      add_guard({counter->end() - *count, "prim::Loop: the count is past its counter's range"}, node);
    const auto is_true = [](const ir::Value* x) { return x->constant() && *x->constant() == ir::Constant{true}; };
    Recurrence loop{*counter,
                    *count,
                    {},
                    std::make_shared<TensorProgram>(),
                    !is_true(node.input(1)) || !is_true(block.outputs()[0])};
    TensorProgram& body = *loop.body;
    const std::size_t first = loop.has_condition ? 0 : 1;
    Values results;
    for (std::size_t k = first; k < block.inputs().size(); ++k) {
      const auto [buffer, value] =
          k == 0 ? std::pair(Buffer("condition", DType::boolean, {}), Value()) : receiver(*block.inputs()[k]);
      expect_fits(loop.initial.emplace_back(passed(*node.input(k + 1), node)), buffer, buffer.sizes(), node);
      body.inputs.push_back({buffer.name(), TensorValue{buffer}.type(), buffer});
      if (k > 0) results.push_back(values_[block.inputs()[k]->id()] = value);
    }
    values_[block.inputs()[0]->id()] = *counter;
    add_block(block, body, {*counter}, [&] {
      for (int k = 0; k < std::ssize(body.inputs); ++k) {
        const Buffer next = passed(*block.outputs()[first + k], node);
        const Buffer& value = body.inputs[k].buffer;
        expect_fits(next, value, value.sizes(), node);
        if (next != value) body.write_backs.push_back({k, next});
      }
    });
    add_control({std::move(loop)}, node);
    set_results(node, std::move(results));
  }

  /// The type holds the strides that eager gave before any pass rewrote the graph.
  static void keep_strides(Value& result, const ir::Value& output) {
    auto* tensor = std::get_if<TensorValue>(&result.form);
    const TensorType* type = output.tensor();
    if (!tensor || !type || type->sizes != tensor->sizes()) return;
    for (int axis = 0; axis < tensor->rank(); ++axis) {
      if (is_one(type->sizes[axis]) || type->strides[axis] == tensor->strides()[axis]) continue;
      tensor->buffer = restrided(tensor->buffer, type->strides);
    }
  }

  void add_write_back(const ir::Value& target, const Value& value) {
    expect(target.node() == graph_.param() && scopes_.size() == 1, "aten::copy_: only an input can be written here");
    std::erase_if(program_.write_backs, [&](const WriteBack& write) { return write.input == target.index(); });
    program_.write_backs.push_back({target.index(), value.as<TensorValue>()->buffer});
  }

  void add_stages(const Value& value, const ir::Node& node) {
    if (const auto* items = value.as<Values>()) {
      for (const Value& item : *items) add_stages(item, node);
    }
    const auto* tensor = value.as<TensorValue>();
    if (!tensor) return;
    for (const Buffer& buffer : new_stages({tensor->buffer}))
      current().stages.push_back({buffer, {node.kind(), node.place()}});
  }

  std::vector<Buffer> new_stages(const std::vector<Buffer>& roots) {
    const auto known = [&](const Buffer& buffer) { return !buffer->definition || staged_.contains(buffer.node()); };
    std::vector<Buffer> buffers = topological_order(roots, known);
    for (const Buffer& buffer : buffers) staged_.insert(buffer.node());
    return buffers;
  }

  void add_output(const Value& value) {
    if (const auto* items = value.as<Values>()) {
      for (const Value& item : *items) add_output(item);
    } else if (const auto* tensor = value.as<TensorValue>()) {
      add_stages(value, *graph_.result());
      program_.outputs.push_back({tensor->buffer, tensor->quantization});
    } else if (value.as<std::string>()) {
      fail_at(graph_.result()->place(), "a compiled graph cannot return a string");
    } else if (!value.is_none()) {
      add_output(scalar_buffer(number_expr(value)));
    }
  }

  const ir::Graph& graph_;
  const OpTable& table_;
  /// It outlives `values_`, and then frees the buffers in a safe order.
  TensorProgram program_;
  Values values_;
  std::unordered_set<const BufferNode*> staged_;
  std::vector<Scope> scopes_{{&program_}};
  /// The symbols that have values here.
  SizeSet known_;
};

}  // namespace

Value value_of(const ir::Constant& constant, bool is_number) {
  if (const auto* flag = constant.as<bool>()) return *flag;
  if (const auto* size = constant.as<Size>()) return *size;
  if (const auto* number = constant.as<double>()) return *number;
  if (const auto* text = constant.as<std::string>()) return *text;
  if (const auto* tensor = constant.as<Tensor>()) return constant_tensor(*tensor, is_number);
  if (const auto* missing = constant.as<ir::MissingTensor>()) refuse("the weight '{}' has no values", missing->key);
  const auto* list = constant.as<ir::Constant::List>();
  if (!list) return {};
  Values items;
  for (const ir::Constant& item : *list) items.push_back(value_of(item));
  return items;
}

TensorProgram program_of(const ir::Graph& graph, const OpTable& table) { return Builder(graph, table).build(); }

}  // namespace tenfuse::ops
