#include <filesystem>
#include <thread>

#include "io/files.hpp"
#include "sim/scopes.hpp"
#include "sim/training.hpp"
#include "support/errors.hpp"

// What an aborted collective left behind never reaches the weights, the buffers or a file.
namespace lockstep::test::after_abort_test {

/// It also covers each rendezvous of the replicas, so it leaves room for a busy machine.
constexpr Seconds timeout{1};

/// The weights and buffers of every replica.
std::vector<std::vector<float>> state_of(const TinyTraining& training) {
  std::vector<std::vector<float>> all = training.weights();
  for (std::size_t rank = 0; rank < 2; ++rank) {
    const TinyNet& net = training.net.replica(rank);
    all.push_back(net.norm1.running_mean.to_vector());
    all.push_back(net.norm2.running_var.to_vector());
    all.push_back({static_cast<float>(net.norm1.num_batches_tracked.item())});
  }
  return all;
}

std::vector<std::vector<float>> state_after(int steps) {
  TinyTraining unbroken(gpus({0, 1}));
  for (int step = 0; step < steps; ++step) unbroken.step();
  return state_of(unbroken);
}

/// A run that has taken one step, and so has loaded its kernels.
struct Started : TinyTraining {
  Started() : TinyTraining(warmed_up_gpus({0, 1}), timeout) {
    step();
    wait();
  }

  bool has_taken(int steps) const { return state_of(*this) == state_after(steps); }
};

TEST_CASE("a step is refused the gradients of a pass whose abort has already been reported") {
  Started training;
  const auto before = training.weights();
  const Tensor<float> loss = training.forward();
  {
    const WithFaults faults({.silent_from_collective = 2});
    loss.backward();
    check_error<DeviceError>([&] { training.wait(); }, {"did not end within"});
  }
  check_error<DeviceError>([&] { training.adam.step(); }, {"step: ", "all_reduce", "zero_grad()"});
  check_error<DeviceError>([&] { clip_grad_norm(training.net.parameters(), 1); }, {"zero_grad()"});

  // Adding sound gradients to them, or taking the module out, does not mend them.
  training.net.run(fashion_loss, training.pixels, training.labels).backward();
  CHECK_THROWS_AS(training.adam.step(), DeviceError);
  const bool is_unchanged = training.weights() == before;
  CHECK(is_unchanged);
  TinyNet bare = training.net.unwrap();
  CHECK_THROWS_AS(training.adam.step(), Error);
  bare.to(gpu(2));
  CHECK_THROWS_AS(training.adam.step(), Error);
}

TEST_CASE("backward refuses a graph whose forward pass was aborted") {
  Started training;
  Tensor<float> loss;
  {
    const WithFaults faults({.silent_from_collective = 1});
    loss = training.forward();
    check_error<DeviceError>([&] { loss.item(); }, {"did not end within"});
  }
  check_error<DeviceError>([&] { loss.backward(); }, {"all_reduce", "zero_grad()"});
  CHECK_THROWS_AS(training.adam.step(), Error);
  training.step();
  CHECK(training.has_taken(2));
}

TEST_CASE("a rerun behind a collective that never ends gives its error, and changes no weight") {
  Started training;
  training.recomputes = true;
  {
    const WithFaults faults({.silent_from_collective = 1});
    check_error<DeviceError>(
        [&] {
          training.step();
          training.wait();
        },
        {"did not end within"});
  }
  training.step();
  CHECK(training.has_taken(2));
}

TEST_CASE("a save after an abort has the weights and statistics from before that pass") {
  const ScratchFolder folder;
  const std::string path = folder / "net.safetensors";
  Started training;
  {
    const WithFaults faults({.silent_from_collective = 1});
    training.step();
    check_error<DeviceError>([&] { save(path, training.net); }, {"did not end within"});
    CHECK_FALSE(std::filesystem::exists(path));
    save(path, training.net);  // The peer is still silent, and the save does not need it.
  }
  TinyTraining loaded(gpus({0, 1}));
  load(path, loaded.net);
  const bool is_same = state_of(loaded) == state_after(1);
  CHECK(is_same);
}

TEST_CASE("a step that only some GPUs took before an abort is taken by all or by none") {
  for (const int late : {0, 1}) {
    INFO("cuda:", late, " is late");
    Started training;
    training.forward().backward();
    training.wait();
    sim::launch_endless_kernel(cuda::stream(gpu(late)));
    training.adam.step();
    // The other GPU runs its step, and then waits in the next pass's first collective.
    training.forward();
    const int communicators = sim::resources(late).communicators;
    const std::jthread ender([] {
      std::this_thread::sleep_for(3 * timeout);
      sim::end_endless_kernels();
    });
    check_error<DeviceError>([&] { training.wait(); }, {"did not arrive"});
    CHECK(sim::resources(late).communicators < communicators);
    training.step();

    TinyTraining unbroken(gpus({0, 1}));
    for (int step = 0; step < (late == 0 ? 2 : 3); ++step) unbroken.step();
    const bool is_same = training.weights() == unbroken.weights();
    CHECK(is_same);
  }
}

struct Tracker {
  Buffer<float> total = zeros<float>({});
  LOCKSTEP_MODULE(total)

