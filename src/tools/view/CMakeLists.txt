find_package(ZLIB REQUIRED)

function(read_page_file name variable)
  set(path ${CMAKE_CURRENT_SOURCE_DIR}/page/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()

# The page's modules become one script without their imports and exports. So they share one scope,
# and each must come after those whose values it uses while it loads.
foreach(module data dom format fields headers_iwarp headers blocks narrate_responder narrate_wire
        narrate_stream narrate_direct narrate timing block_diagram
        inspector plots list catalogue export player summary main)
  read_page_file(${module}.js text)
  string(REGEX REPLACE "\nimport [^;]*;" "" text "${text}")
  string(REPLACE "\nexport " "\n" text "${text}")
  string(APPEND page_script "${text}\n")
endforeach()
foreach(sheet themes page stage)
  read_page_file(${sheet}.css text)
  string(APPEND page_style "${text}\n")
endforeach()
read_page_file(diagrams.css diagram_style)
read_page_file(page.html page)
string(REPLACE "@data@" ")page\";\nconstexpr std::string_view page_tail = R\"page(" page "${page}")
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT page.inc @ONLY
     CONTENT "constexpr std::string_view page_head = R\"page(@page@)page\";\n")

file(GLOB view_sources CONFIGURE_DEPENDS *.cpp)
add_library(urnic_view STATIC ${view_sources})
target_include_directories(urnic_view PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(urnic_view PUBLIC urnic_core PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)
# Link-time optimisation would only slow every link of the command.
set_target_properties(urnic_view PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE OFF)
