preheat_component(preheat_cuda_generator
  SOURCES elements.cc generator.cc product.cc
  USES preheat_kernel)
foreach(file reduce.cuh scalars.cuh staging.cuh tiles.cuh)
  preheat_embed(preheat_cuda_generator prelude/${file})
endforeach()
