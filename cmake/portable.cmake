# Builds for glibc 2.28 with conda-forge's GCC and sysroot, which tools/build-packages puts in
# build/portable. The other libraries are the system's: their headers, and their static archives.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)
set(portable ${checkout}/build/portable)
file(GLOB CMAKE_CXX_COMPILER ${portable}/tools/bin/*-conda-linux-gnu-g++)
# Linux has had this socket option since 4.20, but glibc 2.28 does not name it.
set(CMAKE_CXX_FLAGS_INIT "-isystem \"${portable}/system/include\" -DIPV6_MULTICAST_ALL=29")
# GCC 12.4 takes an insert into an empty vector for an overflow.
string(APPEND CMAKE_CXX_FLAGS_INIT " -Wno-stringop-overflow")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
# Any path under /usr/include would bring the system's glibc headers with it.
set(CMAKE_PREFIX_PATH ${portable}/system)
set(CMAKE_CXX_STANDARD_LIBRARIES "-Wl,--as-needed -ldl -lrt -pthread")
set(CMAKE_PROJECT_urnic_INCLUDE ${CMAKE_CURRENT_LIST_DIR}/portable-includes.cmake)
