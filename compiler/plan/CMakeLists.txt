preheat_component(preheat_plan
  SOURCES dependencies.cc lifetimes.cc memory.cc pack_by_search.cc pack_by_skyline.cc pack_by_stream.cc
    segments.cc streams.cc verify.cc
  USES preheat_serialize)
