preheat_component(preheat_loader
  SOURCES binder.cc execution.cc model.cc ranks.cc signature.cc states.cc
  USES preheat_cpu_device preheat_cuda_device)
