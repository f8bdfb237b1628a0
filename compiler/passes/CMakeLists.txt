preheat_component(preheat_passes
  SOURCES algebra.cc analysis.cc batch_norm.cc common_subexpressions.cc constant_folding.cc contractions.cc
          pass_manager.cc rewrite.cc scales.cc sink_views.cc states.cc views.cc
  USES preheat_ir)
