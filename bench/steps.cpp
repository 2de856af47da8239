// lockstep's side of the whole-step benchmark. It speaks the protocol that workers.py describes.
//   bench_steps DEVICES                                    lists and describes the devices
//   bench_steps DEVICES NETWORK fp32|bf16 BATCH wrapped|bare|mpi [OPTION]
// The options:
//   --repeatable   keeps to the cuDNN engines whose results repeat, as the library does by default
//   --profile      in place of the protocol, runs one steady step for a profiler
//   --trace FILE   likewise, for a Trace
#include <chrono>
#include <cstdint>
#include <functional>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#ifdef LOCKSTEP_BENCH_MPI
#include <lockstep/mpi.hpp>
#endif

#include "networks.hpp"
#include "profiler_range.hpp"
#include "resident_memory.hpp"
#include "support/resnet.hpp"

namespace ls = lockstep;

namespace {

/// A field of resident memory, less the pages of files, which are mostly code.
std::int64_t data_bytes(const std::string& field) {
  return bench::status_bytes(field) - bench::status_bytes("RssFile");
}

struct Job {
  std::vector<ls::Device> devices;
  std::int64_t batch;
  bool is_wrapped;
  /// If set, it is given one steady step to run, and nothing is timed.
  std::function<void(const std::function<void()>&)> observer{};
  ls::ProcessGroup group{};
  std::int64_t idle_bytes = data_bytes("VmRSS");

  std::int64_t peak_bytes() const {
    if (devices.front().is_cpu()) return (data_bytes("VmHWM") - idle_bytes) * group.size();
    std::int64_t total = 0;
    for (const ls::Device device : std::set(devices.begin(), devices.end())) {
      total += static_cast<std::int64_t>(ls::memory_stats(device).reserved_bytes);
    }
    return total;
  }

  /// The steps of the next turn, which only the first process is told; negative at the end.
  int next_turn() const {
    int count = -1;
    if (group.rank() == 0) std::cin >> count;
#ifdef LOCKSTEP_BENCH_MPI
    if (group.size() == 1) return count;
    MPI_Request request{};
    MPI_Ibcast(&count, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
    // A blocking call would spin through the other contenders' turns.
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
#endif
    return count;
  }

  void serve(std::int64_t parameters, const std::function<void()>& step) const {
    const auto whole_step = [&] {
      step();
      for (const ls::Device device : devices) ls::synchronize(device);
    };
    if (observer) {
      // By the fifth step, plans are made and the allocator's cache has settled.
      for (int i = 0; i < 4; ++i) whole_step();
      return observer(whole_step);
    }
    if (group.rank() > 0) std::cout.setstate(std::ios::failbit);
    for (int count = next_turn(); count >= 0; count = next_turn()) {
      std::cout << R"({"seconds": [)";
      for (int i = 0; i < count; ++i) {
        const auto start = std::chrono::steady_clock::now();
        whole_step();
        const ls::Seconds elapsed = std::chrono::steady_clock::now() - start;
        std::cout << (i > 0 ? ", " : "") << elapsed.count();
      }
      std::cout << R"(], "peak_bytes": )" << peak_bytes() << R"(, "parameters": )" << parameters
                << "}\n"
                << std::flush;
    }
  }
};

template <class T, class Net>
void train(const Job& job, Net net, ls::Shape shape, std::int64_t classes) {
  const ls::Device first = job.devices.front();
  std::vector<std::int64_t> labels(job.batch);
  for (std::int64_t i = 0; i < job.batch; ++i) labels[i] = i % classes;
  shape.insert(0, job.batch);
  const auto x = ls::randn<T>(shape, first);
  const auto y = ls::tensor<std::int64_t>(labels, job.batch, first);

  net.to(first);
  std::int64_t parameters = 0;
  for (const auto& parameter : net.parameters()) parameters += parameter.shape().numel();
  ls::optim::SGD sgd(net.parameters(), {.lr = 0.001, .momentum = 0.9});
  const auto loss_of = [](Net& m, const auto& in, const auto& targets) {
    return ls::cross_entropy(m(in), targets);
  };
  const auto serve = [&](const auto& forward) {
    job.serve(parameters, [&] {
      sgd.zero_grad();
      forward().backward();
      sgd.step();
    });
  };
  if (!job.is_wrapped) return serve([&] { return loss_of(net, x, y); });
  ls::DataParallel wrapped(std::move(net), {.devices = job.devices, .group = job.group});
  serve([&] { return wrapped.run(loss_of, x, y); });
}

void small_ops(const Job& job) {
  const auto x = ls::ones<float>({8}, job.devices.front()).requires_grad(true);
  job.serve(8, [&] {
    ls::Tensor<float> y = x;
    for (std::int64_t i = 0; i < job.batch / 2; ++i) y = relu(y + x);
    sum(y).backward();
  });
}

template <class T>
void train_resnet(const Job& job, const std::string& name) {
  if (name == "resnet18") return train<T>(job, example::resnet18<T>(), {3, 224, 224}, 1000);
  if (name == "resnet50") return train<T>(job, example::resnet50<T>(), {3, 224, 224}, 1000);
  throw ls::Error("there is no network '" + name + "' in this type");
}

void run(const Job& job, const std::string& network, const std::string& dtype) {
  if (dtype == "bf16") return train_resnet<ls::bfloat16>(job, network);
  if (network == "mlp") return train<float>(job, bench::Mlp{}, {784}, 10);
  if (network == "convnet") return train<float>(job, bench::ConvNet{}, {1, 28, 28}, 10);
  if (network == "small_ops") return small_ops(job);
  train_resnet<float>(job, network);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc < 6) throw ls::Error("this program is started by bench/run.sh");
  const std::vector<ls::Device> devices = ls::devices(argv[1]);
  if (argc == 2) {
    std::cout << ls::detail::list_devices(devices) << '\n' << ls::describe();
#ifdef LOCKSTEP_BENCH_MPI
    std::cout << "mpi: " << LOCKSTEP_BENCH_MPI << '\n';
#endif
    return 0;
  }
  const std::string option = argc > 6 ? argv[6] : "";
  // PyTorch's cudnn.benchmark times the engines too, and takes those that do not repeat.
  const ls::TimeConvolutions timed;
  const ls::AllowNondeterministic any_engine(option != "--repeatable");
  const std::string mode = argv[5];
  const std::int64_t batch = std::stoll(argv[4]);
#ifdef LOCKSTEP_BENCH_MPI
  if (mode == "mpi") {
    const ls::mpi::Group world;
    const std::int64_t rows = (batch + world.rank()) / world.size();
    run({{devices.at(world.rank())}, rows, true, {}, world}, argv[2], argv[3]);
    return 0;
  }
#endif
  Job job{devices, batch, mode == "wrapped"};
  if (option == "--profile") {
    job.observer = [&](const auto& step) { bench::profile(devices.front(), step); };
  } else if (option == "--trace" && argc == 8) {
    job.observer = [&](const auto& step) {
      ls::Trace trace(argv[7]);
      step();
      trace.finish();
    };
  } else if (!option.empty() && option != "--repeatable") {
    throw ls::Error("'" + option + "' is none of --repeatable, --profile and --trace FILE");
  }
  run(job, argv[2], argv[3]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
