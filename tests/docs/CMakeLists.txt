# The manual's snippets compile, and its reference is complete.

add_test(NAME docs.public_names
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/public_names.py ${PROJECT_SOURCE_DIR})
set_tests_properties(docs.public_names PROPERTIES LABELS docs)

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