  void forward(const Tensor<float>& x) { total += batch_sum(x); }
};

TEST_CASE("a buffer that an aborted pass wrote is neither saved nor used until it is set again") {
  const ScratchFolder folder;
  const std::string path = folder / "tracker.safetensors";
  DataParallel net(Tracker{}, {.devices = gpus({0, 1}), .timeout = timeout});
  const Tensor<float> x = tensor<float>({1, 2, 3, 4});
  net(x);
  save(path, net);
  {
    const WithFaults faults({.silent_from_collective = 1});
    net(x);
    check_error<DeviceError>([] { synchronize(gpu(0)); }, {"did not end within"});
  }
  check_error([&] { save(path, net); }, {"'total'", "aborted", "load a checkpoint"});
  check_error([&] { net(x); }, {"'total'", "aborted", "load a checkpoint"});
  load(path, net);
  net(x);
  CHECK(net.replica(1).total.item() == 20);

  // A buffer that was written before the collective that is aborted stays sound.
  {
    const WithFaults faults({.silent_from_collective = 1});
    net.run([](Tracker&, const Tensor<float>& rows) { return batch_sum(rows); }, x);
    check_error<DeviceError>([] { synchronize(gpu(0)); }, {"did not end within"});
  }
  net(x);
  CHECK(net.replica(1).total.item() == 30);
}

struct TwoTrackers {
  Buffer<float> first = zeros<float>({});
  Buffer<float> second = zeros<float>({});
  LOCKSTEP_MODULE(first, second)

