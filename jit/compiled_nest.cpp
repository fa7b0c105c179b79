#include "tenfuse/compiled_nest.h"

#include <algorithm>

#include "core/layout.h"
#include "jit/kernels.h"
#include "jit/views.h"
#include "loops/nest/partition.h"

namespace tenfuse {
namespace {

/// The values of symbols during one call.
class SymbolValues {
 public:
  /// Those of the sizes that `buffers` have as `tensors`, and of `given`.
  SymbolValues(const Sizes& symbols, const std::vector<Buffer>& buffers, const std::vector<Tensor>& tensors,
               Substitution given)
      : known_(std::move(given)) {
    for (const auto& [symbol, value] : known_) {
      if (std::ranges::count(symbols, symbol) == 0) fail("{} is not a size of the loop nest", symbol.str());
      value.constant();
    }
    for (std::size_t count = -1; count != known_.size();) {
      count = known_.size();
      for (std::size_t k = 0; k < tensors.size(); ++k) learn(buffers[k].sizes(), tensors[k].sizes());
    }
    for (const Size& symbol : symbols) {
      if (!substitute(symbol, known_).is_constant()) {
        fail("no tensor's size tells the value of {}; pass it in `sizes`", symbol.name());
      }
    }
    for (const Size& symbol : symbols) {
      if (of(symbol) < of(symbol.begin()) || of(symbol) >= of(symbol.end())) {
        fail("{} is {}, outside its range from {} to before {}", symbol.name(), of(symbol), symbol.begin().str(),
             symbol.end().str());
      }
    }
  }

  void push(const Size& symbol, std::int64_t value) { known_.emplace_back(symbol, value); }
  void pop() { known_.pop_back(); }

  std::int64_t of(const Size& size) const { return substitute(size, known_).constant(); }

  Shape of(const Sizes& sizes) const {
    Shape shape;
    for (const Size& size : sizes) shape.push_back(of(size));
    return shape;
  }

 private:
  void learn(const Sizes& sizes, const Shape& actual) {
    for (std::size_t axis = 0; axis < std::min(sizes.size(), actual.size()); ++axis) {
      const auto is_open = [&](const Term& term) { return !substitute(term.unit(), known_).is_constant(); };
      const auto terms = terms_of(sizes[axis]);
      if (std::ranges::count_if(terms, is_open) != 1) continue;
      const Term& open = *std::ranges::find_if(terms, is_open);
      if (!open.unit().is_symbol()) continue;
      push(open.unit(), (actual[axis] - of(sizes[axis] - open.unit() * open.coefficient)) / open.coefficient);
    }
  }

  Substitution known_;
};

}  // namespace

namespace jit {

class NestExecutable {
 public:
  NestExecutable(const LoopNest& nest, std::vector<Buffer> inputs, NestOptions options)
      : nest_(nest), inputs_(std::move(inputs)), options_(std::move(options)), partition_(partition(nest.nest())) {
    check_thread_count(options_.threads);
    for (const Buffer& input : inputs_) {
      if (const std::string& name = name_of(input); input->definition || input->values) {
        fail("{} cannot be an input: it is computed, or a constant", name);
      }
      if (std::ranges::count(inputs_, input) > 1) fail("{} is given twice as an input", input.name());
    }
    for (const Buffer& source : nest.nest().sources()) {
      if (!source->values && std::ranges::count(inputs_, source) == 0) {
        fail("the loop nest reads {}, which is not among the inputs", source.name());
      }
    }
    symbols_ = nest.nest().symbols();
    for (const Buffer& input : inputs_) add_symbols_of(input, symbols_);
    // Nothing tells a nest's kernel how much work it does, so it would never leave the first tier.
    const Backend backend = options_.backend == Backend::tiered ? Backend::llvm : options_.backend;
    kernels_ = compile_kernels(partition_.kernels, {.backend = backend});
  }

