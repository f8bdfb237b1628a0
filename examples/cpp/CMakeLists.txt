add_executable(run_on_ones run_on_ones.cc)
target_link_libraries(run_on_ones PRIVATE preheat)
set_target_properties(run_on_ones PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
