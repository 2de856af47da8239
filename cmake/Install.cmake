# `cmake --install`, the files for find_package and pkg-config, and an archive through CPack.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/lockstep TYPE INCLUDE)
install(TARGETS lockstep_headers lockstep_cpu EXPORT lockstep)
if(TARGET lockstep_cuda)
  install(TARGETS lockstep_cuda EXPORT lockstep)
endif()
if(TARGET lockstep_images)
  install(TARGETS lockstep_images EXPORT lockstep)
endif()
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-targets.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_LIST_DIR}/DlpackTarget.cmake DESTINATION ${package_dir})
include(${CMAKE_CURRENT_LIST_DIR}/PkgConfig.cmake)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/MpiTarget.cmake DESTINATION ${package_dir})

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/lockstep-config.cmake.in
  lockstep-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config.cmake
              ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
