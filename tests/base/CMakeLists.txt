preheat_test(base_test SOURCES expr_test.cc USES preheat_base)
