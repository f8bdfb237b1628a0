preheat_test(graph_test
  SOURCES collectives_test.cc fusion_test.cc passes_test.cc
  USES graph_support preheat_compiler preheat_cpu_device preheat_kernel preheat_plan GTest::gmock)
