#include <sys/resource.h>

#include <csignal>

#include "io/file.h"
#include "io/scratch.h"
#include "io/write_files.h"

namespace tenfuse::io {
namespace {

namespace fs = std::filesystem;
using test::FailsWith;
using testing::UnorderedElementsAre;

TEST(WriteFiles, JoinsPiecesAndLeavesNothingElse) {
  const test::Scratch scratch;
  scratch.write("a", "old");
  write_files({{scratch.path("a"), {"one", "", "two"}}, {scratch.path("b"), {}}});
  EXPECT_EQ(scratch.read("a"), "onetwo");
  EXPECT_THAT(scratch.names(), UnorderedElementsAre("a", "b"));
}

TEST(WriteFiles, ABadSecondPathKeepsTheFirstFile) {
  const test::Scratch scratch;
  const std::string first = scratch.write("a", "old");
  // The last fails only when it is renamed, after the first has been.
  for (const std::string& second : {scratch.path("absent/b"), scratch.path(""), scratch.path(std::string(300, 'x'))}) {
    const auto write = [&] { write_files({{first, {"new"}}, {scratch.path("fresh"), {"new"}}, {second, {"new"}}}); };
    EXPECT_THAT(write, FailsWith(second + ": cannot write"));
    EXPECT_EQ(scratch.read("a"), "old");
    EXPECT_THAT(scratch.names(), UnorderedElementsAre("a"));
  }
}

TEST(WriteFiles, AProcessKilledWhileWritingKeepsTheOldFile) {
  const test::Scratch scratch;
  const std::string path = scratch.write("a", "old");
  const auto write_past_limit = [&] {
    const rlimit limit{1000, 1000};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    write_files({{path, {std::string(5000, 'x')}}});
  };
  EXPECT_EXIT(write_past_limit(), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(scratch.read("a"), "old");
}

TEST(WriteFiles, KeepsALinkAndThePermissions) {
  const test::Scratch scratch;
  const auto private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(scratch.write("file", "old"), private_file);
  fs::create_symlink("file", scratch.path("link"));
  write_files({{scratch.path("link"), {"new"}}});
  EXPECT_TRUE(fs::is_symlink(scratch.path("link")));
  EXPECT_EQ(scratch.read("file"), "new");
  EXPECT_EQ(fs::status(scratch.path("file")).permissions(), private_file);
}

TEST(ReadFile, EvictingKeepsTheValues) {
  const test::Scratch scratch;
  const std::string path = scratch.write("a", std::string(20000, 'x'));
  for (const Access access : {Access::copy, Access::read_only, Access::copy_on_write}) {
    const File file = read_file(path, access);
    if (access == Access::copy_on_write) const_cast<char&>(file.bytes[9000]) = 'y';
    const std::string before(file.bytes);
    file.storage->evict(file.bytes.data() + 5, 19000);
    EXPECT_EQ(file.bytes, before);
  }
  EXPECT_EQ(scratch.read("a"), std::string(20000, 'x'));
}

TEST(ReadFile, OwnsItsBytesByDefault) {
  const test::Scratch scratch;
  const File file = read_file(scratch.write("a", std::string(20000, 'x')));
  scratch.write("a", "short");
  EXPECT_EQ(file.bytes, std::string(20000, 'x'));
}

TEST(ReadFile, NamesTheCause) {
  const test::Scratch scratch;
  EXPECT_THAT([&] { read_file(scratch.path("absent")); }, FailsWith("absent: cannot read the file: No such file"));
  EXPECT_THAT([&] { read_file(scratch.path("")); }, FailsWith("Is a directory"));
  EXPECT_EQ(read_file(scratch.write("empty", "")).bytes, "");
}

}  // namespace
}  // namespace tenfuse::io
