// The standard pipeline on scripted graphs, and passes by name.

#include "passes/check_pass.h"

namespace tenfuse {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

const Tensor kMatrix = Tensor::of(DType::float32, {3, 2}, {1, 2, 3, 4, 5, 6});

TEST(Scripts, BranchOnSizesAndGrowLists) {
  EXPECT_THAT(outputs_for(R"(
    graph(%x.1 : Tensor):
      %rows : Tensor[] = prim::ListConstruct()
      %n : int = aten::size(%x.1, 0)
       = prim::Loop(%n, True)
        block0(%i : int):
          %length : int = aten::len(%rows)
          %is_short : bool = aten::lt(%length, 2)
           = prim::If(%is_short)
            block0():
              %row : Tensor = aten::select(%x.1, 0, %i)
              %same : Tensor[] = aten::append(%rows, %row)
              -> ()
            block1():
              -> ()
          -> (True)
      %early : Tensor = aten::cat(%rows, 0)
      %last : Tensor = aten::pop(%rows)
       = aten::insert(%rows, 0, %last)
      %sizes : int[] = aten::size(%last)
      %more : int[] = aten::append(%sizes, -1)
      %joined : Tensor = aten::cat(%rows, 0)
      %late : Tensor = aten::view(%joined, %sizes)
      %named : Dict(str, Tensor) = prim::DictConstruct("early", %early)
       = aten::_set_item(%named, "late", %late)
      %reversed : Tensor[] = aten::slice(%rows, None, None, -1)
      %all = prim::TupleConstruct(%named, None, %reversed)
      return (%all))",
                          {kMatrix}, {.examples = {{"x", kMatrix}}}),
              ElementsAre(ElementsAre(1, 2, 3, 4), ElementsAre(3, 4, 1, 2), ElementsAre(1, 2), ElementsAre(3, 4)));
}

TEST(Scripts, AWhileLoopRunsUntilItsConditionFails) {
  EXPECT_THAT(outputs_for(R"(
    graph(%x : Float(3, 2)):
      %y : Tensor = prim::Loop(9223372036854775807, True, %x)
        block0(%i : int, %a : Tensor):
          %b : Tensor = aten::slice(%a, 0, 1)
          %n : int = aten::size(%b, 0)
          %again : bool = aten::gt(%n, 1)
          -> (%again, %b)
      return (%y))",
                          {kMatrix}),
              ElementsAre(ElementsAre(5, 6)));
}

constexpr std::string_view kModule = R"(graph(%self : __torch__.Net, %x : Tensor, %shift : Tensor?, %k : float):
  %layer : __torch__.Scale = prim::GetAttr[name="layer"](%self)
  %gain : Tensor = prim::GetAttr[name="gain"](%layer)
  %training : bool = prim::GetAttr[name="training"](%layer)
  %scaled : Tensor = aten::mul(%x, %gain)
  %kept : Tensor = aten::dropout(%scaled, 0.5, %training)
  %has_shift : bool = aten::__isnot__(%shift, None)
  %y : Tensor = prim::If(%has_shift)
    block0():
      %given : Tensor = prim::unchecked_cast(%shift)
      %sum : Tensor = aten::add(%kept, %given)
      -> (%sum)
    block1():
      %product : Tensor = aten::mul(%kept, %k)
      -> (%product)
  return (%y))";

TEST(Scripts, AModuleGetsItsWeightsAndOptionalInputsFromTheExamples) {
  const Tensor x = Tensor::of(DType::float32, {2}, {1, 2});
  const Tensor k = Tensor::of(DType::float64, {}, {-1});
  PassOptions options{.examples = {{"x", x}, {"layer.gain", Tensor::of(DType::float32, {2}, {10, 20})}}};
  EXPECT_THAT(outputs_for(kModule, {x, k}, options), ElementsAre(ElementsAre(-10, -40)));
  options.examples["shift"] = x;
  EXPECT_THAT(outputs_for(kModule, {x, x, k}, options), ElementsAre(ElementsAre(11, 42)));
}

TEST(Scripts, WhatIsMissingIsNamed) {
  EXPECT_THAT(refusal("", kModule), AllOf(HasSubstr("g.ir:1:30: input 'x' has the incomplete type Tensor"),
                                          HasSubstr("g.ir:3:3: the module's attribute 'layer.gain' has no value"),
                                          Not(HasSubstr("aten::mul"))));
  EXPECT_THAT(refusal("", "graph(%x : Long(*, 2)): return (%x)", {.examples = {{"x", kMatrix}}}),
              HasSubstr("input 'x': expected Long(*, 2), found float32[3, 2]"));
  EXPECT_THAT(
      refusal("", "graph(%self : __torch__.Net): %y : Tensor = prim::CallMethod[name=\"forward\"](%self) return (%y)"),
      HasSubstr(".inlined_graph"));
}

