preheat_component(preheat_builder
  SOURCES compare.cc custom_objects.cc fit_to_inputs.cc kernel_objects.cc rank_programs.cc request_toolchain.cc
          set_weights.cc source_model.cc summarize.cc variant_builder.cc
  USES preheat_compiler preheat_index preheat_onnx preheat_parallel preheat_plan preheat_toolchain
       preheat_tensor_files preheat_training)

preheat_module(preheat_build preheat_build_library SOURCES library.cc USES preheat_builder)

# For those who open the library at run time: build/api.h, and nothing to link.
add_library(preheat_build_api INTERFACE)
target_include_directories(preheat_build_api INTERFACE ${PROJECT_BINARY_DIR}/views/preheat_builder)
target_link_libraries(preheat_build_api INTERFACE preheat_manage ${CMAKE_DL_LIBS})
