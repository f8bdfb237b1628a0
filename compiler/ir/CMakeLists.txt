preheat_component(preheat_ir
  SOURCES array.cc builder.cc graph.cc interpreter.cc lines.cc op.cc parser.cc printer.cc verifier.cc
  USES preheat_base)
