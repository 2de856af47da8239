// expect: convert one with cast<T>(x)
#include "lockstep/ops/arithmetic.hpp"

namespace ls = lockstep;

auto total(const ls::Tensor<float>& a, const ls::Tensor<double>& b) { return a + b; }
