#pragma once

// The whole library.

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/builtin.hpp"
#include "lockstep/backend/cuda/interop.hpp"
#include "lockstep/backend/devices.hpp"
#include "lockstep/backend/memory.hpp"
