preheat_test(toolchain_test SOURCES toolchain_test.cc USES preheat_toolchain ${CMAKE_DL_LIBS})
target_include_directories(toolchain_test PRIVATE ${PROJECT_SOURCE_DIR}/compiler)
