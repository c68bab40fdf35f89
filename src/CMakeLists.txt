find_package(Threads REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED)
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)
find_path(VALGRIND_INCLUDE_DIR valgrind/memcheck.h REQUIRED)
# Static, because what is preloaded must bring no library of its own into a program.
find_library(DEFLATE_ARCHIVE libdeflate.a REQUIRED)
# libbacktrace comes with GCC, among its own files.
find_library(BACKTRACE_ARCHIVE libbacktrace.a HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
cmake_path(GET BACKTRACE_ARCHIVE PARENT_PATH backtrace_folder)
find_path(BACKTRACE_INCLUDE_DIR backtrace.h HINTS ${backtrace_folder}/include REQUIRED)

include(CheckIPOSupported)
check_ipo_supported(RESULT has_link_time_optimization)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE ${has_link_time_optimization})
# GCC takes code behind many checks for rare and makes it small, with slow string instructions. The
# short path is all such code.
set(nothing_is_rare
    $<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:--param=hot-bb-frequency-fraction=1000000000>)
add_compile_options(${nothing_is_rare})
add_link_options(${nothing_is_rare})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/urnic)

function(sources_in variable)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# Everything below the C ABIs and the command.
sources_in(core_sources base protocol adapter fabric)
list(FILTER core_sources EXCLUDE REGEX "/src/(adapter/abi|fabric/daemon)/")
add_library(urnic_core STATIC ${core_sources})
urnic_unit_per_folder(urnic_core)
target_include_directories(urnic_core PUBLIC . ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(urnic_core SYSTEM PUBLIC ${VERBS_INCLUDE_DIR} ${FMT_INCLUDE_DIR}
                           PRIVATE ${VALGRIND_INCLUDE_DIR}
                           $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(urnic_core PUBLIC URNIC_VERSION="${PROJECT_VERSION}")
target_link_libraries(urnic_core PUBLIC Threads::Threads ${DEFLATE_ARCHIVE} ${BACKTRACE_ARCHIVE}
                      ${CMAKE_DL_LIBS})
set_source_files_properties(adapter/diagnostics/trace/call_sites.cpp PROPERTIES COMPILE_OPTIONS
                            -idirafter${BACKTRACE_INCLUDE_DIR})
# Link-time optimisation cannot see symbols that assembly defines.
set_source_files_properties(adapter/core/guarded_memory.cpp PROPERTIES COMPILE_OPTIONS -fno-lto)

sources_in(daemon_sources fabric/daemon)
add_library(urnic_daemon STATIC ${daemon_sources})
target_link_libraries(urnic_daemon PUBLIC urnic_core)

add_subdirectory(tools/view)

sources_in(command_sources tools/cli tools/cluster tools/doctor tools/stalls)
add_executable(urnic ${command_sources})
add_executable(urnic::urnic ALIAS urnic)
target_link_libraries(urnic PRIVATE urnic_daemon urnic_view CLI11::CLI11 nlohmann_json::nlohmann_json)

# For what lives in lib/urnic: it needs our libibverbs, which lies beside it wherever the tree goes.
function(in_private_folder target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  add_dependencies(urnic ${target})
  set_property(TARGET urnic APPEND PROPERTY URNIC_PRIVATE_TARGETS ${target})
endfunction()

# A library with the SONAME `soname`. It is preloaded through the link liburnic-<role>.so.
function(drop_in role soname)
  add_library(urnic_${role} SHARED ${ARGN})
  set_target_properties(urnic_${role} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${soname})
  target_include_directories(urnic_${role} PRIVATE .)
  target_link_options(urnic_${role} PRIVATE LINKER:-Bsymbolic-functions,-z,nodelete,--as-needed)
  add_custom_command(TARGET urnic_${role} POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
                     ${soname} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liburnic-${role}.so)
  set_property(TARGET urnic APPEND PROPERTY URNIC_PRIVATE_LINKS
               ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liburnic-${role}.so)
  in_private_folder(urnic_${role})
endfunction()

function(versioned_by target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} PROPERTY LINK_DEPENDS ${script})
endfunction()

# rdma-core's private version moves with each release, so offer them all.
foreach(release RANGE 25 127)
  string(APPEND private_versions "IBVERBS_PRIVATE_${release} {};\n")
  string(APPEND registrations "URNIC_IGNORED(verbs_register_driver_${release})\n")
endforeach()
configure_file(adapter/abi/verbs/exports.map.in verbs/exports.map @ONLY)
file(CONFIGURE OUTPUT verbs/provider_releases.inc CONTENT "${registrations}")

# All code and state are in this one library, with a hidden C++ runtime of its own: a shared one
# would displace the program's. The sanitizers need the shared one.
sources_in(abi_sources adapter/abi/verbs adapter/abi/rdmacm)
drop_in(verbs libibverbs.so.1 ${abi_sources})
urnic_unit_per_folder(urnic_verbs)
versioned_by(urnic_verbs ${CMAKE_CURRENT_BINARY_DIR}/verbs/exports.map)
target_link_libraries(urnic_verbs PRIVATE urnic_core)
target_link_options(urnic_verbs PRIVATE LINKER:--exclude-libs,ALL)
if(NOT URNIC_SANITIZERS)
  target_link_options(urnic_verbs PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
endif()
set_source_files_properties(adapter/abi/verbs/unsupported.cpp
                            adapter/abi/verbs/provider_interface.cpp
                            PROPERTIES COMPILE_OPTIONS -fno-lto)

sources_in(forwarding_sources adapter/abi/librdmacm)
drop_in(rdmacm librdmacm.so.1 ${forwarding_sources})
versioned_by(urnic_rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/adapter/abi/librdmacm/exports.map)
target_include_directories(urnic_rdmacm SYSTEM PRIVATE ${VERBS_INCLUDE_DIR})
target_compile_options(urnic_rdmacm PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_libraries(urnic_rdmacm PRIVATE urnic_verbs)

# For programs that dlopen a name without its version.
file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
drop_in(verbs-alias libibverbs.so ${CMAKE_CURRENT_BINARY_DIR}/nothing.cpp)
drop_in(rdmacm-alias librdmacm.so ${CMAKE_CURRENT_BINARY_DIR}/nothing.cpp)
foreach(role verbs rdmacm)
  target_link_libraries(urnic_${role}-alias PRIVATE -Wl,--no-as-needed urnic_${role} -Wl,--as-needed)
endforeach()

sources_in(interposing_sources adapter/abi/sysfs)
drop_in(sysfs liburnic-sysfs.so.1 ${interposing_sources} base/lost_preload.cpp)
target_compile_options(urnic_sysfs PRIVATE -fno-exceptions -fno-sanitize=all -fno-lto)
target_link_libraries(urnic_sysfs PRIVATE urnic_verbs ${CMAKE_DL_LIBS})

# Preloaded only under --strict. A sanitizer's stack traces need its frame pointers.
sources_in(heap_sources adapter/abi/heap)
drop_in(heap liburnic-heap.so.1 ${heap_sources})
target_compile_options(urnic_heap PRIVATE -fno-exceptions -fno-sanitize=all -fno-lto -fno-builtin
                       -fno-omit-frame-pointer)
target_link_libraries(urnic_heap PRIVATE ${CMAKE_DL_LIBS})

# What `urnic tour` traces.
sources_in(tour_sources tools/tour)
add_executable(tour ${tour_sources})
set_target_properties(tour PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
target_include_directories(tour PRIVATE .)
target_include_directories(tour SYSTEM PRIVATE ${VERBS_INCLUDE_DIR})
target_link_libraries(tour PRIVATE urnic_verbs)
in_private_folder(tour)

add_executable(xrc-keeper tools/xrc_keeper/main.cpp)
set_target_properties(xrc-keeper PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
target_link_libraries(xrc-keeper PRIVATE urnic_verbs)
in_private_folder(xrc-keeper)
