# lockstep::images, where libjpeg-turbo, libpng and libexif are found. Their glue is compiled once,
# so a program that links it needs the libraries but not their headers.

if(NOT LOCKSTEP_IMAGES)
  return()
endif()

find_package(JPEG QUIET)
set(turbo "")
if(JPEG_FOUND)  # Of the libraries of that name, only libjpeg-turbo decodes part of an image.
  file(STRINGS ${JPEG_INCLUDE_DIR}/jpeglib.h turbo REGEX jpeg_crop_scanline)
endif()
find_package(PNG QUIET)
find_path(LOCKSTEP_EXIF_INCLUDE_DIR libexif/exif-data.h)
find_library(LOCKSTEP_EXIF_LIBRARY exif)
if(NOT (turbo AND PNG_FOUND AND LOCKSTEP_EXIF_INCLUDE_DIR AND LOCKSTEP_EXIF_LIBRARY))
  message(STATUS "lockstep: no libjpeg-turbo, libpng or libexif, so no lockstep::images; install "
                 "libjpeg-dev, libpng-dev and libexif-dev, or set CMAKE_PREFIX_PATH")
  return()
endif()

set(source ${CMAKE_CURRENT_LIST_DIR}/backends/images.cpp)
add_library(lockstep_images STATIC ${source})
add_library(lockstep::images ALIAS lockstep_images)
target_compile_definitions(lockstep_images INTERFACE LOCKSTEP_LINKED_IMAGES)
target_include_directories(lockstep_images SYSTEM PRIVATE
  ${JPEG_INCLUDE_DIRS} ${PNG_INCLUDE_DIRS} ${LOCKSTEP_EXIF_INCLUDE_DIR})
# Paths, and not imported targets, so that the installed package has nothing to find.
target_link_libraries(lockstep_images PUBLIC lockstep_cpu
  PRIVATE ${JPEG_LIBRARIES} ${PNG_LIBRARIES} ${LOCKSTEP_EXIF_LIBRARY})
if(NOT LOCKSTEP_SANITIZE)
  set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS -O2)
endif()
set_target_properties(lockstep_images PROPERTIES
  EXPORT_NAME images
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden)
