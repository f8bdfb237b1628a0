# The components whose own sources are compiled again with the sanitizers. Whatever else the targets call, and
# protobuf's generated code, is linked as it is.
set(sanitized_components base cache device ir loader onnx plan serialize tensor_files)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr -fno-sanitize-recover=all)

add_executable(fuzz main.cc mutate_bytes.cc mutate_header.cc mutate_protobuf.cc store_targets.cc targets.cc)
target_compile_options(fuzz PRIVATE -O1)
target_link_options(fuzz PRIVATE ${sanitizers})
foreach(name ${sanitized_components})
  get_target_property(folder preheat_${name} SOURCE_DIR)
  get_target_property(sources preheat_${name} SOURCES)
  list(FILTER sources EXCLUDE REGEX "^/")  # generated
  list(TRANSFORM sources PREPEND ${folder}/)
  # Unoptimised, which compiles several times faster, and kept out of compile_commands.json, or each would be linted twice.
  add_library(sanitized_${name} OBJECT ${sources})
  set_target_properties(sanitized_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD_BATCH_SIZE 24)
  target_compile_options(sanitized_${name} PRIVATE -O0 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS ${sanitizers})
  target_link_libraries(sanitized_${name} PUBLIC preheat_${name} nlohmann_json::nlohmann_json)
  target_link_libraries(fuzz PRIVATE sanitized_${name})
endforeach()
target_link_libraries(fuzz PRIVATE preheat_manage preheat_compiler)
set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
