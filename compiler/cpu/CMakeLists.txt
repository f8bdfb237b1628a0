preheat_component(preheat_cpu_generator
  SOURCES elements.cc generator.cc product.cc vector_printer.cc
  USES preheat_kernel)
foreach(file scalars.h vectors.h vector_math.h tile.h)
  preheat_embed(preheat_cpu_generator prelude/${file})
endforeach()