TEST(Scripts, WhatBlocksCannotPassOnIsRefusedAtTheirLine) {
  EXPECT_THAT(
      refusal("",
              "graph(%x : Float()): %c : bool = aten::Bool(%x)\n%y = prim::If(%c) block0(): %a = aten::to(%x, 4) "
              "-> (%a) block1(): -> (%x) return (%y)"),
      HasSubstr("g.ir:2:1: prim::If: the branches give Long"));
  EXPECT_THAT(refusal("",
                      "graph(%x : Float(1), %n : int):\n%y = prim::Loop(%n, True, %x) block0(%i, %a): %b = "
                      "aten::cat([%a, %a]) -> (True, %b) return (%y)"),
              HasSubstr("g.ir:2:1: prim::Loop: %a comes in as Float(1"));
}

TEST(Scripts, AnExceptionThatIsAlwaysRaisedIsAnError) {
  EXPECT_THAT(refusal("", R"(graph(%x : Float(2)):
    %sizes : int[] = aten::size(%x)
    %text : str = aten::format("bad sizes {}!", %sizes)
    %message : str = aten::add("AssertionError: ", %text)
     = prim::RaiseException(%message, None)
    return (%x))"),
              HasSubstr("g.ir:5:6: the script raises an exception for these inputs: AssertionError: bad sizes [2]!"));
}

TEST(Scripts, GrowthPastALimitIsRefused) {
  const auto looping = [](const std::string& body) {
    return "graph(%x : Float(1)): %y = prim::Loop(9223372036854775807, True, [%x]) block0(%i : int, %l : Tensor[]): " +
           body + " %again = aten::ge(%i, 0) -> (%again, %m) return (%y)";
  };
  EXPECT_THAT(refusal("", looping("%m : Tensor[] = aten::list(%l)")), HasSubstr("only tensors and numbers"));
  EXPECT_THAT(refusal("", looping("%m : Tensor[] = aten::add(%l, %l)")), HasSubstr("at most 100000 values"));
  EXPECT_THAT(refusal("", looping("%m = prim::TupleConstruct(%l, %l)")), HasSubstr("at most 100000 values"));
  EXPECT_THAT(refusal("", looping("%m = prim::TupleConstruct(%l)")), HasSubstr("at most 200 deep"));
}

TEST(Scripts, ASizeThatGrowsPastALimitIsRefused) {
  EXPECT_THAT(refusal("", R"(graph(%n : int, %m : int):
    %y = prim::Loop(100, True, %n)
      block0(%i : int, %a : int):
        %b = aten::add(%a, %m)
        %c = aten::mul(%b, %b)
        -> (True, %c)
    return (%y))"),
              HasSubstr("g.ir:5:9: a symbolic size has at most 64 terms"));
}

TEST(Pipeline, ShowsTheGraphAfterEachPassThatChangedIt) {
  std::vector<std::string> names;
  const PassOptions options{.after_pass = [&](std::string_view pass, const Graph&) { names.emplace_back(pass); }};
  after("peephole,cse,dce", "graph(%x : Tensor): %t = aten::t(%x) %y = aten::t(%t) return (%y)", options);
  EXPECT_THAT(names, ElementsAre("peephole"));
}

TEST(Pipeline, RefusesAPassThatIsMisspeltOrLacksItsArgument) {
  const std::string text = "graph(): return ()";
  EXPECT_THAT(refusal("dce,peep", text), HasSubstr("unknown pass 'peep'; the passes are annotate-input-shapes, "));
  EXPECT_THAT(refusal("trim", text), HasSubstr("expected the pass trim=K"));
  EXPECT_THAT(refusal("trim=x", text), HasSubstr("expected a whole number"));
  EXPECT_THAT(refusal("dce=1", text), HasSubstr("expected the pass dce, found 'dce=1'"));
  EXPECT_THAT(refusal("peephole=fast", text), HasSubstr("peephole=no-shapes"));
}

TEST(Pipeline, TakesALongChainWithoutRecursion) {
  GraphBuilder builder;
  auto x = builder.input("x", TensorType::contiguous(DType::float32, {3}));
  for (int i = 0; i < 10'000; ++i) x = builder.op("aten::detach", {builder.op("aten::mul", {x, 1})});
  Graph graph = builder.finish({builder.op("aten::neg", {x})});
  optimize(graph);
  EXPECT_EQ(outline(graph), outline(Graph::parse("graph(%x): %y = aten::neg(%x) return (%y)")));
}

}  // namespace
}  // namespace tenfuse
