#include "passes/prepare/specialize.h"

#include "core/fail.h"
#include "passes/prepare/blocks.h"
#include "passes/prepare/containers.h"
#include "passes/prepare/control_flow.h"
#include "passes/prepare/observed_strides.h"
#include "passes/rewrite/splits.h"

namespace tenfuse::passes {
namespace {

class Specializer {
 public:
  Specializer(ir::Graph& graph, const OpTable& table, Splits splits, std::vector<Error>& problems)
      : graph_(graph), inference_(graph, table), containers_(inference_), splits_(splits), problems_(problems) {}

  bool run() {
    const int values_before = graph_.value_count();
    ir::for_each_node(graph_, [&](Node* node) {
      if (is_preparing() && (node->is(ir::kIf) || node->is(ir::kLoop))) flatten_tuples(*node);
    });
    walk(graph_.param(), graph_.result());
    rename_inputs(*graph_.result());
    containers_.snapshot_inputs(*graph_.result());
    containers_.finish();
    changed_ |= strides_.add_requirements(graph_);
    return changed_ || graph_.value_count() != values_before;
  }

 private:
  /// The nodes between these two. Only the current node is ever destroyed.
  void walk(const Node* after, const Node* before) {
    for (Node* node = after->next(); node != before;) {
      Node* next = node->next();
      rename_inputs(*node);
      if (node->is(ir::kIf) && bool_of(node->input(0)) && !node->attribute(ir::kDataSizes)) {
        next = inline_branch(*node);
        changed_ = true;
      } else if (!node->blocks().empty()) {
        if (!node->is(ir::kLoop) || !unroll(*node)) enter_blocks(*node);
      } else {
        try {
          visit(*node);
        } catch (const Error& problem) {
          // A block that may never run is not wrong until it is to be compiled.
          if (undecided_depth_ == 0 || is_preparing()) problems_.push_back(problem);
        }
      }
      node = next;
    }
  }

  bool is_preparing() const { return splits_ == Splits::to_slices; }

  void visit(Node& node) {
    if (node.is(ir::kConstant)) {
      inference_.infer(node);
      changed_ |= inference_.annotate(node.output());
    } else if (fold_cast(node) || containers_.fold(node) || fold_text(node) || split(node)) {
      changed_ = true;
    } else if (node.is("prim::RaiseException") && undecided_depth_ > 0 && is_preparing()) {
      const ir::Constant* text = node.inputs().empty() ? nullptr : node.input(0)->constant();
      const std::string reason = text && text->as<std::string>() ? ": " + *text->as<std::string>() : "";
      node.set_kind("tenfuse::raise");
      node.set_inputs({Emitter(inference_, &node).constant({"the script raises an exception" + reason})});
    } else if (node.is("aten::warn") && !node.is_used()) {
      remove(node);
    } else {
      apply_op(node);
    }
  }

  void apply_op(Node& node) {
    const OpTable& table = inference_.table();
    if (inference_.has_changing_containers() && !constructs(node)) {
      const auto is_list = [](const Value* input) {
        return input->type().is(Kind::list) || constructs(*input->node());
      };
      if (!table.contains(node.kind()) && !is_pure(node, table) && std::ranges::any_of(node.inputs(), is_list)) {
        containers_.lose_track();
      }
      containers_.snapshot_inputs(node);
    }
    const bool reshapes_in_place = make_view_pure(node);
    const std::optional<ops::Evaluation> evaluation =
        undecided_depth_ == 0 || is_preparing() ? inference_.infer_and_name(node) : inference_.infer(node);
    for (Value* output : node.outputs()) changed_ |= inference_.annotate(output);
    if (reshapes_in_place) renamed_[node.input(0)->id()] = node.output();
    if (!evaluation || constructs(node)) return;
    if (evaluation->stride_use == ops::StrideUse::values) strides_.observe(node.input(0));

    if (is_in_place(node, table) && node.outputs().size() == 1) {
      changed_ |= node.is_used();
      return node.output()->replace_uses_with(node.input(0));
    }
    // A guard would go with its node.
    const bool may_go = evaluation->guards.empty() && evaluation->data_sizes.empty();
    if (may_go && !node.is_used() && ops::traits_of(table, node.kind()).assertion && !reads_tensor_data(node))
      return remove(node);
    if (node.outputs().size() != 1) return;
    const ops::Value& result = evaluation->results[0];
    if (std::optional<ir::Constant> constant = to_constant(result); may_go && constant && may_fold(node, *constant)) {
      return replace(node, Emitter(inference_, &node).constant(*std::move(constant), node.output()->type()));
    }
    if (result.as<ops::Values>() && splits_ == Splits::to_slices) spell_out(node, result.as<ops::Values>()->size());
  }

  /// Whether an assertion can still fail once the types are right.
  static bool reads_tensor_data(const Node& node) {
    if (node.is("aten::_assert_tensor_metadata")) return false;
    return !std::ranges::all_of(node.inputs(), &Value::constant);
  }

  /// A list that is computed in a loop is a new one each time.
  bool may_fold(const Node& node, const ir::Constant& constant) {
    if (node.output()->type().is(Kind::tuple) || ops::traits_of(inference_.table(), node.kind()).assertion)
      return false;
    return !constant.as<ir::Constant::List>() || undecided_depth_ == 0 || inference_.is_stable(node.output());
  }

