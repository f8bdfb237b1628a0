preheat_test(loader_test
  SOURCES compaction_test.cc cpu_test.cc gpu_test.cc model_test.cc tiny_programs.cc
  USES preheat_loader preheat_plan preheat_toolchain)
add_dependencies(loader_test gpusim)
set_tests_properties(loader_test PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:gpusim>)
