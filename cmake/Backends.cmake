# The two layers that make and run machine code.

llvm_map_components_to_libnames(llvm_libraries
  orcjit x86codegen x86asmparser x86desc x86info aarch64codegen aarch64asmparser aarch64desc aarch64info)
add_library(tenfuse_llvm INTERFACE)
target_include_directories(tenfuse_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tenfuse_llvm INTERFACE ${llvm_libraries})

tenfuse_add_layer(codegen DIRECTORY codegen ABOVE io USES tenfuse_llvm asmjit::asmjit)
# We call GNU's OpenMP runtime by its ABI, so that either compiler gives a library that shares PyTorch's threads.
tenfuse_add_layer(jit DIRECTORY jit ABOVE codegen USES tenfuse_llvm gomp Threads::Threads PkgConfig::xxhash)

# Only the shared library may link this file.
set_property(SOURCE codegen/asmjit/wrapped_stderr.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

# Under AddressSanitizer, LLVM's inline allocators poison memory that its prebuilt code then uses.
file(GLOB llvm_clients codegen/llvm/*.cpp jit/code.cpp)
set_property(SOURCE ${llvm_clients} PROPERTY COMPILE_OPTIONS -fno-sanitize=address)

# jit/process.cpp tells why exit handlers go through it, and its thread may run until the process ends.
target_link_options(tenfuse_jit INTERFACE
  "LINKER:--wrap=__cxa_atexit" "LINKER:--undefined=__wrap___cxa_atexit" "LINKER:-z,nodelete")

# Cached code is valid for one code generator, whether or not the version number has changed with it.
file(GLOB generator_sources codegen/llvm/* src/loops/linear.h src/loops/expr_node.h include/tenfuse/dtype.h)
set(code_version "${PROJECT_VERSION} ${LLVM_PACKAGE_VERSION}")
foreach(source IN LISTS generator_sources)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
  file(SHA1 "${source}" digest)
  string(SHA1 code_version "${code_version}${digest}")
endforeach()
set_property(SOURCE jit/cache.cpp PROPERTY COMPILE_DEFINITIONS "TENFUSE_CODE_VERSION=\"${code_version}\"")
