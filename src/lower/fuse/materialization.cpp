// Chooses which pointwise nests to materialize, which is to keep in memory, by how their consumers read them.
//
//   a[i] = exp(x[i]);  y[i] = a[i] + 1          a is inlined
//   a[i] = exp(x[i]);  y[i, j] = a[i] + z[j]    a is materialized: each j would compute it again

#include "lower/fuse/materialization.h"

#include <algorithm>

#include "core/layout.h"
#include "loops/panels.h"
#include "lower/cost.h"

namespace tenfuse {
namespace {

/// Bounds the time that the choice takes.
constexpr std::size_t kMaxUses = 64;
/// Counts are estimates, so this many evaluations for each element still count as one.
constexpr double kNearlyOnce = 1.1;
/// Recomputing this much costs no more than a store and a load.
constexpr double kCheapCycles = 2.6;

/// One way in which a nest that has loops, the root, reads a buffer through the nests inlined between them.
struct Use {
  std::size_t root = 0;
  Sizes indices;
  double evaluations = 0;
  bool under_cases = false;
  bool feeds_tiles = false;
};

/// A pointwise nest together with the pointwise nests that it reads.
struct InlineCost {
  double cycles = 0;
  /// It reads a contraction at its own indices, so it can be that contraction's epilogue.
  bool is_epilogue = false;
  /// The same, for any other reduction.
  bool ends_reduction = false;
  bool is_view = false;
  /// It is made of integers that take less memory than it would.
  bool decodes = false;
  /// Its loads of buffers that are as large as itself, up to two: shared values would double a full count.
  int streams = 0;
  std::vector<Expr> cases;
};

bool same_origin(const Nest& a, const Nest& b) {
  if (a.origins.empty() || b.origins.empty()) return false;
  const Origin& x = a.origins[0];
  const Origin& y = b.origins[0];
  return x.op == y.op && x.place.line == y.place.line && x.place.column == y.place.column;
}

double elements_in(const Buffer& buffer) { return estimate(product(buffer.sizes())); }

bool holds_codes_of(const Buffer& codes, const Nest& nest) {
  const auto bytes_of = [](const Buffer& buffer) { return elements_in(buffer) * size_of(buffer.dtype()); };
  return bytes_of(nest.buffer) >= kLargeWeightBytes && bytes_of(codes) < bytes_of(nest.buffer);
}

class Materializer {
 public:
  Materializer(NestProgram& program, bool fuse)
      : nests_(program.nests),
        program_(program),
        fuse_(fuse),
        inline_costs_(nests_.size()),
        uses_(nests_.size()),
        demands_(nests_.size()) {}

  std::vector<Demand> run() {
    for (std::size_t k = 0; k < nests_.size(); ++k) {
      positions_[nests_[k].buffer] = k;
      if (nests_[k].is_pointwise()) measure_inline_cost(k);
    }
    for (std::size_t k = nests_.size(); k-- > 0;) visit(k);
    return std::move(demands_);
  }

 private:
  std::optional<std::size_t> position_of(const Buffer& buffer) const {
    const auto found = positions_.find(buffer);
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }

  void measure_inline_cost(std::size_t k) {
    const Nest& nest = nests_[k];
    const Expr& value = nest.value();
    InlineCost& inlined = inline_costs_[k];
    inlined.cycles = cost_of(value).cycles;
    const bool has_cases = count_ops(nest, Op::cases) > 0;
    inlined.is_view =
        value->op == Op::constant || (value->op == Op::load && std::ranges::none_of(value->indices, has_opaque));
    for_each_expr(value, [&](const Expr& expr) {
      if (expr->op == Op::cases) inlined.cases.push_back(expr);
      const auto producer = expr->op == Op::load ? position_of(expr->buffer) : std::nullopt;
      if (expr->op == Op::load && nest.constant && is_integer(expr.dtype()))
        inlined.decodes |= holds_codes_of(expr->buffer, nest);
      const bool is_stream =
          expr->op == Op::load && elements_in(expr->buffer) * kNearlyOnce >= elements_in(nest.buffer);
      const int streams = producer && !nests_[*producer].required ? inline_costs_[*producer].streams : 1;
      if (is_stream) inlined.streams = std::min(inlined.streams + streams, 2);
      if (!producer) return;
      inlined.decodes |= nest.constant && inline_costs_[*producer].decodes;
      const Nest& read = nests_[*producer];
      // What is dear and broadcast will be in memory.
      const bool is_broadcast = !is_stream && !has_cases && inline_costs_[*producer].cycles > kCheapCycles;
      if (!read.required && !is_broadcast)
        inlined.cycles += std::max(inline_costs_[*producer].cycles - cost_of(expr).cycles, 0.0);
      const bool is_epilogue = read.gemm || (inline_costs_[*producer].is_epilogue && !read.required);
      const bool ends_reduction =
          read.definition.is<Reduction, Contraction>() || (inline_costs_[*producer].ends_reduction && !read.required);
      if ((!is_epilogue && !ends_reduction) || product(read.buffer.sizes()) != product(nest.buffer.sizes())) return;
      inlined.is_epilogue |= is_epilogue;
      inlined.ends_reduction |= ends_reduction;
    });
  }

