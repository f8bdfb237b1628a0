add_executable(run_steps run_steps.cc)
target_link_libraries(run_steps PRIVATE preheat preheat_tensor_files)
set_target_properties(run_steps PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
