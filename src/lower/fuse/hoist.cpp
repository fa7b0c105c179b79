// Gives a dense copy to each strided operand that a nest would gather again and again.
//
//   y[i, j] = x[i, j] * w[3 * j]    =>    v[j] = w[3 * j]
//                                         y[i, j] = x[i, j] * v[j]

#include <algorithm>

#include "core/layout.h"
#include "lower/cost.h"
#include "lower/nest.h"

namespace tenfuse {
namespace {

/// A copy pays for itself once each element is read this often.
constexpr double kMinReuse = 16;

/// The axis that the nest's stores run along.
std::optional<Size> contiguous_axis(const NestProgram& program, const Nest& nest) {
  const Sizes& strides = program.strides_of(nest.buffer);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const Size& var = nest.definition.axes[axis];
    if (strides[axis] == 1 && estimate(var.end()) >= kCostLanes) return var;
  }
  return std::nullopt;
}

bool is_surely_in_bounds(const Expr& load) {
  return std::ranges::equal(load->indices, load->buffer.sizes(), [](const Size& index, const Size& size) {
    return provably_le(0, index) && provably_lt(index, size);
  });
}

void hoist_from(NestProgram& program, Nest& nest, std::deque<Nest>& hoisted) {
  const Definition& definition = nest.definition;
  const bool is_window = definition.is<Contraction>() && !nest.gemm;
  const auto along = nest.is_pointwise() || is_window ? contiguous_axis(program, nest) : std::nullopt;
  // A load under `cases` is in bounds only for part of the loop.
  if (!along || count_ops(nest, Op::cases) > 0) return;

  Sizes vars = definition.axes;
  std::ranges::copy(inner_axes_of(definition), std::back_inserter(vars));
  std::erase(vars, *along);
  const bool always_runs = std::ranges::all_of(vars, [](const Size& var) { return provably_lt(0, var.end()); });
  std::vector<std::pair<Expr, Expr>> copies;
  Rewriter rewriter([&](const Expr& load) {
    if (load->op != Op::load || std::ranges::any_of(load->indices, has_opaque)) return load;
    const Size address = program.address_of(load->buffer, load->indices);
    const auto stride = stride_of(address, *along);
    if (!stride || *stride == 0 || *stride == 1) return load;
    Sizes used;
    std::ranges::copy_if(vars, std::back_inserter(used), [&](const Size& var) { return mentions(load, var); });
    if (iterations_of(vars) < kMinReuse * iterations_of(used)) return load;
    // The copy is made even where the nest is empty.
    if (!always_runs && !is_surely_in_bounds(load)) return load;
    for (const auto& [original, copy] : copies) {
      if (same(original, load)) return copy;
    }
    used.push_back(*along);
    auto [copy, reread] = extract(nest, used, load);
    copy.constant = program.is_constant(load->buffer) && product(copy.buffer.sizes()).is_constant() &&
                    std::ranges::all_of(load->indices, [&](const Size& index) {
                      return substitute(index, zip(used, Sizes(used.size()))).is_constant();
                    });
    program.place(copy.buffer, {copy.constant ? Slot::Kind::prepared : Slot::Kind::workspace},
                  contiguous_strides(copy.buffer.sizes()));
    hoisted.push_back(std::move(copy));
    return copies.emplace_back(load, reread).second;
  });
  rewrite(nest.definition, rewriter);
}

}  // namespace

void hoist_strided_loads(NestProgram& program) {
  std::deque<Nest> nests;
  for (Nest& nest : program.nests) {
    if (!nest.constant && nest.role == Nest::Role::ordinary && nest.definition.axes.size() > 1)
      hoist_from(program, nest, nests);
    nests.push_back(std::move(nest));
  }
  program.nests = std::move(nests);
}

}  // namespace tenfuse
