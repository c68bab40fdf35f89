# The package is put together in the build folder, so that PYTHONPATH can name `python` there.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/urnic_zerocopy)
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
python_add_library(urnic_python MODULE WITH_SOABI ${sources})
get_target_property(as_one_unit urnic_zerocopy UNITY_BUILD)
set_target_properties(urnic_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                      UNITY_BUILD ${as_one_unit})
target_link_libraries(urnic_python PRIVATE urnic::zerocopy pybind11::headers)

file(GLOB files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS urnic_zerocopy/*.py*)
foreach(file IN LISTS files)
  configure_file(${file} ${file} COPYONLY)
endforeach()
