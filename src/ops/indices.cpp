#include "ops/indices.h"

#include "loops/walk.h"
#include "ops/views.h"

namespace tenfuse::ops {

void expect_index_dtype(const Buffer& indices) {
  const DType dtype = indices.dtype();
  expect(dtype == DType::int64 || dtype == DType::int32, "indices must be int64 or int32, not {}", dtype);
}

Indices::Indices(const Call& call, const Buffer& given, Size size, Negative negative) : size_(std::move(size)) {
  if (!is_empty(given.sizes())) expect_index_dtype(given);
  // A bad index is replaced by 0, which must then exist.
  call.require_le(min(product(given.sizes()), 1), size_, "an index is out of range for a dimension of size 0");
  const Sizes i = axes_for(given.sizes());
  const Expr stated = cast(DType::int64, element(given, i));
  const Expr index = negative == Negative::from_the_end ? select(stated < 0, stated + size_, stated) : stated;
  const Expr ok = (index >= 0) & (index < size_);
  Expr safe = call.check(select(ok, index, 0), ok, "an index is out of range");
  if (safe->op == Op::checked) safe = with_children(safe, {safe->operands[0], ok, stated, Expr(size_)}, {});
  safe_ = pointwise("index", i, safe, strides_like(given));
}

namespace {

/// With the positions of its true elements in place of each mask, one list for each of its axes.
std::vector<Buffer> without_masks(const Call& call, const Buffer& x, const std::vector<Buffer>& given) {
  std::vector<Buffer> indices;
  for (const Buffer& index : given) {
    if (!index.defined() || (index.dtype() != DType::boolean && index.dtype() != DType::uint8)) {
      indices.push_back(index);
      continue;
    }
    const int first = static_cast<int>(indices.size());
    expect(index.rank() > 0 && first + index.rank() <= x.rank(), "a mask of sizes {} does not fit the sizes {}",
           index.sizes(), x.sizes());
    call.require_sizes(index, part(x.sizes(), first, first + index.rank()), "the mask");
    const Buffer positions = call.apply("aten::nonzero", {index});
    for (int axis = 0; axis < index.rank(); ++axis) indices.push_back(select(positions, 1, axis));
  }
  return indices;
}

}  // namespace

TensorIndex::TensorIndex(const Call& call, const Buffer& x, const std::vector<Buffer>& indices)
    : x_(x), given_(without_masks(call, x, indices)), indices_(x.rank()) {
  const std::vector<Buffer>& given = given_;
  expect(std::ssize(given) <= x.rank(), "{} indices are too many for the sizes {}", given.size(), x.sizes());
  Sizes picked;
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(given); ++axis) {
    if (!given[axis].defined()) continue;
    picked = broadcast(call, picked, given[axis].sizes());
    axes.push_back(axis);
  }
  expect(!axes.empty(), "expected at least one index tensor");
  for (const int axis : axes) {
    // With nothing picked, no index is read.
    const Buffer read = is_empty(picked) ? expand(given[axis], picked) : given[axis];
    indices_[axis].emplace(call, read, x.sizes()[axis], Indices::Negative::from_the_end);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!indices_[axis]) sizes_.push_back(x.sizes()[axis]);
  }
  // Indices with a whole axis between them put their sizes first.
  begin_ = axes.back() - axes.front() + 1 == std::ssize(axes) ? axes.front() : 0;
  end_ = begin_ + static_cast<int>(picked.size());
  sizes_.insert(sizes_.begin() + begin_, picked.begin(), picked.end());
}

Sizes TensorIndex::strides() const {
  // Eager lays the result out as an elementwise op on the whole axes and on each index.
  Sizes strides;
  for (int axis = 0; axis < x_.rank(); ++axis) {
    if (!indices_[axis]) strides.push_back(x_.strides()[axis]);
  }
  strides.insert(strides.begin() + begin_, end_ - begin_, 0);
  std::vector<Buffer> operands = {Buffer("x", x_.dtype(), sizes_, strides)};
  const Sizes picked = part(sizes_, begin_, end_);
  const Sizes aligned = joined(joined(Sizes(begin_, 1), picked), Sizes(sizes_.size() - end_, 1));
  for (const Buffer& index : given_) {
    if (index.defined()) operands.push_back(reshape(expand(index, picked), aligned));
  }
  return elementwise_strides(sizes_, operands);
}

Sizes TensorIndex::source(const Sizes& i) const {
  const Sizes picked = part(i, begin_, end_);
  const Sizes whole = joined(part(i, 0, begin_), part(i, end_, static_cast<int>(i.size())));
  Sizes source;
  auto next = whole.begin();
  for (const auto& indices : indices_) source.push_back(indices ? indices->at(picked) : *next++);
  return source;
}

Buffer at_least_1d(const Buffer& x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }

void require_within(const Call& call, const Buffer& index, const Buffer& x, int free_axis) {
  constexpr const char* kFault = "an index of sizes {} does not fit a tensor of sizes {}";
  expect(index.rank() == x.rank(), kFault, index.sizes(), x.sizes());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != free_axis) call.require_le(index.sizes()[axis], x.sizes()[axis], kFault, index.sizes(), x.sizes());
  }
}

}  // namespace tenfuse::ops
