// A matrix product, from three plain loops to a register-tiled kernel. docs/scheduling.md explains each step.

#include "steps.h"

using namespace tenfuse;

int main() {
  const Buffer a("a", DType::float32, {250, 250});
  const Buffer b("b", DType::float32, {250, 250});
  const auto step = [&](const Sizes& i, const Sizes& r, const std::vector<Expr>& total) {
    return std::vector{fma(a(i[0], r[0]), b(r[0], i[1]), total[0])};
  };
  const Buffer c = fold({"c"}, {250, 250}, {250}, {cast(DType::float32, 0)}, step)[0];

  LoopNest nest({c});
  const std::vector<Loop> loops = nest.loops_of(c);
  const Loop i = nest.rename(loops[0], "i");
  const Loop j = nest.rename(loops[1], "j");
  const Loop k = nest.rename(loops[2], "k");
  Steps steps({a, b});
  steps.show("naive", nest);

  try {
    nest.parallelize(k);
  } catch (const Error& error) {
    std::printf("%s\n\n", error.what());
  }

  const Target host = Target::host();
  const auto [rows, columns] = nest.tile(i, j, 6, host.lanes() * host.vector_registers() / 8);
  nest.reorder({k, rows.inner, columns.inner});
  steps.show("tiled", nest);

  nest.vectorize(columns.inner);
  nest.vectorize(nest.loops_of_stores(c).front().back());
  steps.show("vectorized", nest);

  nest.keep_in_registers(c, k);
  steps.show("in registers", nest);

  nest.reorder({columns.outer, rows.outer});
  const Buffer panel = nest.cache_reads(b, columns.outer);
  nest.vectorize(nest.loops_of(panel).back());
  steps.show("packed", nest);

  nest.parallelize(columns.outer);
  steps.show("parallel", nest);
}
