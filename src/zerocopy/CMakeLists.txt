find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h)
find_library(VERBS_LIBRARY ibverbs)
find_library(RDMACM_LIBRARY rdmacm)
if(NOT VERBS_INCLUDE_DIR OR NOT VERBS_LIBRARY OR NOT RDMACM_LIBRARY)
  message(FATAL_ERROR "urnic::zerocopy needs what Debian calls libibverbs-dev and librdmacm-dev")
endif()

# It links the system's libraries, so that one binary runs on urnic and on any other adapter.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(urnic_zerocopy STATIC ${sources})
add_library(urnic::zerocopy ALIAS urnic_zerocopy)
set_target_properties(urnic_zerocopy PROPERTIES OUTPUT_NAME urnic-zerocopy EXPORT_NAME zerocopy
                      ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# As one unit it builds in a third of the time. The plain debug build, which the linter reads, is
# left file by file.
if(URNIC_SANITIZERS OR NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  set_target_properties(urnic_zerocopy PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
target_compile_features(urnic_zerocopy PUBLIC cxx_std_20)
target_include_directories(urnic_zerocopy PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           PRIVATE ..)
target_include_directories(urnic_zerocopy SYSTEM PRIVATE ${VERBS_INCLUDE_DIR})
# An installed copy is given the libraries of the machine where it is used: see packaging/.
target_link_libraries(urnic_zerocopy PRIVATE $<BUILD_INTERFACE:${RDMACM_LIBRARY}>
                      $<BUILD_INTERFACE:${VERBS_LIBRARY}> Threads::Threads ${CMAKE_DL_LIBS})
set_property(TARGET urnic_zerocopy PROPERTY URNIC_SYSTEM_LIBRARIES rdmacm ibverbs)

# PMIx is loaded when a launcher is there, so only its header is needed.
if(PKG_CONFIG_FOUND)
  pkg_check_modules(PMIX QUIET pmix)
endif()
if(PMIX_FOUND)
  target_compile_definitions(urnic_zerocopy PRIVATE URNIC_HAS_PMIX)
  target_include_directories(urnic_zerocopy SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
endif()
