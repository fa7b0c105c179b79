#include "passes/prepare/functionalize.h"

#include <unordered_map>

#include "core/fail.h"
#include "core/layout.h"
#include "graph/annotation.h"
#include "graph/limits.h"
#include "passes/prepare/observed_strides.h"
#include "passes/prepare/passed_on.h"
#include "passes/prepare/uncertain_copies.h"
#include "passes/rewrite/emitter.h"

namespace tenfuse::passes {
namespace {

bool only_reshapes(const Node& view) {
  return is_any(
      view, {"aten::view", "aten::reshape", "aten::_unsafe_view", "aten::view_as", "aten::reshape_as", "aten::flatten",
             "aten::unflatten", "aten::ravel", "aten::squeeze", "aten::unsqueeze", "aten::alias", "aten::detach",
             "aten::contiguous", "aten::to", "aten::type_as", "aten::lift_fresh", "aten::dropout"});
}

bool is_inverted_by_itself(const Node& view) {
  return is_any(view, {"aten::t", "aten::transpose", "aten::swapaxes", "aten::swapdims", "aten::numpy_T", "aten::mT"});
}

bool has_inverse(const Node& view) {
  return only_reshapes(view) || is_inverted_by_itself(view) ||
         is_any(view, {"aten::permute", "aten::slice", "aten::select"});
}

bool is_expanded(const TensorType& type) {
  for (std::size_t axis = 0; axis < type.sizes.size(); ++axis) {
    if (type.strides[axis] == 0 && !provably_le(type.sizes[axis], 1)) return true;
  }
  return false;
}

/// Whether each axis steps past all that the axes within it reach.
bool has_nested_axes(const TensorType& type) {
  Size reach = 1;
  std::vector<int> inner_first = memory_order(type.sizes, type.strides);
  std::ranges::reverse(inner_first);
  for (const int axis : inner_first) {
    if (provably_le(type.sizes[axis], 1)) continue;
    if (!provably_le(reach, type.strides[axis])) return false;
    reach = reach + type.strides[axis] * (type.sizes[axis] - 1);
  }
  return true;
}

/// A write to a weight would have to last until the next call. One to a literal tensor need not.
const std::string* weight_key_of(const Value* value) {
  const ir::Constant* key = value->constant() ? value->node()->attribute("key") : nullptr;
  const std::string* text = key ? key->as<std::string>() : nullptr;
  return text && !text->starts_with(ir::kLiteralKey) ? text : nullptr;
}

bool writes(const Node& node, const OpTable& table) {
  bool found = is_in_place(node, table);
  for (const auto& block : node.blocks())
    ir::for_each_node(*block, [&](const Node* inner) { found |= is_in_place(*inner, table); });
  return found;
}

class WriteRemover {
 public:
  WriteRemover(ir::Graph& graph, const OpTable& table) : graph_(graph), table_(table), inference_(graph, table) {}

  bool run() {
    ir::for_each_node(graph_, [this](const Node* node) { find_view(*node); });
    if (has_only_write_backs()) return false;
    visit(graph_);
    write_back_inputs();
    strides_.add_requirements(graph_);
    return true;
  }

 private:
  struct Tracked {
    /// The tensor that owns the memory.
    Value* base;
    /// What stands for this value now, and the version of the base that it shows.
    Value* current;
    int version = 0;
  };

  void visit(const ir::Block& block) {
    for (Node* node : block) {
      if (!node->blocks().empty()) {
        visit_blocks(*node);
        continue;
      }
      if (is_in_place(*node, table_)) {
        write(*node);
        continue;
      }
      note_sharing(*node);
      note_strides(*node);
      if (const auto margin = copy_margins_.find(node); margin != copy_margins_.end())
        copies_.note_copy(*node, tracked(node->input(0)).base, std::move(margin->second));
      // Views and lists are brought up to date where they are read.
      if (node->outputs().empty() || (!is_view(node->output()) && !constructs(*node))) read_inputs(*node);
    }
    read_inputs(*block.result());
  }

