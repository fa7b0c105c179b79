// The schedule of independent iterations: the loops are ordered by their strides, collapsed, tiled and vectorised.
//
//   for j < 8, i < 100:          =>    for k < 25:
//     y[8 * i + j] = -x[8 * i + j]       vector for l < 32: y[32 * k + l] = -x[32 * k + l]

#include <algorithm>
#include <bit>
#include <cmath>

#include "loops/transform.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// A loop this short is written out where it would otherwise be the vector loop.
constexpr std::int64_t kShortLoop = 4;
/// A transpose works on a few rows at a time, in strips so wide: the lines that it reads across stay in the
/// second-level cache, and the rows are long enough for the prefetcher.
constexpr std::int64_t kStripWidth = 1024;
/// One of more elements takes a whole line from each row at once, so that it visits each page once.
constexpr std::int64_t kCachedElements = 1 << 18;
/// Unless the copies of its body would be too much code.
constexpr int kMostNodesForLines = 12;
/// A transpose stores a cache line of floats from each row at a time.
constexpr int kLineLanes = 16;
/// Bounds the time spent on a chain of reshapes.
constexpr int kMaxDivisorSplits = 8;
/// An outer loop takes the vector only if it costs at most this share of an inner one, which has better locality.
constexpr double kOuterLoopShare = 0.8;

/// Every index in a body.
struct AccessSummary {
  struct Reference {
    Size address;
    bool is_write = false;
  };
  std::vector<Reference> references;
  /// Indices that are values, and that choose a path: `cases`, and the bounds of inner loops.
  Sizes values;
  Sizes controls;
  bool has_loops = false;

  explicit AccessSummary(const Stmt& body) {
    const auto refer = [&](const Buffer& buffer, const Sizes& indices, bool is_write) {
      if (Size address = address_of(buffer, indices); !address.is_constant()) references.push_back({address, is_write});
    };
    for_each_stmt(body, [&](const Stmt& stmt) {
      if (const auto* store = as<Store>(stmt)) refer(store->buffer, store->indices, true);
      if (const auto* hint = as<Prefetch>(stmt)) values.push_back(hint->index);
      if (const auto* loop = as<For>(stmt)) {
        has_loops = true;
        controls.insert(controls.end(), {loop->var.begin(), loop->var.end()});
      }
    });
    for_each_expr(body, [&](const Expr& expr) {
      if (expr->op == Op::load) refer(expr->buffer, expr->indices, false);
      if (expr->op == Op::index) values.push_back(expr->indices[0]);
      if (expr->op == Op::cases) controls.insert(controls.end(), expr->indices.begin(), expr->indices.end());
    });
  }

  template <typename Predicate>
  bool all_indices(Predicate holds) const {
    return std::ranges::all_of(references, holds, &Reference::address) && std::ranges::all_of(values, holds) &&
           std::ranges::all_of(controls, holds);
  }

  bool chooses_by(const Size& var) const {
    return std::ranges::any_of(controls, [&](const Size& size) { return mentions(size, var); });
  }

  /// How far one step of `var` moves in memory. A reduction follows its loads, anything else its stores.
  double step_of(const Size& var) const {
    for (const bool writes : {!has_loops, has_loops}) {
      double step = 0;
      for (const Reference& reference : references) {
        if (reference.is_write != writes) continue;
        step = std::max(step, std::abs(estimate(stride_of(reference.address, var).value_or(0))));
        if (writes && step > 0) break;
      }
      if (step > 0) return step;
    }
    return HUGE_VAL;
  }
};

void replace(IterationDomain& domain, std::size_t position, std::size_t count, const Sizes& vars,
             const Substitution& substitution) {
  domain.body = substitute(domain.body, substitution);
  const auto at = domain.vars.erase(domain.vars.begin() + position, domain.vars.begin() + position + count);
  domain.vars.insert(at, vars.begin(), vars.end());
}

