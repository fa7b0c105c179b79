// The passes that give a graph its types.

#include "passes/check_pass.h"

namespace tenfuse {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

const Tensor kExample = Tensor::empty(DType::float16, {2, 3}, {1, 2});

TEST(AnnotateInputShapes, GivesEachInputTheTypeOfItsExample) {
  Graph graph = Graph::parse("graph(%x : Tensor, %y : Long(4), %n : int): return (%x)");
  EXPECT_TRUE(passes::annotate_input_shapes(graph, {kExample, std::nullopt, kExample}));
  EXPECT_THAT(graph.str(), AllOf(HasSubstr("%x : Half(2, 3, strides=[1, 2], device=cpu)"), HasSubstr("%y : Long(4)"),
                                 HasSubstr("%n : int")));
  EXPECT_FALSE(passes::annotate_input_shapes(graph, {kExample, std::nullopt, std::nullopt}));
  EXPECT_THROW(passes::annotate_input_shapes(graph, std::vector{std::optional(kExample)}), Error);
}

TEST(AnnotateInputShapes, FindsExamplesByNameAndForgetsWhatATraceRecorded) {
  EXPECT_THAT(after("annotate-input-shapes,fixup-types",
                    "graph(%x.1 : Float(5)): %y : Float(5, strides=[1]) = aten::neg(%x.1) return (%y)",
                    {.examples = {{"x", kExample}}}),
              HasSubstr("%y : Half(2, 3, strides=[1, 2], device=cpu)"));
}

TEST(RemoveUnusedSelf, DropsOnlyAnUnusedModule) {
  check_pass("remove-unused-self", "graph(%self : __torch__.Net, %x : Float(2)): return (%x)",
             "graph(%x): return (%x)");
  check_unchanged("remove-unused-self", "graph(%self : Tensor, %x : Tensor): return (%x)");
  check_unchanged("remove-unused-self",
                  "graph(%self : __torch__.Net): %w : Tensor = prim::GetAttr[name=\"w\"](%self) return (%w)");
}

TEST(FixupTypes, InfersSizesStridesAndPromotion) {
  EXPECT_THAT(
      after("fixup-types", R"(
    graph(%i : Int(4, 1), %h : Half(3), %d : Double()):
      %mixed : Tensor = aten::add(%i, %h)
      %zero_d : Tensor = aten::mul(%h, %d)
      %scalar : Tensor = aten::mul(%i, 0.5)
      %less : Tensor = aten::lt(%i, %h)
      %ratio : Float(*, *) = aten::div(%i, %i)
      %view : Tensor = aten::t(%mixed)
      %c : Tensor = prim::Constant[value=1 2 [ CPULongType{2} ]]()
      return ())"),
      AllOf(HasSubstr("%i : Int(4, 1, strides=[1, 1], device=cpu)"), HasSubstr("%mixed : Half(4, 3, strides=[3, 1]"),
            HasSubstr("%zero_d : Half(3,"), HasSubstr("%scalar : Float(4, 1,"), HasSubstr("%less : Bool(4, 3,"),
            HasSubstr("%ratio : Float(4, 1,"), HasSubstr("%view : Half(3, 4, strides=[1, 3]"),
            HasSubstr("%c : Long(2, strides=[1]")));
}

TEST(FixupTypes, ATracedConstantIsAPythonScalarUnlessTheAnnotationSaysOtherwise) {
  const auto product = [](const std::string& type) {
    return "graph(%x : Long(3)): %c : Double() = prim::Constant[value={0.1}]()\n%y : " + type +
           " = aten::mul(%x, %c) return (%y)";
  };
  EXPECT_THAT(after("fixup-types", product("Tensor")), HasSubstr("%y : Float(3,"));
  EXPECT_THAT(after("fixup-types", product("Double(3)")), HasSubstr("%y : Double(3, strides=[1]"));
  // As a trace under that default dtype has it.
  EXPECT_THAT(after("fixup-types", product("Half(3)")), HasSubstr("%y : Half(3, strides=[1]"));
  EXPECT_THAT(refusal("fixup-types", product("Int(3)")),
              HasSubstr("g.ir:2:1: aten::mul: %y is annotated as Int(3), but the op gives float32[3]"));
  EXPECT_THAT(refusal("fixup-types", product("Float(4)")),
              HasSubstr("g.ir:2:1: aten::mul: %y is annotated as Float(4)"));

  const Tensor x = Tensor::of(DType::int64, {3}, {1, 1, 1});
  EXPECT_THAT(outputs_for(product("Float(3)"), {x}), ElementsAre(testing::Each(0.1F)));
  EXPECT_THAT(outputs_for(product("Double(3)"), {x}), ElementsAre(testing::Each(0.1)));
}

TEST(FixupTypes, GivesABlocksResultATypeOnlyWhereItAlwaysHolds) {
  const std::string text = after("fixup-types", R"(
    graph(%x : Float(2), %c : bool, %n : int):
      %same : Tensor, %either : Tensor = prim::If(%c)
        block0():
          %a : Tensor = aten::neg(%x)
          %b : Tensor = aten::lt(%x, 0)
          -> (%a, %b)
        block1():
          -> (%x, %x)
      %kept : Tensor = prim::Loop(%n, True, %x)
        block0(%i : int, %k : Tensor):
          %next : Tensor = aten::add(%k, %i)
          -> (True, %next)
      %grown : Tensor = prim::Loop(%n, True, %x)
        block0(%j : int, %g : Tensor):
          %longer : Tensor = aten::cat([%g, %x], 0)
          -> (True, %longer)
      return ())");
  EXPECT_THAT(text, AllOf(HasSubstr("%same : Float(2,"), HasSubstr("%either : Tensor"), HasSubstr("%b : Bool(2,"),
                          HasSubstr("%kept : Float(2,"), HasSubstr("%next : Float(2,"), HasSubstr("%grown : Tensor"),
                          HasSubstr("%longer : Tensor")));
  check_unchanged("fixup-types", text);
}

TEST(CheckCompilable, AcceptsTypedGraphsOfKnownOps) {
  check_unchanged(
      "check-compilable",
      "graph(%x : Float(2, strides=[1]), %k : float): %y : Float(2, strides=[1]) = aten::mul(%x, %k) return (%y)");
}

TEST(CheckCompilable, ReportsEveryReasonWithItsLine) {
  const std::string message = refusal("check-compilable", R"(graph(%x : Float(2, strides=[1]),
      %open : Tensor,
      %names : str[],
      %gpu : Float(2, strides=[1], device=cuda:0)):
    %a : Float(2, strides=[1]) = aten::frobnicate(%x)
    %b : Tensor = aten::neg(%x)
    %c : Float(2, strides=[1]) = aten::view(%x, [3])
    %d : Tensor = aten::neg(%open)
    return (%d))");
  EXPECT_THAT(message, AllOf(HasSubstr("g.ir:2:7: input 'open' has the incomplete type Tensor"),
                             HasSubstr("\ng.ir:3:7: input 'names': expected a tensor"),
                             HasSubstr("\ng.ir:4:7: input 'gpu' is on cuda:0"),
                             HasSubstr("\ng.ir:5:5: aten::frobnicate: unknown op"), Not(HasSubstr("g.ir:6")),
                             HasSubstr("\ng.ir:7:5: aten::view:"), Not(HasSubstr("g.ir:8"))));
}

