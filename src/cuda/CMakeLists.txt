preheat_component(preheat_cuda_device
  SOURCES cublaslt.cc cuda_executor.cc cuda_program.cc driver.cc gpu.cc gpu_context.cc gpu_groups.cc gpu_memory.cc
          launcher.cc library_product.cc nccl.cc segments.cc stream_launcher.cc weights.cc
  USES preheat_cpu_device cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
