preheat_test(kernels_test
  SOURCES kernels_test.cc machine.cc
  USES graph_support preheat_compiler preheat_loader preheat_toolchain)
set_tests_properties(kernels_test PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/gpusim)
