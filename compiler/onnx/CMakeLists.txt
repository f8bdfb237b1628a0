# ONNX's schema moves to a package of our own, so that its classes cannot clash with a libonnx in the same process.
find_file(PREHEAT_ONNX_SCHEMA onnx.proto PATH_SUFFIXES onnx REQUIRED)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PREHEAT_ONNX_SCHEMA})
file(READ ${PREHEAT_ONNX_SCHEMA} schema)
string(REPLACE "package onnx;" "package preheat.onnx_pb;" schema "${schema}")
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/onnx_schema.proto CONTENT "${schema}" @ONLY)

preheat_component(preheat_onnx
  SOURCES call.cc import.cc known.cc model_file.cc operators.cc signature.cc size_limits.cc tensor.cc wire.cc
          elements.cc value_range.cc
          attention.cc ops_attention.cc ops_fused.cc ops_group_query.cc ops_quantise.cc
          ops_activation.cc ops_conv.cc ops_create.cc ops_index.cc ops_layout.cc ops_math.cc ops_matmul.cc
          ops_norm.cc ops_reduce.cc ops_resize.cc ops_scatter.cc outline.cc
          interpolation.cc ops_loss.cc ops_recurrent.cc ops_sample.cc ops_signal.cc ops_text.cc
          graph_lowering.cc ops_control.cc ops_select.cc stored_tensor.cc
          branches.cc loop_peeling.cc loop_repeating.cc loop_unrolling.cc loops.cc states.cc
          custom_call.cc custom_source.cc custom_spec.cc
          model_editor.cc training_mode.cc
  USES preheat_ir)
target_link_libraries(preheat_onnx PRIVATE nlohmann_json::nlohmann_json)
preheat_add_proto(preheat_onnx ${CMAKE_CURRENT_BINARY_DIR}/onnx_schema.proto)
