#pragma once

// JPEG and PNG files, and folders of them. This header needs libjpeg-turbo, libpng and libexif:
// link the CMake target lockstep::images, or pass -ljpeg -lpng -lexif.

#include "lockstep/data/images/image_file.hpp"
#include "lockstep/data/images/image_folder.hpp"
#include "lockstep/lockstep.hpp"
