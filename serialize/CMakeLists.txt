preheat_component(preheat_serialize SOURCES USES preheat_base)
preheat_add_proto(preheat_serialize ${CMAKE_CURRENT_SOURCE_DIR}/program.proto)
