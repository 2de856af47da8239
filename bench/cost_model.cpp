// Prints the tables of docs/multi-node.md. The collectives are those that a step of resnet50 really
// issues; their times come from the assumptions below, and are not measured.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "support/resnet.hpp"

namespace ls = lockstep;

namespace {

constexpr int gpus_per_machine = 8;
constexpr double bus_bytes_per_second_within = 300e9;
constexpr double bus_bytes_per_second_between = 100e9;
constexpr double collective_seconds = 20e-6;
constexpr double hop_seconds = 5e-6;
constexpr double message_reading_seconds = 0.2e-6;
constexpr double samples_per_gpu_second = 2500;
constexpr double sample_bytes = 3 * 224 * 224 * sizeof(ls::bfloat16);
/// What the host spends on a collective for each GPU: the launch, and the events around it.
constexpr double launch_seconds = 10e-6;
/// NCCL starts, polls and joins a thread for each group of a non-blocking communicator.
constexpr double group_thread_seconds = 70e-6;

/// The bytes of each all-reduce in one step.
struct Traffic {
  std::vector<double> buckets;
  std::vector<double> others;
  int rendezvous = 0;
};

class Recorder final : public ls::detail::Communicator {
 public:
  explicit Recorder(Traffic& traffic) : traffic_(traffic) {}

  void all_reduce(std::span<const ls::detail::View> buffers, ls::detail::Overlap overlap,
                  ls::Seconds /*timeout*/) override {
    (overlap == ls::detail::Overlap::yes ? traffic_.buckets : traffic_.others)
        .push_back(static_cast<double>(ls::detail::extent_bytes(buffers.front())));
  }
  void broadcast(std::span<const ls::detail::View> /*buffers*/, int /*root*/,
                 ls::Seconds /*timeout*/) override {}
  /// It is priced as an all-reduce of the whole output, which is an upper bound.
  void all_gather(std::span<const ls::detail::View> outputs,
                  std::span<const ls::detail::View> inputs, ls::Seconds timeout) override {
    all_reduce(outputs, ls::detail::Overlap::no, timeout);
    const std::size_t block = ls::detail::extent_bytes(inputs.front());
    for (std::size_t at = 0; at < ls::detail::extent_bytes(outputs.front()); at += block) {
      std::memmove(outputs.front().as<char>() + at, inputs.front().data, block);
    }
  }
  /// It is priced as an all-reduce of the whole input, which is an upper bound.
  void reduce_scatter(std::span<const ls::detail::View> outputs,
                      std::span<const ls::detail::View> inputs, ls::Seconds timeout) override {
    all_reduce(inputs, ls::detail::Overlap::no, timeout);
    std::memmove(outputs.front().data, inputs.front().data,
                 ls::detail::extent_bytes(outputs.front()));
  }
  void wait() override {}
  bool is_broken() const override { return false; }

 private:
  Traffic& traffic_;
};

/// Stands in for `count` processes, each of which sends the same message as this one.
class FakeProcessGroup final : public ls::detail::ProcessGroupImpl {
 public:
  explicit FakeProcessGroup(int count) : count_(count) {}

  int rank() const override { return 0; }
  int size() const override { return count_; }
  std::vector<std::string> exchange(const std::string& message, ls::Seconds /*timeout*/) override {
    ++traffic.rendezvous;
    return {static_cast<std::size_t>(count_), message};
  }
  std::unique_ptr<ls::detail::Communicator> connect(std::span<const ls::Device> /*devices*/,
                                                    ls::Seconds /*timeout*/) override {
    return std::make_unique<Recorder>(traffic);
  }

  Traffic traffic;

