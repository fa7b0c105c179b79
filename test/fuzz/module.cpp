#include "io/module_file.h"
#include "readers.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace tenfuse;
  try {
    for (const auto& [name, model] : io::read_module(io::file_of("fuzz", {data, size}), io::Checksum::ignore)) {
      test::touch(model.graph.weights({.max_elements = 0}));
      test::touch(model.state);
    }
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
