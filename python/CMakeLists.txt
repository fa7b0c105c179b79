# The extension module. In the build tree it joins links to the package's sources, so that
# PYTHONPATH=BUILD/python is enough to use it, the torch.compile entry point included.

function(tenfuse_find_python_package variable name)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

tenfuse_find_python_package(nanobind_package nanobind)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_package}/cmake")

# Distributions ship a DLPack header from before its exchange API. The package apache-tvm-ffi has a current one.
tenfuse_find_python_package(tvm_ffi_package tvm_ffi)
find_path(TENFUSE_DLPACK_INCLUDE dlpack/dlpack.h PATHS "${tvm_ffi_package}/include" NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# nanobind has the stable ABI from Python 3.12 on, so one wheel serves all those, and another 3.11.
nanobind_add_module(tenfuse_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tenfuse ${sources})
target_include_directories(tenfuse_python SYSTEM PRIVATE "${TENFUSE_DLPACK_INCLUDE}")
target_link_libraries(tenfuse_python PRIVATE tenfuse tenfuse_settings)
target_compile_definitions(tenfuse_python PRIVATE TENFUSE_VERSION="${PROJECT_VERSION}")
set(package "${CMAKE_CURRENT_BINARY_DIR}/tenfuse")
set_target_properties(tenfuse_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}" INSTALL_RPATH "$ORIGIN")

if(SKBUILD)
  install(TARGETS tenfuse_python LIBRARY DESTINATION tenfuse)
  # For a machine with neither a compiler nor PyTorch. A runtime that the process has loaded already comes first.
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libgomp.so.1
    OUTPUT_VARIABLE libgomp OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(REAL_PATH "${libgomp}" libgomp)
  install(FILES "${libgomp}" DESTINATION tenfuse RENAME libgomp.so.1)
  return()
endif()

file(MAKE_DIRECTORY "${package}")
file(GLOB modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/tenfuse" tenfuse/*.py)
foreach(module IN LISTS modules)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/tenfuse/${module}" "${package}/${module}" SYMBOLIC)
endforeach()
file(CREATE_LINK "${PROJECT_BINARY_DIR}/tenfuse" "${package}/tenfuse" SYMBOLIC)
set(metadata "${package}-${PROJECT_VERSION}.dist-info")
file(WRITE "${metadata}/METADATA" "Metadata-Version: 2.1\nName: tenfuse\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${metadata}/entry_points.txt" "[torch_dynamo_backends]\ntenfuse = tenfuse._versions:backend\n")
