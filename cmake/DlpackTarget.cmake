# lockstep::dlpack, where DLPack is found. Nothing of it is compiled ahead, so the installed package
# includes this file too, and uses the DLPack of the project that finds it.

if(TARGET lockstep::dlpack)
  return()
endif()

if(NOT TARGET dlpack::dlpack)
  find_package(dlpack CONFIG QUIET)
endif()
if(NOT TARGET dlpack::dlpack)
  if(PROJECT_NAME STREQUAL "lockstep")
    message(STATUS "lockstep: no DLPack, so no lockstep::dlpack; install libdlpack-dev or set dlpack_ROOT")
  endif()
  return()
endif()

add_library(lockstep::dlpack INTERFACE IMPORTED GLOBAL)
target_link_libraries(lockstep::dlpack INTERFACE lockstep::lockstep dlpack::dlpack)
