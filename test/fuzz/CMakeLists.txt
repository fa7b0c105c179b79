# libFuzzer targets for the readers; scripts/fuzz runs them. Only the layers that read files are instrumented.

foreach(layer core graph io)
  target_compile_options(tenfuse_${layer} PRIVATE -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  target_link_options(tenfuse_${layer} INTERFACE -fsanitize=fuzzer-no-link,address,undefined)
endforeach()

foreach(name ir_text safetensors pt2 pt2_json pickle module onnx seeds)
  add_executable(fuzz_${name} ${name}.cpp)
  target_include_directories(fuzz_${name} PRIVATE ..)
  target_link_libraries(fuzz_${name} PRIVATE tenfuse_io PkgConfig::libzip)
  target_compile_options(fuzz_${name} PRIVATE -fsanitize=address)
  if(NOT name STREQUAL seeds)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endif()
endforeach()