TEST(SymbolizeShapes, DerivedSizesBecomeExpressions) {
  Graph graph = Graph::parse(R"(
    graph(%x : Float(8, 6), %y : Float(8, 1)):
      %sum : Float(8, 6) = aten::add(%x, %y)
      %both : Float(16, 6) = aten::cat([%sum, %x], 0)
      %split : Float(8, 2, 3) = aten::view(%sum, [8, 2, 3])
      %flat : Float(96) = aten::reshape(%both, [96])
      %rows : Float(16, 3) = aten::view(%sum, [-1, 3])
      %ones = aten::ones([8, 2])
      %wide = aten::expand(%y, [4, 8, 8])
      return (%split, %flat, %rows, %ones, %wide))");
  EXPECT_THAT(passes::symbolize_shapes(graph, {"8"}), ElementsAre(Size::symbol("s0")));
  EXPECT_THAT(graph.input_names(), ElementsAre("x", "y", "s0"));
  std::vector<Shape> shapes;
  for (const Tensor& result : run_graph(graph, 1)) shapes.push_back(result.sizes());
  shapes.resize(5);
  EXPECT_THAT(shapes, ElementsAre(Shape{5, 2, 3}, Shape{60}, Shape{10, 3}, Shape{5, 2}, Shape{4, 5, 5}));
}

TEST(SymbolizeShapes, PicksByInputAndAxis) {
  EXPECT_THAT(after("symbolize-shapes=x.1:3",
                    "graph(%x.1 : Float(8, 8), %z : Float(3)): %y = aten::view(%x.1, [2, 4, 8]) return (%y)"),
              AllOf(HasSubstr("%x.1 : Float(8, s0,"), HasSubstr("%z : Float(s1,"), HasSubstr("%y : Float(2, 4, s0,")));
}

TEST(SymbolizeShapes, ACallerMayLeaveTheIntsOut) {
  const std::string text = after("symbolize-shapes=8", "graph(%x : Float(8)): %y = aten::neg(%x) return (%y)");
  EXPECT_THAT(outputs_for(text, {Tensor::of(DType::float32, {2}, {1, 2})}), ElementsAre(ElementsAre(-1, -2)));
}

TEST(SymbolizeShapes, AUseThatPinsTheSizeIsAnError) {
  const std::string text =
      "graph(%x : Float(2)): %gain : Float(2) = prim::Constant[value={1, 2}]()\n%y = aten::mul(%x, %gain) return (%y)";
  EXPECT_THAT(refusal("symbolize-shapes=2", text),
              HasSubstr("g.ir:2:1: symbolize-shapes: the constant %gain (float32[2]) pins"));
  EXPECT_THAT(
      refusal("symbolize-shapes=x.0", "graph(%x : Float(4), %z : Float(4)): %y = aten::add(%x, %z) return (%y)"),
      HasSubstr("the operand %z"));
  EXPECT_THAT(refusal("symbolize-shapes=7", text), HasSubstr("has a dimension of size 7"));
  EXPECT_THAT(refusal("symbolize-shapes=x.3", text), HasSubstr("no constant size at axis 3"));
  EXPECT_THAT(refusal("symbolize-shapes=x", text), HasSubstr("expected a size such as 8"));
}

}  // namespace
}  // namespace tenfuse
