preheat_component(preheat_serialize
  SOURCES exprs.cc format.cc package_file.cc ranks.cc timing.cc trained.cc validate.cc validate_host_work.cc
          validate_libraries.cc validate_ranks.cc validate_trained.cc
  USES preheat_base)
preheat_add_proto(preheat_serialize ${CMAKE_CURRENT_SOURCE_DIR}/program.proto)
preheat_add_proto(preheat_serialize ${CMAKE_CURRENT_SOURCE_DIR}/package.proto)
preheat_add_proto(preheat_serialize ${CMAKE_CURRENT_SOURCE_DIR}/signature.proto)

add_subdirectory(tensor_files)
