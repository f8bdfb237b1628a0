preheat_component(preheat_plan
  SOURCES buckets.cc dependencies.cc lifetimes.cc memory.cc overlap.cc pack_by_search.cc pack_by_skyline.cc
          pack_by_stream.cc segments.cc streams.cc verify.cc verify_ranks.cc
  USES preheat_serialize)
