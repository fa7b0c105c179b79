// mm(a, b) + c  =>  addmm(c, a, b)

#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {
namespace {

bool fuse(Rewriter& r) {
  const TensorType* product = r.tensor(r["product"]);
  const TensorType* sum = r.tensor(r.result());
  if (!product || !sum || !r.tensor(r["c"]) || !r["b"]) return false;
  if (r["alpha"] && number_of(r["alpha"]) != 1) return false;
  // Otherwise the product would be computed twice.
  if (r["product"]->uses().size() != 1) return false;
  // addmm can neither broadcast nor promote the product.
  if (sum->dtype != product->dtype || !same_sizes(sum->sizes, product->sizes)) return false;
  // It reads its factors later than mm did.
  if (!r.is_unchanging(r["a"]) || !r.is_unchanging(r["b"])) return false;
  return r.replace(r.op("aten::addmm", {r.emitter().cast(r["c"], product->dtype), r["a"], r["b"], 1, 1}));
}

}  // namespace

bool fuse_addmm(Graph& graph, const PassOptions& options) {
  static const Rule kRules[] = {
      {"aten::add(product=aten::mm(a, b), c, alpha)", fuse},
      {"aten::add(c, product=aten::mm(a, b), alpha)", fuse},
  };
  return !options.exact && Rewriter(graph, options).sweep(kRules);
}

}  // namespace tenfuse::passes
