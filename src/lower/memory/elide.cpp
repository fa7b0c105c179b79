// Copy elision: a copy goes where its source can live in its place. So a write into a KV cache touches only its own
// elements.
//
//   t[i] = cache[i];  t[p] = x    =>    cache[p] = x
//   cache[i] = t[i]

#include <algorithm>
#include <ranges>

#include "lower/fuse/group.h"

namespace tenfuse {
namespace {

constexpr int kNoCheck = std::numeric_limits<int>::max();

/// The groups that touch an allocation, by position.
struct Lifetime {
  std::vector<int> reads;
  std::vector<int> writes;
};

bool may_fail(const Group& group) {
  return std::ranges::any_of(group.members, [](const Member& member) { return may_fail(*member.nest); });
}

/// Moves each group that may fail up to the last one whose memory it touches.
void hoist_checks(const NestProgram& program, std::vector<Group>& groups) {
  std::vector<int> last_written(program.allocations.size(), -1);
  std::vector<std::pair<int, Group>> ranked;
  for (Group& group : groups) {
    int rank = static_cast<int>(ranked.size());
    if (may_fail(group)) {
      rank = -1;
      for (const Member& member : group.members) {
        rank = std::max(rank, last_written[program.allocation_of(member.nest->buffer)]);
        for (const Buffer& read : reads_of(member.nest->definition))
          rank = std::max(rank, last_written[program.allocation_of(read)]);
      }
    }
    for (const Member& member : group.members) last_written[program.allocation_of(member.nest->buffer)] = rank;
    ranked.emplace_back(rank, std::move(group));
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<int, Group>::first);
  std::ranges::move(ranked | std::views::values, groups.begin());
}

class Elider {
 public:
  Elider(NestProgram& program, std::vector<Group>& groups)
      : program_(program), groups_(groups), lifetimes_(program.allocations.size()), dropped_(groups.size()) {}

  void run() {
    const auto writes_back = [](const Group& group) { return group.first().role == Nest::Role::write_back; };
    if (std::ranges::any_of(groups_, writes_back)) find_checks();
    for (int k = 0; k < std::ssize(groups_); ++k) {
      for (const Member& member : groups_[k].members) {
        lifetimes_[program_.allocation_of(member.nest->buffer)].writes.push_back(k);
        for (const Buffer& read : reads_of(member.nest->definition))
          lifetimes_[program_.allocation_of(read)].reads.push_back(k);
      }
    }
    for (int k = 0; k < std::ssize(groups_); ++k) {
      const auto source = copied_allocation(k);
      if (!source || kind_of(*source) != Slot::Kind::workspace) continue;
      const Nest& copy = groups_[k].first();
      const int target = program_.allocation_of(copy.buffer);
      if (copy.role == Nest::Role::write_back ? can_work_in_input(*source, target, k) : can_move(*source, target, k)) {
        merge(*source, target);
        dropped_[k] = true;
      }
    }
    std::size_t position = 0;
    std::erase_if(groups_, [&](const Group&) { return dropped_[position++]; });
  }

 private:
  Slot::Kind kind_of(int allocation) const { return program_.allocations[allocation].slot.kind; }

  void find_checks() {
    hoist_checks(program_, groups_);
    for (const Nest& nest : program_.nests) order_.emplace(&nest, static_cast<int>(order_.size()));
    first_check_from_.assign(groups_.size() + 1, kNoCheck);
    for (std::size_t k = groups_.size(); k-- > 0;) {
      const bool checks = may_fail(groups_[k]) && !groups_[k].first().constant;
      first_check_from_[k] = std::min(first_check_from_[k + 1], checks ? order_.at(&groups_[k].first()) : kNoCheck);
    }
  }

  /// Whether group `k` may write to an input: no check can still fail that eager would have failed before this write.
  /// Only an update keeps its place in the program; any other value may have been computed long before it was written.
  bool is_past_checks(int k) const {
    const Nest& nest = groups_[k].first();
    const bool is_update = nest.definition.is<Update>();
    return first_check_from_[k] == kNoCheck || (is_update && first_check_from_[k] > order_.at(&nest));
  }

