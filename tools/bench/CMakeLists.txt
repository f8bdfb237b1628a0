add_executable(fill_store EXCLUDE_FROM_ALL fill_store.cc)
target_link_libraries(fill_store PRIVATE preheat_manage)

add_executable(decode_steps EXCLUDE_FROM_ALL decode_steps.cc)
target_link_libraries(decode_steps PRIVATE preheat)

add_executable(machine_limits EXCLUDE_FROM_ALL machine_limits.cc)
# Generic tuning, because GCC's for Zen splits chains of FMAs into products and sums.
target_compile_options(machine_limits PRIVATE -march=native -mtune=generic -ffp-contract=fast)
