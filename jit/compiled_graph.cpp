// The ways to call a compiled graph.

#include <cstring>

#include "core/fail.h"
#include "core/layout.h"
#include "jit/executable.h"
#include "jit/memory.h"
#include "jit/views.h"

namespace tenfuse {
namespace {

using jit::Executable;
using jit::Layout;

using Values = jit::Scratch<std::int64_t, 256>;

class PooledStorage final : public Storage {
 public:
  explicit PooledStorage(jit::PooledBlock block) : block_(std::move(block)) {}

 private:
  jit::PooledBlock block_;
};

Shape shape_of(const std::vector<int>& numbers, const std::int64_t* values) {
  Shape shape;
  for (const int number : numbers) shape.push_back(values[number]);
  return shape;
}

Tensor owning(const TensorView& view, jit::PooledBlock block) {
  return tensor_of(view, std::make_shared<const PooledStorage>(std::move(block)));
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  const Tensor first = a.contiguous();
  return std::memcmp(first.data(), b.contiguous().data(), first.span_bytes()) == 0;
}

/// One call: its checked inputs, and copies of the tensors that the kernels cannot use as they are.
class Invocation {
 public:
  Invocation(const Executable& executable, std::span<const TensorView> inputs)
      : executable_(executable),
        signature_(executable.signature()),
        inputs_(inputs),
        scratch_(signature_.scratch_size()),
        values_(signature_.bind(inputs, scratch_.data())),
        buffers_(signature_.inputs().size() + signature_.outputs().size()) {
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      const bool fits = signature_.input_layout(k).has_strides_of(inputs[k], values_);
      buffers_.data()[k] = fits ? inputs[k].data : copy_input(k);
    }
    // Only now, since a copy refuses strides that make no sense.
    if (executable.writes_an_input()) check_overlaps();
  }

  void run_into_pool(std::span<TensorView> outputs, int threads, std::vector<StepProfile>* profile = nullptr) {
    check_count(outputs.size());
    std::size_t made = 0;
    try {
      run(threads, profile, [&] {
        for (; made < outputs.size(); ++made) {
          outputs[made] = new_output(made);
          output_buffer(made) = outputs[made].data;
        }
      });
    } catch (...) {
      while (made > 0) jit::release_block(std::exchange(outputs[--made].data, nullptr));
      throw;
    }
  }

  void run_into(std::span<const TensorView> outputs, int threads) {
    check_count(outputs.size());
    run(threads, nullptr, [&] { take_outputs(outputs); });
  }

  void run_allocating(const OutputAllocator& allocate, int threads) {
    run(threads, nullptr, [&] {
      for (std::size_t k = 0; k < signature_.outputs().size(); ++k) {
        const Layout& layout = signature_.output_layout(k);
        jit::Scratch<std::int64_t, 16> shape(2 * layout.sizes.size());
        output_buffer(k) = allocate(k, describe_output(k, shape.data()));
      }
    });
  }

 private:
  struct StandIn {
    Tensor copy;
    Tensor original;
    bool is_written = false;
  };

  void*& output_buffer(std::size_t output) { return buffers_.data()[signature_.inputs().size() + output]; }

  void take_outputs(std::span<const TensorView> outputs) {
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const Layout& layout = signature_.output_layout(k);
      const TensorView& output = outputs[k];
      if (output.dtype != layout.dtype || output.rank != std::ssize(layout.sizes) ||
          !layout.has_sizes_of(output, values_)) {
        fail("output {} must be {}{}, found {}", k, name_of(layout.dtype), to_string(shape_of(layout.sizes, values_)),
             jit::type_text(output));
      }
      if (output.data == nullptr && values_[signature_.output_bytes(k)] > 0) fail("output {} has no data", k);
      const auto overlaps = [&](const TensorView& input) { return jit::spans_overlap(input, output); };
      if (layout.has_strides_of(output, values_) && std::ranges::none_of(inputs_, overlaps)) {
        output_buffer(k) = output.data;
        continue;
      }
      output_buffer(k) = stand_in(output, layout, /*is_written=*/true).data();
    }
    if (const auto pair = jit::find_overlap(outputs, [](std::size_t) { return true; })) {
      if (pair->first == pair->second) fail("several elements of output {} share memory", pair->first);
      fail("outputs {} and {} share memory", std::min(pair->first, pair->second), std::max(pair->first, pair->second));
    }
  }

  void check_count(std::size_t outputs) const {
    if (outputs != signature_.outputs().size()) {
      fail("the graph has {} outputs, found room for {}", signature_.outputs().size(), outputs);
    }
  }