  /// The allocation that group `k` copies whole, address for address.
  std::optional<int> copied_allocation(int k) const {
    const Nest& nest = groups_[k].first();
    if (groups_[k].members.size() != 1 || !nest.is_pointwise() || nest.value()->op != Op::load) return std::nullopt;
    const Expr& load = nest.value();
    const int allocation = program_.allocation_of(load->buffer);
    const bool same_addresses = program_.address_of(load->buffer, load->indices) ==
                                program_.address_of(nest.buffer, indices_of(nest.definition.axes));
    const bool whole =
        program_.allocations[allocation].bytes == program_.allocations[program_.allocation_of(nest.buffer)].bytes;
    return same_addresses && whole ? std::optional(allocation) : std::nullopt;
  }

  bool any_after(const std::vector<int>& positions, int after, int except = -1) const {
    return std::ranges::any_of(positions, [&](int k) { return k > after && k != except && !dropped_[k]; });
  }

  bool can_move(int source, int target, int k) const {
    const bool source_changes = any_after(lifetimes_[source].writes, k);
    const bool target_changes = any_after(lifetimes_[target].writes, k);
    return !source_changes && (!target_changes || !any_after(lifetimes_[source].reads, k));
  }

  /// Whether the group reads `input` only where it is about to write `allocation`.
  bool reads_in_step(const Group& group, int allocation, int input) const {
    if (group.kind != Group::Kind::flat || !group.first().is_pointwise()) return false;
    const auto writer = std::ranges::find(group.members, allocation,
                                          [&](const Member& m) { return program_.allocation_of(m.nest->buffer); });
    const Size written = program_.address_of(writer->nest->buffer, writer->indices);
    bool in_step = true;
    for (const Member& member : group.members) {
      const Substitution substitution = zip(member.nest->definition.axes, member.indices);
      for_each_load(*member.nest, [&](const Expr& load) {
        if (program_.allocation_of(load->buffer) != input) return;
        in_step &= substitute(program_.address_of(load->buffer, load->indices), substitution) == written;
      });
    }
    return in_step;
  }

  /// Whether all that was computed in `source` can be computed in the input that it is copied to at `k`.
  bool can_work_in_input(int source, int input, int k) {
    int first = k;
    for (const int writer : lifetimes_[source].writes) first = dropped_[writer] ? first : std::min(first, writer);
    if (any_after(lifetimes_[input].reads, first) || any_after(lifetimes_[input].writes, -1, k)) return false;
    const bool starts_as_input = copied_allocation(first) == input;
    for (const int writer : lifetimes_[source].writes) {
      if (!dropped_[writer] && !(writer == first && starts_as_input) && !is_past_checks(writer)) return false;
    }
    if (starts_as_input) {
      dropped_[first] = true;
      return true;
    }
    if (std::ranges::count(lifetimes_[input].reads, first) == 0) return true;
    if (!reads_in_step(groups_[first], source, input)) return false;
    groups_[first].in_place = true;
    return true;
  }

  void merge(int source, int target) {
    program_.allocations[source].merged_into = target;
    Lifetime& into = lifetimes_[target];
    into.reads.insert(into.reads.end(), lifetimes_[source].reads.begin(), lifetimes_[source].reads.end());
    into.writes.insert(into.writes.end(), lifetimes_[source].writes.begin(), lifetimes_[source].writes.end());
  }

  NestProgram& program_;
  std::vector<Group>& groups_;
  std::vector<Lifetime> lifetimes_;
  std::vector<bool> dropped_;
  /// Each nest's place in the program.
  std::unordered_map<const Nest*, int> order_;
  /// For each group, the earliest such place of a check in it or in a later group.
  std::vector<int> first_check_from_;
};

}  // namespace

void elide_copies(NestProgram& program, std::vector<Group>& groups) { Elider(program, groups).run(); }

}  // namespace tenfuse
