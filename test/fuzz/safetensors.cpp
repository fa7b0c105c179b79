#include "io/tensor_files.h"
#include "readers.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    tenfuse::test::touch(tenfuse::io::read_tensors(tenfuse::io::file_of("fuzz", {data, size})));
  } catch (const tenfuse::Error&) {
    return 0;
  }
  return 0;
}
