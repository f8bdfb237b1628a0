preheat_test(plan_test SOURCES in_place_test.cc packing_test.cc plan_test.cc USES preheat_plan)
