#include <functional>

#include "io/files.hpp"
#include "lockstep/optim/param_state.hpp"
#include "support/values.hpp"

namespace lockstep::test::master_weights {

using Floats = std::vector<float>;

/// The weight is column-major, so its order in memory is not a file's.
template <class T = bfloat16>
struct Net {
  Parameter<T> w = transpose(full<T>({2, 2}, 2), 0, 1);
  LOCKSTEP_MODULE(w)
};
using Coarse = Net<>;

constexpr float small = 0x1p-10F;  // A sixteenth of the gap between 2 and the next bfloat16.

/// Makes every gradient -1.
Tensor<float> loss_of(const Coarse& net) { return -sum(cast<float>(net.w)); }

void take_steps(const Coarse& net, optim::Optimizer& optimizer, int count = 1) {
  for (int step = 0; step < count; ++step) {
    optimizer.zero_grad();
    loss_of(net).backward();
    optimizer.step();
  }
}

/// Returns the first parameter's master weights, after checking that all replicas agree on them.
Floats masters_of(const optim::Optimizer& optimizer) {
  std::vector<Floats> all;
  for (const auto& shard : detail::core_of(optimizer)->groups[0].members[0].shards) {
    all.push_back(detail::typed<float>(detail::Var(shard.master)).to_vector());
    CHECK(all.back() == all.front());
  }
  return all.front();
}

Floats plus(Floats values, float addend) {
  for (float& value : values) value += addend;
  return values;
}

TEST_CASE("a clamp after every step keeps the progress of a bfloat16 weight") {
  Coarse net;
  net.to(device());
  optim::SGD sgd(net.parameters(), {.lr = 0.001});
  for (int step = 0; step < 500; ++step) {
    take_steps(net, sgd);
    net.w = clamp(net.w.detach(), 0, 4.6);
  }
  CHECK(cast<float>(net.w).to_vector() == Floats(4, 2.5));
}

TEST_CASE("every kind of write changes only the master weights of the elements that it changes") {
  const Tensor<bfloat16> wanted = cast<bfloat16>(tensor<float>({2, 2, 2, 1}, {2, 2}));
  const auto assign = [&](Coarse& m) { m.w = wanted; };
  const std::vector<std::function<void(DataParallel<Coarse>&)>> writes{
      [&](auto& net) { net.module().w.detach().copy_(wanted); },
      [&](auto& net) { select(select(net.module().w.detach(), 0, 1), 0, 1).fill_(1); },
      [&](auto& net) { net.parameters()[0] = wanted; }, [&](auto& net) { net.update(assign); },
      // With one sample, only the first replica runs this.
      [&](auto& net) { net.run([&](Coarse& m, const Reals&) { assign(m); }, reals({1})); }};
  for (const int count : {1, 3}) {
    for (std::size_t kind = 0; kind < writes.size(); ++kind) {
      INFO(count, " replicas, write ", kind);
      DataParallel net(Coarse{}, {.devices = replicas(count)});
      optim::SGD sgd(net.parameters(), {.lr = small});
      take_steps(net.module(), sgd, 3);
      writes[kind](net);
      take_steps(net.module(), sgd);
      CHECK(masters_of(sgd) == Floats{2 + 4 * small, 2 + 4 * small, 2 + 4 * small, 1 + small});
    }
  }
}

TEST_CASE("master weights survive a write that is followed by wrapping, or by a checkpoint") {
  const ScratchFolder folder;
  const Coarse model;
  optim::SGD sgd(model.parameters(), {.lr = small});
  const auto clear_row = [&](int row) { select(model.w.detach(), 0, row).fill_(0); };
  take_steps(model, sgd, 3);
  clear_row(0);
  const DataParallel net(model, {.devices = replicas(2)});
  take_steps(model, sgd);
  CHECK(masters_of(sgd) == Floats{small, small, 2 + 4 * small, 2 + 4 * small});
  clear_row(0);
  save_checkpoint(folder / "run", net, sgd);

  DataParallel resumed(Coarse{}, {.devices = replicas(3)});
  optim::SGD other(resumed.parameters());
  load_checkpoint(folder / "run", resumed, other);
  resumed.module().w.detach().mul_(1);
  take_steps(resumed.module(), other);
  CHECK(masters_of(other) == Floats{small, small, 2 + 5 * small, 2 + 5 * small});
}

/// A file of floats that all round to 2.
struct FloatFile {
  FloatFile() { write_safetensors(file, {{"w", tensor<float>(values, {2, 2})}}); }

