add_executable(math_accuracy math_accuracy.cpp)
target_include_directories(math_accuracy PRIVATE "${PROJECT_SOURCE_DIR}/test")
target_link_libraries(math_accuracy PRIVATE tenfuse_jit CLI11::CLI11)

add_executable(tiers tiers.cpp)
target_link_libraries(tiers PRIVATE tenfuse_jit CLI11::CLI11)

find_package(benchmark REQUIRED)

# Not part of the default build: it is tuned for the machine that builds it, and Eigen is slow to compile.
file(GLOB micro_sources CONFIGURE_DEPENDS micro/*.cpp)
add_executable(microbenchmarks EXCLUDE_FROM_ALL ${micro_sources})
target_compile_definitions(microbenchmarks PRIVATE EIGEN_DONT_PARALLELIZE NDEBUG)
target_compile_options(microbenchmarks PRIVATE -O3 -march=native)
target_link_libraries(microbenchmarks PRIVATE tenfuse_jit Eigen3::Eigen benchmark::benchmark_main)
