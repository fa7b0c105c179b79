#include "ops/reference.h"

#include <unordered_map>

#include "core/interrupt.h"
#include "loops/walk.h"
#include "ops/build.h"

namespace tenfuse::ops {
namespace {

class Runner {
 public:
  Runner(const TensorProgram& program, MathLibrary math) : program_(program), math_(math) {}

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) {
    bind_symbols(inputs);
    for (std::size_t k = 0; k < inputs.size(); ++k) bind_input(program_.inputs[k], inputs[k]);
    for (const Guard& guard : program_.guards) run(guard);
    const std::vector<Buffer> roots = run_block(program_);

    std::vector<Tensor> results;
    for (const Buffer& root : roots) results.push_back(copy_of(root, dense_strides_of(root)));
    const std::size_t count = program_.outputs.size();
    for (std::size_t k = count; k < results.size(); ++k) {
      inputs[program_.write_backs[k - count].input].copy_from(results[k]);
    }
    results.resize(count);
    for (std::size_t k = 0; k < count; ++k) {
      if (const auto& quantization = program_.outputs[k].quantization) results[k] = results[k].quantized(*quantization);
    }
    return results;
  }

 private:
  /// Leaves the outputs and the new values in memory, and returns those.
  std::vector<Buffer> run_block(const TensorProgram& block) {
    for (const Control& control : block.controls) {
      compute_all(control.checks);
      std::visit([this](const auto& form) { run(form); }, control.form);
    }
    std::vector<Buffer> roots;
    for (const ProgramOutput& output : block.outputs) roots.push_back(output.buffer);
    for (const WriteBack& write : block.write_backs) roots.push_back(write.value);
    std::vector<Buffer> wanted = block.checks;
    wanted.insert(wanted.end(), roots.begin(), roots.end());
    compute_all(wanted);
    return roots;
  }

  void run(const Guard& guard) const {
    if (value_of(guard.non_negative) < 0) throw Error(guard.message);
  }

  void run(const Binding& binding) {
    compute_all({binding.values});
    const Tensor values = tensor_of(binding.values).contiguous();
    for (std::size_t k = 0; k < binding.symbols.size(); ++k) set(binding.symbols[k], values.data_as<std::int64_t>()[k]);
  }

  void run(const Branches& branches) {
    const TensorProgram& block = branches.blocks[holds(branches.condition) ? 0 : 1];
    const std::vector<Buffer> outputs = run_block(block);
    for (std::size_t k = 0; k < outputs.size(); ++k) memory_[branches.results[k]] = tensor_of(outputs[k]);
    forget(block);
  }

  void run(const Recurrence& loop) {
    const TensorProgram& body = *loop.body;
    compute_all(loop.initial);
    for (std::size_t k = 0; k < body.inputs.size(); ++k) memory_[body.inputs[k].buffer] = tensor_of(loop.initial[k]);
    const std::int64_t count = value_of(loop.count);
    for (std::int64_t step = 0; step < count && (!loop.has_condition || holds(body.inputs[0].buffer)); ++step) {
      poll_interrupt();
      set(loop.counter, step);
      std::vector<Tensor> next;
      for (const Buffer& value : run_block(body)) next.push_back(tensor_of(value));
      for (std::size_t k = 0; k < next.size(); ++k) memory_[body.inputs[body.write_backs[k].input].buffer] = next[k];
      forget(body);
    }
  }

  void run(const ScheduledNest& nest) {
    compute_all(nest.operands);
    std::vector<Tensor> tensors;
    for (const Buffer& operand : nest.operands) tensors.push_back(copy_of(operand, values_of(operand.strides())));
    for (const Buffer& result : nest.results)
      tensors.push_back(memory_[result] =
                            Tensor::empty(result.dtype(), values_of(result.sizes()), values_of(result.strides())));
    Kernel kernel{"nest", nest.parameters, {}, nest.body};
    for (const Buffer& temporary : nest.temporaries) {
      kernel.buffers.push_back(temporary);
      tensors.push_back(Tensor::empty(temporary.dtype(), values_of(temporary.sizes()), values_of(temporary.strides())));
    }
    std::vector<void*> pointers;
    for (const Tensor& tensor : tensors) pointers.push_back(tensor.data());
    launch(std::move(kernel), pointers);
  }

  bool holds(const Buffer& condition) {
    compute_all({condition});
    return tensor_of(condition).at(0) != 0;
  }

  void set(const Size& symbol, std::int64_t value) {
    std::erase_if(symbols_, [&](const auto& entry) { return entry.first == symbol; });
    symbols_.emplace_back(symbol, value);
  }

  void forget(const TensorProgram& block) {
    for (const Stage& stage : block.stages) memory_.erase(stage.buffer);
  }

  std::int64_t value_of(const Size& size) const {
    const Size value = substitute(size, symbols_);
    expect(value.is_constant(), "the inputs do not tell the size {}", value);
    return value.constant();
  }

  Shape values_of(const Sizes& sizes) const {
    Shape shape;
    for (const Size& size : sizes) shape.push_back(value_of(size));
    return shape;
  }

  /// Learns a symbol from a size of the form `k * symbol + c`.
  void solve(const Size& size, std::int64_t value) {
    const Size open = substitute(size, symbols_);
    const auto terms = terms_of(open);
    if (terms.size() != 1 || !terms[0].unit().is_symbol()) return;
    symbols_.emplace_back(terms[0].unit(), (value - offset_of(open)) / terms[0].coefficient);
  }

