preheat_component(preheat_training
  SOURCES batch_norm.cc clipping.cc loss.cc optimizer.cc settings.cc step.cc trainable.cc update.cc
  USES preheat_autodiff preheat_parallel)
target_link_libraries(preheat_training PRIVATE nlohmann_json::nlohmann_json)
