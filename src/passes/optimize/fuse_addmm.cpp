// mm(a, b) + c  =>  addmm(c, a, b)

#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {
namespace {

/// Whether the sizes that are known show that `c` would broadcast the product.
bool widens_product(Rewriter& r) {
  const auto size_from_end = [&](std::string_view name, std::size_t position) -> std::optional<Size> {
    const auto sizes = r.inference().type(r[name]).partial().sizes;
    return sizes && position < sizes->size() ? (*sizes)[sizes->size() - 1 - position] : std::nullopt;
  };
  const std::size_t rank = r.inference().type(r["c"]).partial().sizes.value_or(ir::PartialSizes(2)).size();
  return (rank > 0 && size_from_end("b", 0) == Size(1) && size_from_end("c", 0) != Size(1)) ||
         (rank > 1 && size_from_end("a", 1) == Size(1) && size_from_end("c", 1) != Size(1));
}

bool fuse_sum(Rewriter& r, const Outlines& outlines) {
  const std::optional<Outline> product = outlines.of(r["product"]);
  const std::optional<Outline> sum = outlines.of(r.result());
  const std::optional<Outline> c = outlines.of(r["c"]);
  if (!product || !sum || !c || !r["b"]) return false;
  if (r["alpha"] && number_of(r["alpha"]) != 1) return false;
  // Otherwise the product would be computed twice.
  if (r["product"]->uses().size() != 1) return false;
  // addmm can neither broadcast nor promote the product.
  const bool has_sizes = r.tensor(r["product"]) && r.tensor(r["c"]) && r.tensor(r.result());
  if (sum->dtype != product->dtype || sum->rank != product->rank) return false;
  if (has_sizes ? !same_sizes(r.tensor(r.result())->sizes, r.tensor(r["product"])->sizes) : widens_product(r))
    return false;
  // It reads its factors later than mm did.
  if (!r.is_unchanging(r["a"]) || !r.is_unchanging(r["b"])) return false;
  Value* addend = c->dtype == product->dtype ? r["c"] : r.op("aten::to", {r["c"], product->dtype});
  Value* fused = r.op("aten::addmm", {addend, r["a"], r["b"], 1, 1});
  return has_sizes ? r.replace(fused) : r.replace_in_outline(fused, *sum);
}

}  // namespace

bool fuse_addmm(Graph& graph, const PassOptions& options) {
  if (options.exact) return false;
  const Outlines outlines(ir_of(graph), table_of(options));
  const auto fuse = [&](Rewriter& r) { return fuse_sum(r, outlines); };
  const Rule rules[] = {
      {"aten::add(product=aten::mm(a, b), c, alpha)", fuse},
      {"aten::add(c, product=aten::mm(a, b), alpha)", fuse},
  };
  return Rewriter(graph, options).sweep(rules);
}

}  // namespace tenfuse::passes
