cmake_minimum_required(VERSION 3.25)

find_program(any_compiler NAMES c++ g++ clang++ NO_CACHE)
if(NOT any_compiler AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX} AND NOT CMAKE_TOOLCHAIN_FILE)
  message(FATAL_ERROR "tenfuse needs a C++ compiler. On Debian or Ubuntu, install one with\n"
                      "  sudo apt-get install g++\n")
endif()

project(tenfuse VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(CTest)
include(GNUInstallDirs)
include(cmake/Layers.cmake)

option(TENFUSE_PYTHON "Build the Python package's extension module" OFF)
include(cmake/Dependencies.cmake)

# A layer sees the headers of those that it names, and no others.
tenfuse_add_layer(core DIRECTORY src/core USES Eigen3::Eigen)
tenfuse_add_layer(graph DIRECTORY src/graph ABOVE core)
tenfuse_add_layer(loops DIRECTORY src/loops ABOVE graph)
tenfuse_add_layer(ops DIRECTORY src/ops ABOVE loops)
tenfuse_add_layer(passes DIRECTORY src/passes ABOVE ops)
tenfuse_add_layer(lower DIRECTORY src/lower ABOVE passes)
tenfuse_add_layer(io DIRECTORY src/io ABOVE lower USES nlohmann_json::nlohmann_json PkgConfig::minizip PkgConfig::deflate)
target_include_directories(tenfuse_io SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")

# Each of these gives its own functions the public ones' names, which the others must not see.
file(GLOB math_sources src/loops/math/*.cpp)
set_source_files_properties(${math_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

include(cmake/Backends.cmake)
include(cmake/Library.cmake)
add_subdirectory(cli)

if(TENFUSE_PYTHON)
  add_subdirectory(python)
endif()

if(BUILD_TESTING)
  add_subdirectory(test)
  add_subdirectory(bench)
endif()
