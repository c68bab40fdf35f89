find_package(ZLIB REQUIRED)
find_program(ESBUILD esbuild REQUIRED)

# The page is one file. It is made while configuring, so that linters find page.inc without a build.
file(GLOB page_files CONFIGURE_DEPENDS page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
execute_process(COMMAND ${ESBUILD} main.js --bundle --format=esm --charset=utf8
                WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/page
                OUTPUT_VARIABLE page_script COMMAND_ERROR_IS_FATAL ANY)
foreach(sheet themes page stage diagrams)
  file(READ page/${sheet}.css ${sheet}_css)
endforeach()
file(READ page/page.html page)
string(REPLACE "@data@" ")page\";\nconstexpr std::string_view page_tail = R\"page(" page "${page}")
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT page.inc @ONLY
     CONTENT "constexpr std::string_view page_head = R\"page(@page@)page\";\n")

file(GLOB_RECURSE view_sources CONFIGURE_DEPENDS *.cpp)
add_library(urnic_view STATIC ${view_sources})
target_include_directories(urnic_view PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(urnic_view PUBLIC urnic_core PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)
# Link-time optimisation would only slow every link of the command.
set_target_properties(urnic_view PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE OFF)
