preheat_test(cache_test SOURCES lookup_test.cc writing_test.cc USES preheat_index)

# Optimised, unlike the tests, which call it millions of times.
add_library(memory_machine STATIC machine.cc memory_file_system.cc operations.cc)
target_compile_options(memory_machine PRIVATE -O1)
target_link_libraries(memory_machine PUBLIC preheat_index)

preheat_test(cache_faults_test
  SOURCES crash_test.cc errno_test.cc footprint_test.cc interleaving_test.cc random_operations_test.cc store_model.cc
  USES memory_machine)
