preheat_component(preheat_parallel
  SOURCES blocks.cc cuts.cc dims.cc layout.cc marks.cc parallelize.cc partition.cc plan_file.cc propagation.cc
          redistribute.cc roles.cc route.cc rules.cc schedule.cc stages.cc strategy.cc trained_layouts.cc
          written_layout.cc
  USES preheat_passes)
target_link_libraries(preheat_parallel PRIVATE nlohmann_json::nlohmann_json)
