#include "codegen/harness.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

#include "jit/executable.h"
#include "loops/transform.h"
#include "loops/walk.h"

namespace tenfuse::test {
namespace {

class GuardedStorage final : public Storage {
 public:
  explicit GuardedStorage(std::size_t bytes) : usable_((bytes / page_ + 1) * page_) {
    pages_ = static_cast<char*>(mmap(nullptr, usable_ + page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT_EQ(mprotect(pages_, usable_, PROT_READ | PROT_WRITE), 0);
  }
  ~GuardedStorage() override { munmap(pages_, usable_ + page_); }

  char* end() const { return pages_ + usable_; }

 private:
  std::size_t page_ = getpagesize();
  std::size_t usable_;
  char* pages_;
};

Tensor guarded(DType dtype, std::int64_t size) {
  const std::size_t bytes = size * size_of(dtype);
  const auto storage = std::make_shared<GuardedStorage>(bytes);
  return {storage->end() - bytes, dtype, {size}, {}, storage};
}

/// Reads `n`, the number of buffers, and each one's size and bytes; calls the model; and writes the buffers back.
constexpr const char* kDriver = R"(
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(int argc, char** argv) {
  FILE* in = fopen(argv[1], "rb");
  FILE* out = fopen(argv[argc - 1], "wb");
  static void* buffers[4096];
  static int64_t bytes[4096];
  int64_t n, count, k;
  if (fread(&n, 8, 1, in) + fread(&count, 8, 1, in) != 2) return 1;
  for (k = 0; k < count; ++k) {
    if (fread(&bytes[k], 8, 1, in) != 1) return 1;
    buffers[k] = malloc(bytes[k] + 1);
    if (fread(buffers[k], 1, bytes[k], in) != (size_t)bytes[k]) return 1;
  }
  if (!model_cpu_supported() || model_call(buffers, &n, NULL, NULL) != MODEL_OK) return 2;
  for (k = 0; k < count; ++k) fwrite(buffers[k], 1, bytes[k], out);
  return fclose(out);
}
)";

}  // namespace

PlanBuilder::PlanBuilder(const Target& target) : plan_{.target = target, .symbols = {n_}} {}

Buffer PlanBuilder::input(const Tensor& values) {
  const Buffer buffer(fmt::format("in{}", inputs_.size()), values.dtype(), {values.numel()});
  slots_.emplace_back(buffer, Slot{Slot::Kind::input, static_cast<int>(inputs_.size())});
  plan_.inputs.push_back({buffer.name(), values.type()});
  inputs_.push_back(values);
  return buffer;
}

Buffer PlanBuilder::output(std::string label, DType dtype, const Size& size) {
  const Buffer buffer(fmt::format("out{}", labels_.size()), dtype, {size});
  slots_.emplace_back(buffer, Slot{Slot::Kind::output, static_cast<int>(labels_.size())});
  plan_.outputs.push_back(TensorType::contiguous(dtype, {size}));
  labels_.push_back(std::move(label));
  return buffer;
}

void PlanBuilder::add(const Stmt& body) {
  Kernel kernel{fmt::format("kernel{}", plan_.kernels.size()), {}, {n_}, body};
  Launch step{static_cast<int>(plan_.kernels.size())};
  for_each_access(body, [&](const Access& access, bool /*is_write*/) {
    const auto found = std::ranges::find(slots_, access.buffer, &std::pair<Buffer, Slot>::first);
    if (found == slots_.end() || std::ranges::count(kernel.buffers, access.buffer) != 0) return;
    kernel.buffers.push_back(access.buffer);
    step.buffers.push_back(found->second);
  });
  plan_.kernels.push_back(std::move(kernel));
  plan_.steps.push_back({std::move(step)});
}

std::vector<Tensor> PlanBuilder::new_buffers(std::int64_t n) const {
  std::vector<Tensor> buffers;
  for (const Tensor& input : inputs_) buffers.emplace_back(guarded(input.dtype(), input.numel())).copy_from(input);
  for (const TensorType& output : plan_.outputs) {
    buffers.push_back(guarded(output.dtype, substitute(output.sizes[0], {{n_, n}}).constant()));
  }
  return buffers;
}

std::vector<Tensor> PlanBuilder::run(Backend backend, std::int64_t n) const {
  std::optional<CompiledGraph>& compiled = compiled_[backend];
  if (!compiled) {
    compiled.emplace(
        std::make_shared<jit::Executable>(plan_, CompileOptions{.backend = backend, .caching = Caching::off}));
  }
  std::vector<Tensor> buffers = new_buffers(n);
  std::vector<void*> pointers;
  for (const Tensor& buffer : buffers) pointers.push_back(buffer.data());
  compiled->call_raw(pointers.data(), &n);
  return buffers;
}

void PlanBuilder::expect_outputs(const std::vector<Tensor>& found, std::int64_t n) const {
  const std::vector<Tensor> expected = run(Backend::interp, n);
  for (std::size_t k = inputs_.size(); k < found.size(); ++k) {
    const int bytes = size_of(found[k].dtype());
    for (std::int64_t i = 0; i < found[k].numel(); ++i) {
      if (std::memcmp(found[k].data_as<char>() + i * bytes, expected[k].data_as<char>() + i * bytes, bytes) == 0)
        continue;
      if (std::isnan(found[k].at(i)) && std::isnan(expected[k].at(i))) continue;
      ADD_FAILURE() << fmt::format("{} at {} with n = {}: expected {}, found {}", labels_[k - inputs_.size()], i, n,
                                   expected[k].at(i), found[k].at(i));
      break;
    }
  }
}

void PlanBuilder::expect_same_bits(Backend backend, std::int64_t n) const { expect_outputs(run(backend, n), n); }

jit::CompiledObject PlanBuilder::object() const {
  return {{{[this](const Target&) { return plan_; }}}, {}, {.targets = {plan_.target}}, {}};
}

void PlanBuilder::expect_same_bits_from_object(const std::vector<std::int64_t>& values) const {
  const Scratch scratch;
  object().save(scratch.path("model.o"));
  const std::string program =
      link_program(plan_.target, scratch, scratch.write("main.c", kDriver) + " " + scratch.path("model.o"));
  for (const std::int64_t n : values) {
    const std::vector<Tensor> buffers = new_buffers(n);
    std::string stream;
    const auto put = [&](std::uint64_t number) {
      stream.append(reinterpret_cast<const char*>(&number), sizeof(number));
    };
    put(n);
    put(buffers.size());
    for (const Tensor& buffer : buffers) {
      put(buffer.span_bytes());
      stream.append(buffer.data_as<char>(), buffer.span_bytes());
    }
    shell(fmt::format("{} {} {}", program, scratch.write("before", stream), scratch.path("after")));
    std::istringstream after(scratch.read("after"));
    for (const Tensor& buffer : buffers)
      after.read(buffer.data_as<char>(), static_cast<std::streamsize>(buffer.span_bytes()));
    ASSERT_TRUE(after.good());
    expect_outputs(buffers, n);
  }
}

Stmt vector_loop(const Size& count, int lanes, const std::function<Stmt(const Size& i)>& body) {
  const Size i = Size::symbol("i", 0, count);
  return split(*as<For>(make_for(i, body(i))), lanes, Tail::loop, LoopKind::vector).stmt;
}

Tensor awkward_values(DType dtype, std::int64_t size, int repeat) {
  const double top = std::ldexp(1.0, 8 * size_of(dtype) - 1);
  const std::vector<double> reals{0,     -0.0,     1,         -1,    0.5,    -2.5,        3.5,    1e-40,
                                  1e-7,  255.9,    -129,      65520, 0x1p31, -0x1p31 - 1, 0x1p63, 3e38,
                                  1e300, HUGE_VAL, -HUGE_VAL, NAN,   0.1,    -7.3,        1e10};
  const std::vector<double> integers{0,  1,  -1, 2,   -2,  3,    7,       -7,       8,     15,     16,      31,
                                     32, 63, 64, 100, 255, -top, 1 - top, 16777217, 65519, -32769, 12345678};
  std::vector<double> values(size);
  for (std::int64_t k = 0; k < size; ++k) values[k] = (is_float(dtype) ? reals : integers)[k / repeat % reals.size()];
  Tensor tensor = Tensor::of(dtype, {size}, values);
  if (dtype == DType::int64) {
    // Rounding this to double first gives another float.
    std::replace(tensor.data_as<std::int64_t>(), tensor.data_as<std::int64_t>() + size, std::int64_t{12345678},
                 std::int64_t{(1LL << 60) + (1LL << 36) + 1});
  }
  return tensor;
}

std::vector<Target> runnable_targets() {
  std::vector<Target> targets{Target::named("aarch64-linux-gnu"), Target::named("aarch64-linux-gnu", "cortex-a76"),
                              Target::named("x86_64-linux-gnu")};
  const Target host = Target::host();
  if (host.instruction_set != InstructionSet::neon && host != targets.back()) targets.push_back(host);
  return targets;
}

std::string target_label(const testing::TestParamInfo<Target>& info) {
  const std::string name = std::array{"avx2", "avx512", "neon"}[static_cast<int>(info.param.instruction_set)];
  return info.param.features.empty() ? name : name + "_with_dot_products";
}

std::string shell(const std::string& command) {
  const Scratch scratch;
  const int status = std::system(fmt::format("{} > {} 2>&1", command, scratch.path("log")).c_str());
  EXPECT_EQ(status, 0) << command << "\n" << scratch.read("log");
  return scratch.read("log");
}

std::string link_program(const Target& target, const Scratch& scratch, const std::string& arguments) {
  const bool is_foreign = target.triple != Target::host().triple;
  shell(fmt::format("{} -std=c99 -pedantic -Wall -Wextra -Wcast-qual -Werror -I {} {} -o {}",
                    is_foreign ? target.triple + "-gcc -static" : "cc", scratch.path(""), arguments,
                    scratch.path("program")));
  const std::string emulator = "qemu-" + target.triple.substr(0, target.triple.find('-')) + " ";
  return (is_foreign ? emulator : "") + scratch.path("program");
}

}  // namespace tenfuse::test
