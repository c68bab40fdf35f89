# urnic_add_test(NAME <name> [RANKS <count>] [OPTIONS <option>...] COMMAND <program> [<argument>...])
#
# Like add_test, but under `urnic run` and in a fabric that no other test or build tree uses.
function(urnic_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 test "" "NAME;RANKS" "OPTIONS;COMMAND")
  if(NOT DEFINED test_NAME OR NOT DEFINED test_COMMAND OR DEFINED test_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: urnic_add_test(NAME <name> [RANKS <count>] [OPTIONS <option>...] "
                        "COMMAND <program> [<argument>...])")
  endif()

  if(TARGET urnic::urnic)
    set(urnic $<TARGET_FILE:urnic::urnic>)
  else()
    find_program(URNIC_PROGRAM urnic)
    if(NOT URNIC_PROGRAM)
      message(FATAL_ERROR "urnic_add_test needs the command urnic: install it, or name it in "
                          "URNIC_PROGRAM, or let this build make it with -DURNIC_ADAPTER=ON")
    endif()
    set(urnic "${URNIC_PROGRAM}")
  endif()
  if(DEFINED test_RANKS)
    list(APPEND test_OPTIONS -n ${test_RANKS})
  endif()

  # Cut as text, because list(POP_FRONT) would split an argument that holds a semicolon.
  list(GET test_COMMAND 0 program)
  string(LENGTH "${program}" length)
  string(SUBSTRING "${test_COMMAND}" ${length} -1 arguments)
  if(TARGET "${program}")
    set(program $<TARGET_FILE:${program}>)
  endif()

  string(MD5 fabric "${CMAKE_CURRENT_BINARY_DIR}/${test_NAME}")
  add_test(NAME "${test_NAME}"
           COMMAND "${urnic}" run --fabric test-${fabric} ${test_OPTIONS} -- "${program}" ${arguments})
endfunction()