  /// A tensor from outside that the blocks write to becomes one more result, and a loop carries it.
  void visit_blocks(Node& node) {
    Values written;
    for (const auto& block : node.blocks()) {
      ir::for_each_node(*block, [&](const Node* inner) {
        Value* base = is_in_place(*inner, table_) ? tracked(inner->input(0)).base : nullptr;
        if (base && !is_within(base, node) && std::ranges::count(written, base) == 0) written.push_back(base);
      });
    }
    read_inputs(node);
    passed_on_.enter(node, [this](Value* value) { return tracked(value).base; });
    for (const auto& block : node.blocks()) {
      const std::size_t before = replaced_.size();
      for (Value* base : node.is(ir::kLoop) ? written : Values()) {
        node.add_input(tracked(base).current);
        set_current(base, block->add_input(base->type(), base->name()), ++last_version_);
      }
      visit(*block);
      for (Value* base : written) block->add_output(tracked(base).current);
      for (; replaced_.size() > before; replaced_.pop_back()) tracked(replaced_.back().first) = replaced_.back().second;
    }
    passed_on_.leave(node);
    for (Value* base : written) set_current(base, node.add_output(base->type(), base->name()), ++last_version_);
  }

  void set_current(Value* value, Value* current, int version) {
    Tracked& state = tracked(value);
    replaced_.emplace_back(value, state);
    state = {state.base, current, version};
  }

  Tracked& tracked(Value* value) { return tracked_.try_emplace(value->id(), Tracked{value, value}).first->second; }
  bool is_view(Value* value) { return tracked(value).base != value; }

  void find_view(const Node& node) {
    const bool is_element = node.is("aten::__getitem__") && is_view(node.input(0));
    if (!is_element && !ops::traits_of(table_, node.kind()).view) {
      const auto is_number_or_list = [](const Values& values) {
        return !values.empty() && !values[0]->type().is_tensor();
      };
      if (!node.inputs().empty() && (is_number_or_list(node.inputs()) || is_number_or_list(node.outputs())))
        inference_.infer(node);
      return;
    }
    const std::optional<ops::Evaluation> evaluation = inference_.infer(node);
    // Taken for a copy, a view would swallow writes.
    if (!evaluation && !is_element)
      fail_at(node.place(), "{}: whether it gives a view is unknown, since the type of an operand is", node.kind());
    if (evaluation && evaluation->stride_use == ops::StrideUse::aliasing) views_or_copies_.insert(&node);
    if (evaluation && evaluation->copy_margin) copy_margins_[&node] = evaluation->copy_margin;
    if (!is_element && !(evaluation && evaluation->aliases)) return;
    for (Value* output : node.outputs()) tracked(output).base = tracked(node.input(0)).base;
  }

  void note_strides(const Node& node) {
    if (views_or_copies_.contains(&node)) return strides_.note_view_or_copy(node.output(), node.input(0));
    for (Value* output : node.outputs()) {
      if (is_view(output)) strides_.note_view(output, node.input(0));
    }
  }

  /// In eager, these ops give views of the tensors in their list. No chain of views tells what a write would reach.
  void note_sharing(const Node& node) {
    if (node.is("aten::__getitem__") && shared_.contains(node.input(0)))
      shared_[node.output()] = shared_[node.input(0)];
    if (!is_any(node, {"aten::broadcast_tensors", "aten::meshgrid", "aten::einsum"})) return;
    const bool is_einsum = node.is("aten::einsum");
    const Values& operands = node.input(is_einsum ? 1 : 0)->node()->inputs();
    if (is_einsum && operands.size() > 1) return;
    shared_[node.output()] = &node;
    for (Value* operand : operands) shared_[tracked(operand).base] = &node;
  }

  /// Whether the graph already ends in copies to its inputs that nothing else in it can see.
  bool has_only_write_backs() {
    std::unordered_map<const Value*, const Value*> sources;
    Node* node = graph_.result()->previous();
    for (; node->is("aten::copy_") && !node->is_used(); node = node->previous()) {
      const Value* target = node->input(0);
      if (target->node() != graph_.param() || !sources.emplace(target, node->input(1)).second) return false;
      const TensorType* source = node->input(1)->tensor();
      if (!source || source->dtype != target->tensor()->dtype || !same_sizes(source->sizes, target->tensor()->sizes))
        return false;
    }
    for (; node; node = node->previous()) {
      if (writes(*node, table_)) return false;
    }
    const auto sees_change = [&](Value* value) { return sources.contains(tracked(value).base); };
    for (node = graph_.result()->previous(); node->is("aten::copy_"); node = node->previous()) {
      if (sees_change(node->input(1))) return false;
    }
    return std::ranges::none_of(graph_.outputs(), sees_change);
  }

