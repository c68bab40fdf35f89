# Reading the standard headers is over a third of an unoptimised build. The release build reads them
# file by file, and so still notices a missing #include.
set(standard_headers algorithm array atomic bit bitset chrono cstring deque functional list map
    memory mutex optional set span string thread unordered_map variant vector)
list(TRANSFORM standard_headers REPLACE "(.+)" "<\\1>")

foreach(target urnic_core urnic_verbs urnic_view urnic simulator)
  if(TARGET ${target})
    target_precompile_headers(${target} PRIVATE ${standard_headers})
  endif()
endforeach()
foreach(target unit view)
  if(TARGET ${target})
    target_precompile_headers(${target} PRIVATE ${standard_headers} <gtest/gtest.h>)
  endif()
endforeach()
