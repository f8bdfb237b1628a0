preheat_component(preheat_manage
  SOURCES catalogue.cc check.cc contents.cc gc.cc model_changes.cc remove.cc sweep.cc
  USES preheat_cache)
