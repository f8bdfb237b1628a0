# preheat_component(NAME SOURCES ... [USES ...])
#
# A static library whose headers are included as "FOLDER/header.h", FOLDER being the current folder's name. Only that
# folder is put on the include path, through a link, so a component sees no header of one that it does not use.
function(preheat_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set(view ${PROJECT_BINARY_DIR}/views/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${folder} SYMBOLIC)
  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC ${view})
  target_link_libraries(${name} PUBLIC ${arg_USES})
endfunction()

# preheat_add_proto(TARGET FILE): compiles a schema for protobuf-lite; its header is included as "NAME.pb.h".
function(preheat_add_proto target proto)
  cmake_path(GET proto STEM stem)
  cmake_path(GET proto PARENT_PATH folder)
  set(out ${PROJECT_BINARY_DIR}/generated/${stem})
  file(MAKE_DIRECTORY ${out})
  add_custom_command(
    OUTPUT ${out}/${stem}.pb.cc ${out}/${stem}.pb.h
    COMMAND protobuf::protoc --cpp_out=lite:${out} -I ${folder} -I ${PROJECT_SOURCE_DIR}/serialize ${proto}
    DEPENDS ${proto})
  target_sources(${target} PRIVATE ${out}/${stem}.pb.cc)
  set_source_files_properties(${out}/${stem}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(${target} SYSTEM PUBLIC ${out})
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf-lite)
endfunction()

# preheat_embed(TARGET FILE): the file's text as a string literal, for `#include "NAME.inc"`.
function(preheat_embed target file)
  cmake_path(GET file FILENAME name)
  set(out ${PROJECT_BINARY_DIR}/generated/${target}/${name}.inc)
  add_custom_command(
    OUTPUT ${out}
    COMMAND ${CMAKE_COMMAND} -DIN=${CMAKE_CURRENT_SOURCE_DIR}/${file} -DOUT=${out} -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${file} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  target_sources(${target} PRIVATE ${out})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated/${target})
endfunction()

# preheat_test(NAME SOURCES ... USES ...): one GoogleTest program, unoptimised so that it compiles quickly.
function(preheat_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/support)
  target_link_libraries(${name} PRIVATE ${arg_USES} GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# preheat_module(NAME ENTRY SOURCES ... USES ...): a library that is opened at run time, and exports only ENTRY.
function(preheat_module name entry)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;USES")
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: ${entry}; local: *; };\n")
  add_library(${name} MODULE ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_USES})
  target_link_options(${name} PRIVATE -Wl,--no-undefined -Wl,--version-script=${exports})
  set_target_properties(${name} PROPERTIES BUILD_RPATH "$ORIGIN")
endfunction()
