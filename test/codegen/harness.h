#pragma once

// Runs a plan on each back end, and as an object file that a C compiler links.

#include <string>
#include <vector>

#include "io/scratch.h"
#include "jit/aot/compiled_object.h"

namespace tenfuse::test {

inline constexpr DType kDTypes[] = {DType::boolean, DType::uint8,   DType::int8,     DType::int16,   DType::int32,
                                    DType::int64,   DType::float16, DType::bfloat16, DType::float32, DType::float64};

/// One-dimensional kernels, gathered into a plan with one step for each.
class PlanBuilder {
 public:
  explicit PlanBuilder(const Target& target);

  /// A symbol whose value is given at each call.
  const Size& n() const { return n_; }
  Buffer input(const Tensor& values);
  /// `label` names it in a failure.
  Buffer output(std::string label, DType dtype, const Size& size);
  /// A step, which is passed the buffers that `body` uses.
  void add(const Stmt& body);

  const Plan& plan() const { return plan_; }
  jit::CompiledObject object() const;

  /// Expects the interpreter's bits, where every buffer ends at a page that cannot be touched.
  void expect_same_bits(Backend backend, std::int64_t n) const;
  /// The same of an object for the plan's target, for each of these values of `n`.
  void expect_same_bits_from_object(const std::vector<std::int64_t>& values) const;

 private:
  std::vector<Tensor> new_buffers(std::int64_t n) const;
  std::vector<Tensor> run(Backend backend, std::int64_t n) const;
  void expect_outputs(const std::vector<Tensor>& found, std::int64_t n) const;

  Size n_ = Size::symbol("n");
  Plan plan_;
  std::vector<Tensor> inputs_;
  std::vector<std::string> labels_;
  std::vector<std::pair<Buffer, Slot>> slots_;
  mutable std::map<Backend, std::optional<CompiledGraph>> compiled_;
};

/// A loop over `count` iterations in vectors of `lanes`, with a masked tail.
Stmt vector_loop(const Size& count, int lanes, const std::function<Stmt(const Size& i)>& body);

/// Zeros, ones, limits, infinities, a NaN and ordinary numbers, as far as the dtype has them. Element `k` is the
/// `k / repeat`-th of them, round and round.
Tensor awkward_values(DType dtype, std::int64_t size, int repeat = 1);

/// AArch64 without and with `sdot`, x86-64-v3, and this machine where it has more.
std::vector<Target> runnable_targets();
std::string target_label(const testing::TestParamInfo<Target>& info);

/// What the command prints. It must succeed.
std::string shell(const std::string& command);

/// Compiles and links C sources and objects, and returns the command that runs the program.
std::string link_program(const Target& target, const Scratch& scratch, const std::string& arguments);

}  // namespace tenfuse::test
