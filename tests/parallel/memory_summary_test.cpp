#include <limits>

#include "io/files.hpp"
#include "lockstep/backend/memory_advice.hpp"
#include "parallel/models.hpp"

namespace lockstep::test::memory_summaries {

/// Each parameter fills its slot in a bucket with no padding.
struct Net {
  nn::Linear<double> in{8, 64};
  nn::Linear<double> out{64, 32};
  LOCKSTEP_MODULE(in, out)
  Reals forward(const Reals& x) { return out(tanh(in(x))); }
};

constexpr std::size_t weights = (9 * 64 + 65 * 32) * sizeof(double);
constexpr std::size_t state = 2 * weights + 4 * sizeof(std::int64_t);
/// Backward needs each row of the input, and of the result of `tanh`.
constexpr std::size_t row = (8 + 64) * sizeof(double);

using Figures = std::vector<std::size_t>;

/// Gives the weights, gradients, optimizer state and activations that a device has gained.
struct Gained {
  Figures operator()() const {
    const MemorySummary now = memory_summary(place);
    CHECK(now.allocated_bytes == memory_stats(place).allocated_bytes);
    CHECK(now.weight_bytes + now.gradient_bytes + now.optimizer_state_bytes + now.activation_bytes +
              now.other_bytes ==
          now.allocated_bytes);
    CHECK(now.cached_bytes <= now.reserved_bytes);
    CHECK(now.allocated_bytes + now.scratch_bytes + now.cached_bytes ==
          memory_stats(place).reserved_bytes);
    return {now.weight_bytes - before.weight_bytes, now.gradient_bytes - before.gradient_bytes,
            now.optimizer_state_bytes - before.optimizer_state_bytes,
            now.activation_bytes - before.activation_bytes};
  }
  std::size_t other() const { return memory_summary(place).other_bytes - before.other_bytes; }

