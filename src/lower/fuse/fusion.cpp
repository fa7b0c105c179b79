// Loop fusion: nests join a producer's loops, element by element (a flat group) or row by row.
//
//   for i: m[i] = max(j: x[i, j])         =>    for i:
//   for i, j: y[i, j] = x[i, j] - m[i]            m = max(j: x[i, j])
//                                                 for j: y[i, j] = x[i, j] - m

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/layout.h"
#include "lower/cost.h"
#include "lower/fuse/group.h"

namespace tenfuse {
namespace {

/// Larger groups run out of registers and of the prefetcher's streams, and compile slowly.
constexpr std::size_t kMaxMembers = 16;
constexpr int kMaxGroupNodes = 500;
/// Each may multiply the pieces that the loops are cut into.
constexpr int kMaxGroupCases = 3;
/// Rows that are shorter leave most lanes of a vector idle.
constexpr double kMinRowElements = 5;
/// Rows that are longer leave the cache anyway, and a few of them leave threads idle.
constexpr double kMaxRowElements = 1 << 14;
constexpr double kEnoughRows = 16;

Sizes looping_axes(const Nest& nest) {
  Sizes axes = nest.definition.axes;
  std::erase_if(axes, [](const Size& axis) { return axis.end() == 1; });
  return axes;
}

class Fuser {
 public:
  Fuser(const NestProgram& program, bool fuse) : program_(program), fuse_(fuse) {}

  std::vector<Group> run() {
    for (const Nest& nest : program_.nests) add(nest);
    for (Draft& draft : drafts_) {
      for (Member& member : draft.group.members) member.escapes = escapes(*member.nest);
    }
    std::ranges::sort(drafts_, {}, &Draft::position);
    std::vector<Group> groups;
    for (Draft& draft : drafts_) groups.push_back(std::move(draft.group));
    return groups;
  }

 private:
  struct Draft {
    Group group;
    int position = 0;
    /// A later group reads it, so it cannot move.
    bool is_read = false;
    /// A member's axes are a reshape of the variables, so they cannot become rows.
    bool reshaped = false;
    int nodes = 0;
    int cases = 0;
  };

  bool escapes(const Nest& nest) const {
    const Slot::Kind kind = program_.allocations[program_.allocation_of(nest.buffer)].slot.kind;
    return kind == Slot::Kind::input || kind == Slot::Kind::output || nest.role == Nest::Role::check ||
           read_elsewhere_.contains(nest.buffer);
  }

  Group start(const Nest& nest) const {
    const bool joinable =
        nest.role == Nest::Role::ordinary && nest.definition.is<Pointwise, Reduction, Contraction, Fold>();
    Group group{Group::Kind::alone, looping_axes(nest), {{&nest, indices_of(nest.definition.axes)}}};
    if (joinable) group.kind = reduces_along_memory(program_, nest) ? Group::Kind::rows : Group::Kind::flat;
    return group;
  }

  /// For each of the group's variables, the axis of `nest` that indexes it in every load, or 0 if there is none.
  static Sizes matching_axes(const Group& group, const Nest& nest, const std::vector<Expr>& loads) {
    std::vector<std::optional<Size>> matches(group.vars.size());
    for (const Expr& load : loads) {
      const Sizes& indices = member_of(group, load->buffer)->indices;
      for (std::size_t k = 0; k < matches.size(); ++k) {
        const auto axis = std::ranges::find(indices, group.vars[k]) - indices.begin();
        Size index = axis == std::ssize(indices) ? Size() : load->indices[axis];
        const bool is_axis = std::ranges::count(nest.definition.axes, index) != 0 && index.end() == group.vars[k].end();
        matches[k] = is_axis && matches[k].value_or(index) == index ? index : Size();
      }
    }
    Sizes axes;
    for (const auto& match : matches) axes.push_back(std::ranges::count(axes, *match) == 0 ? *match : Size());
    return axes;
  }

