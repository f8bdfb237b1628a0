# Whatever can change a program's bytes is part of every key. The digest has a source file of its own, so an edit to
# the compiler recompiles nothing else here.
set(patterns)
foreach(folder compiler serialize src/base src/build)
  foreach(extension cc h c cu cuh inc proto)
    list(APPEND patterns ${PROJECT_SOURCE_DIR}/${folder}/*.${extension})
  endforeach()
endforeach()
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS ${patterns})
set(digest_source ${CMAKE_CURRENT_BINARY_DIR}/compiler_digest.cc)
set(digest_script ${PROJECT_SOURCE_DIR}/cmake/compiler_digest.cmake)
add_custom_command(
  OUTPUT ${digest_source}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${compiler_sources}" -DOUT=${digest_source}
          -P ${digest_script}
  DEPENDS ${compiler_sources} ${digest_script}
  VERBATIM)
set_source_files_properties(${digest_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

preheat_component(preheat_cache
  SOURCES abandoned.cc admission.cc blob_source.cc cache.cc choose.cc config_file.cc counts.cc differences.cc
          ed25519.cc image.cc key_files.cc load.cc lock.cc manifest.cc memo.cc miss.cc model_files.cc node.cc package.cc
          parallelism.cc publish.cc reference.cc removals.cc request.cc settings.cc store.cc store_writer.cc tags.cc
          transaction.cc trust.cc units.cc usage.cc ${digest_source}
  USES preheat_base preheat_serialize Threads::Threads)
target_link_libraries(preheat_cache PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
preheat_add_proto(preheat_cache ${CMAKE_CURRENT_SOURCE_DIR}/store.proto)

add_subdirectory(index)
add_subdirectory(manage)
add_subdirectory(remote)
add_subdirectory(network)
