preheat_component(preheat_kernel
  SOURCES attention.cc body_builder.cc body_printer.cc epilogues.cc fusion.cc host_kernels.cc kernel.cc
          kernel_text.cc layout.cc levels.cc line_printer.cc loops.cc lower.cc prepare.cc sharing.cc updates.cc tuning.cc
  USES preheat_passes)
foreach(file scalar_prelude.h lines/scan.h lines/scatter.h lines/sort.h lines/suppress.h)
  preheat_embed(preheat_kernel ${file})
endforeach()
