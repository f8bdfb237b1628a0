preheat_test(plan_test SOURCES plan_test.cc USES preheat_plan)
