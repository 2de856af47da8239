# Finds cuDNN, NCCL and cuBLAS. None ships a CMake package, and their Python wheels hold only
# versioned library names. A header and its library are always taken from the same prefix.

# Sets `result` to the folders that may hold the wheel of `name`, among those that the Python on the
# PATH can import. The toolkit's own libraries share `nvidia/cu13` since CUDA 13, and each of the
# others has `nvidia/<name>`.
function(lockstep_wheel_folders result name)
  set(folders)
  find_program(python NAMES python3 python NO_CACHE)
  if(python)
    execute_process(
      COMMAND ${python} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
      OUTPUT_VARIABLE sites ERROR_QUIET TIMEOUT 20)
    foreach(site IN LISTS sites)
      foreach(folder ${name} cu${CUDAToolkit_VERSION_MAJOR})
        if(IS_DIRECTORY "${site}/nvidia/${folder}")
          list(APPEND folders "${site}/nvidia/${folder}")
        endif()
      endforeach()
    endforeach()
  endif()
  set(${result} "${folders}" PARENT_SCOPE)
endfunction()

# Sets `result` to "major.minor", from the macros <prefix>_MAJOR and <prefix>_MINOR of a header.
function(lockstep_header_version result header prefix)
  file(READ "${header}" text)
  string(REGEX MATCH "#define ${prefix}_MAJOR +([0-9]+)" _ "${text}")
  set(major "${CMAKE_MATCH_1}")
  string(REGEX MATCH "#define ${prefix}_MINOR +([0-9]+)" _ "${text}")
  set(${result} "${major}.${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# lockstep_find_vendor_library(<name> HEADER <file> MINIMUM <version> PREFIXES <folder>...
#                              [LIBRARY <name>] [MACROS <prefix>] [WHEEL <requirement>])
#
# Looks under <NAME>_ROOT if that is set; otherwise under PREFIXES, and then in Python wheels. Sets
# LOCKSTEP_<NAME>_INCLUDE_DIR, _LIBRARY and _VERSION, or else _PROBLEM, to the cause and its cure.
# The last three arguments are for a library whose file, version macros or wheel are named otherwise
# than NCCL's libnccl.so, NCCL_MAJOR and nvidia-nccl-cu13.
function(lockstep_find_vendor_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;MINIMUM;LIBRARY;MACROS;WHEEL" "PREFIXES")
  string(TOUPPER ${name} upper)
  string(TOLOWER ${name} lower)
  if(NOT arg_LIBRARY)
    set(arg_LIBRARY ${lower})
  endif()
  if(NOT arg_MACROS)
    set(arg_MACROS ${upper})
  endif()
  if(NOT arg_WHEEL)
    set(arg_WHEEL nvidia-${lower}-cu${CUDAToolkit_VERSION_MAJOR})
  endif()

  if(${upper}_ROOT)
    set(prefixes "${${upper}_ROOT}")
  elseif(NOT "$ENV{${upper}_ROOT}" STREQUAL "")
    set(prefixes "$ENV{${upper}_ROOT}")
  else()
    lockstep_wheel_folders(wheels ${lower})
    set(prefixes ${arg_PREFIXES} ${wheels})
  endif()

  list(REMOVE_DUPLICATES prefixes)
  list(JOIN prefixes ", " searched)
  set(cause "${name} was not found under ${searched}")
  foreach(prefix IN LISTS prefixes)
    unset(header)
    unset(library)
    find_file(header ${arg_HEADER} PATHS "${prefix}" NO_DEFAULT_PATH NO_CACHE
      PATH_SUFFIXES include include/${CMAKE_LIBRARY_ARCHITECTURE})
    if(NOT header)
      continue()
    endif()
    lockstep_header_version(version "${header}" ${arg_MACROS})
    if(version VERSION_LESS arg_MINIMUM)
      set(cause "${name} under ${prefix} is version ${version}, older than ${arg_MINIMUM}")
      continue()
    endif()
    string(REGEX MATCH "^[0-9]+" major ${version})
    find_file(library NAMES lib${arg_LIBRARY}.so.${major} lib${arg_LIBRARY}.so PATHS "${prefix}"
      NO_DEFAULT_PATH NO_CACHE PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE})
    if(NOT library)
      set(cause "${name} under ${prefix} has ${arg_HEADER} but no lib${arg_LIBRARY}.so.${major}")
      continue()
    endif()
    cmake_path(GET header PARENT_PATH include_dir)
    set(LOCKSTEP_${upper}_INCLUDE_DIR "${include_dir}" PARENT_SCOPE)
    set(LOCKSTEP_${upper}_LIBRARY "${library}" PARENT_SCOPE)
    set(LOCKSTEP_${upper}_VERSION ${version} PARENT_SCOPE)
    set(LOCKSTEP_${upper}_PROBLEM "" PARENT_SCOPE)
    return()
  endforeach()

  string(CONCAT problem "${cause}. Install it (`pip install ${arg_WHEEL}` is enough), or set "
                        "${upper}_ROOT to the folder that holds its include/ and lib/.")
  set(LOCKSTEP_${upper}_PROBLEM "${problem}" PARENT_SCOPE)
endfunction()

# As above, for the cuBLASLt of the toolkit's major version. It is a part of cuBLAS, so the results
# are LOCKSTEP_CUBLAS_*.
macro(lockstep_find_cublaslt)
  if(CUDAToolkit_VERSION_MAJOR LESS 13)
    set(lockstep_cublas_wheel nvidia-cublas-cu${CUDAToolkit_VERSION_MAJOR})
  else()
    set(lockstep_cublas_wheel nvidia-cublas~=${CUDAToolkit_VERSION_MAJOR}.0)
  endif()
  lockstep_find_vendor_library(cuBLAS HEADER cublas_api.h MINIMUM ${CUDAToolkit_VERSION_MAJOR}.0
    LIBRARY cublasLt MACROS CUBLAS_VER WHEEL ${lockstep_cublas_wheel} ${ARGN})
endmacro()
