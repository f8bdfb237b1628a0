preheat_component(preheat_cpu_device
  SOURCES compaction.cc cpu_launcher.cc cpu_program.cc exchanges.cc forks.cc kernel_library.cc thread_pool.cc
          usable_cpus.cc working_memory.cc
  USES preheat_ranks Threads::Threads ${CMAKE_DL_LIBS})
