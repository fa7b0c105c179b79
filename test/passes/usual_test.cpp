// dce, cse and fold-constants.

#include "passes/check_pass.h"

namespace tenfuse {
namespace {

using testing::HasSubstr;

TEST(Dce, RemovesUnusedNodesResultsAndCarriedValues) {
  check_pass("dce", R"(
    graph(%x : Tensor, %n : int):
      %unused = aten::exp(%x)
      %y, %z = prim::Loop(%n, True, %x, %x)
        block0(%i : int, %a : Tensor, %b : Tensor):
          %c = aten::neg(%a)
          %d = aten::exp(%a)
          -> (True, %c, %d)
      return (%y))",
             R"(
    graph(%x, %n):
      %y = prim::Loop(%n, True, %x)
        block0(%i, %a):
          %c = aten::neg(%a)
          -> (True, %c)
      return (%y))",
             Results::not_compared);
}

TEST(Dce, KeepsWhatHasAnEffect) {
  for (const std::string node : {"%w = aten::add_(%x, 1)", "%w = aten::neg(%x, %x)", "%w = my::unknown(%x)",
                                 "= aten::_assert_scalar(%c, \"no\")",
                                 "= prim::If(%c) block0(): = prim::RaiseException(\"no\") -> () block1(): -> ()"}) {
    check_unchanged("dce", "graph(%x : Tensor, %c : bool): " + node + " return (%x)");
  }
}

TEST(Cse, ComputesEqualValuesOnce) {
  check_pass("cse", R"(
    graph(%x : Float(3)):
      %a = aten::mul(%x, 2)
      %b = aten::mul(%x, 2)
      %c = aten::cat([%a, %x], 0)
      %d = aten::cat([%b, %x], 0)
      %y = aten::add(%c, %d)
      return (%y))",
             R"(
    graph(%x):
      %a = aten::mul(%x, 2)
      %c = aten::cat([%a, %x], 0)
      %y = aten::add(%c, %c)
      return (%y))");
}

TEST(Cse, TellsConstantsApartByTypeAndSign) {
  check_unchanged(
      "cse", "graph(%x : Long(3)): %a = aten::mul(%x, 1) %b = aten::mul(%x, 1.) %y = aten::add(%a, %b) return (%y)");
  check_unchanged(
      "cse", "graph(%x : Float(3)): %a = aten::mul(%x, 0.) %b = aten::mul(%x, -0.) %y = aten::add(%a, %b) return (%y)");
}

TEST(Cse, KeepsOutputsApartAndRespectsWritesAndScopes) {
  check_unchanged("cse", "graph(%x : Float(3)): %a = aten::neg(%x) %b = aten::neg(%x) return (%a, %b)");
  check_unchanged("cse",
                  "graph(%x : Float(3)): %a = aten::neg(%x) %w = aten::relu_(%x) %b = aten::neg(%x) %y = aten::add(%a, "
                  "%b) return (%y)");
  check_unchanged("cse",
                  "graph(%x : Float(3)): %a = aten::neg(%x) %b = aten::neg(%x) %w = aten::relu_(%a) %y = aten::add(%a, "
                  "%b) return (%y)");
  check_unchanged("cse", R"(
    graph(%x : Tensor, %c : bool):
      %r = prim::If(%c)
        block0(): %a = aten::neg(%x) -> (%a)
        block1(): %b = aten::neg(%x) -> (%b)
      %y = aten::exp(%r)
      return (%y))");
}

TEST(FoldConstants, ComputesScalarsSizesAndSmallTensors) {
  check_pass("fold-constants", R"(
    graph(%x : Float(2, 3)):
      %n = aten::size(%x, 1)
      %m = aten::mul(%n, 2)
      %steps = aten::arange(%m)
      %view = aten::slice(%steps, 0, 1, None, 2)
      %odd = aten::contiguous(%view)
      %y = aten::mul(%x, %odd)
      return (%y))",
             R"(
    graph(%x):
      %odd : Long(3) = prim::Constant[value={1, 3, 5}]()
      %y = aten::mul(%x, %odd)
      return (%y))");
}

TEST(FoldConstants, AFoldedScalarTensorStillPromotesAsATensor) {
  check_pass("fold-constants", "graph(%x : Float()): %d = aten::full([], 0.1, 7) %y = aten::mul(%x, %d) return (%y)",
             "graph(%x): %d : Double() = prim::Constant[value={0.1}]() %y = aten::mul(%x, %d) return (%y)");
}

TEST(FoldConstants, LeavesLargeAndWrittenTensors) {
  check_unchanged("fold-constants", "graph(): %y : Long(1000, strides=[1]) = aten::arange(1000) return (%y)");
  check_unchanged("fold-constants", R"(
    graph():
      %y : Long(3, strides=[1]) = aten::arange(3)
      %w : Long(3, strides=[1]) = aten::add_(%y, 1)
      return (%y))");
}

TEST(FoldConstants, TakesConstantBranchesAndUnrollsConstantLoops) {
  check_pass("fold-constants", R"(
    graph(%x : Float(3)):
      %y = prim::Loop(3, True, %x)
        block0(%i : int, %a : Tensor):
          %is_second = aten::eq(%i, 1)
          %b = prim::If(%is_second)
            block0(): %n = aten::neg(%a) -> (%n)
            block1(): %s = aten::add(%a, %i) -> (%s)
          -> (True, %b)
      return (%y))",
             R"(
    graph(%x):
      %a = aten::add(%x, 0)
      %b = aten::neg(%a)
      %y = aten::add(%b, 2)
      return (%y))");
}

TEST(FoldConstants, PeelsALoopUntilItsConditionIsUnknown) {
  check_pass("fold-constants", R"(
    graph(%x : Tensor, %go : bool):
      %y = prim::Loop(9, True, %x)
        block0(%i : int, %a : Tensor):
          %b = aten::add(%a, %i)
          -> (%go, %b)
      return (%y))",
             R"(
    graph(%x, %go):
      %first = aten::add(%x, 0)
      %y = prim::Loop(8, %go, %first)
        block0(%i, %a):
          %shifted = aten::add(%i, 1)
          %b = aten::add(%a, %shifted)
          -> (%go, %b)
      return (%y))",
             Results::not_compared);
}

TEST(FoldConstants, LeavesALoopPastTheLimit) {
  const std::string text =
      "graph(%x : Tensor):\n %y = prim::Loop(1000000000, True, %x) block0(%i, %a): %b = aten::neg(%a) -> (True, %b) "
      "return (%y)";
  check_unchanged("fold-constants", text);
}

TEST(FoldConstants, DoesNotTrustAListThatAnUndecidedBranchChanges) {
  check_unchanged("fold-constants", R"(
    graph(%x : Tensor, %c : bool):
      %l : Tensor[] = prim::ListConstruct(%x)
       = prim::If(%c)
        block0(): %m : Tensor[] = aten::append(%l, %x) -> ()
        block1(): -> ()
      %n : int = aten::len(%l)
      return (%n))");
}

}  // namespace
}  // namespace tenfuse
