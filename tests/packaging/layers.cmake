# Checks that each folder under include/lockstep/ includes only itself and those before it, that
# vendor headers stay in backend/, and that every macro has our prefix.

cmake_minimum_required(VERSION 3.25)
set(layers core backend replica sharding autograd distributed tensor ops nn optim parallel io data)

file(GLOB_RECURSE headers RELATIVE ${ROOT}/include/lockstep ${ROOT}/include/lockstep/*)
foreach(header IN LISTS headers)
  list(LENGTH layers rank)  # The headers at the top may include anything.
  if(header MATCHES "^([^/]+)/")
    list(FIND layers ${CMAKE_MATCH_1} rank)
    if(rank EQUAL -1)
      message(SEND_ERROR "${header} is in no known layer")
    endif()
  endif()

  file(READ ${ROOT}/include/lockstep/${header} text)
  # In a template, nvcc 13.0 drops the designators of `x = {.b = v}`, and so sets other members.
  if(text MATCHES "\n +([a-z_][^ \n]* = {[ \n]*\\.[a-z_]+)")
    message(SEND_ERROR "${header} must name the type in: ${CMAKE_MATCH_1}")
  endif()
  string(REGEX MATCHALL "\n *# *(include +[<\"][^>\"]+|define +[A-Za-z0-9_]+)" directives "${text}")
  foreach(directive IN LISTS directives)
    string(STRIP "${directive}" directive)
    if(directive MATCHES "include +.lockstep/([^/]+)")
      list(FIND layers ${CMAKE_MATCH_1} included_rank)
      if(included_rank GREATER rank OR (included_rank EQUAL -1 AND header MATCHES "/"))
        message(SEND_ERROR "${header} reaches a later layer: ${directive}")
      endif()
    elseif(directive MATCHES "include +\"")
      message(SEND_ERROR "${header} must spell its includes from lockstep/: ${directive}")
    elseif(directive MATCHES "<(cuda|cudnn|cublas|nccl|nvtx|cblas)" AND NOT header MATCHES "^backend/")
      message(SEND_ERROR "${header} includes a vendor's header outside backend/: ${directive}")
    elseif(directive MATCHES "^# *define" AND NOT directive MATCHES "define +LOCKSTEP_")
      message(SEND_ERROR "${header} has a macro without the prefix LOCKSTEP_: ${directive}")
    endif()
  endforeach()
endforeach()