 private:
  int count_;
};

/// Neither the number of rows nor the images' size changes the collectives.
Traffic record_step(int replicas) {
  const auto group = std::make_shared<FakeProcessGroup>(replicas);
  ls::DataParallel net(example::resnet50<ls::bfloat16>(),
                       {.devices = {ls::Device()}, .group = ls::ProcessGroup(group)});
  const auto loss_of = [](auto& m, auto x, auto y) { return ls::cross_entropy(m(x), y); };
  for (int step = 0; step < 2; ++step) {
    group->traffic = {};
    net.zero_grad();
    net.run(loss_of, ls::randn<ls::bfloat16>({2, 3, 32, 32}), ls::zeros<std::int64_t>({2}))
        .backward();
  }
  // GPUs also sum a flag for the faults that their kernels found, and an optimizer has one
  // rendezvous.
  group->traffic.others.push_back(sizeof(float));
  group->traffic.rendezvous += 2;
  return group->traffic;
}

double total(const std::vector<double>& bytes) {
  return std::accumulate(bytes.begin(), bytes.end(), 0.0);
}

double all_reduce_seconds(const std::vector<double>& bytes, int gpus) {
  const double machines = static_cast<double>(gpus) / gpus_per_machine;
  const double latency = collective_seconds + 2 * std::log2(machines) * hop_seconds;
  const double bandwidth =
      machines > 1 ? bus_bytes_per_second_between : bus_bytes_per_second_within;
  return static_cast<double>(bytes.size()) * latency +
         2.0 * (gpus - 1) / gpus * total(bytes) / bandwidth;
}

double rendezvous_seconds(int count, int gpus) {
  const double machines = static_cast<double>(gpus) / gpus_per_machine;
  if (machines == 1) return 0;
  return count * (std::log2(machines) * hop_seconds + machines * message_reading_seconds);
}

/// The replicas' threads wait while one of them issues each collective to all of the GPUs.
double host_seconds(const Traffic& traffic, bool is_blocking) {
  const auto collectives = static_cast<double>(traffic.buckets.size() + traffic.others.size());
  return collectives *
         (gpus_per_machine * launch_seconds + (is_blocking ? 0 : group_thread_seconds));
}

/// The batch lies on a machine's first GPU, and the other GPUs' shards share that one's link.
double scatter_seconds(int rows) {
  return (gpus_per_machine - 1) * rows * sample_bytes / bus_bytes_per_second_within;
}

/// The share of a step that is computation: from the GPUs waiting through all of the host's time,
/// to the host keeping ahead of them.
void print_share(int rows, double communication, double host) {
  const double compute = rows / samples_per_gpu_second;
  const double step = compute + communication + scatter_seconds(rows);
  std::printf(" %.0f–%.0f%% |", 100 * compute / (step + host), 100 * compute / step);
}

void print_modes(const Traffic& machine) {
  std::printf("Scatter takes %.1f ms at 256 rows a GPU, and %.1f ms at 32\n\n",
              scatter_seconds(256) * 1e3, scatter_seconds(32) * 1e3);
  std::puts(
      "| NCCL's mode | Host, ms a step | 256 rows a GPU | 32 rows a GPU |\n|---|--:|--:|--:|");
  const double communication = all_reduce_seconds(machine.buckets, gpus_per_machine) +
                               all_reduce_seconds(machine.others, gpus_per_machine);
  for (const bool is_blocking : {true, false}) {
    const double host = host_seconds(machine, is_blocking);
    std::printf("| %s | %.1f |", is_blocking ? "Blocking" : "Non-blocking", host * 1e3);
    for (const int rows : {256, 32}) print_share(rows, communication, host);
    std::puts("");
  }
  std::puts("");
}

void print_counts(const Traffic& traffic) {
  std::printf("%zu buckets, of", traffic.buckets.size());
  for (const double bytes : traffic.buckets) std::printf(" %.1f", bytes / 1e6);
  std::printf(" MB, %.1f MB in all; %zu other all-reduces; %d rendezvous\n\n",
              total(traffic.buckets) / 1e6, traffic.others.size(), traffic.rendezvous);
}

void print_model() {
  constexpr int scalars = 3;  // The loss, its gradient and the flag, of a few bytes each.
  const Traffic machine = record_step(gpus_per_machine);
  print_counts(machine);
  print_modes(machine);
  const std::vector<double> norms_within(
      machine.others.size() - scalars,
      total(machine.others) / double(machine.others.size() - scalars));
  std::puts(
      "| GPUs | Gradients, ms | Norms, MB | Norms, ms | With `per_process`, ms | 256 rows a GPU | "
      "With `per_process` | 32 rows a GPU | With `per_process` "
      "|\n|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
  for (const int gpus : {8, 16, 32, 64, 128, 256, 512, 1024}) {
    const Traffic traffic = record_step(gpus);
    const auto norms = static_cast<int>(norms_within.size());
    const double rest = all_reduce_seconds(std::vector<double>(scalars), gpus);
    const double gradients = all_reduce_seconds(traffic.buckets, gpus) + rest +
                             rendezvous_seconds(traffic.rendezvous - norms, gpus);
    const double whole =
        all_reduce_seconds(traffic.others, gpus) - rest + rendezvous_seconds(norms, gpus);
    const double confined = all_reduce_seconds(norms_within, gpus_per_machine);
    std::printf("| %d | %.1f | %.0f | %.1f | %.1f |", gpus, gradients * 1e3,
                total(traffic.others) / 1e6, whole * 1e3, confined * 1e3);
    for (const int rows : {256, 32}) {
      for (const double norm : {whole, confined}) {
        print_share(rows, gradients + norm, host_seconds(traffic, true));
      }
    }
    std::puts("");
  }
}

}  // namespace

int main() try { print_model(); } catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
