// A kernel's buffers. Each allocation becomes a flat argument that is known by its position alone, so that equal layers
// give equal kernels.
//
//   y[i, j] = x[j, i]    =>    y[8 * i + j] = x[4 * j + i]

#include "lower/schedule/arguments.h"

#include <algorithm>

#include "core/fail.h"
#include "core/hash.h"

namespace tenfuse {

Access Arguments::access(const Buffer& buffer, const Sizes& indices) {
  if (const auto found = redirected_.find(buffer); found != redirected_.end()) return found->second(indices);
  const int allocation = program_.allocation_of(buffer);
  const auto [entry, added] = arguments_.try_emplace(allocation);
  if (added) {
    const Slot& slot = program_.allocations[allocation].slot;
    std::string name = slot.kind == Slot::Kind::output ? fmt::format("output_{}", slot.index) : buffer.name();
    if (const int earlier = names_[name]++; earlier > 0) name += fmt::format("'{}", earlier);
    BufferNode node{
        std::move(name), buffer.dtype(), {program_.allocations[allocation].bytes / size_of(buffer.dtype())}, {1}};
    node.hash = mix(arguments_.size(), static_cast<std::uint64_t>(buffer.dtype()));
    entry->second = Buffer(std::make_shared<const BufferNode>(std::move(node)));
    allocations_[entry->second] = allocation;
  }
  return {entry->second, {program_.address_of(buffer, indices)}};
}

Stmt Arguments::store(const Buffer& buffer, const Sizes& indices, Expr value) {
  Access to = access(buffer, indices);
  return make_store(std::move(to.buffer), std::move(to.indices), std::move(value));
}

Expr Arguments::word_at(const Expr& load) {
  const int per_word = size_of(DType::int32) / size_of(load.dtype());
  if (per_word == 1) return load;
  Buffer& words = as_words_[load->buffer];
  if (!words.defined()) {
    BufferNode node{load->buffer.name() + ".words", DType::int32, {load->buffer.sizes()[0] / per_word}, {1}};
    node.hash = mix(load->buffer->hash, static_cast<std::uint64_t>(per_word));
    words = Buffer(std::make_shared<const BufferNode>(std::move(node)));
    allocations_[words] = allocations_.at(load->buffer);
  }
  return words(load->indices[0] / per_word);
}

void Arguments::intercept(const Buffer& buffer, std::function<Expr(const Sizes&)> load) {
  intercepted_[buffer] = std::move(load);
}

void Arguments::redirect(const Buffer& buffer, std::function<Access(const Sizes&)> place) {
  redirected_[buffer] = std::move(place);
}

Nest Arguments::bind(const Member& member) {
  Nest nest{member.nest->buffer, member.nest->definition, member.nest->gemm};
  Substitution substitution = zip(nest.definition.axes, member.indices);
  std::erase_if(substitution, [](const auto& pair) { return pair.first == pair.second; });
  Rewriter binder(std::move(substitution), [this](const Expr& expr) {
    if (expr->op != Op::load) return expr;
    if (const auto found = intercepted_.find(expr->buffer); found != intercepted_.end())
      return found->second(expr->indices);
    const Access to = access(expr->buffer, expr->indices);
    return to.buffer.at(to.indices);
  });
  rewrite(nest.definition, binder);
  return nest;
}

Buffer Arguments::local(std::string_view name, DType dtype, Sizes sizes, Sizes strides) {
  return {fmt::format("{}{}", name, locals_++), dtype, std::move(sizes), std::move(strides)};
}

std::vector<int> Arguments::list_buffers(Kernel& kernel) const {
  std::vector<int> allocations;
  std::unordered_set<Buffer, BufferHash> seen;
  for_each_access(kernel.body, [&](const Access& access, bool /*is_write*/) {
    const Buffer& buffer = access.buffer;
    if ((!is_argument(buffer) && buffer->members.empty()) || !seen.insert(buffer).second) return;
    kernel.buffers.push_back(buffer);
    if (buffer->members.empty()) allocations.push_back(allocations_.at(buffer));
    for (const Buffer& member : buffer->members) allocations.push_back(allocations_.at(member));
  });
  return allocations;
}

}  // namespace tenfuse
