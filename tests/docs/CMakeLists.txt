# The manual's snippets compile, its quoted messages are the code's, and its reference is complete.

add_test(NAME docs.messages COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/messages.py)
set_tests_properties(docs.messages PROPERTIES LABELS docs)

# The pages are compared byte for byte, and another version may spell a signature differently.
find_package(Doxygen 1.9.4 EXACT QUIET)
if(DOXYGEN_FOUND)
  add_test(NAME docs.reference
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/reference.py --check)
  set_tests_properties(docs.reference PROPERTIES LABELS "docs;reference")
endif()

set(options)
set(flags -I${PROJECT_SOURCE_DIR}/include -DLOCKSTEP_LINKED_CPU -DLOCKSTEP_LINKED_IMAGES)
if(TARGET lockstep::cuda)
  list(APPEND options --nvcc ${CMAKE_CUDA_COMPILER})
endif()
if(TARGET lockstep::mpi)
  list(APPEND options --mpi)
  list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_flags)
  list(APPEND flags ${mpi_flags} -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX)
endif()
add_test(NAME docs.snippets
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/snippets.py ${CMAKE_CURRENT_BINARY_DIR}
          ${options} -- ${CMAKE_CXX_COMPILER} ${flags})
set_tests_properties(docs.snippets PROPERTIES LABELS docs TIMEOUT 1200)

# The tables of docs/memory.md are its formula's. As slow tests, and for bench/memory.sh, the formula
# gives the allocator's counts.
set(bench ${PROJECT_SOURCE_DIR}/bench)
add_test(NAME docs.memory COMMAND Python3::Interpreter -B ${bench}/memory.py)
set_tests_properties(docs.memory PROPERTIES LABELS docs)

function(add_memory_counts kind)
  add_executable(memory_${kind} EXCLUDE_FROM_ALL ${bench}/memory.cpp)
  target_include_directories(memory_${kind} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(memory_${kind} PRIVATE lockstep_test_settings ${ARGN})
  add_dependencies(lockstep_slow_suite memory_${kind})
  add_test(NAME docs.memory.${kind}
    COMMAND Python3::Interpreter -B ${bench}/memory.py --${kind} $<TARGET_FILE:memory_${kind}>)
  set_tests_properties(docs.memory.${kind} PROPERTIES LABELS slow TIMEOUT 1200)
endfunction()
add_memory_counts(cpu lockstep::lockstep)
set_target_properties(memory_cpu PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
if(TARGET lockstep_sim_backend)
  add_memory_counts(simulated lockstep_sim_backend lockstep_simulator)
  target_compile_definitions(memory_simulated PRIVATE LOCKSTEP_BENCH_SIMULATED)
endif()
