# pkg-config files for the installed targets. Their paths are relative, so the prefix can be moved,
# and they have only flags that nvcc takes too: no -pthread, and -Xlinker in place of -Wl.

function(lockstep_install_pkg_config name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DESCRIPTION;REQUIRES;CFLAGS;LIBS" "")
  file(RELATIVE_PATH includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/lockstep.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

set(cflags [[-I${includedir} -DLOCKSTEP_LINKED_CPU -DLOCKSTEP_LINKED_CORE]])
set(libs [[-L${libdir} -llockstep_cpu]])
if(LOCKSTEP_OPENBLAS AND LOCKSTEP_OPENBLAS_LIBRARY AND LOCKSTEP_OPENBLAS_INCLUDE_DIR)
  string(APPEND libs " ${LOCKSTEP_OPENBLAS_LIBRARY}")
endif()
set(requires)
if(LOCKSTEP_USES_ZLIB)
  string(APPEND cflags " -DLOCKSTEP_HAS_ZLIB")
  set(requires zlib)
endif()
lockstep_install_pkg_config(lockstep DESCRIPTION "Data-parallel training, with the CPU back end"
  REQUIRES "${requires}" CFLAGS "${cflags}" LIBS "${libs} -lpthread")

if(TARGET lockstep_images)
  lockstep_install_pkg_config(lockstep-images DESCRIPTION "JPEG and PNG files for lockstep"
    REQUIRES "lockstep libjpeg libpng libexif" CFLAGS -DLOCKSTEP_LINKED_IMAGES
    LIBS [[-L${libdir} -llockstep_images]])
endif()

if(TARGET lockstep_cuda)
  lockstep_install_pkg_config(lockstep-cuda DESCRIPTION "Data-parallel training on CUDA"
    REQUIRES lockstep CFLAGS -DLOCKSTEP_LINKED_CUDA
    LIBS [[-L${libdir} -Xlinker -rpath=${libdir} -llockstep_cuda]])
endif()
