# Whole programs, for what happens before and after main. Each must exit with 0 and print nothing.
# Like the test bodies, each is compiled once and linked for every back end.

function(lockstep_compile_program name source)
  add_library(lockstep_program_${name} OBJECT ${source})
  target_link_libraries(lockstep_program_${name} PUBLIC lockstep_test_settings lockstep::lockstep)
  set_property(GLOBAL APPEND PROPERTY LOCKSTEP_PROGRAMS ${name})
endfunction()

# lockstep_add_programs(<label> [DEVICES <list>] [LINK <target>...] [SUITE <target>])
#
# Links every program with LINK, which registers a back end, and adds it as a test with the label.
# Building SUITE builds them all.
function(lockstep_add_programs label)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DEVICES;SUITE" "LINK")
  get_property(programs GLOBAL PROPERTY LOCKSTEP_PROGRAMS)
  foreach(name IN LISTS programs)
    add_executable(${label}_${name})
    target_link_libraries(${label}_${name} PRIVATE lockstep_program_${name} ${arg_LINK})
    if(arg_SUITE)
      add_dependencies(${arg_SUITE} ${label}_${name})
    endif()
    add_test(NAME ${label}.program.${name} COMMAND ${label}_${name})
    set_tests_properties(${label}.program.${name} PROPERTIES
      LABELS ${label} TIMEOUT 120 FAIL_REGULAR_EXPRESSION ".")
    if(arg_DEVICES)
      set_tests_properties(${label}.program.${name} PROPERTIES
        ENVIRONMENT LOCKSTEP_TEST_DEVICES=${arg_DEVICES})
    endif()
  endforeach()
endfunction()

if(LOCKSTEP_ONLY_AREAS)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  lockstep_compile_program(${name} ${source})
endforeach()

add_library(lockstep_shared_model SHARED shared_model/model.cpp)
target_link_libraries(lockstep_shared_model PRIVATE lockstep_test_settings lockstep::lockstep)
set_target_properties(lockstep_shared_model PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
lockstep_compile_program(shared_model shared_model/main.cpp)
target_link_libraries(lockstep_program_shared_model PUBLIC lockstep_shared_model)

lockstep_add_programs(cpu)
