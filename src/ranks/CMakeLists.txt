preheat_component(preheat_ranks
  SOURCES communicator.cc job.cc mpi.cc reductions.cc transfers.cc
  USES preheat_device Threads::Threads ${CMAKE_DL_LIBS})
