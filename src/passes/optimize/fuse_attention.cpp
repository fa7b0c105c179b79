// softmax(q @ k * s + mask) @ v  =>  tenfuse::attention(q, k.mT, v, mask, s), which keeps no matrix of scores.
//
// Between the two products there may be casts and reshapes of the batch axes, as AOTAutograd writes them.

#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {
namespace {

bool is_product(const Node& node) { return is_any(node, {"aten::matmul", "aten::bmm", "aten::mm"}); }

/// An op on the scores that hides some: it adds `operand`, or puts `fill` where `operand` is `filled_where`.
struct Mask {
  Value* operand = nullptr;
  const TensorType* scores = nullptr;
  std::optional<double> fill;
  bool filled_where = true;
};

struct Scores {
  Node* product = nullptr;
  double scale = 1;
  /// The last first.
  std::vector<Mask> masks;
};

class AttentionMatcher {
 public:
  explicit AttentionMatcher(Rewriter& r) : r_(r) {}

  bool fuse() {
    Value* weights = behind_no_ops(r_.node().input(0));
    if (!is_link(weights) || !is_any(*weights->node(), {"aten::softmax", "aten::_softmax", "aten::_safe_softmax"}))
      return false;
    const Node& softmax = *weights->node();
    const Sizes& own = r_.tensor(weights)->sizes;
    if (wrap_index(int_of(given(softmax, 1)), own.size()) != own.size() - 1) return false;
    const std::optional<Scores> scores = match(softmax.input(0), {}, 0);
    if (!scores) return false;
    Value* query = scores->product->input(0);
    Value* key = scores->product->input(1);
    Value* value = r_.node().input(1);
    const TensorType* result = r_.tensor(r_.result());
    const auto fits = [&](Value* x) {
      return r_.tensor(x) && r_.tensor(x)->sizes.size() >= 2 && r_.tensor(x)->dtype == result->dtype &&
             r_.is_unchanging(x);
    };
    if (!result || !fits(query) || !fits(key) || !fits(value) || !can_merge(scores->masks)) return false;
    const Sizes sizes = scores->masks.empty() ? own : scores->masks[0].scores->sizes;
    const Sizes first_batch = batch_of(r_.tensor(scores->product->output())->sizes);
    const Sizes result_sizes = result->sizes;
    if (!provably_equal(product(batch_of(result_sizes)), product(batch_of(sizes)))) return false;

    const auto filled = std::ranges::find_if(scores->masks, [](const Mask& mask) { return mask.fill.has_value(); });
    Value* bias = bias_of(scores->masks);
    Value* fused =
        r_.op("tenfuse::attention", {rebatched(query, first_batch, sizes),
                                     r_.op("aten::transpose", {rebatched(key, first_batch, sizes), -2, -1}),
                                     rebatched(value, batch_of(result_sizes), sizes), bias, ir::Constant{scores->scale},
                                     filled == scores->masks.end() ? ir::Constant() : ir::Constant{rounded(*filled)},
                                     softmax.is("aten::_safe_softmax")});
    return r_.replace(r_.emitter().reshape(fused, result_sizes));
  }

 private:
  static Sizes batch_of(const Sizes& sizes) { return {sizes.begin(), sizes.end() - 2}; }
  static Tensor fill_of(const Mask& mask) { return Tensor::of(mask.scores->dtype, {}, {mask.fill.value_or(0)}); }
  static double rounded(const Mask& mask) { return fill_of(mask).at(0); }

  /// A matrix of floats that nothing else needs.
  bool is_link(Value* value) {
    const TensorType* type = r_.tensor(value);
    return type && type->sizes.size() >= 2 && is_float(type->dtype) && value->uses().size() == 1 &&
           r_.is_unchanging(value);
  }

  /// Whether `to` has the elements of `from`, with other batch axes at most.
  bool keeps_matrices(Value* from, Value* to) {
    if (!is_link(from)) return false;
    const Sizes& a = r_.tensor(from)->sizes;
    const Sizes& b = r_.tensor(to)->sizes;
    return same_sizes({a.end() - 2, a.end()}, {b.end() - 2, b.end()}) && provably_equal(product(a), product(b));
  }

  Value* behind_no_ops(Value* value) {
    while (is_link(value) &&
           is_any(*value->node(), {"aten::view", "aten::_unsafe_view", "aten::reshape", "aten::expand", "aten::clone",
                                   "aten::contiguous", "aten::to", "aten::_to_copy", "aten::type_as"}) &&
           keeps_matrices(value->node()->input(0), value)) {
      value = value->node()->input(0);
    }
    return value;
  }