  Device place;
  MemorySummary before = memory_summary(place);
};

TEST_CASE("the summary follows a bare module through a step, a move, a load and its end") {
  const Gained first{device()};
  const Gained second{other_device()};
  const ScratchFolder folder;
  {
    Net model = twin_of(Net{});
    optim::Adam adam(model.parameters());
    const Reals x = randn<double>({10, 8}, device());
    CHECK(first() == Figures{weights, 0, 0, 0});
    CHECK(first.other() == 640);
    {
      const Reals loss = sum(model(x));
      const Reals of_a_slice = sum(model(narrow(x, 0, 0, 2)));
      CHECK(first() == Figures{weights, 0, 0, 10 * row + 1024});
      loss.backward();
      CHECK(first() == Figures{weights, weights, 0, 1024});
    }
    adam.step();
    CHECK(first() == Figures{weights, weights, state, 0});
    save_checkpoint(folder / "run", model, adam);

    model.to(other_device());
    CHECK(first() == Figures{0, 0, state, 0});
    adam.step();
    CHECK(first() == Figures{0, 0, 0, 0});
    CHECK(second() == Figures{weights, weights, state, 0});

    const Reals kept_gradient = *model.out.bias.grad();
    const Reals kept_weight = model.in.bias.detach();
    adam.zero_grad();
    model.to(device());
    optim::Adam resumed(model.parameters());
    load_checkpoint(folder / "run", model, resumed);
    CHECK(first() == Figures{weights, 0, state, 0});
    CHECK(second() == Figures{0, 0, state, 0});
    CHECK(second.other() == (32 + 64) * sizeof(double));
  }
  CHECK(first() == Figures{0, 0, 0, 0});
  CHECK(second() == Figures{0, 0, 0, 0});
  CHECK(first.other() == 0);
}

TEST_CASE("the summary counts each replica's copies, master weights and LBFGS's history") {
  const Gained last{device(1)};
  const std::size_t copies = device(0) == device(1) ? 2 : 1;
  {
    DataParallel net = wrapped(Net{});
    optim::Adam adam(net.parameters());
    const Reals loss = sum(net(randn<double>({10, 8}, "cpu:9")));
    CHECK(last() == Figures{copies * weights, 0, 0, copies * 5 * row});
    loss.backward();
    adam.step();
    adam.zero_grad();
    CHECK(last() == Figures{copies * weights, copies * weights, copies * state, 0});
  }
  CHECK(last() == Figures{0, 0, 0, 0});

  const Parameter<bfloat16> w = ones<bfloat16>({100}, device(1));
  const Buffer<double> buffer = zeros<double>({5}, device(1));
  optim::SGD sgd({w});
  sum(w).backward();
  sgd.step();
  CHECK(last() == Figures{240, 400, 408, 0});
  // After one iteration it has master weights, a step count, and the last gradient and move.
  optim::LBFGS lbfgs({w}, {.max_iter = 1});
  lbfgs.step([] { return 1.0; });
  CHECK(last() == Figures{240, 400, 408 + 1208, 0});
}

TEST_CASE("what recompute keeps and brings back counts as activations, and buffers stay weights") {
  const Gained gained{device()};
  const Net model = twin_of(Net{});
  const Buffer<double> count = zeros<double>({}, device());
  Figures in_backward;
  const auto block = [&](const Reals& x) {
    count.add_(1);
    const Reals hidden = custom_op(
        "probe", [](const Reals& in) { return in * 1; },
        [&](const Reals& gradient, const Reals&) {
          in_backward = gained();
          return gradient;
        })(model.in(x));
    return model.out(hidden);
  };
  const Reals loss = sum(recompute(block, randn<double>({10, 8}, device())));
  // The argument stays, with the buffer's old value.
  CHECK(gained() == Figures{weights + 8, 0, 0, 648});
  grad(loss, std::vector<Reals>{model.in.bias, model.out.weight}, {.retain_graph = true});
  // The probe's input is back. The last layer has let its own go again.
  CHECK(in_backward[3] == 648 + 10 * 64 * sizeof(double));
  CHECK(gained() == Figures{weights + 8, 0, 0, 648});
  loss.backward();
  CHECK(gained() == Figures{weights + 8, weights, 0, 0});
}

TEST_CASE("a summary prints in readable units") {
  const MemorySummary summary{"cuda:1", 3U << 29U, 1536, 1048575, 1023, 1,
                              0,        1126,      2048, 4096,    3072};
  CHECK(detail::concat(summary) ==
        "cuda:1 has 4.0 KiB reserved and 2.0 KiB allocated, with a peak of 3.0 KiB\n"
        "  weights             1.5 GiB\n"
        "  gradients           1.5 KiB\n"
        "  optimizer state     1.0 MiB\n"
        "  activations          1023 B\n"
        "  other tensors           1 B\n"
        "  scratch                 0 B\n"
        "  cache               1.1 KiB");
}

/// Returns the error of `action` on a device that may reserve no more.
std::string error_when_full(Device place, const std::function<void()>& action) {
  empty_cache();
  set_memory_limit(place, memory_stats(place).reserved_bytes);
  std::string message;
  try {
    action();
  } catch (const OutOfMemory& error) {
    message = error.what();
  }
  set_memory_limit(place, std::numeric_limits<std::size_t>::max());
  return message;
}

TEST_CASE("OutOfMemory says what holds the memory, and which cure frees most") {
  // No other test leaves anything on these. A GPU would serve such small blocks from its cache.
  const Device place("cpu:21");
  const auto says = [](const std::string& message, const char* phrase) {
    CHECK_MESSAGE(message.find(phrase) != std::string::npos, message);
  };
  const auto ask = [&](std::int64_t bytes) {
    return error_when_full(place, [&] { empty<std::uint8_t>({bytes}, place); });
  };
  const auto step_on = [&](std::vector<Device> list) {
    DataParallel net(nn::Linear<double>(256, 128, {.bias = false}), {.devices = std::move(list)});
    optim::Adam adam(net.parameters());
    sum(net(ones<double>({2, 256}))).backward();
    return error_when_full(place, [&] { adam.step(); });
  };
  says(step_on({"cpu:20", place}), "weights 256.0 KiB, gradients 256.0 KiB, optimizer state");
  says(step_on({"cpu:20", place}), "To free most, give the optimizer .sharded = true (about 128.0");
  says(step_on({place}), "Use a smaller model");
  // This device goes from two copies of the state to one, or to half of one.
  says(step_on({place, place}), ".sharded = true (about 256.0");
  says(step_on({place, place, "cpu:20"}), ".sharded = true (about 384.0");
  {
    // Two bytes of each weight go, and a quarter of four bytes comes for its master weight.
    DataParallel net(nn::Linear<float>(256, 256, {.bias = false}),
                     {.devices = {"cpu:18", "cpu:19", "cpu:20", place}});
    optim::Adam adam(net.parameters(), {.sharded = true});
    sum(net(ones<float>({4, 256}))).backward();
    adam.step();
    says(ask(1 << 16), "weights 256.0 KiB, gradients 256.0 KiB, optimizer state 128.0 KiB");
    says(ask(1 << 16), "To free most, make the model of a 16-bit type (about 64.0 KiB)");
  }
  {
    const Parameter<double> w = zeros<double>({1 << 17}, place);
    says(ask(1 << 18), "To free most, make the model of a 16-bit type (about 512.0 KiB)");
    const Reals y = tanh(tanh(w));
    says(ask(1 << 18), "activations 2.0 MiB, other tensors 0 B, scratch 0 B, cache");
    says(ask(1 << 18), "To free most, run the model's blocks through recompute(");
    says(ask(1 << 22), "To free most, use a smaller batch");
  }
  {
    const auto block = [](const Reals& x) { return tanh(tanh(x)); };
    Reals y = zeros<double>({1 << 17}, place).requires_grad(true);
    for (int i = 0; i < 4; ++i) y = recompute(block, y);
    for (const std::string& message : {ask(1 << 18), recompute(
                                                         [&](const Reals& x) {
                                                           const Reals saved = block(block(x));
                                                           return ask(1 << 18);
                                                         },
                                                         y)}) {
      says(message, "To free most, use a smaller batch");
      CHECK(message.find("recompute") == std::string::npos);
    }
    says(ask(1 << 18), "activations 4.0 MiB, other tensors 1.0 MiB");
  }
  const Parameter<bfloat16> narrow_weights = zeros<bfloat16>({1 << 20}, place);
  const Reals kept = zeros<double>({1 << 17}, place);
  says(ask(1 << 18),
       "To free most, release the tensors that are kept but no longer needed (about "
       "768.0 KiB); or use a smaller batch");
  says(ask(1 << 20), "To free most, use a smaller batch");

  const Parameter<double> w = zeros<double>({8}, device());
  const std::string figure = detail::readable_bytes(memory_summary(device()).weight_bytes);
  check_error<OutOfMemory>([] { empty<double>({std::int64_t{1} << 50U}, device()); },
                           {"It holds weights " + figure, "smaller batch"});
}

}  // namespace lockstep::test::memory_summaries
