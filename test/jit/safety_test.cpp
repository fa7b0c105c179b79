// What a call leaves behind when it fails, what it refuses to copy, and how a compile is stopped.

#include "jit/graphs.h"
#include "tenfuse/check.h"
#include "tenfuse/interrupt.h"

namespace tenfuse::test {
namespace {

using testing::ElementsAre;

CompiledGraph compiled(const std::string& text) { return compile(Graph::parse(text), kUncached); }
Tensor longs(const std::vector<double>& values) { return Tensor::of(DType::int64, {std::ssize(values)}, values); }

TEST(FailedCheck, LeavesTheInputsThatEagerWouldNotHaveReached) {
  for (const std::string body : {
           "%t = aten::index_select(%table, 0, %at)\n %w = aten::add_(%total, %t)",
           "%t = aten::neg(%table)\n %w = aten::index_copy_(%total, 0, %at, %t)",
           "%v = aten::neg(%table)\n %t = aten::index_select(%table, 0, %at)\n %w = aten::copy_(%total, %v)",
           "%c = aten::cumsum(%at, 0)\n %t = aten::index_select(%table, 0, %c)\n %w = aten::fill_(%total, 7)",
           "%c = aten::sub(%at, 9)\n %t = aten::floor_divide(%at, %c)\n %w = aten::mul_(%total, 2)",
       }) {
    const CompiledGraph f =
        compiled("graph(%total : Float(3), %table : Float(3), %at : Long(3)):\n" + body + "\nreturn (%t)");
    const Tensor total = counting({3});
    EXPECT_THROW(f({total, counting({3}), longs({2, 9, 1})}), Error) << body;
    EXPECT_THAT(values_of(total), ElementsAre(0, 1, 2)) << body;
  }
}

TEST(FailedCheck, CachesAreStillUpdatedInPlace) {
  const Graph graph = Graph::parse(R"(graph(%k : Float(4096, 8), %v : Float(4096, 8), %x : Float(1, 8), %at : Long(1)):
    %a = aten::index_copy_(%k, 0, %at, %x)
    %y = aten::sum(%k, [0], True)
    %b = aten::index_copy_(%v, 0, %at, %y)
    %best = aten::argmax(%y, 1)
    %z = aten::index_select(%x, 1, %best)
    return (%z))");
  const std::string plan = show(graph, ShowStage::loops);
  EXPECT_LT(std::stoi(plan.substr(plan.find("call, with ") + 11)), 4096 * 8) << plan;
}

TEST(Strides, AnInputWhoseStridesShowIsNotCopied) {
  const Tensor x = counting({2, 2});
  const Tensor transposed(x.data(), DType::float32, {2, 2}, {1, 2});
  for (const std::string body : {
           "%y = aten::as_strided(%x, [3], [1])",
           "%d = aten::mul(%x, 2)\n %s = aten::stride(%d, 0)\n %y = aten::mul(%x, %s)",
           "%c = aten::contiguous(%x)\n %y = aten::add_(%c, 1)",
           "%y = aten::mul(%x, 2)\n %flat = aten::reshape(%y, [4])\n %w = aten::add_(%flat, 1)",
       }) {
    const CompiledGraph f = compiled("graph(%x : Float(2, 2)):\n" + body + "\nreturn (%y)");
    EXPECT_THAT([&] { f({transposed}); }, FailsWith("'x' must have the strides [2, 1]")) << body;
    EXPECT_NO_THROW(f({counting({2, 2})}));
  }
  const CompiledGraph unseen = compiled(R"(graph(%x : Float(2, 2)):
    %d = aten::add_(%x, 1)
    %e = aten::mul(%x, 2)
    %flat = aten::reshape(%e, [4])
    %y = aten::neg_(%flat)
    return (%y))");
  EXPECT_THAT(values_of(unseen({transposed})[0]), ElementsAre(-2, -6, -4, -8));
  EXPECT_THAT(values_of(x), ElementsAre(1, 2, 3, 4));
}

TEST(Overlaps, InterleavedInputsAreApartAndOneSharedElementIsFound) {
  constexpr int kColumns = 300;
  GraphBuilder b;
  for (int k = 0; k < kColumns; ++k) b.op("aten::neg_", {b.input("x" + std::to_string(k), floats({2}))});
  const CompiledGraph f = compile(b.finish({}), kUncached);
  const Tensor matrix = counting({2, kColumns});
  std::vector<Tensor> columns;
  for (int k = 0; k < kColumns; ++k)
    columns.emplace_back(matrix.data_as<float>() + k, DType::float32, Shape{2}, Shape{kColumns});
  f(columns);
  EXPECT_EQ(matrix.at(kColumns + 7), -(kColumns + 7));
  columns[200] = Tensor(matrix.data_as<float>() + 200, DType::float32, {2}, {kColumns - 100});
  EXPECT_THAT([&] { f(columns); }, FailsWith("'x100' is changed by the graph, but shares memory with input 'x200'"));
}

TEST(Interrupt, EndsACompile) {
  GraphBuilder b;
  auto x = b.input("x", floats({64}));
  for (int k = 0; k < 20'000; ++k) x = b.op("aten::tanh", {b.op("aten::mul", {x, 1.0 + k})});
  const Graph graph = b.finish({x});
  struct Stop {};
  {
    const InterruptScope scope([] { throw Stop(); });
    EXPECT_THROW(compile(graph, kUncached), Stop);
  }
  EXPECT_TRUE(computes_affine(compile(affine_graph(floats({9})), kUncached), 9));
}

TEST(Reference, UnwrapsAnOptional) {
  const Graph graph =
      Graph::parse("graph(%x : Float(2)):\n %y = aten::_unwrap_optional(%x)\n %z = aten::neg(%y)\n return (%z)");
  EXPECT_THAT(values_of(run_reference(graph, {counting({2})})[0]), ElementsAre(0, -1));
}

}  // namespace
}  // namespace tenfuse::test
