# The components whose own sources are compiled again with the sanitizers. Whatever else the targets call, and
# protobuf's generated code, is linked as it is.
set(sanitized_components
  preheat_base preheat_serialize preheat_tensor_files preheat_device preheat_loader preheat_ir preheat_onnx)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr -fno-sanitize-recover=all)

set(sources ${PROJECT_SOURCE_DIR}/compiler/plan/verify.cc)
foreach(reader blob_source choose differences image load manifest package reference removals request store)
  list(APPEND sources ${PROJECT_SOURCE_DIR}/cache/${reader}.cc)
endforeach()
foreach(component ${sanitized_components})
  get_target_property(folder ${component} SOURCE_DIR)
  get_target_property(own ${component} SOURCES)
  list(FILTER own EXCLUDE REGEX "^/")  # generated
  list(TRANSFORM own PREPEND ${folder}/)
  list(APPEND sources ${own})
endforeach()

# Unoptimised, which compiles several times faster, and kept out of compile_commands.json, or each would be linted twice.
add_library(sanitized OBJECT ${sources})
set_target_properties(sanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(sanitized PRIVATE -O0 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_libraries(sanitized PUBLIC ${sanitized_components} preheat_manage preheat_plan preheat_compiler nlohmann_json::nlohmann_json)

add_executable(fuzz main.cc mutate_bytes.cc mutate_header.cc mutate_protobuf.cc store_targets.cc targets.cc)
target_compile_options(fuzz PRIVATE -O1)
target_link_options(fuzz PRIVATE ${sanitizers})
target_link_libraries(fuzz PRIVATE sanitized)
set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
