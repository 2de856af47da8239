# Mistakes that must not compile. Each file starts with `// expect: <text of the first error>`.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_test(NAME compile_fail.${name}
    COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DROOT=${PROJECT_SOURCE_DIR}
            -DSOURCE=${source} -P ${CMAKE_CURRENT_SOURCE_DIR}/expect_error.cmake)
  set_tests_properties(compile_fail.${name} PROPERTIES LABELS compile_fail TIMEOUT 600)
endforeach()

set(cuda_includes "")
if(TARGET lockstep_simulator)
  set(cuda_includes "$<JOIN:$<TARGET_PROPERTY:lockstep_simulator,INTERFACE_INCLUDE_DIRECTORIES>,:>")
endif()
add_test(NAME compile_fail.new_dtype
  COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DROOT=${PROJECT_SOURCE_DIR}
          -DWORK=${CMAKE_CURRENT_BINARY_DIR}/new_dtype "-DCUDA_INCLUDES=${cuda_includes}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/new_dtype.cmake)
set_tests_properties(compile_fail.new_dtype PROPERTIES LABELS compile_fail TIMEOUT 600)
