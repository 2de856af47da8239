#include "lockstep/backend/cpu/linked.hpp"