  /// Whether, with these indices for its axes, `nest` reads only the elements that the group has just computed.
  static bool reads_in_step(const Group& group, const Nest& nest, const Sizes& indices,
                            const std::vector<Expr>& loads) {
    const Substitution substitution = zip(nest.definition.axes, indices);
    return std::ranges::all_of(loads, [&](const Expr& load) {
      const Sizes& sizes = load->buffer.sizes();
      return substitute(ravel(load->indices, sizes), substitution) ==
             ravel(member_of(group, load->buffer)->indices, sizes);
    });
  }

  /// A reshape is worth fusing only if it leaves no division in the addresses along the group's contiguous axis.
  bool stays_regular(const Group& group, const Nest& nest, const Sizes& indices) const {
    const Nest& first = group.first();
    const Size along = first.gemm ? first.definition.axes[first.gemm->column_axis] : group.vars.back();
    const Substitution substitution = zip(nest.definition.axes, indices);
    bool regular = stride_of(program_.address_of(nest.buffer, indices), along) == Size(1);
    for_each_load(nest, [&](const Expr& load) {
      const Size address = substitute(program_.address_of(load->buffer, load->indices), substitution);
      regular &= member_of(group, load->buffer) != nullptr || stride_of(address, along).has_value();
    });
    return regular;
  }

  Reason join_flat(Draft& draft, const Nest& nest, const std::vector<Expr>& loads) {
    Group& group = draft.group;
    const Sizes axes = looping_axes(nest);
    if (product(extents_of(axes)) != product(extents_of(group.vars))) return "they differ in their number of elements";
    const int cases = count_ops(nest, Op::cases);
    if (cases > 0 && (!group.first().is_pointwise() || draft.cases + cases > kMaxGroupCases))
      return "the loops cannot be cut at its pieces";

    const Sizes matches = loads.empty() || draft.reshaped ? axes : matching_axes(group, nest, loads);
    Sizes indices = indices_of(nest.definition.axes);
    bool permuted = matches.size() == group.vars.size() && axes.size() == matches.size() &&
                    std::ranges::count(matches, Size()) == 0 && extents_of(matches) == extents_of(group.vars);
    if (permuted) {
      for (Size& index : indices) index = substitute(index, zip(matches, group.vars));
      permuted = reads_in_step(group, nest, indices, loads);
    }
    if (!permuted) {
      if (loads.empty() || cases > 0 || group.vars.empty()) return "their loops differ";
      indices = unravel(ravel(group.vars, extents_of(group.vars)), nest.buffer.sizes());
      if (!reads_in_step(group, nest, indices, loads)) return "it reads other elements than the one just computed";
      if (!stays_regular(group, nest, indices)) return "its reshape would leave a division in an address";
      draft.reshaped = true;
    }
    if (group.first().gemm && !stays_regular(group, nest, indices)) return "it would scatter a tile's rows over memory";
    draft.cases += cases;
    group.members.push_back({&nest, std::move(indices)});
    return nullptr;
  }

  /// Whether each row of the member is one stretch of memory, long enough to fill vectors.
  bool has_whole_rows(const Member& member) const {
    if (member.private_vars.empty()) return true;
    const Sizes& strides = program_.strides_of(member.nest->buffer);
    double innermost_shared = HUGE_VAL;
    double outermost_private = 0;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (member.indices[axis].is_constant()) continue;
      const double stride = estimate(strides[axis]);
      if (std::ranges::count(member.private_vars, member.indices[axis]) != 0) {
        outermost_private = std::max(outermost_private, stride);
      } else {
        innermost_shared = std::min(innermost_shared, stride);
      }
    }
    return innermost_shared >= outermost_private &&
           (!member.nest->is_pointwise() || iterations_of(member.private_vars) >= kMinRowElements);
  }

