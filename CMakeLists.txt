cmake_minimum_required(VERSION 3.25)
project(preheat VERSION 0.1.0 LANGUAGES CXX)

option(PREHEAT_TESTS "Build the tests" OFF)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/components.cmake)

add_subdirectory(src/base)
add_subdirectory(serialize)
add_subdirectory(compiler/toolchain)
add_subdirectory(compiler/ir)
add_subdirectory(compiler/onnx)

if(PREHEAT_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  add_subdirectory(tests)
endif()
