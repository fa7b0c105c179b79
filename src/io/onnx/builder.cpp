#include "io/onnx/builder.h"

#include <cmath>

#include "core/fail.h"
#include "core/interrupt.h"
#include "core/layout.h"
#include "graph/annotation.h"
#include "graph/limits.h"
#include "io/import/control_flow.h"
#include "ops/table.h"
#include "passes/optimize/fold_constants.h"
#include "tenfuse/import.h"

namespace tenfuse::io::onnx {
namespace {

bool is_small(const Sizes& sizes) {
  return std::ranges::all_of(sizes,
                             [](const Size& size) { return size.is_constant() && provably_le(size, kMostKnown); }) &&
         product(sizes).constant() <= kMostKnown;
}

/// Nothing unless all are whole numbers.
std::optional<Sizes> whole_elements(const Tensor& values) {
  Sizes elements;
  for (std::int64_t k = 0; k < values.numel(); ++k) {
    const double number = values.at(k);
    if (values.dtype() == DType::int64) {
      elements.emplace_back(values.data_as<std::int64_t>()[k]);
    } else if (number == std::trunc(number) && std::abs(number) <= 0x1p53 && !(number == 0 && std::signbit(number))) {
      elements.emplace_back(static_cast<std::int64_t>(number));
    } else {
      return std::nullopt;
    }
  }
  return elements;
}

bool is_large_and_one_flag(const Tensor& values) {
  if (values.dtype() != DType::boolean || values.numel() <= kMostKnown) return false;
  const Tensor dense = values.contiguous();
  const std::span flags(dense.data_as<const char>(), dense.numel());
  return std::ranges::adjacent_find(flags, std::not_equal_to()) == flags.end();
}

bool is_small_constant(const ir::Value* value) {
  if (value->node()->is(ir::kListConstruct)) return std::ranges::all_of(value->node()->inputs(), is_small_constant);
  const ir::Constant* constant = value->constant();
  if (constant == nullptr) return false;
  if (const Tensor* values = constant->as<Tensor>()) return values->numel() <= kMostKnown;
  if (const Size* size = constant->as<Size>()) return size->is_constant();
  return std::ranges::all_of(constant->as_ints().value_or(Sizes()), &Size::is_constant);
}

/// Whether the op takes no longer than to read its operands and write its result.
bool is_quick(const ir::Node& node, const OpTable& table) {
  const ops::Traits traits = ops::traits_of(table, node.kind());
  return traits.elementwise || traits.view ||
         passes::is_any(node, {"aten::cat", "aten::index_select", "aten::full", "aten::sum", "aten::cumsum",
                               "aten::prod", "aten::amax", "aten::amin", "aten::repeat", "aten::constant_pad_nd"});
}

}  // namespace

Builder::Builder(Model& model, const OpTable& table)
    : model_(model), graph_(ir_of(model.graph)), inference_(std::make_unique<passes::Inference>(graph_, table)) {
  for (const Size& symbol : ir::symbols_of(graph_)) nonempty_.emplace_back(symbol, Size::symbol(symbol.name(), 1));
}

Builder::~Builder() = default;

void Builder::set_place(const std::string& path, const std::string& label) {
  label_ = label;
  graph_.result()->set_place({fmt::format("{}: {}", path, label)});
}

Place Builder::place() const { return graph_.result()->place(); }

Array Builder::make(Array::Data data) {
  if (data.sizes.size() > ir::kMaxRank) fail("a tensor has at most {} dimensions", ir::kMaxRank);
  if (graph_.value_count() > ir::kMaxNodes) fail("the model makes a graph of more than {} nodes", ir::kMaxNodes);
  count_toward_interrupt();
  data.builder = this;
  Array array;
  array.data_ = std::make_shared<const Array::Data>(std::move(data));
  return array;
}

Array Builder::wrap(ir::Value* value) {
  const TensorType* type = inference_->tensor(value);
  if (type == nullptr) fail("{} gives no tensor", value->node()->kind());
  return make({.dtype = type->dtype, .sizes = type->sizes, .value = value});
}

Arrays Builder::wrap_all(const ir::Values& values) {
  Arrays arrays;
  for (ir::Value* value : values) arrays.push_back(wrap(value));
  return arrays;
}

ir::Value* Builder::value_of(const Array& x) {
  if (x.data().value != nullptr) return x.data().value;
  if (const std::optional<Tensor> values = x.values()) return constant(*values).data().value;
  passes::Emitter emitter(*inference_, graph_.result());
  if (x.rank() == 0) return emitter.op("aten::tensor", {x.elements()->front(), x.dtype()});
  return emitter.reshape(emitter.op("aten::tensor", {*x.elements(), x.dtype()}), x.sizes());
}

ir::Values Builder::values_of(const Arrays& arrays) {
  ir::Values values;
  for (const Array& x : arrays) values.push_back(x ? value_of(x) : graph_.append_constant({}));
  return values;
}

ir::Values Builder::values_of(std::span<const Argument> arguments) {
  passes::Emitter emitter(*inference_, graph_.result());
  const auto value_for = [&]<typename Form>(const Form& form) -> ir::Value* {
    if constexpr (std::same_as<Form, Array>) {
      return value_of(form);
    } else if constexpr (std::same_as<Form, Arrays>) {
      return emitter.apply(ir::kListConstruct, values_of(form));
    } else if constexpr (std::same_as<Form, ir::Constant>) {
      return emitter.constant(form);
    } else {
      return form;
    }
  };
  ir::Values values;
  for (const Argument& argument : arguments) values.push_back(std::visit(value_for, argument.form));
  return values;
}

Array Builder::constant(const Tensor& values, std::string_view key, bool holds_nibbles) {
  // Exporters store an expanded flag whole. As one element, it leaves a mask's rows equal, and attention reads one.
  if (is_large_and_one_flag(values))
    return expand(scalar(DType::boolean, values.at(0) != 0 ? 1 : 0), to_sizes(values.sizes()));
  ir::Value* value = graph_.append_constant({values});
  value->set_name(std::string(key));
  // Without a key, a 0-d constant would promote as a Python number.
  value->node()->set_attribute("key", {std::string(key.empty() ? ir::kLiteralKey : key)});
  Array::Data data{
      .dtype = values.dtype(), .sizes = to_sizes(values.sizes()), .value = value, .holds_nibbles = holds_nibbles};
  if (is_small(data.sizes)) data.elements = whole_elements(values.contiguous());
  return make(std::move(data));
}

Array Builder::known(DType dtype, Sizes sizes, Sizes elements) {
  std::ranges::for_each(elements, ir::require_within_limits);
  return make({.dtype = dtype, .sizes = std::move(sizes), .elements = std::move(elements)});
}

Array Builder::scalar(DType dtype, const Size& value) { return cast(known(DType::int64, {}, {value}), dtype); }

Array Builder::list(const Sizes& values) { return known(DType::int64, {std::ssize(values)}, values); }

Array Builder::full(const Sizes& sizes, const Array& value, DType dtype) {
  const Array element = reshape(cast(value.like(scalar(dtype, 0)), dtype), {});
  const bool is_valid = std::ranges::all_of(sizes, [](const Size& size) { return provably_le(0, size); });
  if (element.elements() && is_valid && is_small(sizes)) return expand(element, sizes);
  return op("aten::full", {sizes, item(element), dtype});
}

Array Builder::iota(const Size& count) {
  if (!is_small({count})) return op("aten::arange", {count});
  return list(to_sizes(axes_between(0, static_cast<int>(std::max<std::int64_t>(count.constant(), 0)))));
}

Array Builder::op(std::string_view kind, std::span<const Argument> arguments) {
  ir::Value* value = passes::Emitter(*inference_, graph_.result()).apply(kind, values_of(arguments));
  Array result = wrap(value);
  const ir::Node& node = *value->node();
  if (!is_small(result.sizes()) || !std::ranges::all_of(node.inputs(), is_small_constant) ||
      !is_quick(node, inference_->table())) {
    return result;
  }
  const std::optional<Tensor> values = passes::run_alone(value, inference_->table());
  return values ? constant(values->contiguous()) : result;
}

Arrays Builder::op_with_results(std::string_view kind, Arguments arguments, int count) {
  const ir::Values values = values_of(std::span(arguments));
  return wrap_all(
      passes::Emitter(*inference_, graph_.result()).op_with_results(kind, {values.begin(), values.end()}, count));
}

Arrays Builder::op_with_list(std::string_view kind, Arguments arguments, int count) {
  ir::Value* list = passes::Emitter(*inference_, graph_.result()).apply(kind, values_of(std::span(arguments)));
  return op_with_results(ir::kListUnpack, {list}, count);
}

Array Builder::draw(std::string_view kind, Arguments arguments) {
  if (random_state_ == nullptr) {
    const Tensor state = Tensor::of(DType::int64, {2}, {0, 0});
    random_state_ = graph_.add_input(ir::Type::of(state.type()), std::string(kRandomState));
    model_.state.emplace(kRandomState, state);
  }
  ++draws_;
  std::vector<Argument> all{random_state_};
  for (const Argument& argument : arguments) all.push_back(argument);
  Array result = op(kind, all);
  passes::Emitter emitter(*inference_, graph_.result());
  emitter.op("aten::add_", {emitter.op("aten::select", {random_state_, 0, 1}), 1});
  return result;
}

Argument Builder::item(const Array& x) {
  if (x.numel() != 1) fail("expected one number, found the sizes {}", to_string(x.sizes()));
  if (x.elements() && !is_float(x.dtype())) return x.elements()->front();
  if (const std::optional<double> number = x.number()) return *number;
  return passes::Emitter(*inference_, graph_.result()).op("aten::item", {value_of(x)});
}

Sizes Builder::sizes_in(const Array& x, std::int64_t least) {
  if (x.elements()) return *x.elements();
  if (!is_integer(x.dtype()) || !is_small(x.sizes()))
    fail("expected at most {} integers, found {}{}", kMostKnown, name_of(x.dtype()), to_string(x.sizes()));
  const auto bind = [&] {
    const Array line = flatten(x);
    Sizes sizes;
    for (std::int64_t k = 0; k < line.size(0).constant(); ++k) {
      ir::Value* number =
          passes::Emitter(*inference_, graph_.result()).op("aten::item", {value_of(select(line, 0, k))});
      const ir::Value* size = inference_->as_size(number, Size::symbol(inference_->new_name(), least));
      sizes.push_back(std::get<Size>(inference_->known(size)->form));
    }
    return list(sizes);
  };
  return *once("sizes", x, bind).elements();
}

Size Builder::size_in(const Array& x, std::int64_t least) {
  if (x.numel() != 1) fail("expected one number, found the sizes {}", to_string(x.sizes()));
  return sizes_in(x, least).front();
}

Array Builder::once(std::string_view op, const Array& operand, const std::function<Array()>& make) {
  const std::pair key(op, value_of(operand));
  for (const auto& block : made_) {
    if (const auto found = block.find(key); found != block.end()) return found->second;
  }
  const Array made = make();
  return made_.back()[key] = made;
}

void Builder::require_le(const Size& a, const Size& b, const std::string& fault) {
  if (provably_le(a, b)) return;
  if (provably_lt(b, a)) throw Error(fault);
  passes::Emitter emitter(*inference_, graph_.result());
  emitter.assertion(emitter.op("aten::le", {a, b}), fmt::format("{}: {}", label_, fault));
}

void Builder::require_equal(const Size& a, const Size& b, const std::string& fault) {
  require_le(a, b, fault);
  require_le(b, a, fault);
}

void Builder::note_extent(const Size& size) {
  if (!size.is_constant()) extents_.insert(size);
}

bool Builder::is_non_negative(const Size& size) const { return provably_le(0, size) || extents_.contains(size); }

bool Builder::usually_le(const Size& a, const Size& b) const {
  return provably_le(a, b) || provably_le(substitute(a, nonempty_), substitute(b, nonempty_));
}

ir::Value* Builder::truth_of(const Array& condition) {
  const Argument number = item(condition);
  passes::Emitter emitter(*inference_, graph_.result());
  if (const std::optional<double> known = condition.number()) return emitter.constant({*known != 0});
  return emitter.apply("aten::Bool", values_of(std::span(&number, 1)));
}

Arrays Builder::in_block(const Body& body, const Arrays& operands) {
  made_.emplace_back();
  Arrays results = body(operands);
  made_.pop_back();
  extents_.clear();
  if (!std::ranges::all_of(results, [](const Array& x) { return static_cast<bool>(x); })) fail("a result is left out");
  return results;
}

Arrays Builder::branch(const Array& condition, const Body& first, const Body& second) {
  if (const std::optional<double> known = condition.number()) return (*known != 0 ? first : second)({});
  const auto subgraph = [this](const Body& body) {
    return [this, &body](const ir::Values&) { return values_of(in_block(body, {})); };
  };
  return wrap_all(
      ControlFlow(graph_, *inference_, place()).add_cond(truth_of(condition), subgraph(first), subgraph(second), {}));
}

Arrays Builder::loop(const Size& count, const Array& condition, const Arrays& carried, const Body& body) {
  const auto subgraph = [&](const ir::Values& inputs) {
    Arrays operands = wrap_all({inputs.begin() + 1, inputs.end()});
    operands.insert(operands.begin(), scalar(DType::int64, *inputs[0]->type().symbol()));
    const Arrays results = in_block(body, operands);
    if (results.size() <= carried.size())
      fail("the body gives {} values, and {} are carried", results.size(), carried.size());
    ir::Values values = values_of(Arrays(results.begin() + 1, results.end()));
    values.insert(values.begin(), truth_of(results[0]));
    return values;
  };
  ir::Value* steps = graph_.append_constant({count});
  ir::Value* starts = truth_of(condition);
  return wrap_all(ControlFlow(graph_, *inference_, place()).add_loop(steps, starts, values_of(carried), subgraph));
}

Arrays Builder::scan(const Arrays& carried, const Arrays& sequences, const Body& body) {
  if (sequences.empty()) fail("there is nothing to go over");
  const Size& count = sequences[0].size(0);
  for (const Array& sequence : sequences) require_equal(sequence.size(0), count, "the sequences differ in length");
  if (count == 0) {
    // One step on rows of zeros tells the stacks' types, and nothing uses its values.
    Arrays blanks;
    for (const Array& sequence : sequences) blanks.push_back(pad_axis(sequence, 0, 0, 1, 0));
    Arrays results = scan(carried, blanks, body);
    for (std::size_t k = 0; k < results.size(); ++k)
      results[k] = k < carried.size() ? carried[k] : narrow(results[k], 0, 0, 0);
    return results;
  }
  const Array always = scalar(DType::boolean, 1);
  return loop(count, always, carried, [&](const Arrays& given) {
    Arrays operands(given.begin() + 1, given.end());
    for (const Array& sequence : sequences) operands.push_back(select(sequence, 0, size_in(given[0])));
    Arrays results = body(operands);
    results.insert(results.begin(), always);
    return results;
  });
}

}  // namespace tenfuse::io::onnx