  Reason join_rows(Draft& draft, const Nest& nest, const std::vector<Expr>& loads) {
    Group joined = draft.group;
    const bool reduces_rows = reduces_along_memory(program_, nest);
    if (!nest.definition.is<Pointwise, Reduction>()) return "it needs all of its operands in memory first";
    if (!joined.first().definition.is<Pointwise, Reduction>())
      return "only elementwise work can follow a matrix product";
    if (joined.kind == Group::Kind::flat && !(reduces_rows && joined.first().is_pointwise()))
      return "a reduction runs across the rows of memory, and not along them";
    if (draft.reshaped || (loads.empty() && !(reduces_rows && joined.kind == Group::Kind::rows)))
      return "they have no rows in common";
    const Sizes matches = loads.empty() ? looping_axes(nest) : matching_axes(joined, nest, loads);
    if (loads.empty() && extents_of(matches) != extents_of(joined.vars)) return "they have no rows in common";
    Member member{&nest};
    Substitution renamed;
    Sizes shared;
    for (std::size_t k = 0; k < matches.size(); ++k) {
      const Size& var = draft.group.vars[k];
      if (matches[k].is_constant()) {
        for (Member& earlier : joined.members) earlier.private_vars.push_back(var);
      } else {
        shared.push_back(var);
        renamed.emplace_back(matches[k], var);
      }
    }
    for (const Size& axis : indices_of(nest.definition.axes)) {
      const bool own = axis.is_symbol() && std::ranges::count(matches, axis) == 0;
      if (own) member.private_vars.push_back(Size::symbol("j" + axis.name().substr(1), 0, axis.end()));
      member.indices.push_back(own ? member.private_vars.back() : substitute(axis, renamed));
    }
    joined.kind = Group::Kind::rows;
    joined.vars = shared;
    joined.members.push_back(std::move(member));

    const bool many_rows = iterations_of(shared) >= kEnoughRows;
    for (const Member& each : joined.members) {
      const Size row = product(extents_of(each.private_vars));
      const double elements = estimate(row * program_.elements_of(inner_axes_of(each.nest->definition)));
      if (!has_whole_rows(each)) return "the rows are short, or not whole in memory";
      if (!many_rows && (elements > kMaxRowElements || !row.is_constant()))
        return "a few long rows would leave threads idle";
    }
    draft.group = std::move(joined);
    return nullptr;
  }

  Reason join(Draft& draft, const Nest& nest, int nodes) {
    if (!fuse_) return "fusion is off";
    if (nest.role != Nest::Role::ordinary || draft.group.kind == Group::Kind::alone)
      return "attention, scans, updates, routines, checks and moves run alone";
    if (draft.group.first().constant != nest.constant) return "one of them runs once, in the setup";
    if (draft.group.members.size() >= kMaxMembers || draft.nodes + nodes > kMaxGroupNodes) return "the kernel is full";
    std::vector<Expr> loads;
    for_each_load(nest, [&](const Expr& load) {
      if (member_of(draft.group, load->buffer)) loads.push_back(load);
    });
    const bool is_flat = draft.group.kind == Group::Kind::flat && nest.is_pointwise();
    return is_flat ? join_flat(draft, nest, loads) : join_rows(draft, nest, loads);
  }

  /// Independent nests share loops where they read the same memory and lie the same way.
  bool is_sibling(const Group& group, const Nest& nest, const std::vector<Buffer>& reads) const {
    const Nest& last = *group.members.back().nest;
    const bool lie_alike = group.first().is_pointwise() && nest.is_pointwise() &&
                           last.buffer.sizes() == nest.buffer.sizes() &&
                           program_.strides_of(last.buffer) == program_.strides_of(nest.buffer);
    if (group.kind == Group::Kind::rows ? nest.is_pointwise() : !lie_alike) return false;
    return std::ranges::any_of(group.members, [&](const Member& member) {
      return std::ranges::find_first_of(reads, reads_of(member.nest->definition)) != reads.end();
    });
  }