  /// Walks from the softmax to the first product.
  std::optional<Scores> match(Value* value, Scores scores, int depth) {
    constexpr int kMostOps = 8;
    value = behind_no_ops(value);
    if (!is_link(value) || depth > kMostOps) return std::nullopt;
    Node& node = *value->node();
    if (is_product(node)) return Scores{&node, scores.scale, std::move(scores.masks)};
    const auto through = [&](std::size_t k, double scale, std::optional<Mask> mask) -> std::optional<Scores> {
      // A scale after a mask would apply to the mask too.
      if (!keeps_matrices(node.input(k), value) || (mask && (scores.scale != 1 || !r_.tensor(mask->operand))))
        return std::nullopt;
      Scores next = scores;
      next.scale *= scale;
      if (mask) next.masks.push_back(*mask);
      return match(node.input(k), std::move(next), depth + 1);
    };
    const TensorType* type = r_.tensor(value);
    const auto number = [&](std::size_t k) { return number_of(given(node, k)); };
    if (node.is("aten::div") && number(1) && !given(node, 2)) return through(0, 1 / *number(1), {});
    if (node.is("aten::masked_fill") && number(2)) return through(0, 1, Mask{node.input(1), type, number(2)});
    for (const std::size_t k : {0, 1}) {
      std::optional<Scores> found;
      if (node.is("aten::mul") && number(1 - k)) found = through(k, *number(1 - k), {});
      if (node.is("aten::add") && (!given(node, 2) || number(2) == 1))
        found = through(k, 1, Mask{node.input(1 - k), type});
      if (node.is("aten::where") && number(2 - k))
        found = through(1 + k, 1, Mask{node.input(0), type, number(2 - k), k == 1});
      if (found) return found;
    }
    return std::nullopt;
  }

  /// The merged bias must tell what was filled: by one value, which no sum of the others comes near.
  bool can_merge(const std::vector<Mask>& masks) {
    constexpr double kOutOfReach = -1e30;
    std::optional<double> fill;
    bool adds = false;
    for (const Mask& mask : masks) {
      if (!same_sizes(mask.scores->sizes, masks[0].scores->sizes) || !r_.is_unchanging(mask.operand)) return false;
      if (mask.fill && fill.value_or(rounded(mask)) != rounded(mask)) return false;
      if (mask.fill) fill = rounded(mask);
      adds |= !mask.fill;
    }
    return !fill || *fill < (adds ? kOutOfReach : 0);
  }

  /// What the masks make of scores of 0.
  Value* bias_of(const std::vector<Mask>& masks) {
    Value* bias = nullptr;
    for (auto mask = masks.rbegin(); mask != masks.rend(); ++mask) {
      const DType dtype = mask->scores->dtype;
      if (!mask->fill) {
        Value* added = r_.emitter().cast(mask->operand, dtype);
        bias = bias ? r_.op("aten::add", {r_.emitter().cast(bias, dtype), added, 1}) : added;
        continue;
      }
      const auto full = [&](double x) { return r_.op("aten::full", {Sizes{1}, ir::Constant{x}, dtype}); };
      Value* kept = bias ? r_.emitter().cast(bias, dtype) : full(0);
      Value* fill = full(rounded(*mask));
      bias = r_.op("aten::where", {mask->operand, mask->filled_where ? fill : kept, mask->filled_where ? kept : fill});
    }
    return bias;
  }

  /// `x`, an operand of a product with this `batch`, for scores of these `sizes`.
  Value* rebatched(Value* x, const Sizes& batch, const Sizes& sizes) {
    const Sizes own = r_.tensor(x)->sizes;
    const auto with_matrix = [&](Sizes front) {
      front.insert(front.end(), own.end() - 2, own.end());
      return front;
    };
    if (!same_sizes(batch_of(own), batch)) x = r_.op("aten::expand", {x, with_matrix(batch)});
    return r_.emitter().reshape(x, with_matrix(batch_of(sizes)));
  }

  Rewriter& r_;
};

}  // namespace

bool fuse_attention(Graph& graph, const PassOptions& options) {
  static const Rule kRules[] = {
      {"aten::matmul|aten::bmm|aten::mm", [](Rewriter& r) { return AttentionMatcher(r).fuse(); }}};
  return !options.exact && Rewriter(graph, options).sweep(kRules);
}

}  // namespace tenfuse::passes
