preheat_component(preheat_tensor_files SOURCES checkpoint.cc npy.cc safetensors.cc USES preheat_base)
target_link_libraries(preheat_tensor_files PRIVATE nlohmann_json::nlohmann_json)
