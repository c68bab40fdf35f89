# The CMake files of the system's header-only libraries name /usr/include. CMake leaves a directory
# out of its commands if it takes it for one of the compiler's own.
list(APPEND CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES /usr/include)