  ScratchFolder folder;
  std::string file = folder / "weights";
  Floats values{2 + small, 2 + 2 * small, 2 + 3 * small, 2 + 4 * small};
};

TEST_CASE_FIXTURE(FloatFile, "master weights start from a float file, in any order of setting up") {
  for (const int count : {1, 3}) {
    std::string order = "low";  // Load, optimizer, wrapper.
    do {
      INFO(count, " replicas, order ", order);
      Coarse model;
      std::optional<DataParallel<Coarse>> net;
      std::optional<optim::SGD> sgd;
      for (const char action : order) {
        if (action == 'l') load(file, model);
        if (action == 'o') sgd.emplace(model.parameters(), optim::SGDOptions{.lr = small});
        if (action == 'w') net.emplace(model, DataParallelOptions{.devices = replicas(count)});
      }
      take_steps(model, *sgd, 2);
      CHECK(masters_of(*sgd) == plus(values, 2 * small));
    } while (std::next_permutation(order.begin(), order.end()));
  }
}

TEST_CASE_FIXTURE(FloatFile, "a file's finer values follow a clone, and yield to a later write") {
  Coarse loaded;
  loaded.w.requires_grad(false);
  load(file, loaded);
  Coarse net = clone(loaded);
  net.to(device()).w.requires_grad(true);
  select(net.w.detach(), 0, 0).fill_(1);
  optim::SGD sgd(net.parameters(), {.lr = small});
  take_steps(net, sgd);
  CHECK(masters_of(sgd) == plus({1, 1, values[2], values[3]}, small));
}

TEST_CASE_FIXTURE(FloatFile, "a load in the middle of training replaces the master weights") {
  DataParallel net(Coarse{}, {.devices = replicas(2)});
  optim::SGD sgd(net.parameters(), {.lr = small});
  const auto masters_after_step = [&] {
    take_steps(net.module(), sgd);
    return plus(masters_of(sgd), -small);
  };
  save(folder / "rounded", net);
  take_steps(net.module(), sgd);
  load(file, net);
  CHECK(masters_after_step() == values);
  load(file, net);
  load(folder / "rounded", net);
  CHECK(masters_after_step() == Floats(4, 2));
  load(file, net, {.master_weights = false});
  CHECK(masters_after_step() == Floats(4, 2));
}

TEST_CASE_FIXTURE(FloatFile,
                  "a checkpoint from before the first step keeps a file's finer values") {
  Coarse first;
  load(file, first);
  select(first.w.detach(), 0, 0).fill_(1);
  save_checkpoint(folder / "run", first, optim::Adam(first.parameters(), {.lr = 0}));

  DataParallel net(Coarse{}, {.devices = replicas(2)});
  optim::Adam adam(net.parameters());
  load_checkpoint(folder / "run", net, adam);
  take_steps(net.module(), adam);
  CHECK(masters_of(adam) == Floats{1, 1, values[2], values[3]});
}

TEST_CASE_FIXTURE(FloatFile, "a run in float goes on in bfloat16 from its own weights") {
  Net<float> fine;
  load(file, fine);
  optim::SGD saved(fine.parameters(), {.lr = small, .momentum = 0.5});
  (-sum(fine.w)).backward();
  saved.step();
  save_checkpoint(folder / "run", fine, saved);

  DataParallel net(Coarse{}, {.devices = replicas(2)});
  optim::SGD sgd(net.parameters());
  load_checkpoint(folder / "run", net, sgd);
  take_steps(net.module(), sgd);
  CHECK(masters_of(sgd) == plus(values, 2.5F * small));
}

TEST_CASE_FIXTURE(FloatFile, "a file's finer values take no memory on a device") {
  Coarse net;
  net.to(device());
  const std::size_t before = memory_stats(device()).allocated_bytes;
  load(file, net);
  CHECK(memory_stats(device()).allocated_bytes == before);
}

}  // namespace lockstep::test::master_weights