  /// Whether the root's loops can be cut so that each piece takes one value of `choice`.
  bool can_cut(const Expr& choice, const Nest& nest, const Use& use) const {
    const Nest& root = nests_[use.root];
    const bool is_update = root.definition.is<Update>();
    if (!root.is_pointwise() && !is_update) return false;
    const Size position = substitute(choice->indices[0], zip(nest.definition.axes, use.indices));
    return position.is_constant() || (terms_of(position).size() == 1 && terms_of(position)[0].unit().is_symbol());
  }

  Reason why_materialize(std::size_t k) const {
    const Nest& nest = nests_[k];
    const InlineCost& inlined = inline_costs_[k];
    const std::vector<Use>& uses = uses_[k];
    if (uses.size() > kMaxUses) return "it is read in too many ways";
    if (std::ranges::any_of(uses, is_tangled, &Use::indices)) return "it is read through too many reshapes";
    if (inlined.is_view) return nullptr;
    double evaluations = 0;
    for (const Use& use : uses) {
      const Nest& root = nests_[use.root];
      if (!fuse_ && !nest.constant && !same_origin(nest, root) && root.role == Nest::Role::ordinary)
        return "fusion is off";
      // A quantized table stays small, and the rows that are looked up are decoded.
      const bool is_lookup = inlined.decodes && std::ranges::any_of(use.indices, has_opaque);
      if (nest.constant && !root.constant && !is_lookup && (inlined.cycles > kCheapCycles || !inlined.cases.empty()))
        return "it is computed once, in the setup";
      // An epilogue is free where it is, and a pad or a cat can then have the tiles written into place.
      if ((inlined.is_epilogue || inlined.ends_reduction) && fuse_ && use.under_cases)
        return "it is the epilogue of a matrix product or a reduction";
      if (!std::ranges::all_of(inlined.cases, [&](const Expr& choice) { return can_cut(choice, nest, use); }))
        return "its reader's loops cannot be cut at its pieces";
      evaluations += use.evaluations;
    }
    if (evaluations <= kNearlyOnce * iterations_of(nest.definition.axes)) return nullptr;
    // With one large operand, its readers move the same bytes either way. They save a store, and a load each.
    const double times = evaluations / std::max(iterations_of(nest.definition.axes), 1.0);
    const bool saves_memory = inlined.streams == 1 && (times - 1) * inlined.cycles <= (times + 1) * kAccessCycles;
    const bool is_dear = std::ranges::any_of(uses, &Use::feeds_tiles) || inlined.is_epilogue ||
                         (inlined.cycles > kCheapCycles && !saves_memory);
    return is_dear ? "its readers would compute each element several times" : nullptr;
  }

  void note_sweeps(std::size_t k) {
    for (const Use& use : uses_[k]) {
      const Nest& root = nests_[use.root];
      if (root.is_pointwise() || root.definition.is<Update>()) continue;
      Sizes swept = inner_axes_of(root.definition);
      const Size innermost = root.gemm && !swept.empty() ? swept.back() : Size();
      if (root.gemm) swept.insert(swept.end(), {root.gemm->lane, root.definition.axes[root.gemm->column_axis]});
      for (int axis = 0; axis < std::ssize(use.indices); ++axis) {
        const Size& index = use.indices[axis];
        if (std::ranges::any_of(swept, [&](const Size& var) { return mentions(index, var); })) {
          demands_[k].swept_axes.push_back(axis);
        }
        if (innermost.is_symbol() && mentions(index, innermost) &&
            (estimate(innermost.end()) >= kCostLanes || root.gemm->group_width != 0))
          demands_[k].inner_axis = axis;
      }
    }
  }

  void add_use(std::size_t producer, Use use) {
    std::vector<Use>& uses = uses_[producer];
    if (uses.size() > kMaxUses) return;
    const auto known =
        std::ranges::find_if(uses, [&](const Use& x) { return x.root == use.root && x.indices == use.indices; });
    if (known == uses.end()) uses.push_back(std::move(use));
  }

