#include "loops/kernel_equality.h"

#include <algorithm>
#include <set>

#include "core/hash.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

class Matcher {
 public:
  template <typename Range>
  bool all(const Range& a, const Range& b) {
    return std::ranges::equal(a, b, std::ref(*this));
  }

  bool operator()(const Buffer& a, const Buffer& b) {
    if (!a.defined() || !b.defined()) return a == b;
    const auto [partner, is_new] = partners_.try_emplace(a, b);
    if (!is_new) return partner->second == b;
    const auto bytes = [](const Buffer& x) {
      return x->values ? std::string_view(x->values->data_as<char>(), x->values->span_bytes()) : "";
    };
    return taken_.insert(b.node()).second && a->hash == b->hash && a.dtype() == b.dtype() &&
           a.strides() == b.strides() && bytes(a) == bytes(b) && all(a->members, b->members);
  }

  bool operator()(const Term& a, const Term& b) {
    const Atom& x = *a.atom;
    const Atom& y = *b.atom;
    if (a.coefficient != b.coefficient || x.kind != y.kind || x.name != y.name) return false;
    return is_known(&x, &y) || (all(x.operands, y.operands) && (!x.value || (*this)(expr_of(x), expr_of(y))));
  }

  bool operator()(const Size& a, const Size& b) {
    return offset_of(a) == offset_of(b) && all(terms_of(a), terms_of(b));
  }

  bool operator()(const Expr& a, const Expr& b) {
    const auto label = [](const Expr& x) { return std::tie(x->op, x->dtype, x->function, x->value, x->message); };
    return is_known(a.node().get(), b.node().get()) || (label(a) == label(b) && (*this)(a->buffer, b->buffer) &&
                                                        all(a->indices, b->indices) && all(a->operands, b->operands));
  }

  bool operator()(const Stmt& a, const Stmt& b) {
    const auto match = [&]<typename Form>(const Form& x) { return as<Form>(b) != nullptr && same(x, *as<Form>(b)); };
    return std::visit(match, a->form);
  }

 private:
  /// A pair that differs ends the whole comparison, so one that was met before is equal.
  bool is_known(const void* a, const void* b) { return !met_.emplace(a, b).second; }

  bool same(const Store& a, const Store& b) {
    return (*this)(a.buffer, b.buffer) && all(a.indices, b.indices) && (*this)(a.value, b.value) &&
           a.traffic == b.traffic;
  }
  bool same(const For& a, const For& b) {
    return a.kind == b.kind && a.lanes == b.lanes && (*this)(a.var, b.var) && (*this)(a.body, b.body);
  }
  bool same(const Block& a, const Block& b) { return all(a.stmts, b.stmts); }
  bool same(const If& a, const If& b) { return (*this)(a.condition, b.condition) && (*this)(a.body, b.body); }
  bool same(const Allocate& a, const Allocate& b) {
    return (*this)(a.buffer, b.buffer) && a.buffer.sizes() == b.buffer.sizes() && (*this)(a.body, b.body);
  }
  bool same(const Call& a, const Call& b) {
    return a.routine == b.routine && all(a.buffers, b.buffers) && all(a.sizes, b.sizes);
  }
  bool same(const Prefetch& a, const Prefetch& b) {
    return (*this)(a.buffer, b.buffer) && (*this)(a.index, b.index) && a.is_near == b.is_near;
  }

  std::unordered_map<Buffer, Buffer, BufferHash> partners_;
  std::set<const BufferNode*> taken_;
  std::set<std::pair<const void*, const void*>> met_;
};

}  // namespace

bool SameKernel::operator()(const Kernel& a, const Kernel& b) const {
  Matcher matcher;
  return a.symbols == b.symbols && a.turn == b.turn && matcher.all(a.buffers, b.buffers) && matcher(a.body, b.body);
}

std::size_t SameKernel::operator()(const Kernel& kernel) const {
  std::uint64_t hash = 0;
  for_each_stmt(kernel.body, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store != nullptr) hash = mix(mix(hash, store->value->hash), address_of(store->buffer, store->indices).hash());
  });
  // Kernels that differ only in whom they blame are many.
  for (const std::string& message : failures_of(kernel)) hash = mix(hash, message);
  return hash;
}

}  // namespace tenfuse
