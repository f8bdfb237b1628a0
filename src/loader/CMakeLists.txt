preheat_component(preheat_loader
  SOURCES binder.cc checkpoints.cc execution.cc model.cc ranks.cc signature.cc states.cc trained_tensors.cc
  USES preheat_cpu_device preheat_cuda_device preheat_tensor_files)
