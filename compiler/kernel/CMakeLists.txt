preheat_component(preheat_kernel
  SOURCES body_builder.cc body_printer.cc epilogues.cc fusion.cc kernel.cc kernel_text.cc layout.cc loops.cc
          lower.cc prepare.cc
  USES preheat_passes)
preheat_embed(preheat_kernel scalar_prelude.h)
