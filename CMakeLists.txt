cmake_minimum_required(VERSION 3.25)
project(lockstep VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "Data-parallel training on CUDA")

option(LOCKSTEP_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

find_package(Threads REQUIRED)
add_library(lockstep_headers INTERFACE)
target_include_directories(lockstep_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(lockstep_headers INTERFACE cxx_std_20)
target_link_libraries(lockstep_headers INTERFACE Threads::Threads)

add_library(lockstep_cpu STATIC cmake/backends/cpu.cpp)
target_link_libraries(lockstep_cpu PUBLIC lockstep_headers)
target_compile_definitions(lockstep_cpu INTERFACE LOCKSTEP_LINKED_CPU)
target_compile_options(lockstep_cpu PRIVATE -O2)
add_library(lockstep::lockstep ALIAS lockstep_cpu)

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