/// A reshape that merges axes leaves `i // n` in an address. Two loops in place of `i` remove it.
bool split_at_a_divisor(IterationDomain& domain, const AccessSummary& summary) {
  for (const AccessSummary::Reference& reference : summary.references) {
    for (const Term& term : terms_of(reference.address)) {
      for (const Size& factor : term.atom->kind == Atom::Kind::product ? term.atom->operands : Sizes{term.unit()}) {
        const Atom& atom = *atom_of(factor);
        if (atom.kind != Atom::Kind::quotient) continue;
        const auto found = std::ranges::find_if(
            domain.vars, [&](const Size& var) { return stride_of(atom.operands[0], var) == Size(1); });
        const Size& divisor = atom.operands[1];
        if (found == domain.vars.end() || found->end() % divisor != 0 || found->end() == divisor) continue;
        const Size& var = *found;
        if (summary.chooses_by(var)) continue;
        const Size outer = Size::symbol(var.name() + ".q", 0, var.end() / divisor);
        const Size inner = Size::symbol(var.name() + ".r", 0, divisor);
        replace(domain, found - domain.vars.begin(), 1, {outer, inner}, {{var, outer * divisor + inner}});
        return true;
      }
    }
  }
  return false;
}

/// Merges the neighbours that every index walks as one.
Substitution collapse(IterationDomain& domain, const AccessSummary& summary) {
  Sizes vars;
  Substitution substitution;
  for (std::size_t first = 0; first < domain.vars.size();) {
    std::size_t last = first;
    const auto continues = [&](const Size& index) {
      const auto outer = stride_of(index, domain.vars[last]);
      const auto inner = stride_of(index, domain.vars[last + 1]);
      return outer && inner && *outer == *inner * domain.vars[last + 1].end();
    };
    Size extent = domain.vars[first].end();
    while (last + 1 < domain.vars.size() && summary.all_indices(continues)) extent = extent * domain.vars[++last].end();
    vars.push_back(last == first ? domain.vars[first] : Size::symbol(domain.vars[first].name(), 0, extent));
    for (std::size_t k = first; k <= last && last != first; ++k)
      substitution.emplace_back(domain.vars[k], k == last ? vars.back() : 0);
    first = last + 1;
  }
  if (!substitution.empty()) replace(domain, 0, domain.vars.size(), vars, substitution);
  return substitution;
}

/// Leaves the fewest loops, the one with the shortest stride innermost. Returns false if there is no iteration.
bool canonicalize(IterationDomain& domain) {
  if (std::ranges::any_of(domain.vars, [](const Size& var) { return provably_le(var.end(), 0); })) return false;
  for (std::size_t k = domain.vars.size(); k-- > 0;) {
    if (domain.vars[k].end() == 1) replace(domain, k, 1, {}, {{domain.vars[k], 0}});
  }
  AccessSummary summary(domain.body);
  for (int round = 0; round < kMaxDivisorSplits && split_at_a_divisor(domain, summary); ++round)
    summary = AccessSummary(domain.body);
  if (domain.vars.size() < 2) return true;
  std::vector<std::pair<double, Size>> steps;
  for (const Size& var : domain.vars) steps.emplace_back(summary.step_of(var), var);
  std::ranges::stable_sort(steps, std::greater(), &std::pair<double, Size>::first);
  std::ranges::transform(steps, domain.vars.begin(), &std::pair<double, Size>::second);
  collapse(domain, summary);
  return true;
}

/// Roughly the cycles for `kCostLanes` elements, with `var` along the vector.
double vector_cost(const AccessSummary& summary, const Size& var, double cycles, int lanes) {
  // A store goes lane by lane, but after an inner loop it is rare.
  const double scatter_cycles = summary.has_loops ? 1 : 10;
  // Strides up to this are whole loads and shuffles. Longer ones go lane by lane, or by transposed blocks where there
  // is no inner loop. With no stride, each lane needs its own address.
  constexpr std::int64_t kShuffledStride = 4;
  constexpr double kShuffleCycles = 2;
  const double strided_cycles = summary.has_loops ? 8 : 4;
  constexpr double kGatherCycles = 24;
  if (summary.chooses_by(var)) return HUGE_VAL;
  for (const AccessSummary::Reference& reference : summary.references) {
    const auto stride = stride_of(reference.address, var);
    if (stride == Size(0) || stride == Size(1)) continue;
    const bool is_near =
        stride && provably_le(-1, *stride) && stride->as_constant().value_or(Size::kUnbounded) <= kShuffledStride;
    const double load_cycles = !stride ? kGatherCycles : is_near ? kShuffleCycles : strided_cycles;
    cycles += reference.is_write ? scatter_cycles : load_cycles;
  }
  const double extent = std::max(estimate(var.end()), 1.0);
  return cycles * std::ceil(extent / lanes) * lanes / extent;
}

