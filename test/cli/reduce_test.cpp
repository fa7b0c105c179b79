#include <sys/wait.h>

#include "io/scratch.h"
#include "tenfuse/io.h"

namespace tenfuse::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Reduce : public testing::Test {
 protected:
  Reduce() {
    scratch.write("g.ir", R"(graph(%x : Float(40)):
      %a = aten::exp(%x)
      %b = aten::tanh(%a)
      %c = aten::neg(%b)
      return (%c, %a))");
  }

  /// `$T` is the command. Returns the exit status.
  int shell(const std::string& line) {
    const std::string whole = "cd '" + scratch.path("") +
                              "' && export XDG_CACHE_HOME=\"$PWD\" T='" TENFUSE_COMMAND "' && " + line + " >out 2>&1";
    return WEXITSTATUS(std::system(whole.c_str()));
  }

  Scratch scratch;
};

TEST_F(Reduce, WritesTheFewNodesThatFailACommandAndTheirInputs) {
  ASSERT_EQ(shell(R"("$T" reduce g.ir -o bug --command '! grep -q tanh "$1"')"), 0) << scratch.read("out");
  EXPECT_THAT(scratch.read("bug.ir"),
              AllOf(HasSubstr("aten::tanh"), Not(HasSubstr("aten::exp")), Not(HasSubstr("aten::neg"))));
  EXPECT_EQ(load_tensors(scratch.path("bug.safetensors")).size(), 1U);
  EXPECT_EQ(shell(R"("$T" run bug.ir --input bug.safetensors --check)"), 0) << scratch.read("out");
}

TEST_F(Reduce, ShrinksAGraphThatFailsItsCheck) {
  // The sine magnifies the last bit in which our exp differs from the C library's.
  scratch.write("g.ir", R"(graph(%x : Float(400)):
      %a = aten::neg(%x)
      %b = aten::exp(%a)
      %c = aten::mul(%b, 1e9)
      %d = aten::sin(%c)
      %e = aten::add(%d, %x)
      return (%a, %e))");
  ASSERT_EQ(shell(R"("$T" reduce g.ir)"), 0) << scratch.read("out");
  EXPECT_THAT(scratch.read("reduced.ir"),
              AllOf(HasSubstr("aten::exp"), Not(HasSubstr("aten::neg")), Not(HasSubstr("aten::add"))));
  EXPECT_EQ(shell(R"("$T" run reduced.ir --input reduced.safetensors --check)"), 1);
  EXPECT_THAT(scratch.read("out"), HasSubstr("check failed"));
}

TEST_F(Reduce, SaysWhyThereIsNothingToReduce) {
  EXPECT_EQ(shell(R"("$T" reduce g.ir)"), 1);
  EXPECT_THAT(scratch.read("out"), HasSubstr("does not fail"));
  EXPECT_EQ(shell(R"("$T" reduce g.ir --command ./absent)"), 1);
  EXPECT_THAT(scratch.read("out"), HasSubstr("did not find the command"));
  EXPECT_THAT(scratch.names(), Not(testing::Contains("reduced.ir")));
}

}  // namespace
}  // namespace tenfuse::test
