add_executable(classify digits/classify.cc)
target_link_libraries(classify PRIVATE preheat)