  /// In eager, a write would show through the other input. The compiled graph cannot know when.
  void check_overlaps() const {
    const auto pair = jit::find_overlap(inputs_, [&](std::size_t k) { return signature_.inputs()[k].written; });
    if (!pair) return;
    const auto [written, other] = *pair;
    signature_.refuse(written,
                      written == other
                          ? "is changed by the graph, but several of its elements share memory; pass a copy"
                          : fmt::format("is changed by the graph, but shares memory with input '{}'; pass a copy",
                                        signature_.inputs()[other].name));
  }

  const Tensor& stand_in(const TensorView& original, const Layout& layout, bool is_written) {
    const Tensor shaped(nullptr, layout.dtype, shape_of(layout.sizes, values_), shape_of(layout.strides, values_));
    TensorView copy = view_of(shaped);
    copy.data = jit::acquire_block(shaped.span_bytes());
    return stand_ins_.emplace_back(StandIn{owning(copy, jit::PooledBlock(copy.data)), tensor_of(original), is_written})
        .copy;
  }

  void* copy_input(std::size_t k) {
    if (signature_.inputs()[k].needs_own_strides) {
      signature_.refuse(k,
                        fmt::format("must have the strides {}, on which the graph's results or writes depend, found {}",
                                    to_string(shape_of(signature_.input_layout(k).strides, values_)),
                                    to_string(tensor_of(inputs_[k]).strides())));
    }
    const Tensor& copy = stand_in(inputs_[k], signature_.input_layout(k), signature_.inputs()[k].written);
    const Tensor& original = stand_ins_.back().original;
    copy.copy_from(original);
    if (jit::overlaps_itself(view_of(copy)) && !same_bytes(copy, original)) {
      signature_.refuse(k, fmt::format("was compiled with the strides {}, which repeat elements, but its values differ "
                                       "there; compile for contiguous inputs",
                                       to_string(copy.strides())));
    }
    return copy.data();
  }

  /// With no data. `shape` has room for its sizes and strides.
  TensorView describe_output(std::size_t k, std::int64_t* shape) const {
    const Layout& layout = signature_.output_layout(k);
    const auto rank = static_cast<int>(layout.sizes.size());
    for (int axis = 0; axis < rank; ++axis) {
      shape[axis] = values_[layout.sizes[axis]];
      shape[rank + axis] = values_[layout.strides[axis]];
      if (shape[axis] < 0) fail("output {} would have the sizes {}", k, to_string(shape_of(layout.sizes, values_)));
    }
    return {nullptr, layout.dtype, rank, shape, shape + rank};
  }

  /// The sizes and strides follow the elements in the same block.
  TensorView new_output(std::size_t k) const {
    const std::size_t rank = signature_.output_layout(k).sizes.size();
    const std::size_t bytes =
        jit::round_up(std::max<std::int64_t>(values_[signature_.output_bytes(k)], 0), sizeof(std::int64_t));
    jit::PooledBlock block(jit::acquire_block(bytes + 2 * sizeof(std::int64_t) * rank));
    TensorView view = describe_output(k, reinterpret_cast<std::int64_t*>(static_cast<char*>(block.get()) + bytes));
    view.data = block.release();
    return view;
  }

  /// `provide` gives the outputs their memory, once their sizes are known.
  template <typename Provide>
  void run(int threads, std::vector<StepProfile>* profile, const Provide& provide) {
    if (signature_.has_found_sizes()) {
      executable_.run(buffers_.data(), values_, threads, profile, [&](const std::int64_t* found) {
        signature_.complete(found, scratch_.data());
        provide();
      });
    } else {
      provide();
      executable_.run(buffers_.data(), values_, threads, profile);
    }
    for (const StandIn& entry : stand_ins_) {
      if (entry.is_written) entry.original.copy_from(entry.copy);
    }
  }

  const Executable& executable_;
  const jit::Signature& signature_;
  std::span<const TensorView> inputs_;
  Values scratch_;
  const std::int64_t* values_;
  jit::Scratch<void*, 64> buffers_;
  std::vector<StandIn> stand_ins_;
};

/// Views of tensors, for the length of a call.
class Views {
 public:
  explicit Views(const std::vector<Tensor>& tensors) : views_(tensors.size()), size_(tensors.size()) {
    std::ranges::transform(tensors, views_.data(), view_of);
  }
  std::span<const TensorView> get() { return {views_.data(), size_}; }

 private:
  jit::Scratch<TensorView, 8> views_;
  std::size_t size_;
};

