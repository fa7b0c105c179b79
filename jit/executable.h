#pragma once

// A plan that is loaded: its code, its weights, and the loop over its steps.

#include "jit/setup.h"
#include "jit/signature.h"

namespace tenfuse::jit {

class Executable {
 public:
  /// `places` tell where the inputs are declared.
  Executable(const Plan& plan, const CompileOptions& options, std::vector<Place> places = {},
             std::vector<QuantizedWeight> quantized_weights = {});

  const Signature& signature() const { return signature_; }
  double work() const { return work_; }
  const std::vector<QuantizedWeight>& quantized_weights() const { return quantized_weights_; }
  bool writes_an_input() const { return writes_an_input_; }

  /// `buffers` are the inputs and then the outputs, and `values` come from the signature.
  void run(void* const* buffers, const std::int64_t* values, int threads,
           std::vector<StepProfile>* profile = nullptr) const;

  void wait_for_final_tier() const;

 private:
  /// Where a kernel's buffer is.
  struct Address {
    enum class Kind : std::uint8_t { passed, workspace, fixed };
    Kind kind = Kind::fixed;
    /// The position among the call's buffers, or the number of the offset among its values.
    int index = 0;
    void* fixed = nullptr;
  };

  /// Its ints are numbers of the values of the steps around it.
  struct LoadedLaunch {
    CompiledKernel* kernel = nullptr;
    std::vector<Address> buffers;
    int tasks = 0;
    int work = 0;
    std::string name;
    std::vector<Origin> origins;
    std::vector<std::string> failures;
  };

  struct LoadedRepeat;
  using LoadedSteps = std::vector<std::variant<LoadedLaunch, LoadedRepeat>>;

  /// Its body has values of its own: the symbols around it, then its variable, and what `sizes` makes of those.
  struct LoadedRepeat {
    int begin = 0;
    int end = 0;
    std::size_t outer_symbols = 0;
    codegen::SizeProgram sizes;
    LoadedSteps body;
  };

  /// What all the steps of one call share.
  struct Frame {
    void* const* buffers;
    char* workspace;
    void** arguments;
    Threads threads;
    std::vector<StepProfile>* profile;
  };

  LoadedSteps load(const Plan& plan, const std::vector<Step>& steps, const Sizes& symbols, codegen::SizeProgram& sizes);
  Address address_of(const Plan& plan, const Slot& slot, codegen::SizeProgram& sizes) const;
  static void run(const LoadedSteps& steps, const Frame& frame, const std::int64_t* values);
  static void run(const LoadedLaunch& launch, const Frame& frame, const std::int64_t* values);
  static void run(const LoadedRepeat& repeat, const Frame& frame, const std::int64_t* values);

  Signature signature_;
  int threads_;
  std::shared_ptr<ThreadPool> pool_;
  CompiledKernels kernels_;
  FixedMemory memory_;
  LoadedSteps steps_;
  int workspace_bytes_;
  std::size_t most_buffers_ = 0;
  double work_ = 0;
  bool writes_an_input_;
  std::vector<QuantizedWeight> quantized_weights_;
};

}  // namespace tenfuse::jit
