#pragma once

// A plan that is loaded: its code, its weights, and the loop over its steps.

#include "jit/bad_index.h"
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

  /// Hears the values of the plan's found symbols, and must then give the outputs their memory.
  using OutputSizer = std::function<void(const std::int64_t* found)>;

  /// `buffers` are the inputs and then the outputs, and `values` come from the signature.
  void run(void* const* buffers, const std::int64_t* values, int threads, std::vector<StepProfile>* profile = nullptr,
           const OutputSizer& size_outputs = nullptr) const;
  void wait_for_final_tier() const;

 private:
  /// Where a kernel's buffer is.
  struct Address {
    enum class Kind : std::uint8_t { passed, workspace, block, fixed };
    Kind kind = Kind::fixed;
    /// The position among the call's buffers or its blocks, or the number of the offset among its values.
    int index = 0;
    void* fixed = nullptr;
  };

  /// Sizes that mention bound symbols, and so are computed when their step comes.
  struct Formulas {
    /// Of the program's symbols among the frame's.
    std::vector<int> positions;
    codegen::SizeProgram program;
  };

  /// The ints of these are numbers of values: of their formulas' where they have any, and else of the call's.
  struct LoadedLaunch {
    CompiledKernel* kernel = nullptr;
    std::vector<Address> buffers;
    std::optional<Formulas> formulas;
    int tasks = 0;
    int work = 0;
    std::string name;
    std::vector<Origin> origins;
    std::vector<std::string> failures;
    std::optional<BadIndexFinder> bad_index;
  };
  struct LoadedRequire {
    Formulas formulas;
    int value = 0;
    Require step;
    Sizes symbols;
  };
  struct LoadedReserve {
    Formulas formulas;
    int bytes = 0;
    int block = 0;
  };
  struct LoadedLet {
    std::vector<int> positions;
    Address values;
  };
  struct LoadedRepeat;
  struct LoadedBranch;
  using LoadedStep =
      std::variant<LoadedLaunch, LoadedRepeat, LoadedBranch, LoadedLet, LoadedRequire, LoadedReserve, SizeOutputs>;
  using LoadedSteps = std::vector<LoadedStep>;
  struct LoadedRepeat {
    Formulas formulas;
    int begin = 0;
    int end = 0;
    /// Of its variable among the frame's symbols.
    int position = 0;
    std::optional<Address> condition;
    LoadedSteps body;
  };
  struct LoadedBranch {
    Address condition;
    std::array<LoadedSteps, 2> blocks;
  };

  class Loader;
  class Frame;

  Signature signature_;
  int threads_;
  std::shared_ptr<ThreadPool> pool_;
  CompiledKernels kernels_;
  FixedMemory memory_;
  LoadedSteps steps_;
  int workspace_bytes_;
  std::size_t most_buffers_ = 0;
  /// A frame's symbols are the call's and then the bound ones.
  std::size_t call_symbols_;
  std::size_t bound_symbols_;
  std::vector<int> found_positions_;
  std::size_t block_count_;
  double work_ = 0;
  bool writes_an_input_;
  std::vector<QuantizedWeight> quantized_weights_;
};

}  // namespace tenfuse::jit