/// A tensor that is not marked as quantized is taken for the integers of one that is.
void check_quantization(const jit::Signature& signature, const std::vector<Tensor>& inputs) {
  for (std::size_t k = 0; k < std::min(inputs.size(), signature.inputs().size()); ++k) {
    const std::optional<Quantization>& expected = signature.inputs()[k].type.quantization;
    const std::optional<Quantization>& found = inputs[k].quantization();
    if (!found || found == expected) continue;
    const auto text = [](const Quantization& q) {
      return fmt::format("scale {} and zero point {}", q.scale, q.zero_point);
    };
    signature.refuse(
        k, fmt::format("must have {}, found {}", expected ? text(*expected) : "no quantization", text(*found)));
  }
}

std::vector<Tensor> call_into_pool(const Executable& executable, const std::vector<Tensor>& inputs, int threads,
                                   std::vector<StepProfile>* profile) {
  const std::vector<TensorType>& types = executable.signature().outputs();
  check_quantization(executable.signature(), inputs);
  std::vector<TensorView> views(types.size());
  std::vector<jit::PooledBlock> blocks(types.size());
  Invocation(executable, Views(inputs).get()).run_into_pool(views, threads, profile);
  for (std::size_t k = 0; k < types.size(); ++k) blocks[k].reset(views[k].data);
  std::vector<Tensor> outputs;
  for (std::size_t k = 0; k < types.size(); ++k) {
    Tensor output = owning(views[k], std::move(blocks[k]));
    outputs.push_back(types[k].quantization ? output.quantized(*types[k].quantization) : std::move(output));
  }
  return outputs;
}

}  // namespace

TensorView view_of(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), static_cast<int>(tensor.sizes().size()), tensor.sizes().data(),
          tensor.strides().data()};
}

Tensor tensor_of(const TensorView& view, std::shared_ptr<const Storage> storage) {
  return {view.data, view.dtype, Shape(view.sizes, view.sizes + view.rank),
          view.strides != nullptr ? Shape(view.strides, view.strides + view.rank) : Shape(), std::move(storage)};
}

const std::vector<InputInfo>& CompiledGraph::inputs() const { return executable_->signature().inputs(); }
const std::vector<TensorType>& CompiledGraph::outputs() const { return executable_->signature().outputs(); }
const Sizes& CompiledGraph::symbols() const { return executable_->signature().symbols(); }
std::string CompiledGraph::with_size_names(std::string_view text) const {
  return executable_->signature().size_names().in(text);
}
Shape CompiledGraph::sizes_for(const std::vector<Tensor>& inputs) const {
  Values scratch(executable_->signature().scratch_size());
  const std::int64_t* values = executable_->signature().bind(Views(inputs).get(), scratch.data());
  return {values, values + symbols().size()};
}
const std::vector<QuantizedWeight>& CompiledGraph::quantized_weights() const {
  return executable_->quantized_weights();
}
double CompiledGraph::work() const { return executable_->work(); }

std::vector<Tensor> CompiledGraph::operator()(const std::vector<Tensor>& inputs, int threads) const {
  return call_into_pool(*executable_, inputs, threads, nullptr);
}

void CompiledGraph::call_into(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                              int threads) const {
  check_quantization(executable_->signature(), inputs);
  Invocation(*executable_, Views(inputs).get()).run_into(Views(outputs).get(), threads);
}

void CompiledGraph::call_views(std::span<const TensorView> inputs, std::span<TensorView> outputs, int threads) const {
  Invocation(*executable_, inputs).run_into_pool(outputs, threads);
}

void CompiledGraph::call_allocating(std::span<const TensorView> inputs, const OutputAllocator& allocate,
                                    int threads) const {
  Invocation(*executable_, inputs).run_allocating(allocate, threads);
}

void CompiledGraph::call_raw(void* const* buffers, const std::int64_t* sizes, int threads) const {
  const jit::Signature& signature = executable_->signature();
  Values scratch(signature.scratch_size());
  executable_->run(buffers, signature.evaluate(sizes, scratch.data()), threads);
}

std::vector<StepProfile> CompiledGraph::profile(const std::vector<Tensor>& inputs, int threads) const {
  std::vector<StepProfile> steps;
  call_into_pool(*executable_, inputs, threads, &steps);
  return steps;
}

void CompiledGraph::wait_for_final_tier() const { executable_->wait_for_final_tier(); }

void release_output(void* data) noexcept {
  if (data != nullptr) jit::release_block(data);
}

}  // namespace tenfuse
