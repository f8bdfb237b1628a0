preheat_test(cache_test SOURCES lookup_test.cc writing_test.cc USES preheat_index)
