# The installed tree, and the packages made of it. Its parts find each other by relative paths, so
# the folders' names are the same on every distribution.
include(CMakePackageConfigHelpers)

install(TARGETS urnic_zerocopy EXPORT zerocopy ARCHIVE DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY ../include/urnic DESTINATION include)
install(EXPORT zerocopy NAMESPACE urnic:: FILE urnic-zerocopy.cmake DESTINATION lib/cmake/urnic)

get_target_property(system_libraries urnic_zerocopy URNIC_SYSTEM_LIBRARIES)
configure_file(urnic-config.cmake.in urnic-config.cmake @ONLY)
write_basic_package_version_file(urnic-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/urnic-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/urnic-config-version.cmake ../cmake/urnic-add-test.cmake
        DESTINATION lib/cmake/urnic)

list(TRANSFORM system_libraries PREPEND lib REGEX "rdmacm|ibverbs" OUTPUT_VARIABLE required_modules)
list(JOIN required_modules " " required_modules)
configure_file(urnic-zerocopy.pc.in urnic-zerocopy.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/urnic-zerocopy.pc DESTINATION lib/pkgconfig)

install(FILES ../README.md DESTINATION share/doc/urnic)
install(DIRECTORY ../docs ../examples DESTINATION share/doc/urnic PATTERN CMakeLists.txt EXCLUDE)

if(NOT URNIC_ADAPTER)
  return()
endif()

install(TARGETS urnic EXPORT command RUNTIME DESTINATION bin)
install(EXPORT command NAMESPACE urnic:: FILE urnic-command.cmake DESTINATION lib/cmake/urnic)

# The loader searches no such folder, so these never shadow the system's libraries.
get_target_property(private_targets urnic URNIC_PRIVATE_TARGETS)
get_target_property(private_links urnic URNIC_PRIVATE_LINKS)
install(TARGETS ${private_targets} DESTINATION lib/urnic)
install(FILES ${private_links} DESTINATION lib/urnic)

install(FILES pytest_urnic.py DESTINATION share/urnic)

# The notices of the libraries that are linked in, or whose headers hold code, as Debian has them.
# GCC's covers libstdc++, libgcc and libbacktrace.
foreach(pair fmt:libfmt-dev CLI11:libcli11-dev nlohmann-json:nlohmann-json3-dev zlib:zlib1g-dev
        libdeflate:libdeflate-dev rdma-core:libibverbs-dev valgrind:valgrind PMIx:libpmix-dev GCC:g++-12)
  string(REPLACE : ";" pair ${pair})
  list(POP_FRONT pair library package)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION share/doc/urnic/notices
          RENAME ${library} OPTIONAL)
endforeach()

install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME urnic)
install(FILES completion.zsh DESTINATION share/zsh/vendor-completions RENAME _urnic)
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_custom_command(OUTPUT urnic.1.gz DEPENDS urnic COMMAND urnic manual > urnic.1
                     COMMAND gzip -9 --no-name --force urnic.1)
  add_custom_target(urnic_manual ALL DEPENDS urnic.1.gz)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/urnic.1.gz DESTINATION share/man/man1)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME urnic-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The urnic developers")
set(CPACK_PACKAGE_DESCRIPTION
    "urnic gives an unmodified libibverbs or librdmacm program an RDMA device,
with no root, kernel module or hardware. It includes a C++ library for
zero-copy messaging.")
set(CPACK_STRIP_FILES ON)
# Whatever the umask of whoever packs.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Only building against the zero-copy library needs these.
list(TRANSFORM system_libraries REPLACE "(.+)" "lib\\1-dev" OUTPUT_VARIABLE recommended)
list(JOIN recommended ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-utils, perftest, rdmacm-utils")

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
# Otherwise it would claim to provide libibverbs.so.1, and could be installed in its place.
set(CPACK_RPM_PACKAGE_AUTOREQPROV no)
set(CPACK_RPM_PACKAGE_REQUIRES "glibc >= 2.28")
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/lib/cmake /usr/lib/pkgconfig /usr/share/man
    /usr/share/man/man1 /usr/share/bash-completion /usr/share/bash-completion/completions /usr/share/zsh)
include(CPack)
