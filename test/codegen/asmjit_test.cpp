// Random kernels through the asmjit back end, against the interpreter's bits.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cmath>
#include <cstring>
#include <random>

#include "codegen/asmjit/emit.h"
#include "loops/interpreter.h"
#include "loops/print.h"
#include "loops/walk.h"

#ifdef __x86_64__

namespace tenfuse {
namespace {

/// Memory that ends at a page which cannot be touched.
class Pages {
 public:
  explicit Pages(std::size_t bytes) : bytes_(bytes), usable_((bytes + kPage - 1) / kPage * kPage) {
    base_ = static_cast<char*>(mmap(nullptr, usable_ + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    protect(PROT_READ | PROT_WRITE);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(base_, usable_ + kPage); }

  char* start() const { return base_; }
  char* last_bytes() const { return base_ + usable_ - bytes_; }
  void protect(int access) const { EXPECT_EQ(mprotect(base_, usable_, access), 0); }

 private:
  static constexpr std::size_t kPage = 4096;
  std::size_t bytes_;
  std::size_t usable_;
  char* base_;
};

class AsmjitKernels : public ::testing::Test {
 protected:
  int below(int end) { return static_cast<int>(random_() % end); }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }
  DType any_dtype() { return below(3) == 0 ? DType::float32 : static_cast<DType>(below(10)); }

  Scalar any_value(DType dtype) {
    if (below(3) == 0 && !is_float(dtype)) return convert(DType::int64, dtype, {random_() >> below(3) * 24});
    const double special = pick({0.0, -0.0, 1.0, -1.0, 0.5, 1e-40, 3e9, -1e19, double{INFINITY}, double{NAN}});
    const double usual = std::normal_distribution(0.0, is_float(dtype) ? 3.0 : 20.0)(random_);
    return convert(DType::float64, dtype, Scalar::of_double(below(8) == 0 ? special : usual));
  }

  Buffer new_buffer(DType dtype, Sizes sizes, Sizes strides = {}) {
    return buffers_.emplace_back("b" + std::to_string(buffers_.size()), dtype, std::move(sizes), std::move(strides));
  }

  /// A new matrix, in one of the layouts that are reached differently. `step_` is 5 when the kernel runs.
  Buffer new_matrix(DType dtype, int rows, int columns) {
    switch (below(6)) {
      case 0: return new_buffer(dtype, {rows, columns}, {1, rows});
      case 1: return new_buffer(dtype, {rows, columns}, {4 * columns, 2 + below(3)});
      case 2: return new_buffer(dtype, {rows, columns}, {5 * columns, step_});
      default: return new_buffer(dtype, {rows, columns});
    }
  }

  Size any_index(const Size& row, const Size& column, int rows, int columns) {
    const Expr index = new_buffer(DType::int64, {rows, columns})(row, column);
    return to_index(min(index & 63, columns - 1), 0, columns);
  }

  Expr any_leaf(const Size& row, const Size& column, int rows, int columns) {
    const DType dtype = any_dtype();
    const Buffer buffer = new_matrix(dtype, rows, columns);
    switch (below(9)) {
      case 0: return buffer(row, 0);
      case 1: return buffer(row, columns - 1 - column);
      case 2: return buffer(row, any_index(row, column, rows, columns));
      case 3: return buffer(row, column / 3);
      case 4: return Expr(column * 7 - row);
      default: return buffer(row, column);
    }
  }

  Expr any_operation(const Expr& a, const Expr& b, const Expr& c) {
    const DType dtype = a.dtype();
    const Expr condition = pick({a < b, a <= b, eq(a, b), ne(a, b)});
    if (below(4) == 0) return pick({condition, select(condition, c, a), rarely(condition, c, b), cast(any_dtype(), a)});
    if (dtype == DType::boolean) return pick({a & b, a | b, a ^ b, ~a, select(a, b, c)});
    if (below(2) == 0) return pick({a + b, a - b, a * b, a / b, -a, abs(a), min(a, b), max(a, b), fma(a, b, c)});
    if (is_integer(dtype)) return pick({a % b, a & b, a | b, a ^ b, ~a, a << b, a >> b, a << (b & 7), a >> (b & 7)});
    if (below(4) == 0) {
      const auto function = static_cast<MathFunction>(below(static_cast<int>(MathFunction::fmod) + 1));
      // The sign of a NaN is not promised, so none may reach a function that could read it.
      const auto number = [](const Expr& x) { return select(is_nan(x), 2, x); };
      return function < MathFunction::pow ? make_math(function, {a}) : make_math(function, {number(a), number(b)});
    }
    return pick({sqrt(a), floor(a), ceil(a), trunc(a), round(a), fma(-a, b, c), fma(a, b, -c), fma(a, -b, -c)});
  }

  /// Values that are built from each other, so that many are live at once.
  std::vector<Expr> any_values(const Size& row, const Size& column, int rows, int columns) {
    std::vector<Expr> values;
    for (int leaves = 1 + below(6); leaves > 0; --leaves) values.push_back(any_leaf(row, column, rows, columns));
    const auto earlier = [&] { return values[below(static_cast<int>(values.size()))]; };
    for (int operations = below(pick({4, 12, 40})); operations > 0; --operations) {
      const Expr a = earlier();
      const DType dtype = a.dtype();
      const Expr b = below(4) == 0 ? make_constant(dtype, any_value(dtype)) : cast(dtype, earlier());
      values.push_back(any_operation(a, b, cast(dtype, earlier())));
    }
    return values;
  }

  /// Runs `body` of each column below `extent`, in vectors of `lanes` and a tail.
  static Stmt in_vectors(const Size& extent, int lanes, const std::function<Stmt(const Size&, const Size&)>& body) {
    const auto vector = [&](const Size& first, const Size& count) {
      const Size lane = Size::symbol("lane", 0, count);
      return make_for(lane, body(first + lane, lane), LoopKind::vector, lanes);
    };
    const Size block = Size::symbol("block", 0, extent / lanes);
    return make_block({make_for(block, vector(block * lanes, lanes)), vector(extent / lanes * lanes, extent % lanes)});
  }

  void expect_interpreters_bits(const Stmt& body, std::int64_t width = 0) {
    const Kernel kernel{"random", std::exchange(buffers_, {}), {width_, step_}, body};
    const std::array<std::int64_t, 2> symbols{width, 5};
    const auto code = codegen::emit_x86(linear::linearize(kernel, codegen::kX86Lanes), true);
    ASSERT_TRUE(code);
    const Pages text(code->size());
    std::ranges::copy(*code, text.start());
    text.protect(PROT_READ | PROT_EXEC);

    std::vector<std::unique_ptr<Pages>> memory;
    std::array<std::vector<void*>, 2> pointers;
    std::vector<std::int64_t> spans;
    for (const Buffer& buffer : kernel.buffers) {
      Size span = 1;
      for (int axis = 0; axis < buffer.rank(); ++axis)
        span = span + (buffer.sizes()[axis] - 1) * buffer.strides()[axis];
      spans.push_back(substitute(span, {{step_, 5}}).constant());
      const int size = size_of(buffer.dtype());
      for (auto& side : pointers)
        side.push_back(memory.emplace_back(std::make_unique<Pages>(spans.back() * size))->last_bytes());
      for (std::int64_t k = 0; k < spans.back(); ++k) {
        store_scalar(buffer.dtype(), static_cast<char*>(pointers[0].back()) + k * size, any_value(buffer.dtype()));
      }
      std::memcpy(pointers[1].back(), pointers[0].back(), spans.back() * size);
    }

    ASSERT_EQ(reinterpret_cast<KernelFunction>(text.start())(pointers[0].data(), symbols.data(), 0, 0),
              Interpreter(kernel)(pointers[1].data(), symbols.data()));
    for (std::size_t k = 0; k < spans.size(); ++k) {
      const DType dtype = kernel.buffers[k].dtype();
      const auto element = [&](int side, std::int64_t position) {
        const Scalar value = load_scalar(dtype, static_cast<char*>(pointers[side][k]) + position * size_of(dtype));
        return std::isnan(convert(dtype, DType::float64, value).as_double()) ? ~std::uint64_t{0} : value.bits;
      };
      for (std::int64_t position = 0; position < spans[k]; ++position) {
        ASSERT_EQ(element(0, position), element(1, position))
            << kernel.buffers[k].name() << " at " << position << ", width " << width << '\n'
            << to_string(kernel);
      }
    }
  }

  void for_each_seed(int seeds, const std::function<void()>& check) {
    // --gtest_shuffle with --gtest_repeat tries other kernels.
    const int first = GTEST_FLAG_GET(shuffle) ? ::testing::UnitTest::GetInstance()->random_seed() * seeds : 0;
    for (int seed = first; seed < first + seeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      random_.seed(seed);
      check();
    }
  }

  std::mt19937_64 random_;
  std::vector<Buffer> buffers_;
  Size width_ = Size::symbol("width", 0, 80);
  Size step_ = Size::symbol("step", 1, 6);
};

TEST_F(AsmjitKernels, Elementwise) {
  for_each_seed(500, [&] {
    const int rows = pick({1, 4, 5});
    const int columns = 1 + below(70);
    const Size row = Size::symbol("row", 0, rows);
    const Size column = Size::symbol("column", 0, columns);
    const std::vector<Expr> values = any_values(row, column, rows, columns);
    std::vector<Stmt> stores;
    for (auto value = values.rbegin(); value != values.rend() && stores.size() < 6; ++value) {
      const Size target = below(12) == 0 ? any_index(row, column, rows, columns) : column;
      stores.push_back(make_store(new_matrix(value->dtype(), rows, columns), {row, target}, *value));
    }
    const Stmt body = make_block(stores);
    const bool rows_inside = rows == 4 && values.size() < 8;
    const Stmt inner = rows_inside ? make_for(row, body, LoopKind::unrolled) : body;
    const Stmt vectors = in_vectors(below(2) == 0 ? width_ : columns, pick({1, 2, 4, 8, 16, 32}),
                                    [&](const Size& at, const Size&) { return substitute(inner, {{column, at}}); });
    expect_interpreters_bits(rows_inside ? vectors : make_for(row, vectors), columns);
  });
}

TEST_F(AsmjitKernels, ReductionsThroughLocals) {
  for_each_seed(300, [&] {
    const int columns = 1 + below(75);
    const int lanes = pick({1, 2, 4, 8, 32, 64});
    const Size row = Size::symbol("row", 0, 3);
    const Size column = Size::symbol("column", 0, columns);
    const DType dtype =
        pick({DType::float32, DType::float64, DType::int64, DType::int32, DType::int8, DType::bfloat16});
    const Expr term = cast(dtype, any_values(row, column, 3, columns).back());
    const Buffer sums("sums", dtype, {lanes});
    const auto add = [&](const Size& lane, const Expr& value) { return make_store(sums, {lane}, sums(lane) + value); };

    std::vector<Stmt> steps{
        in_vectors(lanes, lanes, [&](const Size&, const Size& lane) { return make_store(sums, {lane}, 0); }),
        in_vectors(below(2) == 0 ? width_ : columns, lanes,
                   [&](const Size& at, const Size& lane) { return add(lane, substitute(term, {{column, at}})); })};
    for (int half = lanes / 2; half > 0; half /= 2) {
      steps.push_back(
          in_vectors(half, half, [&](const Size&, const Size& lane) { return add(lane, sums(lane + half)); }));
    }
    steps.push_back(make_store(new_buffer(dtype, {3}), {row}, sums(0)));
    // The sums either start afresh in each row, or run on through all of them.
    const Stmt carried = make_block({steps[0], make_for(row, make_block({steps.begin() + 1, steps.end()}))});
    expect_interpreters_bits(
        below(2) == 0 ? make_allocate(sums, carried) : make_for(row, make_allocate(sums, make_block(steps))), columns);
  });
}

TEST_F(AsmjitKernels, BranchesAndChecks) {
  for_each_seed(100, [&] {
    const Size row = Size::symbol("row", 0, 6);
    const Size column = Size::symbol("column", 0, 19);
    const auto any_float = [&] { return cast(DType::float32, any_values(row, column, 6, 19).back()); };
    const Expr chosen = cases(row, {2, width_ + 2}, {any_float(), any_float(), any_float()});
    const Stmt store =
        make_store(new_matrix(DType::float32, 6, 19), {row, column}, checked(chosen, ne(chosen, 1), "one"));
    const Stmt vectors =
        in_vectors(19, 8, [&](const Size& at, const Size&) { return substitute(store, {{column, at}}); });
    expect_interpreters_bits(make_for(row, make_if(new_buffer(DType::int8, {6})(row) < 5, vectors)), below(5));
  });
}

TEST(Asmjit, LeavesExternalCallsToLlvm) {
  const Buffer out("out", DType::float32, {1});
  const Stmt call = make_stmt({Call{{[](void* const*, const std::int64_t*) {}}, {out}, {}}});
  EXPECT_FALSE(codegen::emit_x86(linear::linearize({"call", {out}, {}, call}, codegen::kX86Lanes)));
}

}  // namespace
}  // namespace tenfuse

#endif