  void forward(const Tensor<float>& x) {
    const Tensor<float> total = batch_sum(x);
    first += total;
    second += total;
    total.item();
  }
};

TEST_CASE("an abort that surfaces inside a call spoils each buffer, and starts no communicator") {
  const ScratchFolder folder;
  const std::string path = folder / "trackers.safetensors";
  DataParallel net(TwoTrackers{}, {.devices = gpus({0, 1}), .timeout = timeout});
  const Tensor<float> x = tensor<float>({1, 2, 3, 4});
  net(x);
  save(path, net);
  {
    const WithFaults faults({.silent_from_collective = 1});
    check_error<DeviceError>([&] { net(x); }, {"did not end within"});
    CHECK(sim::faults_struck() == 1);
  }
  check_error(
      [&] { save_checkpoint(folder / "second.safetensors", named("second", net.module().second)); },
      {"'second'", "aborted"});
  load(path, net);
  net(x);
  CHECK(net.replica(1).second.item() == 20);
}

TEST_CASE("weights that a hand-written update took from half-summed gradients are not saved") {
  const ScratchFolder folder;
  const std::string path = folder / "net.safetensors";
  const std::function<void(Tensor<float>&, const Tensor<float>&)> updates[] = {
      [](Tensor<float>& weight, const Tensor<float>& gradient) { weight -= gradient; },
      [](Tensor<float>& weight, const Tensor<float>& gradient) {
        weight.copy_(weight - gradient);
      }};
  for (const auto& update : updates) {
    Started training;
    Tensor<float> weight = training.net.module().head.weight;
    const auto update_by_hand = [&] {
      const NoGrad no_grad;
      update(weight, *weight.grad());
    };
    training.forward().backward();
    update_by_hand();
    save(path, training.net);
    const auto saved = training.weights();
    const Tensor<float> loss = training.forward();
    {
      const WithFaults faults({.silent_from_collective = 2});
      loss.backward();
      const auto update_and_wait = [&] {
        update_by_hand();
        training.wait();
      };
      check_error<DeviceError>(update_and_wait, {"did not end within"});
    }
    {
      const NoGrad no_grad;
      weight -= zeros_like(weight);  // A sound write on top does not mend it.
    }
    check_error([&] { save(path, training.net); }, {"'head.weight'", "aborted"});
    load(path, training.net);
    save(path, training.net);
    const bool is_restored = training.weights() == saved;
    CHECK(is_restored);
  }
}

TEST_CASE("grad and backward refuse a graph outside the wrapper that an aborted call has fed") {
  Started training;
  Parameter<float> scale = ones<float>({}, gpu(0));
  const auto scaled_loss = [&] {
    Tensor<float> frozen;
    {
      const NoGrad no_grad;
      frozen = training.forward();
    }
    return scale * frozen;
  };
  scaled_loss().backward();
  Tensor<float> loss;
  {
    const WithFaults faults({.silent_from_collective = 1});
    loss = scaled_loss();
    check_error<DeviceError>([&] { loss.item(); }, {"did not end within"});
  }
  check_error<DeviceError>([&] { grad(loss, scale); }, {"all_reduce"});
  check_error<DeviceError>([&] { loss.backward(); }, {"all_reduce", "zero_grad()"});
  CHECK_NOTHROW(scaled_loss().backward());
}

TEST_CASE("reusing pinned memory, as a loader's worker does, leaves an abort to the next wait") {
  Ring ring{gpus({0, 1})};
  static constexpr std::size_t bytes = std::size_t{2} << 20U;  // It gets a slab to itself.
  const auto pin = [] {
    detail::Allocator& pinned = *detail::backend_of(gpu(0)).pinned_allocator();
    return std::make_shared<detail::Storage>(Device(), pinned, bytes);
  };
  const detail::Array target = detail::empty_array(bytes, DType::uint8, gpu(0));
  empty_cache();
  target.queue().upload(target.data, pin()->data(), bytes);
  ring.all_reduce(1);
  synchronize(gpu(0));
  ring.timeout = Seconds(0.1);
  const WithFaults faults({.silent_from_collective = 1});
  const detail::AbortNumber before = detail::latest_abort();
  ring.all_reduce(1);
  REQUIRE(eventually([&] { return detail::latest_abort() != before; }));
  CHECK_NOTHROW(pin());
  check_error<DeviceError>([] { synchronize(gpu(0)); }, {"did not end within"});
}

TEST_CASE("dropping a blob behind a stuck collective hides neither the error nor the bad step") {
  Started training;
  const auto before = training.weights();
  const Tensor<float> lender = zeros<float>({1}, gpu(0));
  bool is_deleted = false;
  Tensor<float> blob =
      from_blob(lender.data(), {1}, gpu(0), {.deleter = [&](void*) { is_deleted = true; }});
  const Tensor<float> loss = training.forward();
  {
    const WithFaults faults({.silent_from_collective = 2});
    loss.backward();
    blob = {};
  }
  CHECK(is_deleted);
  check_error<DeviceError>([&] { training.adam.step(); }, {"did not end within"});
  const bool is_unchanged = training.weights() == before;
  CHECK(is_unchanged);
}

TEST_CASE("a GPU outside the communicator takes no step with what an aborted one sent it") {
  Parameter<float> outside = ones<float>({5}, gpu(2));
  optim::SGD sgd({outside}, {.lr = 1});
  Ring ring{gpus({0, 1})};
  const auto step = [&] {
    sgd.zero_grad();
    ring.all_reduce(1);
    const auto sums = from_blob<float>(ring.buffers[0].data, {5}, gpu(0));
    sum(outside * sums.to(gpu(2))).backward();
    sgd.step();
    synchronize(gpu(2));
  };
  step();
  ring.timeout = Seconds(0.5);
  const WithFaults faults({.silent_from_collective = 1});
  check_error<DeviceError>(step, {"did not end within"});
  CHECK(outside.to_vector() == std::vector<float>(5, -1));
}

}  // namespace lockstep::test::after_abort_test
