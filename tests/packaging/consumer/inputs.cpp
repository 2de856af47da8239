#include "consumer.hpp"

lockstep::Tensor<float> inputs() { return lockstep::tensor<float>({1, 2, 3, 4}, {4, 1}); }
