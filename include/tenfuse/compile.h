#pragma once

// From a graph to native code in this process.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tenfuse/passes.h"
#include "tenfuse/target.h"

namespace tenfuse {

namespace jit {
class Executable;
}

/// All give the same bits.
enum class Backend : std::uint8_t {
  /// Starts on asmjit's code. LLVM compiles a kernel in the background once it has run long enough to be worth it.
  tiered,
  llvm,
  /// What asmjit cannot do goes to LLVM.
  asmjit,
  interp,
};

/// Where LLVM's code is kept for later compiles.
enum class Caching : std::uint8_t { off, memory, disk };

/// An embedder's own threads, in place of OpenMP's.
class TENFUSE_API ThreadPool {
 public:
  using Task = void (*)(void* closure, int index);

  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  virtual ~ThreadPool();

  /// The threads that a call uses unless it is told a number.
  virtual int size() const = 0;
  /// Calls `task(closure, index)` once for each index below `count`, on any threads, and returns when all are done.
  virtual void run(int count, Task task, void* closure) = 0;
};

/// Hears of each stage of a compile, on the thread that asked for it.
using ProgressHandler = std::function<void(std::string_view stage, int done, int total)>;

struct CompileOptions {
  Backend backend = Backend::tiered;
  /// The most that a call uses; 0 for all those of the pool.
  int threads = 0;
  /// Null for OpenMP.
  std::shared_ptr<ThreadPool> pool;
  Caching caching = Caching::disk;
  /// Off, each op's result goes through memory, as in eager.
  bool fuse = true;
  /// Compiles for contiguous inputs and outputs, whatever strides the graph's types state.
  bool contiguous = false;
  /// Passes to run before the standard pipeline, as `run_passes` takes them.
  std::string passes;
  PassOptions pass_options;
  ProgressHandler progress;
  Quantize quantize = Quantize::none;
};

struct InputInfo {
  std::string name;
  /// A Python float, bool or int is 0-d: a float64, a bool or an int64.
  TensorType type;
  /// An int's value, in terms of the symbols. Where the tensors' sizes tell it, a call may leave it out at the end.
  std::optional<Size> value;
  /// A call changes it.
  bool written = false;
  /// The graph can tell its strides, so a call with others is refused.
  bool needs_own_strides = false;
};

/// A tensor that owns nothing, not even its sizes. Null strides mean contiguous.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::float32;
  int rank = 0;
  const std::int64_t* sizes = nullptr;
  const std::int64_t* strides = nullptr;
};

/// Valid while `tensor` is.
TENFUSE_API TensorView view_of(const Tensor& tensor);

/// The same memory, which `storage` or else the caller keeps alive.
TENFUSE_API Tensor tensor_of(const TensorView& view, std::shared_ptr<const Storage> storage = nullptr);

/// Returns memory for an output of this dtype, these sizes and these strides.
using OutputAllocator = std::function<void*(std::size_t output, const TensorView& wanted)>;

/// One call of a kernel within a graph.
struct StepProfile {
  std::string kernel;
  /// The ops that were fused into it.
  std::vector<std::string> ops;
  /// Whose code ran; never `tiered`.
  Backend backend = Backend::llvm;
  int threads = 1;
  double seconds = 0;
  /// The parts that threads share out, and the threads that their work is worth, however many the machine has.
  std::int64_t tasks = 1;
  int most_threads = 1;
};

/// Immutable, cheap to copy, and callable from many threads at once. Its code is freed with the last copy.
///
/// Each call takes `threads`, where 0 means `CompileOptions::threads`, and throws `Error` for inputs that do not fit
/// and for a failed check, such as an index out of range. Inputs may have any strides: where they are not those of
/// `inputs()`, the call makes a copy, unless the graph could tell.
class TENFUSE_API CompiledGraph {
 public:
  explicit CompiledGraph(std::shared_ptr<const jit::Executable> executable) : executable_(std::move(executable)) {}

  const std::vector<InputInfo>& inputs() const;
  const std::vector<TensorType>& outputs() const;
  /// The symbolic sizes of the inputs.
  const Sizes& symbols() const;
  /// Text in those symbols, with the names that errors have for an export's: "length" or "x.size(1)" for "s41".
  std::string with_size_names(std::string_view text) const;
  /// The values that these inputs give them.
  Shape sizes_for(const std::vector<Tensor>& inputs) const;
  /// Roughly the cycles of one call on one thread, with middling values for the symbols.
  double work() const;
  const std::vector<QuantizedWeight>& quantized_weights() const;

  /// The outputs' memory comes from a pool, and returns there.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, int threads = 0) const;
  /// Writes into the caller's tensors.
  void call_into(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, int threads = 0) const;

  /// As `operator()`, with no use of the heap once the pool is warm. Fills `outputs`; the caller passes the `data` of
  /// each to `release_output`, and until then its sizes and strides stay valid.
  void call_views(std::span<const TensorView> inputs, std::span<TensorView> outputs, int threads = 0) const;
  /// As `call_views`, into memory that `allocate` gives for each output in turn, once the inputs are checked.
  void call_allocating(std::span<const TensorView> inputs, const OutputAllocator& allocate, int threads = 0) const;
  /// The cheapest call. `buffers` are the inputs and then the outputs, with exactly the compiled strides; one that is
  /// written overlaps no other, and an int's is not read. `sizes` are the values of `symbols()`.
  void call_raw(void* const* buffers, const std::int64_t* sizes = nullptr, int threads = 0) const;

  /// Makes one call, and times each step.
  std::vector<StepProfile> profile(const std::vector<Tensor>& inputs, int threads = 0) const;

  /// With `Backend::tiered`, returns when every kernel runs on LLVM's code.
  void wait_for_final_tier() const;

 private:
  std::shared_ptr<const jit::Executable> executable_;
};

/// Gives back an output of `call_views`, from any thread, and also after its graph is gone.
TENFUSE_API void release_output(void* data) noexcept;

/// Throws `Error` if the graph cannot be compiled.
TENFUSE_API CompiledGraph compile(Graph graph, const CompileOptions& options = {});

/// In the order of the pipeline.
enum class ShowStage : std::uint8_t { graph, dot, program, nests, fusion, loops, linear, llvm, assembly };

/// By the names that the command and Python take.
inline const std::vector<std::pair<std::string, ShowStage>> kShowStages = {
    {"graph", ShowStage::graph},   {"dot", ShowStage::dot},       {"program", ShowStage::program},
    {"nests", ShowStage::nests},   {"fusion", ShowStage::fusion}, {"loops", ShowStage::loops},
    {"linear", ShowStage::linear}, {"llvm", ShowStage::llvm},     {"asm", ShowStage::assembly}};

/// What the compiler makes of the graph, as text. No target means the host.
TENFUSE_API std::string show(Graph graph, ShowStage stage, const CompileOptions& options = {},
                             const std::optional<Target>& target = std::nullopt);

}  // namespace tenfuse
