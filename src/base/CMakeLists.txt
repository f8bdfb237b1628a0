preheat_component(preheat_base
  SOURCES dtype.cc error.cc expr.cc expr_bounds.cc expr_text.cc file.cc file_local.cc hash.cc launcher.cc mesh.cc
          module.cc parallel.cc process.cc suggest.cc target.cc
          float_conversion.cc replacement.cc
  USES fmt::fmt)
target_include_directories(preheat_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(preheat_base PRIVATE ${PREHEAT_CRYPTO_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
