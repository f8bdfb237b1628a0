add_executable(classify digits/classify.cc)
target_link_libraries(classify PRIVATE preheat)
add_executable(generate generate/generate.cc)
target_link_libraries(generate PRIVATE preheat)
