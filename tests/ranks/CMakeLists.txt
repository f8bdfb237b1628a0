add_executable(run_graphs run_graphs.cc)
target_compile_options(run_graphs PRIVATE -O0)
target_link_libraries(run_graphs PRIVATE preheat_compiler preheat_loader preheat_plan preheat_tensor_files
                                         preheat_toolchain)
set_target_properties(run_graphs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