  /// Passes one use of nest `k` on to the pointwise nests that `expr` loads.
  void pass_on(std::size_t k, const Expr& expr, const Use& use, bool is_root) {
    const Nest& nest = nests_[k];
    const Sizes own = indices_of(nest.definition.axes);
    for_each_expr(expr, [&](const Expr& load) {
      const auto producer = load->op == Op::load ? position_of(load->buffer) : std::nullopt;
      if (!producer) return;
      demands_[*producer].live = true;
      if (!nests_[*producer].is_pointwise()) return;
      Use next{use.root, load->indices, use.evaluations, use.under_cases || expr->op == Op::cases, use.feeds_tiles};
      if (!is_root && load->indices == own) {
        next.indices = use.indices;
      } else if (!is_root && use.indices != own) {
        const Substitution substitution = zip(nest.definition.axes, use.indices);
        for (Size& index : next.indices) index = substitute(index, substitution);
      }
      // An operand of a cat is read for its own share of the elements only.
      if (!inline_costs_[k].cases.empty()) {
        const double share =
            iterations_of(nests_[*producer].definition.axes) / std::max(iterations_of(nest.definition.axes), 1.0);
        next.evaluations *= std::min(share, 1.0);
      }
      add_use(*producer, std::move(next));
    });
  }

  static double evaluations_of(const Nest& root, const Expr& expr) {
    const Definition& definition = root.definition;
    double inner = 1;
    for (const Size& axis : inner_axes_of(root.definition)) {
      // A chunk of a row of unknown length must not count as more than the row does.
      const bool is_chunk = std::ranges::any_of(definition.axes, [&](const Size& outer) {
        return !outer.end().is_constant() && mentions(axis.end(), outer);
      });
      // Nor may the last one of a known row stand for all.
      Substitution first;
      for (const Size& outer : definition.axes) first.emplace_back(outer, 0);
      const double terms = (iterations_of({axis}) + std::max(estimate(substitute(axis.end(), first)), 0.0)) / 2;
      inner *= is_chunk ? std::min(terms, kMiddlingSize) : terms;
    }
    if (definition.is<Update>()) return inner;
    double count = inner * iterations_of(definition.axes);
    // Packing reads each element once, and so does a single row of tiles.
    if (root.gemm && expr.node() == definition.as<Contraction>()->right.node()) {
      for (const Size& axis : root.gemm->row_axes) count /= std::max(iterations_of({axis}), 1.0);
    }
    return count;
  }

  void visit(std::size_t k) {
    Nest& nest = nests_[k];
    Demand& demand = demands_[k];
    const auto placement = program_.placements.find(nest.buffer);
    demand.live |= placement != program_.placements.end() && placement->second.allocation >= 0;
    if (!demand.live) return;
    note_sweeps(k);
    demand.materialized = nest.required ? "" : why_materialize(k);
    for (const Buffer& operand : operands_of(nest.definition)) demands_[positions_.at(operand)].live = true;
    if (demand.materialized != nullptr) {
      const auto* attention = nest.definition.as<Attention>();
      for (const Expr& expr : expressions_of(nest.definition)) {
        const bool feeds_tiles =
            attention != nullptr ? expr.node() != attention->bias.node() : nest.definition.is<Contraction>();
        pass_on(k, expr, {k, {}, evaluations_of(nest, expr), false, feeds_tiles}, true);
      }
    } else {
      for (const Use& use : uses_[k]) {
        pass_on(k, nest.value(), use, false);
        std::vector<Origin>& origins = nests_[use.root].origins;
        if (!nest.origins.empty()) origins.push_back(nest.origins[0]);
      }
    }
    uses_[k] = {};
  }

  std::deque<Nest>& nests_;
  const NestProgram& program_;
  bool fuse_;
  std::unordered_map<Buffer, std::size_t, BufferHash> positions_;
  std::vector<InlineCost> inline_costs_;
  std::vector<std::vector<Use>> uses_;
  std::vector<Demand> demands_;
};

}  // namespace

bool is_tangled(const Sizes& indices) {
  constexpr int kMaxDepth = 5;
  return std::ranges::any_of(indices, [](const Size& index) {
    // The range of a variable, such as that of a chunk, is no reshape.
    int ranges = 0;
    for_each_leaf(index, [&](const Size& leaf) {
      if (leaf.is_symbol()) ranges = std::max<int>(ranges, atom_of(leaf)->depth - 1);
    });
    return std::ranges::any_of(terms_of(index),
                               [&](const Term& term) { return term.atom->depth - ranges > kMaxDepth; });
  });
}

std::vector<Demand> choose_materialization(NestProgram& program, bool fuse) {
  return Materializer(program, fuse).run();
}

}  // namespace tenfuse
