#include "io/pt2/inner_tensors.h"

#include <gmock/gmock.h>

#include "io/pt2_archive.h"
#include "io/scratch.h"

namespace tenfuse::test {
namespace {

Tensor read(const std::string& pickle, const std::string& attribute = "qdata") {
  io::ZipArchive saved(io::file_of("w", zip_of({{"archive/data.pkl", pickle}, {"archive/data/0", "abcdefgh"}})));
  return io::pt2::read_inner_tensor(saved, std::vector{attribute}, "w");
}

TEST(InnerTensors, AreReadFromTheirDescription) {
  const Tensor found = read(subclass_pickle());
  EXPECT_EQ(std::string(found.data_as<char>(), found.span_bytes()), "bcd");
  EXPECT_THAT([] { read(subclass_pickle(), "scale"); }, FailsWith("describes no plain tensors"));
  EXPECT_THAT([] { read(std::string(70000, 'N')); }, FailsWith("more than 64 KiB"));
}

TEST(InnerTensors, NoCutOrChangedByteGetsPastTheStorage) {
  const std::string sound = subclass_pickle();
  for (std::size_t k = 0; k < sound.size(); ++k) {
    EXPECT_THROW(read(sound.substr(0, k)), Error);
    for (const char byte : {'\0', '(', 't', 'h', 'R', 'u', '\xff'}) {
      try {
        EXPECT_LE(read(sound.substr(0, k) + byte + sound.substr(k + 1)).span_bytes(), 8U);
      } catch (const Error& error) {
        EXPECT_STRNE(error.what(), "");
      }
    }
  }
}

}  // namespace
}  // namespace tenfuse::test
