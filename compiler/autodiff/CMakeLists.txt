preheat_component(preheat_autodiff
  SOURCES backward.cc collective_rules.cc contraction_rules.cc line_rules.cc paths.cc saved_values.cc scalar_rules.cc
          softmax.cc view_rules.cc view_transpose.cc
  USES preheat_passes)