/// A variable along which a load is contiguous, where the vector runs across that load.
std::optional<std::size_t> transposed_axis(const IterationDomain& domain, const AccessSummary& summary,
                                           const Size& along) {
  for (const AccessSummary::Reference& reference : summary.references) {
    const auto stride = stride_of(reference.address, along);
    if (reference.is_write || !stride || std::abs(estimate(*stride)) < kTransposeBlock) continue;
    for (std::size_t k = 0; k < domain.vars.size(); ++k) {
      if (stride_of(reference.address, domain.vars[k]) == Size(1) && estimate(domain.vars[k].end()) >= kTransposeBlock)
        return k;
    }
  }
  return std::nullopt;
}

struct TransposeTile {
  int rows = kTransposeBlock;
  int lanes = 1;
  int parts = 1;
};

TransposeTile choose_tile(const Size& across, const Size& elements, const Cost& cost, const Target& target) {
  const int parts = cost.math_calls > 0 ? 1 : std::max(kLineLanes / target.lanes(), 1);
  const bool fills_lines = across.end() % kLineSteps == 0 || !provably_lt(across.end(), 4 * kLineSteps);
  const bool takes_lines = fills_lines && !provably_le(elements, kCachedElements) && cost.math_calls == 0 &&
                           cost.nodes <= kMostNodesForLines;
  return {takes_lines ? kLineSteps : kTransposeBlock, target.lanes(), parts};
}

/// for along.o: for across.o: for along.i (vector): for across.i (unrolled), which loads 4x4 blocks.
Stmt tile(const Size& across, const Size& along, const IterationDomain& domain, const TransposeTile& shape) {
  const auto tail = [&](const Size& var) {
    return var.end().is_constant() && domain.idempotent ? Tail::overlap : Tail::loop;
  };
  if (provably_le(2 * kStripWidth, along.end()) && tail(along) == Tail::overlap) {
    const Split strips = split({along, domain.body}, kStripWidth, Tail::overlap);
    return rewrite_loops(strips.stmt, strips.inner.name(),
                         [&](const For& strip) { return tile(across, strip.var, {{}, strip.body}, shape); });
  }
  if (!along.end().is_constant() && !provably_le(along.end(), kStripWidth)) {
    // The lines are the tasks, since there may be only one strip.
    const Split lines = split({across, make_for(along, domain.body)}, kLineSteps, Tail::mask);
    return rewrite_loops(lines.stmt, lines.inner.name(), [&](const For& line) {
      const Split strips = split(*as<For>(line.body), kStripWidth, Tail::mask);
      const For& strip = *as<For>(as<For>(strips.stmt)->body);
      return make_for(strips.outer, tile(line.var, strip.var, {{}, strip.body, false}, shape));
    });
  }
  const auto unroll = [&](const For& loop, int rows) {
    Split blocks = split(loop, rows, tail(loop.var), LoopKind::unrolled);
    blocks.stmt = rewrite_loops(blocks.stmt, blocks.inner.name(), [](const For& x) { return reorder(x, {1, 0}); });
    return blocks;
  };
  auto [stmt, outer, inner, rest] = unroll({across, make_for(along, domain.body)}, shape.rows);
  if (rest && shape.rows > kTransposeBlock && !provably_lt(rest->end(), kTransposeBlock)) {
    stmt = rewrite_loops(stmt, rest->name(), [&](const For& loop) { return unroll(loop, kTransposeBlock).stmt; });
  }
  return rewrite_loops(stmt, along.name(),
                       [&](const For& loop) { return vectorize(loop, shape.lanes, shape.parts, domain.idempotent); });
}

