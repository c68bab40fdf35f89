cmake_minimum_required(VERSION 3.21)
project(urnic VERSION 0.1.0 LANGUAGES CXX)

set(URNIC_SANITIZERS "" CACHE STRING "What to pass to -fsanitize=")
option(URNIC_TESTS "Build the tests and the benchmarks" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_compile_options(-Wall -Wextra -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
                    -Werror)
if(URNIC_SANITIZERS)
  add_compile_options(-fsanitize=${URNIC_SANITIZERS} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=${URNIC_SANITIZERS})
endif()

add_subdirectory(src)
add_subdirectory(src/zerocopy)
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(examples)
endif()
if(URNIC_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/zerocopy)
  add_subdirectory(bench)
endif()
