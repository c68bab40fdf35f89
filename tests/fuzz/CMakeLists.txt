# The preset `fuzz` builds these with libFuzzer. In the others they are only there for the linter.
add_library(fuzz_support STATIC EXCLUDE_FROM_ALL entry.cpp)
target_include_directories(fuzz_support PUBLIC ..)
target_link_libraries(fuzz_support PUBLIC urnic_core)
add_custom_target(fuzzers)

function(fuzzer name inputs)
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${name}_fuzzer.cpp)
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_support ${ARGN})
  if(URNIC_SANITIZERS MATCHES fuzzer)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name}_fuzzer)
    add_test(NAME fuzz.${name} COMMAND ${name}_fuzzer -seed=1 -runs=${inputs} -max_len=1024
                                       -len_control=0 -dict=${CMAKE_CURRENT_SOURCE_DIR}/words.dict)
  endif()
endfunction()

fuzzer(packet 300000)
fuzzer(receiver 100000)
fuzzer(engines 6000 simulated_world)
fuzzer(cm 1000 simulated_world)
fuzzer(rings 10000 simulated_world)
fuzzer(daemon 5000 urnic_daemon)
fuzzer(options 20000)