/// How many vectors to compute side by side.
int interleaving(const Cost& cost, bool has_loops, const Target& target) {
  // Chains of dependent instructions need four to fill the processor, and so does the overhead of a tiny loop.
  constexpr int kMany = 4;
  constexpr int kFew = 2;
  constexpr int kTinyNodes = 12;
  // Four copies of more than this spill from 16 registers, or from 32.
  constexpr int kMathCallsIn16 = 2;
  constexpr int kNodesIn16 = 80;
  constexpr int kNodesIn32 = 119;
  if (has_loops) return cost.math_calls > 0 ? kFew : kMany;
  if (cost.math_calls > kMathCallsIn16 || cost.nodes > kNodesIn16)
    return target.vector_registers() > 16 && cost.nodes <= kNodesIn32 ? kMany : kFew;
  return cost.math_calls > 0 || cost.nodes < kTinyNodes ? kMany : kFew;
}

}  // namespace

Substitution collapse(IterationDomain& domain) { return collapse(domain, AccessSummary(domain.body)); }

Stmt vectorize(const For& loop, int lanes, int max_parts, bool idempotent) {
  const auto extent = loop.extent().as_constant();
  if (!extent) {
    if (const std::int64_t most = interval_of(loop.extent()).high; most <= std::max(lanes, kLineLanes))
      return with_kind(loop, LoopKind::vector,
                       static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(most, 1)))));
    const Split blocks = split(loop, std::int64_t{lanes} * max_parts, Tail::loop, LoopKind::vector);
    if (!blocks.tail || max_parts == 1) return blocks.stmt;
    return rewrite_loops(blocks.stmt, blocks.tail->name(),
                         [&](const For& tail) { return split(tail, lanes, Tail::loop, LoopKind::vector).stmt; });
  }
  const std::int64_t vectors = (*extent + lanes - 1) / lanes;
  if (vectors <= max_parts) {
    const auto narrowest = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(*extent)));
    return with_kind(loop, LoopKind::vector, static_cast<int>(std::min(vectors * lanes, narrowest)));
  }
  // The block that repeats least work, counting the loop's own as half a vector.
  int parts = max_parts;
  const auto total = [&](int k) { return (vectors + k - 1) / k * (2 * k + 1); };
  for (int fewer = max_parts - 1; fewer > 0; --fewer) parts = total(fewer) < total(parts) ? fewer : parts;
  return split(loop, std::int64_t{lanes} * parts, idempotent ? Tail::overlap : Tail::loop, LoopKind::vector).stmt;
}

Stmt Scheduler::outer_loops_for(IterationDomain domain) {
  return canonicalize(domain) ? make_loops(domain.vars, domain.body) : make_block({});
}

Stmt Scheduler::loops_for(IterationDomain domain) {
  if (!canonicalize(domain)) return make_block({});
  if (domain.vars.empty()) return domain.body;
  if (const auto cut = cut_at_cases(domain)) return *cut;

  const AccessSummary summary(domain.body);
  const Cost cost = cost_of(domain.body);
  const int lanes = target_.lanes();
  std::size_t best = domain.vars.size() - 1;
  double best_cost = HUGE_VAL;
  for (std::size_t k = domain.vars.size(); k-- > 0;) {
    const double each = vector_cost(summary, domain.vars[k], cost.cycles, lanes);
    if (each < kOuterLoopShare * best_cost) std::tie(best, best_cost) = std::pair(k, each);
  }
  if (best_cost == HUGE_VAL) return make_loops(domain.vars, domain.body);

  const Size along = domain.vars[best];
  domain.vars.erase(domain.vars.begin() + best);
  // Short loops that lie inside the vector's in memory stay inside it, so that each cache line is visited once.
  while (domain.vars.size() > best && is_at_most(domain.vars.back(), kShortLoop)) {
    domain.body =
        make_for(domain.vars.back(), domain.body, cost.math_calls > 0 ? LoopKind::serial : LoopKind::unrolled);
    domain.vars.pop_back();
  }
  if (const auto across = summary.has_loops ? std::nullopt : transposed_axis(domain, summary, along)) {
    const Size var = domain.vars[*across];
    const TransposeTile shape = choose_tile(var, elements_of(domain.vars) * along.end(), cost, target_);
    domain.vars.erase(domain.vars.begin() + *across);
    return make_loops(domain.vars, tile(var, along, domain, shape));
  }
  const int parts = domain.is_one_vector ? 1 : interleaving(cost, summary.has_loops, target_);
  return make_loops(domain.vars, vectorize({along, domain.body}, lanes, parts, domain.idempotent));
}

}  // namespace tenfuse
