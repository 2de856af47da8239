# lockstep as a stranger meets it: from another project, or with one compiler command.

function(add_script_test name script)
  cmake_parse_arguments(PARSE_ARGV 2 arg "SLOW" "" "")
  add_test(NAME packaging.${name}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DCOMPILER=${CMAKE_CXX_COMPILER}
            -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${name} ${arg_UNPARSED_ARGUMENTS}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(packaging.${name} PROPERTIES LABELS packaging TIMEOUT 1800)
  if(arg_SLOW)
    set_property(TEST packaging.${name} APPEND PROPERTY LABELS slow)
  endif()
endfunction()

add_script_test(include_layers layers.cmake)
add_script_test(include_layers_planted layers_planted.cmake)
add_script_test(vendor_libraries vendor_libraries.cmake)

set(cuda OFF)
if(TARGET lockstep_cuda)
  set(cuda ON)
  cmake_path(GET LOCKSTEP_CUDNN_LIBRARY PARENT_PATH cudnn_folder)
  cmake_path(GET LOCKSTEP_NCCL_LIBRARY PARENT_PATH nccl_folder)
  set(nvcc -DNVCC=${CMAKE_CUDA_COMPILER} -DCUDNN_INCLUDE=${LOCKSTEP_CUDNN_INCLUDE_DIR}
           -DNCCL_INCLUDE=${LOCKSTEP_NCCL_INCLUDE_DIR} -DCUBLAS_INCLUDE=${LOCKSTEP_CUBLAS_INCLUDE_DIR})
  # A wheel has no libcudnn.so for -lcudnn to find.
  if(EXISTS ${cudnn_folder}/libcudnn.so AND EXISTS ${nccl_folder}/libnccl.so AND
     NOT LOCKSTEP_CUBLAS_LIBRARY)
    add_script_test(one_nvcc_command one_command.cmake SLOW ${nvcc}
      -DCUDNN_LIB=${cudnn_folder} -DNCCL_LIB=${nccl_folder})
  endif()
endif()
add_script_test(one_cxx_command one_command.cmake SLOW)
file(GLOB_RECURSE parts LIST_DIRECTORIES true RELATIVE ${PROJECT_SOURCE_DIR}/include/lockstep
  ${PROJECT_SOURCE_DIR}/include/lockstep/*)
list(FILTER parts EXCLUDE REGEX "/.*\\.hpp$")
if(TARGET lockstep::mpi)
  list(JOIN MPI_CXX_INCLUDE_DIRS : mpi_include)
else()
  list(FILTER parts EXCLUDE REGEX mpi)
endif()
if(NOT TARGET lockstep::dlpack)
  list(FILTER parts EXCLUDE REGEX dlpack)
endif()
if(NOT TARGET lockstep::images)
  list(FILTER parts EXCLUDE REGEX images)
endif()
foreach(part IN LISTS parts)
  string(REPLACE / . name ${part})
  add_script_test(headers_alone.${name} headers.cmake SLOW -DPART=${part} ${nvcc}
    -DMPI_INCLUDE=${mpi_include})
endforeach()

set(consumer consumer.cmake -DBUILD=${PROJECT_BINARY_DIR} -DSTRICT=${LOCKSTEP_STRICT})
add_script_test(add_subdirectory ${consumer} -DHOW=add_subdirectory -DCUDA=${cuda} SLOW)
add_script_test(find_package ${consumer} -DHOW=install -DCUDA=${cuda})
add_script_test(archive_without_cuda ${consumer} -DHOW=archive -DCUDA=OFF)
find_package(Git QUIET)
if(GIT_FOUND AND EXISTS ${PROJECT_SOURCE_DIR}/.git)
  add_script_test(fetch_content_without_cuda ${consumer} -DHOW=fetch -DCUDA=OFF SLOW)
endif()
find_program(LOCKSTEP_PKG_CONFIG pkg-config)
find_program(LOCKSTEP_MAKE make)
if(LOCKSTEP_PKG_CONFIG AND LOCKSTEP_MAKE)
  add_script_test(makefile makefile.cmake -DBUILD=${PROJECT_BINARY_DIR} -DCUDA=${cuda}
    -DIMAGES=$<TARGET_EXISTS:lockstep::images> -DLIBDIR=${CMAKE_INSTALL_LIBDIR})
else()
  message(STATUS "lockstep: no pkg-config or no make, so no Makefile is tested")
endif()
add_script_test(configure_errors configure_errors.cmake ${nvcc})
