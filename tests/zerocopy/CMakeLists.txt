find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(zerocopy_tests ${sources})
get_target_property(as_one_unit urnic_zerocopy UNITY_BUILD)
set_target_properties(zerocopy_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
                      UNITY_BUILD ${as_one_unit} UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(zerocopy_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(zerocopy_tests PRIVATE urnic::zerocopy GTest::gtest_main)
target_compile_options(zerocopy_tests PRIVATE -O0)

# The ranks are threads, unless the options after `filter` start processes. The suites that need a
# particular job are run by tests/system/test_zerocopy.py.
function(zerocopy_test name filter)
  add_test(NAME zerocopy.${name}
           COMMAND urnic run --fabric "${PROJECT_BINARY_DIR} zerocopy ${name}" ${ARGN} --
                   $<TARGET_FILE:zerocopy_tests> --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(zerocopy.${name} PROPERTIES TIMEOUT 900 FAIL_REGULAR_EXPRESSION "urnic:"
                       ENVIRONMENT TSAN_OPTIONS=die_after_fork=0:halt_on_error=1)
endfunction()

zerocopy_test(threads -Job*:Huge*)
if(NOT URNIC_SANITIZERS)
  zerocopy_test(iwarp -Job*:Huge* --transport iwarp --wire)
  zerocopy_test(processes -Job*:Huge*:Alone* -n 2)
  zerocopy_test(rails -Job*:Huge*:Matrix.Host:Matrix.Process:Starting.* --adapters 2)
  zerocopy_test(huge Huge*)
endif()

# A program written against the release, which must go on compiling and passing.
if(NOT URNIC_SANITIZERS)
  add_executable(zerocopy_api ../release/zerocopy_api.cpp)
  set_target_properties(zerocopy_api PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(zerocopy_api PRIVATE urnic::zerocopy)
  target_compile_options(zerocopy_api PRIVATE -O0)
  add_test(NAME release.zerocopy_api
           COMMAND urnic run --fabric "${PROJECT_BINARY_DIR} zerocopy api" --
                   $<TARGET_FILE:zerocopy_api>)
  set_tests_properties(release.zerocopy_api PROPERTIES TIMEOUT 300 FAIL_REGULAR_EXPRESSION "urnic:")
endif()
