// However a program ends, with a wrapper and a tensor at namespace scope, it ends cleanly. Each way
// runs in a process of its own, as do the steps around a fork.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"

namespace ls = lockstep;

namespace {

struct Scale {
  ls::Parameter<double> w = ls::ones<double>({1});
  LOCKSTEP_MODULE(w)
  ls::Tensor<double> forward(const ls::Tensor<double>& x) const { return w * x; }
};

ls::Tensor<double> borrowed;  // Made before the device starts, and so destroyed after it has gone.
const ls::Tensor<double> input = ls::tensor<double>({1, 2, 3, 4}, ls::test::device());
ls::DataParallel net(Scale{}, {.devices = ls::test::replicas(2)});
ls::optim::SGD sgd(net.parameters(), {.lr = 0.1});
ls::Tensor<double> unfinished;

/// Whether one step lowers the weight by 0.25.
bool step() {
  const double before = net.replica(1).w.item();
  sgd.zero_grad();
  mean(net(input)).backward();
  sgd.step();
  return std::abs(before - net.replica(1).w.item() - 0.25) < 1e-12;
}

bool ended_well(pid_t child) {
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/// CPU devices work on in a child; a GPU must say at once that it cannot.
bool step_in_child() {
  try {
    return step() && ls::test::device().is_cpu();
  } catch (const ls::Error& error) {
    return ls::test::device().is_cuda() &&
           std::string(error.what()).find("fork") != std::string::npos;
  }
}

int end_by(const std::string& way) {
  if (!step()) return 1;
  unfinished = mean(net(input));
  static ls::Tensor<double> lender = input.clone();
  borrowed = ls::from_blob(lender.data(), {4}, input.device(), {.deleter = [](void*) {}});
  if (way == "exit") std::exit(0);
  if (way == "fork") {
    const pid_t child = fork();
    if (child == 0) std::exit(step_in_child() ? 0 : 1);
    return ended_well(child) && step() ? 0 : 1;
  }
  if (way != "exception") return 0;
  try {
    ls::DataParallel local(Scale{}, {.devices = ls::test::replicas(3)});
    local.run([](Scale&, const ls::Tensor<double>&) { throw std::runtime_error("leave"); }, input);
  } catch (const ls::ReplicaError&) {
    return 0;
  }
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) return end_by(argv[1]);
  for (std::string way : {"return", "exit", "exception", "fork"}) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    if (way == "fork") continue;  // The sanitizers lose track of threads across a fork.
#endif
    char* arguments[] = {argv[0], way.data(), nullptr};
    pid_t child = 0;
    posix_spawn(&child, "/proc/self/exe", nullptr, nullptr, arguments, environ);
    if (ended_well(child)) continue;
    std::printf("ending by %s failed\n", way.c_str());
    return 1;
  }
}
