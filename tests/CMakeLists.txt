add_subdirectory(base)
add_subdirectory(compiler/toolchain)
add_subdirectory(compiler/onnx)
