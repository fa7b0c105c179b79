# What the library and the command need of the system. All that is missing is named at once.

set(missing_packages)
macro(tenfuse_need found debian_package)
  if(NOT ${found})
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
find_package(fmt QUIET)
tenfuse_need(fmt_FOUND libfmt-dev)
find_package(Eigen3 QUIET NO_MODULE)
tenfuse_need(Eigen3_FOUND libeigen3-dev)
find_package(nlohmann_json 3.11 QUIET)
tenfuse_need(nlohmann_json_FOUND nlohmann-json3-dev)
find_package(CLI11 QUIET)
tenfuse_need(CLI11_FOUND libcli11-dev)
find_package(asmjit QUIET CONFIG)
tenfuse_need(asmjit_FOUND libasmjit-dev)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
tenfuse_need(PROTOZERO_INCLUDE_DIR libprotozero-dev)

find_package(PkgConfig QUIET)
tenfuse_need(PKG_CONFIG_FOUND pkg-config)
foreach(library IN ITEMS minizip libdeflate libxxhash libzstd)
  string(REGEX REPLACE "^lib" "" name ${library})
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${library})
  tenfuse_need(${name}_FOUND lib${name}-dev)
endforeach()

# LLVM's own package does not say that it needs this and libzstd.
find_package(ZLIB QUIET)
tenfuse_need(ZLIB_FOUND zlib1g-dev)
find_package(LLVM 22.1 QUIET CONFIG HINTS /usr/lib/llvm-22)
tenfuse_need(LLVM_FOUND llvm-22-dev)

if(TENFUSE_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  tenfuse_need(Python_FOUND python3-dev)
endif()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "tenfuse needs system packages that were not found. On Debian or Ubuntu, install them with\n"
                      "  sudo apt-get install ${missing_packages}\n")
endif()
