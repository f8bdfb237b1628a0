preheat_test(parallel_test
  SOURCES pipeline_test.cc sharding_test.cc specimens.cc
  USES graph_support preheat_parallel)
