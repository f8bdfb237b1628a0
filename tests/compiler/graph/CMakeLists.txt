preheat_test(graph_test SOURCES fusion_test.cc passes_test.cc USES graph_support preheat_compiler preheat_kernel)