  /// Makes the outputs where `given_outputs` is null.
  std::vector<Tensor> call(const std::vector<Tensor>& inputs, const std::vector<Tensor>* given_outputs,
                           const Substitution& sizes) const {
    const std::vector<Buffer>& output_buffers = nest_.outputs();
    if (inputs.size() != inputs_.size()) fail("expected {} inputs, found {}", inputs_.size(), inputs.size());
    std::vector<Buffer> buffers = inputs_;
    std::vector<Tensor> tensors = inputs;
    if (given_outputs != nullptr) {
      if (given_outputs->size() != output_buffers.size()) {
        fail("expected {} outputs, found {}", output_buffers.size(), given_outputs->size());
      }
      for (std::size_t k = 0; k < output_buffers.size(); ++k) {
        if (std::ranges::any_of(tensors, [&](const Tensor& other) {
              return spans_overlap(view_of(other), view_of((*given_outputs)[k]));
            })) {
          fail("the tensor for {} overlaps another tensor of the call", output_buffers[k].name());
        }
        buffers.push_back(output_buffers[k]);
        tensors.push_back((*given_outputs)[k]);
      }
    }
    for (std::size_t k = 0; k < tensors.size(); ++k) {
      if (tensors[k].dtype() != buffers[k].dtype() || std::ssize(tensors[k].sizes()) != buffers[k].rank()) {
        refuse(buffers[k], buffers[k].sizes(), tensors[k]);
      }
    }

    Run run{SymbolValues(symbols_, buffers, tensors, sizes), {options_.threads, options_.pool.get()}};
    run.values.push(partition_.threads, run.threads.available());
    for (std::size_t k = 0; k < tensors.size(); ++k) tensors[k] = run.fitted(buffers[k], tensors[k]);
    for (std::size_t k = tensors.size() - inputs.size(); k < output_buffers.size(); ++k) {
      tensors.push_back(run.fresh(output_buffers[k]));
    }
    std::vector<Tensor> outputs(tensors.begin() + std::ssize(inputs), tensors.end());

    for (const Buffer& source : nest_.nest().sources()) {
      const auto position = std::ranges::find(inputs_, source) - inputs_.begin();
      run.pointers.push_back(source->values ? source->values->data() : tensors[position].data());
    }
    for (const Tensor& output : outputs) run.pointers.push_back(output.data());
    for (const Buffer& temporary : partition_.temporaries) {
      run.pointers.push_back(tensors.emplace_back(run.fresh(temporary)).data());
    }
    execute(partition_.steps, run);

    for (std::size_t k = 0; given_outputs != nullptr && k < outputs.size(); ++k) {
      if (outputs[k].data() != (*given_outputs)[k].data()) (*given_outputs)[k].copy_from(outputs[k]);
    }
    return outputs;
  }

 private:
  struct Run {
    SymbolValues values;
    Threads threads;
    std::vector<void*> pointers;

    Tensor fresh(const Buffer& buffer) const {
      const Shape shape = values.of(buffer.sizes());
      if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
        fail("{} would have the sizes {}", buffer.name(), to_string(shape));
      }
      return Tensor::empty(buffer.dtype(), shape, values.of(buffer.strides()));
    }

    Tensor fitted(const Buffer& buffer, const Tensor& tensor) const {
      const Shape shape = values.of(buffer.sizes());
      if (tensor.sizes() != shape) refuse(buffer, to_sizes(shape), tensor);
      if (tensor.strides() == values.of(buffer.strides())) return tensor;
      Tensor copy = fresh(buffer);
      copy.copy_from(tensor);
      return copy;
    }
  };

  [[noreturn]] static void refuse(const Buffer& buffer, const Sizes& sizes, const Tensor& tensor) {
    fail("for {}, expected {}{}, found {}", buffer.name(), name_of(buffer.dtype()), to_string(sizes),
         tensor.type().str());
  }

  void execute(const std::vector<Partition::Step>& steps, Run& run) const {
    for (const Partition::Step& step : steps) {
      if (step.kernel < 0) {
        const std::int64_t end = run.values.of(step.var.end());
        for (std::int64_t value = run.values.of(step.var.begin()); value < end; ++value) {
          run.values.push(step.var, value);
          execute(step.body, run);
          run.values.pop();
        }
        continue;
      }
      const Kernel& kernel = partition_.kernels[step.kernel];
      const std::int64_t tasks = run.values.of(step.tasks);
      const auto ranges = static_cast<int>(std::clamp<std::int64_t>(tasks, 1, run.values.of(partition_.threads)));
      const std::int32_t failure = run_kernel(*kernels_[step.kernel], run.pointers.data(),
                                              run.values.of(kernel.symbols).data(), tasks, run.threads, ranges);
      if (failure != 0) throw Error(failures_of(kernel)[failure - 1]);
    }
  }

  LoopNest nest_;
  std::vector<Buffer> inputs_;
  NestOptions options_;
  Partition partition_;
  /// The nest's, and those of inputs that it does not read.
  Sizes symbols_;
  std::vector<std::shared_ptr<CompiledKernel>> kernels_;
};

}  // namespace jit

CompiledNest::CompiledNest(const LoopNest& nest, std::vector<Buffer> inputs, const NestOptions& options)
    : executable_(std::make_shared<jit::NestExecutable>(nest, std::move(inputs), options)) {}

std::vector<Tensor> CompiledNest::operator()(const std::vector<Tensor>& inputs, const Substitution& sizes) const {
  return executable_->call(inputs, nullptr, sizes);
}

void CompiledNest::call_into(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                             const Substitution& sizes) const {
  executable_->call(inputs, &outputs, sizes);
}

}  // namespace tenfuse
