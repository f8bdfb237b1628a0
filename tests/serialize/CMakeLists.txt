preheat_test(serialize_test SOURCES format_test.cc tensor_files_test.cc trained_test.cc
  USES preheat_serialize preheat_tensor_files)