  /// The draft that `nest` has joined, if any. Adds to `refusals` for the others among its producers and the latest.
  std::optional<int> find_group(const Nest& nest, const std::vector<Buffer>& reads, int nodes,
                                std::vector<std::pair<Buffer, Reason>>& refusals) {
    std::vector<int> producers;
    int latest = -1;
    for (const Buffer& read : reads) {
      const auto found = draft_of_.find(read);
      if (found == draft_of_.end()) continue;
      producers.push_back(found->second);
      // The setup runs before every step, wherever its groups stand.
      if (drafts_[found->second].group.first().constant == nest.constant)
        latest = std::max(latest, drafts_[found->second].position);
    }
    // An epilogue saves most; after it, the producer that ran last is the warmest.
    std::ranges::sort(producers, std::greater(),
                      [&](int k) { return std::pair(drafts_[k].group.first().gemm.has_value(), drafts_[k].position); });
    producers.erase(std::unique(producers.begin(), producers.end()), producers.end());

    std::optional<int> joined;
    const auto attempt = [&](int k, Reason reason) {
      if (reason == nullptr) reason = joined ? "it has joined another of its producers" : join(drafts_[k], nest, nodes);
      if (reason == nullptr) joined = k;
      if (reason != nullptr) refusals.emplace_back(drafts_[k].group.first().buffer, reason);
    };
    for (const int k : producers) {
      const bool is_stuck =
          drafts_[k].position < latest && drafts_[k].is_read && drafts_[k].group.first().constant == nest.constant;
      attempt(k, is_stuck ? "another of its operands comes later, and a reader of this one earlier" : nullptr);
    }
    if (joined && drafts_[*joined].position < latest) drafts_[*joined].position = next_position_++;
    const int last = static_cast<int>(drafts_.size()) - 1;
    if (!joined && last >= 0 && std::ranges::count(producers, last) == 0) {
      const bool are_siblings = drafts_[last].position > latest && is_sibling(drafts_[last].group, nest, reads);
      attempt(last, are_siblings ? nullptr : "they do not read the same memory in the same way");
    }
    return joined;
  }

  void add(const Nest& nest) {
    const std::vector<Buffer> reads = reads_of(nest.definition);
    const int nodes = nest.definition.is<Routine>() ? 0 : cost_of(term_of(nest.definition)).nodes;
    std::vector<std::pair<Buffer, Reason>> refusals;
    const auto found = find_group(nest, reads, nodes, refusals);
    if (!found)
      drafts_.push_back({.group = start(nest), .position = next_position_++, .cases = count_ops(nest, Op::cases)});
    const int index = found.value_or(static_cast<int>(drafts_.size()) - 1);
    drafts_[index].nodes += nodes;
    drafts_[index].group.members.back().refusals = std::move(refusals);
    draft_of_[nest.buffer] = index;
    for (const Buffer& read : reads) {
      const auto producer = draft_of_.find(read);
      if (producer == draft_of_.end() || producer->second == index) continue;
      drafts_[producer->second].is_read = true;
      read_elsewhere_.insert(read);
    }
  }

  const NestProgram& program_;
  bool fuse_;
  std::vector<Draft> drafts_;
  int next_position_ = 0;
  std::unordered_map<Buffer, int, BufferHash> draft_of_;
  std::unordered_set<Buffer, BufferHash> read_elsewhere_;
};

}  // namespace

bool reduces_along_memory(const NestProgram& program, const Nest& nest) {
  const auto* reduction = nest.definition.as<Reduction>();
  if (reduction == nullptr || reduction->order == ReductionOrder::sequential) return false;
  const auto contiguous_loads = [&](const Size& var) {
    int count = 0;
    for_each_load(nest, [&](const Expr& load) {
      count += stride_of(program.address_of(load->buffer, load->indices), var) == Size(1) ? 1 : 0;
    });
    return count;
  };
  const Size& inner = reduction->inner_axes[0];
  return contiguous_loads(inner) > 0 || std::ranges::none_of(nest.definition.axes, [&](const Size& axis) {
           return estimate(axis.end()) >= kFewestLanes && !mentions(inner.end(), axis) && contiguous_loads(axis) > 0;
         });
}

std::vector<Group> fuse_nests(const NestProgram& program, bool fuse) { return Fuser(program, fuse).run(); }

}  // namespace tenfuse
