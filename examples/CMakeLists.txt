if(URNIC_SANITIZERS)
  return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
foreach(name hello pingpong stencil broadcast kv server)
  add_executable(example_${name} ${name}.cpp)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example_${name} PRIVATE urnic::zerocopy)
endforeach()
# Fused multiply-adds in one loop and not in another would spoil the comparison of bits.
target_compile_options(example_stencil PRIVATE -ffp-contract=off)

# The reader of the tutorial builds these. They are here for the compiler's warnings and the linters.
add_library(example_tutorial OBJECT tutorial/client.cpp tutorial/server.cpp)
