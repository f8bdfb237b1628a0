add_library(preheat_compiler STATIC collective_launches.cc compile.cc program_builder.cc trained_tensors.cc)
target_include_directories(preheat_compiler PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(preheat_compiler
  PUBLIC preheat_ir preheat_serialize
  PRIVATE preheat_cpu_generator preheat_cuda_generator preheat_plan)
