#include <cmath>
#include <iostream>
#include <string>

#include "consumer.hpp"

namespace ls = lockstep;

// Made before main, on a GPU if there is one.
const ls::Tensor<float> targets = 3 * inputs().to(ls::devices("auto").front());

int main() {
  const float slope = fit_slope(targets);
  std::cout << ls::describe() << "slope " << slope << '\n';
#ifdef __CUDACC__
  if (ls::describe().find("built without") != std::string::npos) return 1;
#endif
  return std::abs(slope - 3) < 1e-4 ? 0 : 1;
}
