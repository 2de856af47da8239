// bench_micro [Google Benchmark's options] [DEVICES]
#include <benchmark/benchmark.h>

#include <iostream>

#include "micro/bandwidth.hpp"
#include "micro/parallel.hpp"
#include "micro/products.hpp"

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  const std::vector<lockstep::Device> devices = lockstep::devices(argc > 1 ? argv[1] : "auto");
  bench::add_products(devices.front());
  bench::add_bandwidth(devices.front());
  bench::add_parallel(devices);
  benchmark::RunSpecifiedBenchmarks();
} catch (const lockstep::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
