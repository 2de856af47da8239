// lockstep's side of bench/memory.sh. For each line of standard input it trains the GPT-2 example's
// model for two steps, and prints a line with the allocator's counts in the second step.
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gpt2/model.hpp"

#ifdef LOCKSTEP_BENCH_SIMULATED
#include "sim/simulator/choices.hpp"
#include "sim/simulator/control.hpp"
#endif

namespace ls = lockstep;

namespace {

/// One line of input. The fields are those of `Run` in memory_formula.py, and then a limit.
struct Run {
  std::int64_t layers = 0, width = 0, heads = 0, context = 0, vocabulary = 0, batch = 0;
  int devices = 0;
  bool is_sharded = false, recomputes = false, is_16_bit = false;
  std::size_t limit = 0;  ///< On each device's reserved bytes.
};

std::istream& operator>>(std::istream& in, Run& run) {
  return in >> run.layers >> run.width >> run.heads >> run.context >> run.vocabulary >> run.batch >>
         run.devices >> run.is_sharded >> run.recomputes >> run.is_16_bit >> run.limit;
}

std::vector<ls::Device> first_devices(ls::DeviceKind kind, int count) {
  std::vector<ls::Device> devices;
  devices.reserve(count);
  for (int i = 0; i < count; ++i) devices.emplace_back(kind, i);
  return devices;
}

/// Layers make their weights on the host, which has no room for the largest models. So this builds
/// a model of width 1, and gives it weights of the real shapes, as zeros on the device.
template <class T>
gpt2::GPT2<T> model_on(ls::Device device, const Run& run) {
  gpt2::GPT2<T> model(gpt2::Config{.vocab_size = 1,
                                   .n_positions = 1,
                                   .n_embd = 1,
                                   .n_layer = run.layers,
                                   .n_head = run.heads,
                                   .embd_pdrop = 0,
                                   .attn_pdrop = 0,
                                   .resid_pdrop = 0});
  const std::int64_t width = run.width;
  const auto resize = [&](ls::nn::Linear<T>& layer, std::int64_t inputs, std::int64_t outputs) {
    layer.weight = ls::zeros<T>({outputs, inputs}, device);
    layer.bias = ls::zeros<T>({outputs}, device);
  };
  model.lm_head.weight = {};
  model.wte.weight = ls::zeros<T>({run.vocabulary, width}, device);
  model.wpe.weight = ls::zeros<T>({run.context, width}, device);
  model.lm_head.weight = model.wte.weight;
  for (gpt2::Block<T>& block : model.h) {
    block.ln_1 = ls::nn::LayerNorm<T>(width);
    block.ln_2 = ls::nn::LayerNorm<T>(width);
    resize(block.attn.c_attn, width, 3 * width);
    resize(block.attn.c_proj, width, width);
    resize(block.mlp.c_fc, width, 4 * width);
    resize(block.mlp.c_proj, 4 * width, width);
  }
  model.ln_f = ls::nn::LayerNorm<T>(width);
  model.recomputes = run.recomputes;
  return model;
}

/// Returns the summary between forward and backward, with the whole step's peak. It is that of the
/// device with the highest peak.
template <class T>
ls::MemorySummary measure(const Run& run, const std::vector<ls::Device>& devices) {
  ls::DataParallel net(model_on<T>(devices.front(), run), {.devices = devices});
  ls::optim::AdamW adamw(net.parameters(), {.sharded = run.is_sharded});
  ls::optim::GradScaler scaler({.enabled = std::is_same_v<T, ls::float16>});
  // A view of one element, so that the whole batch does not count on the first CPU device.
  const auto tokens =
      expand(ls::zeros<std::int64_t>({1, 1}), {run.batch * run.devices, run.context});

  std::vector<ls::MemorySummary> summaries;
  for (int step = 0; step < 2; ++step) {  // The first makes the plans and the optimizer's state.
    for (const ls::Device device : devices) ls::reset_peak_memory_stats(device);
    const auto loss = net.run(gpt2::next_token_loss<T>, tokens, tokens);
    summaries.clear();
    for (const ls::Device device : devices) summaries.push_back(ls::memory_summary(device));
    scaler.scale(loss).backward();
    scaler.unscale_(adamw);
    ls::clip_grad_norm(net.parameters(), 1);
    scaler.step(adamw);
    scaler.update();
    adamw.zero_grad();
  }

  ls::MemorySummary fullest;
  for (ls::MemorySummary& summary : summaries) {
    const ls::MemoryStats stats = ls::memory_stats(summary.device);
    summary.peak_allocated_bytes = stats.peak_allocated_bytes;
    summary.reserved_bytes = stats.reserved_bytes;
    if (summary.peak_allocated_bytes > fullest.peak_allocated_bytes) fullest = summary;
  }
  return fullest;
}

void print_counts(const Run& run, const std::vector<ls::Device>& devices) try {
  ls::empty_cache();
  for (const ls::Device device : devices) ls::set_memory_limit(device, run.limit);
  const ls::MemorySummary counts =
      run.is_16_bit ? measure<ls::float16>(run, devices) : measure<float>(run, devices);
  std::cout << counts.weight_bytes << ' ' << counts.gradient_bytes << ' '
            << counts.optimizer_state_bytes << ' ' << counts.activation_bytes << ' '
            << counts.peak_allocated_bytes << ' ' << counts.reserved_bytes << '\n';
} catch (const ls::OutOfMemory&) {
  std::cout << "out of memory\n";
}

}  // namespace

int main() try {
  std::vector<Run> runs;
  for (Run run; std::cin >> run;) runs.push_back(run);
  if (!std::cin.eof() || runs.empty())
    throw ls::Error("bench/memory.sh gives this program its input");
#ifdef LOCKSTEP_BENCH_SIMULATED
  const ls::DeviceKind kind = ls::DeviceKind::cuda;
  // A communicator tests its links when it starts, which it cannot do once transfers are skipped.
  for (const Run& run : runs) {
    ls::DataParallel net(ls::nn::Linear<float>(1, 1),
                         {.devices = first_devices(kind, run.devices)});
    sum(net(ls::zeros({run.devices, 1}))).backward();
  }
  ls::sim::set_faults({.skips_kernels = true, .skips_transfers = true});
  const ls::sim::AddressesOnly no_memory;
#else
  const ls::DeviceKind kind = ls::DeviceKind::cpu;
#endif
  for (const Run& run : runs) print_counts(run, first_devices(kind, run.devices));
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
