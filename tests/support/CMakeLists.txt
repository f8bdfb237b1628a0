add_library(graph_support STATIC arrays.cc job_interpreter.cc random_graph.cc)
target_compile_options(graph_support PRIVATE -O0)
target_link_libraries(graph_support PUBLIC preheat_ir Threads::Threads)
