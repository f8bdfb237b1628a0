preheat_test(gpusim_test
  SOURCES harness.cc hostility_test.cc kernel_test.cc scalar_test.cc
  USES cuda_headers gpusim ${PREHEAT_NVRTC_LIBRARY} ${CMAKE_DL_LIBS})
foreach(kernels kernels.cuh mistakes.cuh scalars.cuh)
  preheat_embed(gpusim_test ${kernels})
endforeach()

# No search path is built in, so that the same program runs on a real driver.
cmake_path(GET PREHEAT_NVRTC_LIBRARY PARENT_PATH nvrtc_folder)
set_target_properties(gpusim_test PROPERTIES SKIP_BUILD_RPATH ON)
set_tests_properties(gpusim_test PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:gpusim>:${nvrtc_folder})
