# Each example is one source file. One whose dependencies are missing is left out.

# A folder from tests/gpu/pack.sh has only the headers of CLI11 and nlohmann/json, and names their
# place in CPLUS_INCLUDE_PATH.
find_path(LOCKSTEP_CLI11_INCLUDE_DIR CLI/CLI.hpp HINTS ENV CPLUS_INCLUDE_PATH)
if(NOT LOCKSTEP_CLI11_INCLUDE_DIR)
  message(STATUS "lockstep: no CLI11 (libcli11-dev), so the examples are left out")
  return()
endif()
find_path(LOCKSTEP_JSON_INCLUDE_DIR nlohmann/json.hpp HINTS ENV CPLUS_INCLUDE_PATH)
find_path(LOCKSTEP_PCRE2_INCLUDE_DIR pcre2.h)
find_library(LOCKSTEP_PCRE2_LIBRARY pcre2-8)

add_library(lockstep_example_settings INTERFACE)
target_include_directories(lockstep_example_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(lockstep_example_settings SYSTEM INTERFACE ${LOCKSTEP_CLI11_INCLUDE_DIR})
target_link_libraries(lockstep_example_settings INTERFACE
  $<IF:$<TARGET_EXISTS:lockstep::cuda>,lockstep::cuda,lockstep::lockstep>)

# add_example(<source> [NEEDS <target>...])
function(add_example source)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "NEEDS")
  foreach(target IN LISTS arg_NEEDS)
    if(NOT TARGET ${target})
      return()
    endif()
  endforeach()
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE lockstep_example_settings ${arg_NEEDS})
endfunction()

if(LOCKSTEP_JSON_INCLUDE_DIR)
  add_library(lockstep_example_json INTERFACE)
  target_include_directories(lockstep_example_json SYSTEM INTERFACE ${LOCKSTEP_JSON_INCLUDE_DIR})
endif()

if(LOCKSTEP_PCRE2_INCLUDE_DIR AND LOCKSTEP_PCRE2_LIBRARY)
  add_library(lockstep_example_pcre2 INTERFACE)
  target_include_directories(lockstep_example_pcre2 SYSTEM INTERFACE ${LOCKSTEP_PCRE2_INCLUDE_DIR})
  target_link_libraries(lockstep_example_pcre2 INTERFACE ${LOCKSTEP_PCRE2_LIBRARY})
endif()

add_example(quickstart.cpp)
add_example(multi_node.cpp NEEDS lockstep::mpi)
add_example(lstm.cpp)
add_example(two_models.cpp)
add_example(resnet.cpp NEEDS lockstep::images lockstep_example_json)
add_example(wgan_gp.cpp NEEDS lockstep::images)
add_example(diffusion.cpp NEEDS lockstep::images)
add_example(gpt2/gpt2.cpp NEEDS lockstep_example_json lockstep_example_pcre2)
if(TARGET gpt2)
  # The arithmetic is in the back ends, so a higher level would only lengthen the first build.
  target_compile_options(gpt2 PRIVATE $<$<CONFIG:Release>:-O1>)
  if(TARGET lockstep::mpi)
    target_link_libraries(gpt2 PRIVATE lockstep::mpi)
    target_compile_definitions(gpt2 PRIVATE EXAMPLE_HAS_MPI)
  endif()
endif()
add_example(custom_kernel.cu NEEDS lockstep::cuda CUDA::cudart)
if(TARGET custom_kernel)
  # The runtime that the back end uses, and not a second, static one.
  set_target_properties(custom_kernel PROPERTIES CUDA_RUNTIME_LIBRARY None)
endif()
