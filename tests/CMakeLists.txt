find_package(GTest REQUIRED)
find_library(VERBS_LIBRARY ibverbs REQUIRED)
find_library(RDMACM_LIBRARY rdmacm REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Programs on plain verbs link the system's libraries, like any that users bring.
add_library(test_support STATIC support/node.cpp support/peer.cpp support/cm.cpp support/cm_link.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC ${RDMACM_LIBRARY} ${VERBS_LIBRARY})

function(test_program name folders)
  list(TRANSFORM folders APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN})
  # Test bodies gain nothing from the optimiser, which takes most of their compile time.
  target_compile_options(${name} PRIVATE -O0)
endfunction()

test_program(conformance adapter/abi/verbs test_support GTest::gtest)
test_program(devices adapter/abi/devices test_support GTest::gtest)
# As one unit each builds in a third of the time. The plain debug build, which the linter reads, is
# left file by file.
if(URNIC_SANITIZERS OR NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  set_target_properties(conformance devices PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
test_program(connection_manager adapter/abi/rdmacm test_support GTest::gtest)

# These have one thread.
if(NOT URNIC_SANITIZERS STREQUAL thread)
  test_program(unit "base;protocol;adapter/cm;adapter/diagnostics;adapter/runtime;adapter/transport"
               urnic_core GTest::gtest_main pcap z)
  target_include_directories(unit PRIVATE .)
  target_compile_definitions(unit PRIVATE URNIC_CAPTURES="${PROJECT_SOURCE_DIR}/../shared/captures")
  add_test(NAME unit COMMAND unit --gtest_brief=1)
  test_program(view tools/view urnic_view GTest::gtest_main)
  target_include_directories(view PRIVATE .)
  add_test(NAME view COMMAND view --gtest_brief=1)

  # The name tests/simulator in the build is the program.
  add_subdirectory(simulator simulator_objects)
  add_subdirectory(fuzz)
endif()

# What the system tests run.
function(client name)
  add_executable(${name} programs/${name}.cpp)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

client(exerciser test_support)
if(NOT URNIC_SANITIZERS)
  client(handshake test_support)
  client(cm_traffic test_support)
  client(memory_server test_support)
  client(exhaust test_support)
  client(sequences test_support)
  client(faulted test_support)
  client(sandbox test_support)
  client(errors_page urnic_core)
  client(mistakes test_support)
  client(assumptions test_support)
  client(habits test_support)
  client(failover test_support)
  client(device_memory test_support ${CMAKE_DL_LIBS})
  client(sysfs_calls)
  # Findings are to name its lines, through code that is not inlined.
  target_compile_options(assumptions PRIVATE -O0 -g)
  target_compile_options(mistakes PRIVATE -O0)
  foreach(name gallery gallery_asan)
    test_program(${name} programs/gallery test_support)
    target_compile_options(${name} PRIVATE -g)
  endforeach()
  target_compile_options(gallery_asan PRIVATE -fsanitize=address)
  target_link_options(gallery_asan PRIVATE -fsanitize=address)
  set_target_properties(gallery_asan PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
  client(forger test_support urnic_core)

  set(conda_headers ${PROJECT_SOURCE_DIR}/build/conda/include)
  if(EXISTS ${conda_headers}/infiniband)
    client(newer_headers test_support)
    target_include_directories(newer_headers SYSTEM PRIVATE ${conda_headers})
  endif()
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET)
  find_library(GLOO_LIBRARY gloo)
  if(MPI_FOUND AND GLOO_LIBRARY)
    client(collectives MPI::MPI_CXX)
    client(gloo_sum ${GLOO_LIBRARY} ${VERBS_LIBRARY})
  endif()
endif()

if(URNIC_SANITIZERS)
  set(filter --gtest_filter=-*.HugeMessages*)
endif()

# Runs `program` under urnic in a fabric of its own.
function(test_on_path program path peer)
  add_test(NAME ${program}.${path}
           COMMAND urnic run --fabric "${PROJECT_BINARY_DIR} ${program} ${path}" ${ARGN} --
                   $<TARGET_FILE:${program}> --gtest_brief=1 ${filter})
  set_tests_properties(${program}.${path} PROPERTIES TIMEOUT 900 ENVIRONMENT
                       "URNIC_TEST_PEER=${peer};URNIC_TEST_COMMAND=$<TARGET_FILE:urnic>;TSAN_OPTIONS=die_after_fork=0:halt_on_error=1")
endfunction()

test_on_path(conformance direct other)
test_on_path(conformance wire other --wire)
test_on_path(conformance one_process same)
test_on_path(conformance no_attach unattachable)
test_on_path(conformance mapped mapped --map-memory)
test_on_path(connection_manager direct same)
test_on_path(connection_manager wire same --wire)
test_on_path(connection_manager iwarp_direct same --transport iwarp)
test_on_path(connection_manager iwarp_wire same --transport iwarp --wire)
set(four_devices --transport roce,roce,iwarp,iwarp)
test_on_path(devices direct other ${four_devices})
test_on_path(devices mapped other ${four_devices} --map-memory)
test_on_path(devices wire other ${four_devices} --wire)
if(NOT URNIC_SANITIZERS)
  test_on_path(conformance iwarp_direct other --transport iwarp)
  # A program that spins on its CQ does the adapter's work, and so hides every lost wake-up.
  test_on_path(conformance passive_direct passive)
  test_on_path(conformance passive_wire passive --wire)
  test_on_path(conformance channel_direct other)
  test_on_path(conformance channel_wire other --wire)
  set_property(TEST conformance.channel_direct conformance.channel_wire
               APPEND PROPERTY ENVIRONMENT URNIC_TEST_WAIT=channel)
endif()
if(URNIC_SANITIZERS STREQUAL thread)
  # librdmacm keeps the adapter's thread alive, and ThreadSanitizer cannot follow a fork beside it.
  string(APPEND filter :*Process*:*LastWords*:IwarpWithout*)
  test_on_path(conformance iwarp_wire same --transport iwarp --wire)
else()
  test_on_path(conformance iwarp_wire other --transport iwarp --wire)
endif()
