// lockstep's side of the whole-step benchmark. It speaks the protocol that workers.py describes.
//   bench_steps DEVICES                                    lists and describes the devices
//   bench_steps DEVICES NETWORK fp32|bf16 BATCH wrapped|bare|mpi [OPTION]
// The options:
//   --repeatable   keeps to the cuDNN engines whose results repeat, as the library does by default
//   --recompute    recomputes each block of a GPT
//   --sharded      shards the optimizer
//   --profile      in place of the protocol, runs one steady step for a profiler
//   --trace FILE   likewise, for a Trace
#include <chrono>
#include <cstdint>
#include <functional>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#ifdef LOCKSTEP_BENCH_MPI
#include <lockstep/mpi.hpp>
#endif

#include "gpt2/model.hpp"
#include "networks.hpp"
#include "profiler_range.hpp"
#include "resident_memory.hpp"
#include "support/resnet.hpp"
#include "unet.hpp"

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
  bool recomputes = false;
  bool is_sharded = false;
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

/// Serves steps of `loss_of(net, x, y)`. `update` follows backward.
template <class Net, class Loss, class X, class Y>
void train(const Job& job, Net& net, ls::optim::Optimizer& optimizer,
           const std::function<void()>& update, const Loss& loss_of, const X& x, const Y& y) {
  net.to(job.devices.front());
  std::optional<ls::DataParallel<Net>> wrapped;
  if (job.is_wrapped) {
    wrapped.emplace(net, ls::DataParallelOptions{.devices = job.devices, .group = job.group});
  }
  job.serve(ls::parameter_count(net), [&] {
    optimizer.zero_grad();
    (wrapped ? wrapped->run(loss_of, x, y) : loss_of(net, x, y)).backward();
    update();
  });
}

/// Returns the numbers from 0 to `limit` - 1, over and over.
ls::Tensor<std::int64_t> labels(const Job& job, const ls::Shape& shape, std::int64_t limit) {
  std::vector<std::int64_t> values(shape.numel());
  for (std::int64_t i = 0; i < shape.numel(); ++i) values[i] = i % limit;
  return ls::tensor<std::int64_t>(values, shape, job.devices.front());
}

template <class T, class Net>
void train_classifier(const Job& job, Net net, ls::Shape shape, std::int64_t classes) {
  shape.insert(0, job.batch);
  ls::optim::SGD sgd(net.parameters(), {.lr = 0.001, .momentum = 0.9, .sharded = job.is_sharded});
  const auto loss_of = [](Net& m, const auto& x, const auto& y) {
    return ls::cross_entropy(m(x), y);
  };
  train(
      job, net, sgd, [&] { sgd.step(); }, loss_of, ls::randn<T>(shape, job.devices.front()),
      labels(job, job.batch, classes));
}

/// Does as `gpt2::next_token_loss`, with each block recomputed.
template <class T>
ls::Tensor<float> recomputed_loss(const gpt2::GPT2<T>& m, const ls::Tensor<std::int64_t>& inputs,
                                  const ls::Tensor<std::int64_t>& targets) {
  auto x = m.drop(m.wte(inputs) + m.wpe(ls::arange<std::int64_t>(inputs.size(1), inputs.device())));
  for (const gpt2::Block<T>& block : m.h) x = recompute(block, x, nullptr);
  return cross_entropy(flatten(m.lm_head(m.ln_f(x)), 0, 1), flatten(targets));
}

template <class T>
void train_gpt(const Job& job, gpt2::Config config) {
  config.embd_pdrop = config.attn_pdrop = config.resid_pdrop = 0;
  gpt2::GPT2<T> net = gpt2::new_model<T>(config);
  const ls::ParameterList parameters = net.parameters();
  ls::optim::AdamW adamw(parameters, {.lr = 1e-4, .sharded = job.is_sharded});
  const auto update = [&] {
    ls::clip_grad_norm(parameters, 1);
    adamw.step();
  };
  const auto tokens = labels(job, {job.batch, config.n_positions}, config.vocab_size);
  train(job, net, adamw, update, job.recomputes ? &recomputed_loss<T> : &gpt2::next_token_loss<T>,
        tokens, tokens);
}

template <class T>
void train_unet(const Job& job) {
  bench::UNet<T> net;
  ls::optim::AdamW adamw(net.parameters(), {.lr = 1e-4, .sharded = job.is_sharded});
  const auto loss_of = [](auto& m, const auto& x, const auto& y) { return ls::mse_loss(m(x), y); };
  const auto images = [&] { return ls::randn<T>({job.batch, 3, 32, 32}, job.devices.front()); };
  train(job, net, adamw, [&] { adamw.step(); }, loss_of, images(), images());
}

void small_ops(const Job& job) {
  const auto x = ls::ones<float>({8}, job.devices.front()).requires_grad(true);
  job.serve(8, [&] {
    ls::Tensor<float> y = x;
    for (std::int64_t i = 0; i < job.batch / 2; ++i) y = relu(y + x);
    sum(y).backward();
  });
}

gpt2::Config small_gpt(std::int64_t length, std::int64_t layers = 4) {
  return {.vocab_size = 8192, .n_positions = length, .n_embd = 256, .n_layer = layers, .n_head = 4};
}

/// Runs one of the networks that exist in both types.
template <class T>
void run_as(const Job& job, const std::string& name) {
  const ls::Shape photo{3, 224, 224};
  if (name == "resnet18") return train_classifier<T>(job, example::resnet18<T>(), photo, 1000);
  if (name == "resnet50") return train_classifier<T>(job, example::resnet50<T>(), photo, 1000);
  if (name == "gpt") return train_gpt<T>(job, small_gpt(256));
  if (name == "gpt_long") return train_gpt<T>(job, small_gpt(2048));
  if (name == "gpt_deep") return train_gpt<T>(job, small_gpt(256, 12));
  if (name == "gpt2") return train_gpt<T>(job, {});
  if (name == "diffusion") return train_unet<T>(job);
  throw ls::Error("there is no network '" + name + "' in this type");
}

void run(const Job& job, const std::string& network, const std::string& dtype) {
  if (dtype == "bf16") return run_as<ls::bfloat16>(job, network);
  if (network == "mlp") return train_classifier<float>(job, bench::Mlp{}, {784}, 10);
  if (network == "convnet") return train_classifier<float>(job, bench::ConvNet{}, {1, 28, 28}, 10);
  if (network == "small_ops") return small_ops(job);
  run_as<float>(job, network);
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
    run({{devices.at(world.rank())}, rows, true, {}, world, option == "--sharded"}, argv[2],
        argv[3]);
    return 0;
  }
#endif
  Job job{devices, batch, mode == "wrapped"};
  if (option == "--sharded") {
    job.is_sharded = true;
  } else if (option == "--profile") {
    job.observer = [&](const auto& step) { bench::profile(devices.front(), step); };
  } else if (option == "--trace" && argc == 8) {
    job.observer = [&](const auto& step) {
      ls::Trace trace(argv[7]);
      step();
      trace.finish();
    };
  } else if (option == "--recompute") {
    job.recomputes = true;
  } else if (!option.empty() && option != "--repeatable") {
    throw ls::Error(
        "'" + option +
        "' is none of --repeatable, --recompute, --sharded, --profile and --trace FILE");
  }
  run(job, argv[2], argv[3]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
