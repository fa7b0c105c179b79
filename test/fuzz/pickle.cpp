// The input is the pickle that describes a weight of a tensor subclass.

#include "io/pt2/inner_tensors.h"
#include "io/pt2_archive.h"
#include "readers.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace tenfuse;
  io::ZipArchive saved(
      io::file_of("fuzz", test::zip_of({{"archive/data.pkl", {data, size}}, {"archive/data/0", "abcdefgh"}})));
  try {
    test::touch({{"w", io::pt2::read_inner_tensor(saved, std::vector<std::string>{"qdata"}, "w")}});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