  void bind_symbols(const std::vector<Tensor>& inputs) {
    const auto& wanted = program_.inputs;
    for (std::size_t k = 0; k < std::max(inputs.size(), wanted.size()); ++k) {
      expect(k < wanted.size() && (k < inputs.size() || wanted[k].symbol), "expected {} inputs, found {}",
             wanted.size(), inputs.size());
      if (k >= inputs.size()) continue;
      const TensorType& type = wanted[k].type;
      const Tensor& given = inputs[k];
      if (given.dtype() != type.dtype || given.sizes().size() != type.sizes.size()) mismatch(wanted[k], given);
      if (wanted[k].symbol) solve(*wanted[k].symbol, *given.data_as<std::int64_t>());
      for (std::size_t axis = 0; axis < type.sizes.size(); ++axis) solve(type.sizes[axis], given.sizes()[axis]);
    }
    for (const auto& [symbol, value] : symbols_) {
      expect(value.constant() >= value_of(symbol.begin()) && value.constant() < value_of(symbol.end()),
             "the size {} is {}, which is outside its range", symbol, value);
    }
  }

  [[noreturn]] static void mismatch(const ProgramInput& input, const Tensor& given) {
    refuse("input '{}': expected {}, found {}", input.name, input.type.str(), given.type().str());
  }

  void bind_input(const ProgramInput& input, const Tensor& given) {
    if (values_of(input.type.sizes) != given.sizes()) mismatch(input, given);
    if (input.symbol) {
      expect(value_of(*input.symbol) == *given.data_as<std::int64_t>(), "input '{}' must be {}, as the tensors tell",
             input.name, value_of(*input.symbol));
    } else {
      memory_.emplace(input.buffer, given);
    }
  }

  Shape dense_strides_of(const Buffer& buffer) const {
    return values_of(dense_strides(buffer.sizes(), memory_order(buffer.sizes(), buffer.strides())));
  }

  const Tensor& tensor_of(const Buffer& buffer) const { return buffer->values ? *buffer->values : memory_.at(buffer); }

  Tensor copy_of(const Buffer& buffer, const Shape& strides) const {
    Tensor copy = Tensor::empty(buffer.dtype(), values_of(buffer.sizes()), strides);
    copy.copy_from(tensor_of(buffer));
    return copy;
  }

  void compute_all(const std::vector<Buffer>& roots) {
    const std::vector<Buffer> order = topological_order(roots, [&](const Buffer& x) { return memory_.contains(x); });
    std::unordered_map<Buffer, int, BufferHash> uses;
    for (const Buffer& root : roots) ++uses[root];
    for (const Buffer& buffer : order) {
      if (!buffer->definition) continue;
      for (const Buffer& producer : reads_of(*buffer->definition)) ++uses[producer];
    }
    for (const Buffer& buffer : order) {
      if (!buffer->definition) continue;
      const std::vector<Buffer> producers = reads_of(*buffer->definition);
      if (const auto* routine = buffer->definition->as<Routine>(); routine != nullptr && !routine->body) {
        call_external(buffer, *routine);
      } else {
        interpret(buffer, producers);
      }
      for (const Buffer& producer : producers) {
        // After a control, any stage may be needed again.
        if (--uses[producer] == 0 && program_.controls.empty() && producer->definition) memory_.erase(producer);
      }
    }
  }

  void call_external(const Buffer& buffer, const Routine& routine) {
    std::vector<Tensor> tensors = {
        Tensor::empty(buffer.dtype(), values_of(buffer.sizes()), values_of(buffer.strides()))};
    for (const Buffer& operand : routine.operands) tensors.push_back(copy_of(operand, values_of(operand.strides())));
    std::vector<void*> pointers;
    for (const Tensor& tensor : tensors) pointers.push_back(tensor.data());
    address_of(routine.external)(pointers.data(), values_of(routine.sizes).data());
    memory_.emplace(buffer, tensors.front());
  }

  void interpret(const Buffer& buffer, std::vector<Buffer> touched) {
    const Tensor& result = memory_[buffer] = Tensor::empty(buffer.dtype(), values_of(buffer.sizes()));
    if (result.numel() == 0) return;
    touched.push_back(buffer);

    // A buffer's own strides are eager's and may overlap, so the loops go to the memory as it really lies.
    Kernel kernel{.name = buffer.name()};
    std::unordered_map<Buffer, Buffer, BufferHash> stored;
    std::vector<void*> pointers;
    for (const Buffer& each : touched) {
      const Tensor& tensor = tensor_of(each);
      kernel.buffers.emplace_back(each.name(), each.dtype(), to_sizes(tensor.sizes()), to_sizes(tensor.strides()));
      stored.emplace(each, kernel.buffers.back());
      pointers.push_back(tensor.data());
    }
    kernel.body = map_accesses(loops_of(buffer), [&](const Access& access) {
      const auto found = stored.find(access.buffer);
      return found == stored.end() ? access : Access{found->second, access.indices};
    });
    launch(std::move(kernel), pointers);
  }

  void launch(Kernel kernel, const std::vector<void*>& pointers) const {
    Shape values;
    for (const auto& [symbol, value] : symbols_) {
      kernel.symbols.push_back(symbol);
      values.push_back(value.constant());
    }
    if (const int failure = Interpreter(kernel, math_)(pointers.data(), values.data())) {
      throw Error(failures_of(kernel).at(failure - 1));
    }
  }

  const TensorProgram& program_;
  MathLibrary math_;
  Substitution symbols_;
  std::unordered_map<Buffer, Tensor, BufferHash> memory_;
};

}  // namespace

std::vector<Tensor> run_reference(const TensorProgram& program, const std::vector<Tensor>& inputs, MathLibrary math) {
  return Runner(program, math).run(inputs);
}

}  // namespace tenfuse::ops
