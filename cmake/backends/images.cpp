// Compiles the definitions behind <lockstep/images.hpp>, so that users' files read neither them nor
// the image libraries' headers. The core's own definitions are in core.cpp.
#define LOCKSTEP_COMPILES_CORE
#include "lockstep/data/images/image_file.hpp"
#include "lockstep/data/images/image_folder.hpp"
