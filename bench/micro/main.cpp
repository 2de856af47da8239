// Prints a line of JSON for each benchmark of a family. microbenchmarks.py starts a process for
// each family, since a fault in a kernel spoils the GPU for the rest of its process.
//   bench_micro DEVICES bandwidth|products|parallel
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "micro/bandwidth.hpp"
#include "micro/parallel.hpp"
#include "micro/products.hpp"

int main(int argc, char** argv) try {
  const std::string family = argc == 3 ? argv[2] : "";
  if (family != "bandwidth" && family != "products" && family != "parallel") {
    throw lockstep::Error("usage: bench_micro DEVICES bandwidth|products|parallel");
  }
  const std::vector<lockstep::Device> devices = lockstep::devices(argv[1]);
  // The yardstick is the fastest of all cuDNN's algorithms, so ours may choose as freely.
  const lockstep::TimeConvolutions timed;
  const lockstep::AllowNondeterministic any_engine;
  if (family == "bandwidth") bench::measure_bandwidth(devices.front());
  if (family == "products") bench::measure_products(devices.front());
  if (family == "parallel") bench::measure_parallel(devices);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
