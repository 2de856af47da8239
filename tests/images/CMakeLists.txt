# <lockstep/images.hpp>, in a program of its own, since the other tests need no image library.

add_executable(lockstep_image_tests image_files.cpp ../support/builtin.cpp)
# The tests write their own JPEG files.
target_link_libraries(lockstep_image_tests PRIVATE lockstep_test_main lockstep::images JPEG::JPEG)
lockstep_add_doctest(cpu.images lockstep_image_tests LABELS cpu images)
