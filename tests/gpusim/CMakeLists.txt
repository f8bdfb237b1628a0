# The GPU simulator: a libcuda.so.1 that executes PTX. See docs/simulator.md.
add_library(gpusim SHARED
  driver/copies.cc driver/cubin.cc driver/devices.cc driver/graphs.cc driver/library_work.cc driver/modules.cc
  driver/names.cc driver/scheduler.cc driver/state.cc driver/streams.cc
  machine/access.cc machine/collective.cc machine/grid.cc machine/memory.cc machine/registers.cc machine/traffic.cc
  machine/warp.cc
  ptx/convert.cc ptx/float.cc ptx/integer.cc ptx/lower.cc ptx/operands.cc ptx/parser.cc ptx/transfer.cc)
target_include_directories(gpusim PRIVATE .)
target_link_libraries(gpusim PRIVATE cuda_headers fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(gpusim PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpusim)
target_link_options(gpusim PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map -Wl,-z,nodelete,-z,defs)

# add_stand_in(FOLDER NAME SUFFIX SOURCE...): one of NVIDIA's libraries, beside the driver that it runs on.
function(add_stand_in folder name suffix)
  set(target gpusim_${folder})
  list(TRANSFORM ARGN PREPEND ${folder}/)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE . ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE gpusim cuda_headers fmt::fmt)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX ${suffix} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpusim SKIP_BUILD_RPATH ON)
  target_link_options(${target} PRIVATE
    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map -Wl,-z,nodelete,-z,defs)
  target_compile_options(${target} PRIVATE -ftree-vectorize -fno-strict-aliasing)
endfunction()
add_stand_in(cublaslt cublasLt .so.13 api.cc kernels.cc)
add_stand_in(nccl nccl .so.2 api.cc mailbox.cc operation.cc)

# The simulator's speed comes from loops over 32 lanes that the compiler vectorises. A register is read as whatever type an
# instruction names.
target_compile_options(gpusim PRIVATE -ftree-vectorize -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-v3\"); }" PREHEAT_HOST_HAS_AVX2)
if(PREHEAT_HOST_HAS_AVX2)
  target_compile_options(gpusim PRIVATE -march=x86-64-v3)
endif()
