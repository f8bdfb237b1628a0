preheat_component(preheat_ir
  SOURCES array.cc builder.cc collectives.cc evaluation.cc formula.cc graph.cc interpreter.cc lines.cc op.cc parser.cc
          printer.cc tensor.cc verifier.cc
  USES preheat_base)
