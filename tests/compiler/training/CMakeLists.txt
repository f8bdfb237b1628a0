preheat_test(training_test
  SOURCES gradient_test.cc job_test.cc lessons.cc ../parallel/specimens.cc
  USES graph_support preheat_compiler preheat_training)
target_include_directories(training_test PRIVATE ../parallel)
