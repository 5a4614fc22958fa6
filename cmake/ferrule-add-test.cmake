# ferrule_add_test(NAME <name> SIM <efa|hfi1|qib|rxe>
#                  [PROVIDER <ferrule|system>] [DEVICES <count>]
#                  [SET <key=value>...] [FAULT <rule>...]
#                  [WORKING_DIRECTORY <folder>]
#                  COMMAND <target or program> [<argument>...])
#
# Adds a test that runs COMMAND under `ferrule run`, with the options of the same names. Each test
# has a fabric of its own, so `ctest -j` is safe.
function(ferrule_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg
    "" "NAME;SIM;PROVIDER;DEVICES;WORKING_DIRECTORY" "SET;FAULT;COMMAND")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "ferrule_add_test: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  foreach(keyword NAME SIM COMMAND)
    if(NOT DEFINED arg_${keyword})
      message(FATAL_ERROR "ferrule_add_test: ${keyword} is required")
    endif()
  endforeach()

  string(MD5 fabric "${CMAKE_CURRENT_BINARY_DIR}/${arg_NAME}")
  string(SUBSTRING "${fabric}" 0 16 fabric)
  set(options "--fabric=ctest-${fabric}")
  foreach(keyword SIM PROVIDER DEVICES SET FAULT)
    string(TOLOWER "${keyword}" option)
    foreach(value IN LISTS arg_${keyword})
      list(APPEND options "--${option}=${value}")
    endforeach()
  endforeach()

  # As in add_test, a target stands for its file, and may be defined later. The list is edited as
  # text, because list() would split an argument that holds a semicolon.
  string(REGEX MATCH "^[A-Za-z0-9_.:+-]+(;|$)" first "${arg_COMMAND}")
  if(first)
    string(REPLACE ";" "" name "${first}")
    string(LENGTH "${name}" length)
    string(SUBSTRING "${arg_COMMAND}" ${length} -1 arguments)
    set(is_target "$<TARGET_EXISTS:${name}>")
    set(arg_COMMAND "$<${is_target}:$<TARGET_FILE:${name}>>$<$<NOT:${is_target}>:${name}>${arguments}")
  endif()

  if(NOT DEFINED arg_WORKING_DIRECTORY)
    set(arg_WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()
  add_test(NAME "${arg_NAME}"
    WORKING_DIRECTORY "${arg_WORKING_DIRECTORY}"
    COMMAND ferrule::ferrule run ${options} -- ${arg_COMMAND})
endfunction()
