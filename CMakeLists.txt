cmake_minimum_required(VERSION 3.25)
project(tenfuse VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(CTest)
include(GNUInstallDirs)
include(cmake/Layers.cmake)

find_package(fmt REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.11 REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET minizip libdeflate)

# A layer sees the headers of those that it names, and no others.
tenfuse_add_layer(core DIRECTORY src/core USES Eigen3::Eigen)
tenfuse_add_layer(graph DIRECTORY src/graph ABOVE core)
tenfuse_add_layer(loops DIRECTORY src/loops ABOVE graph)
tenfuse_add_layer(ops DIRECTORY src/ops ABOVE loops)
tenfuse_add_layer(passes DIRECTORY src/passes ABOVE ops)
tenfuse_add_layer(lower DIRECTORY src/lower ABOVE passes)
tenfuse_add_layer(io DIRECTORY src/io ABOVE lower USES nlohmann_json::nlohmann_json PkgConfig::zip)
target_include_directories(tenfuse_io SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")

# Each of these gives its own functions the public ones' names, which the others must not see.
file(GLOB math_sources src/loops/math/*.cpp)
set_source_files_properties(${math_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

include(cmake/Backends.cmake)
include(cmake/Library.cmake)
add_subdirectory(cli)

option(TENFUSE_PYTHON "Build the Python package's extension module" OFF)
if(TENFUSE_PYTHON)
  add_subdirectory(python)
endif()

if(BUILD_TESTING)
  add_subdirectory(test)
  add_subdirectory(bench)
endif()
