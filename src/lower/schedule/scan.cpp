// The schedule of a scan. Along memory it is a chain of scalar additions, so several rows go side by side.
//
//   y[i, j] = y[i, j - 1] + x[i, j]    =>    for i.o, j.o:
//                                              vector for i:  unrolled for j:  tile[j, i] = running[i] += x[i, j]
//                                              vector for j:  unrolled for i:  y[i, j] = tile[j, i]

#include "loops/transform.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// An addition takes three cycles.
constexpr double kScalarScanCycles = 3 * kCostLanes;
/// More, a power of two apart, would not fit one set of the cache.
constexpr int kScannedRows = 8;

/// A scan whose term and result are in the variables of its loops.
struct BoundScan {
  Size along;
  Expr term;
  Combiner reducer;
  Access result;
};

/// All of `kScannedRows` rows, from where `row` is `first`.
Stmt scan_side_by_side(Arguments& arguments, const BoundScan& scan, const Size& row, const Size& first) {
  const Buffer running = arguments.local("running", scan.term.dtype(), {kScannedRows});
  const Buffer tile = arguments.local("tile", scan.result.buffer.dtype(), {kLineSteps, kScannedRows});
  const Size lane = Size::symbol(row.name() + ".i", 0, kScannedRows);
  const auto piece = [&](const Size& begin, const Size& count) {
    const Size step = Size::symbol(scan.along.name() + ".i", 0, count);
    const Substitution place{{row, first + lane}, {scan.along, begin + step}};
    const Expr next = scan.reducer.combine(running(lane), substitute(scan.term, place));
    const Stmt advance = make_block(
        {make_store(running, {lane}, next), make_store(tile, {step, lane}, cast(tile.dtype(), running(lane)))});
    const Stmt copy = make_store(scan.result.buffer, {substitute(scan.result.indices[0], place)}, tile(step, lane));
    const Stmt steps = make_for(step, advance, count.is_constant() ? LoopKind::unrolled : LoopKind::serial);
    return make_block({make_for(lane, steps, LoopKind::vector, kScannedRows),
                       make_for(step, make_for(lane, copy, LoopKind::unrolled), LoopKind::vector, kLineSteps)});
  };
  const Size& length = scan.along.end();
  const Size line = Size::symbol(scan.along.name() + ".o", 0, length / kLineSteps);
  std::vector<Stmt> stmts{
      make_for(lane, make_store(running, {lane}, scan.reducer.identity), LoopKind::vector, kScannedRows)};
  if (line.end() != 0) stmts.push_back(make_for(line, piece(line * kLineSteps, kLineSteps)));
  if (length % kLineSteps != 0) stmts.push_back(piece(line.end() * kLineSteps, length % kLineSteps));
  return make_allocate(running, make_allocate(tile, make_block(std::move(stmts))));
}

}  // namespace

Scheduled Scheduler::schedule_scan(const Group& group) {
  const Member& member = group.members[0];
  const Nest bound = arguments_.bind(member);
  const Scan& given = *bound.definition.as<Scan>();
  BoundScan scan{bound.definition.axes[given.axis], given.term, given.reducer,
                 arguments_.access(bound.buffer, member.indices)};
  const auto store = [&](const Expr& x) {
    return make_store(scan.result.buffer, scan.result.indices, cast(bound.buffer.dtype(), x));
  };
  IterationDomain domain{group.vars,
                         scan_along(bound.definition, arguments_.local("running", scan.term.dtype(), {}), store)};
  std::erase(domain.vars, scan.along);
  const bool along_memory = stride_of(scan.result.indices[0], scan.along) == Size(1);
  const Size work =
      work_of(elements_of(group.vars), along_memory ? kScalarScanCycles : cost_of(domain.body).cycles - kAccessCycles);
  if (!along_memory) return {parallelize(loops_for(domain), work), work};

  const Substitution merged = collapse(domain);
  if (domain.vars.empty() || is_at_most(domain.vars.back(), kScannedRows - 1) || count_ops(bound, Op::cases) > 0)
    return {parallelize(outer_loops_for(domain), work), work};
  scan.term = substitute(scan.term, merged);
  scan.result.indices[0] = substitute(scan.result.indices[0], merged);
  const Size row = domain.vars.back();
  domain.vars.pop_back();
  // The last block moves inward where there are surely rows for it.
  const bool overlaps = provably_le(kScannedRows, row.end());
  const Size block =
      Size::symbol(row.name() + ".o", 0, overlaps ? ceil_div(row.end(), kScannedRows) : row.end() / kScannedRows);
  const Size first = overlaps ? min(block * kScannedRows, row.end() - kScannedRows) : block * kScannedRows;
  std::vector<Stmt> nests{make_for(block, scan_side_by_side(arguments_, scan, row, first))};
  if (!overlaps) nests.push_back(slice({row, domain.body}, block.end() * kScannedRows).tail);
  for (Stmt& nest : nests) nest = make_loops(domain.vars, nest);
  return {parallelize(make_block(std::move(nests)), work), work};
}

}  // namespace tenfuse
