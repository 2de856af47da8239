#pragma once

// The whole library.

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/builtin.hpp"
#include "lockstep/backend/cuda/interop.hpp"
#include "lockstep/backend/devices.hpp"
#include "lockstep/backend/memory.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/optim/adam.hpp"
#include "lockstep/optim/schedules.hpp"
#include "lockstep/optim/sgd.hpp"
#include "lockstep/tensor/creation.hpp"
#include "lockstep/tensor/grad.hpp"
#include "lockstep/tensor/parameter.hpp"
#include "lockstep/tensor/print.hpp"
#include "lockstep/tensor/random.hpp"
