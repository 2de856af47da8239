# Flags for lockstep's own targets. They are set on this directory, so a project that adds lockstep
# as a subdirectory never sees them.

if((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12) OR
   (CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16))
  message(FATAL_ERROR
    "lockstep needs g++ 12, clang 16 or newer, but ${CMAKE_CXX_COMPILER} is version "
    "${CMAKE_CXX_COMPILER_VERSION}. Configure a new build folder with, for example, "
    "-DCMAKE_CXX_COMPILER=g++-12.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
unset(CMAKE_CUDA_STANDARD)  # lockstep::headers passes -std itself.

if(LOCKSTEP_STRICT)
  # -Wpedantic would refuse the line markers in the host code that nvcc writes.
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Werror>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xcompiler=-Wall,-Wextra,-Wshadow,-Werror>")
endif()

# The back ends hold the arithmetic, so they are optimised whatever the build type.
# Keeping errno and exception flags exact would stop loops with sqrt or a choice from vectorising.
set(LOCKSTEP_BACKEND_OPTIMIZATION -O3 -fno-math-errno -fno-trapping-math)

if(LOCKSTEP_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${LOCKSTEP_SANITIZE};-fno-sanitize-recover=all>"
    "$<$<COMPILE_LANGUAGE:CXX>:-fno-omit-frame-pointer;-g1>")
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
  set(LOCKSTEP_BACKEND_OPTIMIZATION -O1)  # Instrumented loops do not vectorise anyway.
endif()