  void read_inputs(Node& node) {
    Emitter emitter(inference_, &node);
    const Values inputs = read_all(node.inputs(), emitter);
    if (inputs != node.inputs()) node.set_inputs(inputs);
  }

  Values read_all(Values values, Emitter& emitter) {
    for (Value*& value : values) value = read(value, emitter);
    return values;
  }

  /// `value` as it stands after the writes so far.
  Value* read(Value* value, Emitter& emitter) {
    if (const Node& list = *value->node(); constructs(list)) {
      Values elements = read_all(list.inputs(), emitter);
      return elements == list.inputs() ? value : emitter.apply(list.kind(), std::move(elements), value->type());
    }
    passed_on_.note_read(tracked(value).base);
    copies_.note_read(tracked(value).base, emitter);
    strides_.note_read(value);
    const int version = tracked(tracked(value).base).version;
    Values stale;
    for (Value* view = value; tracked(view).version != version; view = view->node()->input(0)) stale.push_back(view);
    for (; !stale.empty(); stale.pop_back()) {
      Value* view = stale.back();
      set_current(view, replay(view, tracked(view->node()->input(0)).current, emitter), version);
    }
    return tracked(value).current;
  }

  /// The view that `view` is of its operand, taken of `parent` instead.
  Value* replay(const Value* view, Value* parent, Emitter& emitter) {
    const Node& node = *view->node();
    if (++replayed_ > ir::kMaxNodes)
      fail_at(node.place(), "writes through views make more than {} nodes", ir::kMaxNodes);
    if (only_reshapes(node) && view->tensor()->dtype == node.input(0)->tensor()->dtype) {
      return emitter.reshape(parent, view->tensor()->sizes);
    }
    Values inputs = node.inputs();
    inputs[0] = parent;
    if (view->type().is_tensor() && node.outputs().size() == 1) return emitter.apply(node.kind(), std::move(inputs));
    return emitter.like(node, std::move(inputs))->output(view->index());
  }

  void write(Node& node) {
    Value* target = node.input(0);
    Value* base = tracked(target).base;
    if (const std::string* key = weight_key_of(base)) {
      fail_at(node.place(), "{} changes the weight '{}', which is a constant; make it an input", node.kind(), *key);
    }
    if (const auto sharer = shared_.find(base); sharer != shared_.end()) {
      fail_at(node.place(), "{} writes to memory that an operand and a result of {} may share; clone it first",
              node.kind(), sharer->second->kind());
    }
    if (!is_any(node, {"aten::fill_", "aten::zero_"})) check_elements_are_distinct(node);
    Emitter emitter(inference_, &node);
    const Values inputs = read_all(node.inputs(), emitter);
    Value* written = emitter.apply(*ops::pure_twin(table_, node.kind()), inputs);
    const TensorType& type = *written->tensor();
    if (type.dtype != target->tensor()->dtype || !same_sizes(type.sizes, target->tensor()->sizes)) {
      written = emitter.op("aten::copy", {inputs[0], written});
    }
    Value* whole = scatter(target, written, emitter);
    const Tracked& state = tracked(base);
    if (!same_layout(*whole->tensor(), *base->tensor())) whole = emitter.op("aten::copy", {state.current, whole});
    whole->set_name(base->name());
    set_current(base, whole, ++last_version_);
    passed_on_.note_write(base, node);
    last_writes_[base] = node.place();
    copies_.note_write(base);
    strides_.note_write(target);
    node.destroy();
  }

  /// An element that the op leaves alone would otherwise undo the write to its twin.
  void check_elements_are_distinct(const Node& writer) {
    const TensorType& type = *writer.input(0)->tensor();
    if (provably_equal(product(type.sizes), 0)) return;
    if (is_expanded(type)) {
      fail_at(writer.place(), "{} writes to an expanded tensor, whose elements share memory; clone it first",
              writer.kind());
    }
    for (Value* link = writer.input(0); is_view(link); link = link->node()->input(0)) {
      if (is_any(*link->node(), {"aten::unfold", "aten::as_strided"}) && !has_nested_axes(type)) {
        fail_at(writer.place(), "{} writes to a view by {} whose elements may share memory; clone it first",
                writer.kind(), link->node()->kind());
      }
    }
  }

