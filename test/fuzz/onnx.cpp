#include "io/onnx/read.h"
#include "readers.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace tenfuse;
  try {
    // In no folder, so that it names no external data.
    test::touch(io::onnx::read(io::file_of("/dev/null/fuzz", {data, size})).graph.weights({.max_elements = 0}));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
