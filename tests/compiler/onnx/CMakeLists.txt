add_executable(onnx_interpret onnx_interpret.cc)
target_compile_options(onnx_interpret PRIVATE -O0)
target_link_libraries(onnx_interpret PRIVATE preheat_onnx)
set_target_properties(onnx_interpret PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