  /// The base of `view`, with `written` in the view's place.
  Value* scatter(Value* view, Value* written, Emitter& emitter) {
    Values chain;
    for (Value* link = view; is_view(link); link = link->node()->input(0)) chain.push_back(link);
    const auto is_invertible = [](const Value* link) { return has_inverse(*link->node()); };
    for (const Value* link : chain) check_writable(*link->node());
    if (!std::ranges::all_of(chain, is_invertible)) return scatter_by_position(chain, written, emitter);
    for (const Value* link : chain) written = invert(*link->node(), written, emitter);
    return written;
  }

  void check_writable(const Node& view) {
    const TensorType* parent = view.input(0)->tensor();
    const TensorType* result = view.output()->tensor();
    const bool reinterprets = parent && result && parent->dtype != result->dtype;
    const bool reads_storage =
        view.is("aten::as_strided") &&
        (is_view(view.input(0)) || !same_layout(*parent, TensorType::contiguous(parent->dtype, parent->sizes)));
    if (reinterprets || reads_storage)
      fail_at(view.place(), "{}: a write through this view is not supported", view.kind());
  }

  Value* invert(const Node& view, Value* written, Emitter& emitter) {
    Value* parent = view.input(0);
    if (only_reshapes(view)) return emitter.reshape(written, parent->tensor()->sizes);
    Values inputs = view.inputs();
    inputs[0] = written;
    if (is_inverted_by_itself(view)) return emitter.apply(view.kind(), std::move(inputs));
    if (view.is("aten::permute")) {
      const Sizes axes = *to_constant(*inference_.known(view.input(1)))->as_ints();
      Sizes inverse(axes.size());
      for (std::size_t i = 0; i < axes.size(); ++i) inverse[*wrap_index(axes[i].constant(), axes.size())] = i;
      return emitter.op("aten::permute", {written, inverse});
    }
    if (view.is("aten::slice") && same_sizes(parent->tensor()->sizes, view.output()->tensor()->sizes)) return written;
    inputs.insert(inputs.begin(), read(parent, emitter));
    return emitter.apply(view.kind() + "_scatter", std::move(inputs));
  }

  /// For any view at all: the same views of a tensor of positions tell where each element goes.
  Value* scatter_by_position(const Values& chain, Value* written, Emitter& emitter) {
    Value* base = tracked(chain[0]).base;
    const Sizes& sizes = base->tensor()->sizes;
    Value* positions = emitter.reshape(emitter.op("aten::arange", {product(sizes)}), sizes);
    for (auto link = chain.rbegin(); link != chain.rend(); ++link) positions = replay(*link, positions, emitter);
    Value* flat = emitter.reshape(tracked(base).current, {product(sizes)});
    return emitter.reshape(emitter.op("aten::index_put", {flat, emitter.tensor_list({positions}), written}), sizes);
  }

  void write_back_inputs() {
    Emitter emitter(inference_, graph_.result());
    for (const Value* input : graph_.inputs()) {
      copies_.note_read(input, emitter);
      strides_.note_read(input);
    }
    for (Value* input : graph_.inputs()) {
      if (tracked(input).version == 0) continue;
      emitter.op("aten::copy_", {input, tracked(input).current})->node()->set_place(last_writes_.at(input));
    }
  }

  ir::Graph& graph_;
  const OpTable& table_;
  Inference inference_;
  std::unordered_map<int, Tracked> tracked_;
  std::unordered_map<const Value*, Place> last_writes_;
  std::unordered_map<const Value*, const Node*> shared_;
  std::unordered_map<const Node*, std::function<Size()>> copy_margins_;
  UncertainCopies copies_;
  std::unordered_set<const Node*> views_or_copies_;
  ObservedStrides strides_;
  PassedOn passed_on_;
  /// What each change overwrote, since one within a block does not hold after it.
  std::vector<std::pair<Value*, Tracked>> replaced_;
  int last_version_ = 0;
  int replayed_ = 0;
};

}  // namespace

bool functionalize(ir::Graph& graph, const OpTable& table) {
  for (const Node* node : graph) {
    if (writes(*node, table)) return WriteRemover(graph, table).run();
  }
  return false;
}

}  // namespace tenfuse::passes
