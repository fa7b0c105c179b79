#include "passes/check_pass.h"

namespace tenfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor counting(Shape sizes) {
  std::vector<double> values(Tensor::empty(DType::float32, sizes).numel());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i);
  return Tensor::of(DType::float32, std::move(sizes), values);
}

/// A 2 by 3 tensor that counts from 0, after `%v`, a view of it, has been negated in place.
std::vector<double> after_negating(const std::string& view) {
  return outputs_for("graph(%x : Float(2, 3)): %y = aten::clone(%x) " + view + " %w = aten::neg_(%v) return (%y)",
                     {counting({2, 3})})[0];
}

TEST(Functionalize, AnInPlaceOpOnATemporaryIsItsTwin) {
  check_pass("functionalize",
             "graph(%x : Float(3)): %a = aten::neg(%x) %b = aten::relu_(%a) %y = aten::add(%a, %b) return (%y)",
             "graph(%x): %a = aten::neg(%x) %b = aten::relu(%a) %y = aten::add(%b, %b) return (%y)");
}

TEST(Functionalize, AChangedInputIsWrittenBackLast) {
  const std::string text = R"(
    graph(%cache : Float(4, 2), %row : Half(2)):
      %before = aten::neg(%cache)
      %slot = aten::select(%cache, 0, 1)
      %w = aten::copy_(%slot, %row)
      return (%before, %slot))";
  check_pass("functionalize", text, R"(
    graph(%cache, %row):
      %before = aten::neg(%cache)
      %slot = aten::select(%cache, 0, 1)
      %filled = aten::copy(%slot, %row)
      %new = aten::select_scatter(%cache, %filled, 0, 1)
      %seen = aten::select(%new, 0, 1)
      %w = aten::copy_(%cache, %new)
      return (%before, %seen))");
  check_unchanged("functionalize", after("functionalize", text));
}

TEST(Functionalize, AWriteThroughAnyViewShowsInTheBase) {
  EXPECT_THAT(after_negating("%v = aten::slice(%y, 1, 1, None, 1)"), ElementsAre(0, -1, -2, 3, -4, -5));
  EXPECT_THAT(after_negating("%t = aten::t(%y) %v = aten::select(%t, 0, -1)"), ElementsAre(0, 1, -2, 3, 4, -5));
  EXPECT_THAT(after_negating("%f = aten::view(%y, [-1]) %v = aten::slice(%f, 0, 1, 5, 3)"),
              ElementsAre(0, -1, 2, 3, -4, 5));
  EXPECT_THAT(
      after_negating("%u = aten::unsqueeze(%y, 0) %p = aten::permute(%u, [2, 0, -2]) %v = aten::select(%p, 0, 1)"),
      ElementsAre(0, -1, 2, 3, -4, 5));
  EXPECT_THAT(after_negating("%p = aten::chunk(%y, 2, 1) %u, %v = prim::ListUnpack(%p)"),
              ElementsAre(0, 1, -2, 3, 4, -5));
  EXPECT_THAT(after_negating("%p = aten::tensor_split(%y, 2, 1) %u, %v = prim::ListUnpack(%p)"),
              ElementsAre(0, 1, -2, 3, 4, -5));
  EXPECT_THAT(after_negating("%v = aten::diagonal(%y, 1)"), ElementsAre(0, -1, 2, 3, 4, -5));
  EXPECT_THAT(after_negating("%e = aten::expand(%y, [4, 2, 3]) %v = aten::select(%e, 0, 2)"),
              ElementsAre(0, -1, -2, -3, -4, -5));
}

TEST(Functionalize, WindowsAreWrittenUnlessTheyOverlap) {
  EXPECT_THAT(after_negating("%v = aten::unfold(%y, 1, 2, 2)"), ElementsAre(0, -1, 2, -3, -4, 5));
  EXPECT_THAT(after_negating("%u = aten::unfold(%y, 1, 2, 1) %v = aten::select(%u, 1, 1)"),
              ElementsAre(0, -1, -2, 3, -4, -5));
  const auto writing = [](const std::string& view) {
    return refusal("", "graph(%x : Float(n, 4)): %v = " + view + " %w = aten::tril_(%v) return (%x)");
  };
  EXPECT_THAT(writing("aten::unfold(%x, 1, 2, 1)"), HasSubstr("aten::tril_ writes to a view by aten::unfold"));
  EXPECT_THAT(writing("aten::as_strided(%x, [2, 2], [1, 1])"), HasSubstr("may share memory"));
}

TEST(Functionalize, AWriteToACopyDoesNot) {
  EXPECT_THAT(after_negating("%t = aten::t(%y) %v = aten::reshape(%t, [-1])"), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(after_negating("%v = aten::to(%y, 7)"), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Functionalize, OlderViewsAndListsSeeAWrite) {
  EXPECT_THAT(outputs_for(R"(
    graph(%x : Float(3)):
      %tail = aten::slice(%x, 0, 1)
      %list = prim::ListConstruct(%tail, %x)
      %w = aten::mul_(%x, 10)
      %y = aten::cat(%list, 0)
      return (%y))",
                          {counting({3})}),
              ElementsAre(ElementsAre(10, 20, 0, 10, 20)));
}

TEST(Functionalize, TwoInputsCanBeSwapped) {
  const Tensor a = Tensor::of(DType::float32, {1}, {1});
  const Tensor b = Tensor::of(DType::float32, {1}, {2});
  outputs_for(
      "graph(%a : Float(1), %b : Float(1)): %t = aten::clone(%a) %u = aten::copy_(%a, %b) %v = aten::copy_(%b, %t) "
      "return ()",
      {a, b});
  EXPECT_EQ(a.at(0), 2);
  EXPECT_EQ(b.at(0), 1);
}

TEST(Functionalize, TheTargetKeepsItsDtypeAndStrides) {
  const std::vector<Tensor> results = run_graph(Graph::parse(R"(
    graph(%h : Half(2, 3, strides=[1, 2]), %f : Float(2, 3)):
      %y = aten::neg(%h)
      %w = aten::add_(%y, %f)
      return (%y))"),
                                                1);
  EXPECT_EQ(results[0].type(), (TensorType{DType::float16, {2, 3}, {1, 2}}));
}

TEST(Functionalize, ATensorThatIsReshapedInPlaceHasItsNewShape) {
  EXPECT_THAT(
      outputs_for(
          "graph(%x : Float(2, 2)): %y = aten::neg(%x) %t = aten::t_(%y) %r = aten::select(%y, 0, 0) return (%r)",
          {counting({2, 2})}),
      ElementsAre(ElementsAre(0, -2)));
}

TEST(Functionalize, RefusesWritesThatHaveNoMeaning) {
  EXPECT_THAT(refusal("", "graph(%x : Float(1)): %e = aten::expand(%x, [3])\n%w = aten::add_(%e, 1) return (%x)"),
              HasSubstr("g.ir:2:1: aten::add_ writes to an expanded"));
  EXPECT_THAT(
      refusal("",
              "graph(): %c : Long(1) = prim::Constant[value={1}, key=\"steps\"]() %w = aten::add_(%c, 1) return ()"),
      HasSubstr("changes the weight 'steps'"));
  EXPECT_THAT(refusal("", "graph(%x : Long(2)): %w = aten::mul_(%x, 0.5) return (%x)"), HasSubstr("aten::mul_"));
}

}  // namespace
}  // namespace tenfuse
