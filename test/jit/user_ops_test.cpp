// A user's op reads only what it may.

#include "jit/graphs.h"
#include "tenfuse/check.h"
#include "tenfuse/ops.h"

namespace tenfuse::test {
namespace {

using testing::ElementsAre;

class UserOp : public testing::Test {
 protected:
  using Body = std::function<Buffer(const Buffer& a, const Buffer& b, const OpArguments& arguments)>;

  CompiledGraph compiled(const Body& body, const TensorType& a, const TensorType& b) {
    table_.add("my::op(Tensor a, Tensor b) -> Tensor",
               [body](const OpArguments& given) { return std::vector{body(given.tensor(0), given.tensor(1), given)}; });
    GraphBuilder builder;
    const auto first = builder.input("a", a);
    // The second operand is computed, so that it must be inlined or kept like any other.
    const auto second = builder.op("aten::mul", {builder.input("b", b), 1});
    return compile(builder.finish({builder.op("my::op", {first, second})}),
                   {.caching = Caching::off, .pass_options = {.ops = &table_}});
  }

  const Size n = Size::symbol("n");
  const Size m = Size::symbol("m");

 private:
  OpTable table_;
};

Buffer sum_of(const Buffer& a, const Buffer& b, const OpArguments& /*arguments*/) {
  return compute("sum", a.sizes(), [&](const Sizes& i) { return a.at(i) + b.at(i); });
}

TEST_F(UserOp, AReadPastAnOperandIsRefusedWhenCompilingOrAtTheCall) {
  EXPECT_THAT([&] { compiled(sum_of, floats({8}), floats({2})); },
              FailsWith("from 0 to 7 along axis 0, whose size is 2"));
  const CompiledGraph f = compiled(sum_of, floats({n}), floats({m}));
  EXPECT_THAT(values_of(f({counting({2}), counting({3})})[0]), ElementsAre(0, 2));
  EXPECT_EQ(f({counting({0}), counting({0})})[0].numel(), 0);
  EXPECT_THAT([&] { f({counting({8}), counting({2})}); }, FailsWith("my::op: sum reads"));
}

TEST_F(UserOp, AnIndexFromDataIsChecked) {
  const auto pick = [](const Buffer& a, const Buffer& b, const OpArguments&) {
    return compute("pick", b.sizes(), [&](const Sizes& i) { return a(to_index(b.at(i))); });
  };
  const CompiledGraph f = compiled(pick, floats({3}), TensorType::contiguous(DType::int64, {2}));
  EXPECT_THAT(values_of(f({counting({3}), Tensor::of(DType::int64, {2}, {2, 1})})[0]), ElementsAre(2, 1));
  for (const double bad : {-1.0, 3.0, 1e12})
    EXPECT_THAT([&] { f({counting({3}), Tensor::of(DType::int64, {2}, {0, bad})}); }, FailsWith("pick reads outside"));
}

TEST_F(UserOp, AReadUnderCasesCountsOnlyWhereItIsChosen) {
  const auto join = [](const Buffer& a, const Buffer& b, const OpArguments&) {
    return compute("join", {5}, [&](const Sizes& i) { return cases(i[0], {3}, {a(i[0]), b(i[0] - 3)}); });
  };
  EXPECT_THAT(values_of(compiled(join, floats({3}), floats({2}))({counting({3}), counting({2})})[0]),
              ElementsAre(0, 1, 2, 0, 1));
  EXPECT_THAT([&] { compiled(join, floats({3}), floats({1}))({counting({3}), counting({1})}); },
              FailsWith("reads outside"));
}

TEST_F(UserOp, ABufferThatNobodyFillsIsRefused) {
  const auto stray = [](const Buffer& a, const Buffer&, const OpArguments& given) {
    return sum_of(a, Buffer("stray", a.dtype(), a.sizes()), given);
  };
  EXPECT_THAT([&] { compiled(stray, floats({2}), floats({2})); }, FailsWith("reads stray, which is neither"));
}

TEST_F(UserOp, ItCanRequireSizes) {
  const auto strict = [](const Buffer& a, const Buffer& b, const OpArguments& given) {
    given.require_sizes(1, a.sizes());
    given.require_le(2, a.sizes()[0], "too short");
    return sum_of(a, b, given);
  };
  const CompiledGraph f = compiled(strict, floats({n}), floats({m}));
  EXPECT_THAT([&] { f({counting({2}), counting({3})}); }, FailsWith("'b' must have the sizes [n]"));
  EXPECT_THAT([&] { f({counting({1}), counting({1})}); }, FailsWith("my::op: too short"));
}

TEST(ScheduledOp, RunsInAGraphAndInTheReference) {
  OpTable table;
  table.add_scheduled("my::scale(Tensor x, float by) -> Tensor", [](const OpArguments& given) {
    const Buffer x = given.tensor(0);
    const Buffer y = compute("y", x.sizes(), [&](const Sizes& i) { return x.at(i) * given.number(1, x.dtype()); });
    LoopNest nest({y});
    nest.parallelize(nest.loops_of(y)[0]);
    return nest;
  });
  const Graph graph = Graph::parse(R"(graph(%x : Float(n, 2), %by : float):
    %a = my::scale(%x, %by)
    %t = aten::t(%a)
    %b = my::scale(%t, 2.)
    %c = aten::add(%b, %t)
    return (%c, %a, %a))");
  const CompileOptions options{.caching = Caching::off, .pass_options = {.ops = &table}};
  const std::vector<Tensor> inputs{counting({2, 2}), Tensor::of(DType::float64, {}, {10})};
  for (const auto& outputs : {compile(graph, options)(inputs), run_reference(graph, inputs, options)}) {
    EXPECT_THAT(values_of(outputs[0]), ElementsAre(0, 60, 30, 90));
    EXPECT_THAT(values_of(outputs[1]), ElementsAre(0, 10, 20, 30));
    EXPECT_THAT(values_of(outputs[2]), ElementsAre(0, 10, 20, 30));
  }
}

TEST_F(UserOp, AReducerMayReadABuffer) {
  const auto horner = [](const Buffer& a, const Buffer& b, const OpArguments&) {
    const Reducer reducer{cast(a.dtype(), 0), [&](const Expr& sum, const Expr& term) { return sum * b() + term; }};
    return reduce("horner", {2}, {3}, reducer, [&](const Sizes& i, const Sizes& r) { return a(i[0], r[0]); });
  };
  const CompiledGraph f = compiled(horner, floats({2, 3}), floats({}));
  EXPECT_THAT(values_of(f({counting({2, 3}), Tensor::of(DType::float32, {}, {10})})[0]), ElementsAre(12, 345));
}

}  // namespace
}  // namespace tenfuse::test