  /// Puts a constructed list of the elements in place of a list that an op returns, so that it can be taken apart.
  void spell_out(Node& node, std::size_t count) {
    Value* list = node.output();
    const auto reads_one = [](const ir::Use& use) {
      return use.user->is("aten::__getitem__") && int_of(given(*use.user, 1));
    };
    if (std::ranges::all_of(list->uses(), reads_one)) return;
    const std::vector<ir::Use> uses = list->uses();
    Emitter emitter(inference_, node.next());
    Values elements;
    for (std::size_t i = 0; i < count; ++i) elements.push_back(emitter.op("aten::__getitem__", {list, i}));
    Value* spelled = emitter.apply(ir::kListConstruct, std::move(elements), list->type());
    for (const ir::Use& use : uses) use.user->set_input(use.index, spelled);
  }

  /// `x.t_()` changes no element: it is `x.t()`, and later uses of `x` mean that.
  bool make_view_pure(Node& node) {
    if (undecided_depth_ > 0 || node.outputs().size() != 1 || !is_in_place_view(node, inference_.table())) return false;
    node.set_kind(*ops::pure_twin(inference_.table(), node.kind()));
    return changed_ = true;
  }

  void rename_inputs(Node& node) {
    if (renamed_.empty()) return;
    for (std::size_t i = 0; i < node.inputs().size(); ++i) {
      for (auto found = renamed_.find(node.input(i)->id()); found != renamed_.end();
           found = renamed_.find(node.input(i)->id())) {
        node.set_input(i, found->second);
      }
      // A list that was made before the change holds the changed tensor too.
      const Node& producer = *node.input(i)->node();
      const auto is_renamed = [&](const Value* element) { return renamed_.contains(element->id()); };
      if (constructs(producer) && std::ranges::any_of(producer.inputs(), is_renamed) && undecided_depth_ == 0) {
        problems_.emplace_back(node.place(), "a tensor changes its shape in place while a list or a tuple holds it");
      }
    }
  }

  bool fold_cast(Node& node) {
    if (!is_any(node, {"prim::unchecked_cast", "prim::unchecked_unwrap_optional", "aten::_unwrap_optional"}))
      return false;
    if (node.inputs().size() != 1 || node.outputs().size() != 1 || !given(node, 0)) return false;
    const ir::Type& type = inference_.type(node.input(0));
    if (type.is(Kind::optional) || type.is(Kind::unknown) || type.kind() != node.output()->type().kind()) return false;
    replace(node, node.input(0));
    return true;
  }

  bool fold_text(Node& node) {
    std::optional<std::string> text = node.outputs().size() == 1 ? folded_text(node) : std::nullopt;
    if (!text) return false;
    replace(node, Emitter(inference_, &node).constant({*std::move(text)}));
    return true;
  }

  bool split(Node& node) {
    if (splits_ == Splits::keep) return false;
    Emitter emitter(inference_, &node);
    if (node.kind().find("split") != std::string::npos) containers_.snapshot_inputs(node);
    const std::optional<Values> parts = emit_parts(node, emitter);
    if (!parts) return false;
    replace_split(node, *parts, emitter);
    node.destroy();
    return true;
  }

  bool unroll(Node& loop) {
    const bool is_gone = unroller_.unroll(loop, [&](const Node* after) {
      const std::size_t known_problems = problems_.size();
      walk(after, &loop);
      // Further iterations would only repeat it.
      if (problems_.size() > known_problems) report(problems_);
      rename_inputs(loop);
    });
    changed_ |= is_gone;
    return is_gone;
  }

  void enter_blocks(Node& node) {
    const std::size_t known_problems = problems_.size();
    changed_ |= is_preparing() && std::ranges::any_of(node.outputs(), [](const Value* x) {
                  return x->type().is_tensor() && !x->tensor();
                });
    try {
      if (is_preparing() && node.is(ir::kLoop)) type_inputs_of_loop(node, inference_);
      walk_blocks(node);
      if (is_preparing())
        node.is(ir::kIf) ? type_results_of_if(node, inference_) : type_results_of_loop(node, inference_);
    } catch (const Error& problem) {
      problems_.push_back(problem);
    }
    if (!node.is_used() && is_pure(node, inference_.table()))
      problems_.erase(problems_.begin() + known_problems, problems_.end());
  }

  void walk_blocks(Node& node) {
    containers_.lose_track();
    ++undecided_depth_;
    for (const auto& block : node.blocks()) {
      walk(block->param(), block->result());
      rename_inputs(*block->result());
    }
    --undecided_depth_;
  }

  void replace(Node& node, Value* value) {
    if (value->name().empty()) value->set_name(node.output()->name());
    node.output()->replace_uses_with(value);
    remove(node);
  }

  void remove(Node& node) {
    node.destroy();
    changed_ = true;
  }

  ir::Graph& graph_;
  Inference inference_;
  Containers containers_;
  ObservedStrides strides_;
  Splits splits_;
  std::vector<Error>& problems_;
  /// By id, what a tensor became when it was reshaped in place.
  std::unordered_map<int, Value*> renamed_;
  Unroller unroller_{inference_};
  /// How many enclosing blocks may or may not run.
  int undecided_depth_ = 0;
  bool changed_ = false;
};

}  // namespace

bool specialize(ir::Graph& graph, const OpTable& table, Splits splits, std::vector<Error>& problems) {
  return Specializer(graph, table, splits, problems).run();
}

}  // namespace tenfuse::passes
