// expect: use cast<float>(x)
#include "lockstep/ops/arithmetic.hpp"

namespace ls = lockstep;

auto scaled(const ls::Tensor<std::uint8_t>& pixels) { return pixels * 0.5; }
