// Registers the back ends that the target which compiles this file is linked with.
#include "lockstep/backend/builtin.hpp"
