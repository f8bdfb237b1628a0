add_subdirectory(base)
add_subdirectory(compiler/toolchain)
