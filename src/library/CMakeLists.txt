# libpreheat.so. Model::load is here so that the loader itself needs no store.
add_library(preheat SHARED load.cc)
target_include_directories(preheat INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(preheat PRIVATE preheat_cache preheat_loader)
target_link_options(preheat PRIVATE -Wl,--no-undefined -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(preheat PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
