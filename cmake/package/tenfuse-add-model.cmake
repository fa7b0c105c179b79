# tenfuse_add_model(target graph... [NAME name] [TRIPLE triple] [CPU cpu...] [WEIGHTS file] [OPTIONS argument...])
#
# Compiles the graphs to NAME.o and NAME.h at build time, and gives both to `target`. Where there is no such target yet,
# it becomes a static library. NAME defaults to the first graph's file name, and TRIPLE to the platform that is built
# for. WEIGHTS is relative to the build folder.
function(tenfuse_add_model target graph)
  cmake_parse_arguments(PARSE_ARGV 2 model "" "NAME;TRIPLE;WEIGHTS" "CPU;OPTIONS")
  set(graphs)
  foreach(each IN ITEMS "${graph}" ${model_UNPARSED_ARGUMENTS})
    get_filename_component(each "${each}" ABSOLUTE)
    list(APPEND graphs "${each}")
  endforeach()
  if(NOT model_NAME)
    get_filename_component(model_NAME "${graph}" NAME_WE)
    string(MAKE_C_IDENTIFIER "${model_NAME}" model_NAME)
  endif()
  if(NOT model_TRIPLE)
    string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}" processor)
    string(REPLACE amd64 x86_64 processor "${processor}")
    if(ANDROID)
      set(model_TRIPLE "${processor}-linux-android")
    elseif(APPLE)
      set(model_TRIPLE "${processor}-apple-macos")
    elseif(WIN32)
      set(model_TRIPLE "${processor}-windows-msvc")
    else()
      set(model_TRIPLE "${processor}-linux-gnu")
    endif()
  endif()
  if(model_CPU)
    list(JOIN model_CPU "," cpus)
    list(APPEND model_OPTIONS --cpu "${cpus}")
  endif()
  if(model_WEIGHTS)
    get_filename_component(model_WEIGHTS "${model_WEIGHTS}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
    list(APPEND model_OPTIONS --weights "${model_WEIGHTS}")
  endif()

  set(directory "${CMAKE_CURRENT_BINARY_DIR}/${target}_models")
  set(object "${directory}/${model_NAME}.o")
  set(header "${directory}/${model_NAME}.h")
  file(MAKE_DIRECTORY "${directory}")
  add_custom_command(
    OUTPUT "${object}" "${header}" ${model_WEIGHTS}
    COMMAND "$<TARGET_FILE:tenfuse::cli>" compile ${graphs} -o "${object}" --name "${model_NAME}"
            --target "${model_TRIPLE}" ${model_OPTIONS}
    DEPENDS ${graphs} tenfuse::cli
    VERBATIM)

  if(NOT TARGET ${target})
    add_library(${target} STATIC)
    get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
    list(FILTER languages INCLUDE REGEX "^(C|CXX)$")
    list(GET languages 0 language)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE ${language})
  endif()
  target_sources(${target} PRIVATE "${object}" "${header}")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${directory}>")
endfunction()
