#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "lockstep/parallel/check_call.hpp"
#include "lockstep/parallel/data_parallel_impl.hpp"
#include "lockstep/parallel/gather.hpp"

// This folder is the wrapper. `ModuleReplicas` gives a module's tensors a copy on every device.
// Each call scatters its arguments (scatter.hpp), runs the function on all replicas
// (`DataParallelImpl::run`), and gathers the results (gather.hpp). Backward and the optimizer need
// no wrapper, because the parameters themselves know their replicas: see distributed/reducer.hpp.
namespace lockstep {
namespace detail {

/// A parameter or buffer that is passed in or out is an ordinary tensor on the other side.
template <class T>
struct Passed {
  using type = T;
};
template <class T>
  requires is_state<T>
struct Passed<T> {
  using type = Tensor<typename T::value_type>;
};

struct CheckParallel;

}  // namespace detail

/// Runs a module on several devices, and computes what the module alone computes on one.
///
/// Each call's arguments are the whole batch, and are split; results are gathered. The replicas'
/// modules persist between calls. Each call borrows a worker thread for each replica, though a lone
/// replica normally runs on the caller's thread. One thread at a time may use a wrapper.
/// docs/data-parallel.md has the rules.
template <class M>
class DataParallel {
  static_assert(Module<M>,
                "lockstep: DataParallel wraps a module; add LOCKSTEP_MODULE(members...)");

 public:
  /// Places the module's parameters and buffers on the devices. They keep their identity, so
  /// optimizers and handles made earlier still work.
  explicit DataParallel(M module, DataParallelOptions options = {})
      : impl_(std::make_unique<detail::DataParallelImpl>(std::move(options))),
        replicas_(std::make_shared<std::vector<M>>()) {
    replicas_->reserve(impl_->size());  // The inventory points into the first.
    const M& first = replicas_->emplace_back(std::move(module));
    const detail::Inventory inventory = detail::inventory_of(first);
    impl_->group().reporting_failure([&] {
      // A trial copy finds unlisted parameters, on one device too, before anything has moved.
      detail::copy_module(first, detail::ModuleReplicas::copies_on(0, inventory));
      impl_->replicas().adopt(inventory);
    });
    for (int rank = 1; rank < impl_->size(); ++rank) {
      replicas_->push_back(
          detail::copy_module(first, detail::ModuleReplicas::copies_on(rank, inventory)));
    }
  }

  /// Calls the module's `forward` on every shard. The results are gathered on `output_device()`.
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) {
    return run([](M& replica, auto&... shards) { return replica(shards...); },
               std::forward<Arguments>(arguments)...);
  }

  /// Calls `function(replica, shards...)` on every replica at once. With the loss inside it, no
  /// device holds more than its own shard. The function may also be a pointer to a member function
  /// of the module. Arguments are split, and results gathered, as docs/data-parallel.md#calls
  /// lists.
  /// ```cpp
  /// auto loss = net.run(
  ///     [](Net& m, auto rows, auto labels) { return cross_entropy(m(rows), labels); }, x, y);
  /// ```
  template <class Function, class... Arguments>
  auto run(Function&& function, Arguments&&... arguments) {
    return check_and_run<std::decay_t<Function>,
                         typename detail::Passed<std::decay_t<Arguments>>::type...>(
        std::forward<Function>(function), std::forward<Arguments>(arguments)...);
  }

  /// Calls `function(replica)` for each replica in turn, to change plain members or replace layers.
  template <class Function>
  void update(Function&& function) {
    detail::DataParallelImpl& core = impl("update");
    core.update([&](int rank) { function((*replicas_)[rank]); }, [&] { relink(core); });
  }

  /// `train` and `eval` set the mode of every replica.
  DataParallel& train(bool mode = true) {
    impl("train").recover("train");
    for (M& replica : *replicas_) replica.train(mode);
    return *this;
  }
  DataParallel& eval() { return train(false); }
  /// Tells whether the module is in training mode.
  bool is_training() const { return module().is_training(); }

  /// `parameters`, `named_parameters`, `buffers` and `named_buffers` are the module's, with no
  /// prefix in the keys. Each tensor stands for its copies on all replicas.
  auto parameters() const { return module().parameters(); }
  auto named_parameters() const { return module().named_parameters(); }
  auto buffers() const { return module().buffers(); }
  auto named_buffers() const { return module().named_buffers(); }
  /// Removes the parameters' gradients, on every replica.
  void zero_grad() const { module().zero_grad(); }
  /// Freezes all parameters, or lets them train, on every replica.
  const DataParallel& requires_grad(bool wanted) const {
    replica(0).requires_grad(wanted);
    return *this;
  }

  /// Returns the first replica. A write to one of its parameters or buffers reaches all.
  const M& module() const { return replica(0); }
  /// Returns the module of the replica at `index` in `devices()`, to read its plain members.
  const M& replica(std::size_t index) const {
    if (index >= devices().size()) {
      detail::fail("replica: there is no replica ", index, "; choose one below ", devices().size());
    }
    return (*replicas_)[index];
  }

  /// Returns this process's devices, one for each replica.
  const std::vector<Device>& devices() const { return impl("DataParallel").options().devices; }
  /// Returns the device on which results are gathered.
  Device output_device() const { return *impl("output_device").options().output_device; }

  /// Gives the module back, on the first device, and frees the other replicas.
  M unwrap() {
    impl("unwrap").recover("unwrap");
    M first = std::move(replicas_->front());
    replicas_ = nullptr;
    impl_ = nullptr;
    return first;
  }

 private:
  friend struct detail::CheckParallel;

  detail::DataParallelImpl& impl(const char* operation) const {
    if (impl_ == nullptr) {
      detail::fail(operation,
                   ": this wrapper has been unwrapped or moved from; wrap the module again");
    }
    return *impl_;
  }

  void relink(detail::DataParallelImpl& core) {
    const detail::Inventory first = detail::inventory_of(module());
    detail::copy_module(module(), detail::ModuleReplicas::copies_on(0, first));
    core.replicas().adopt(first);
    for (int rank = 1; rank < core.size(); ++rank) {
      detail::ModuleReplicas::link(rank, first, detail::inventory_of((*replicas_)[rank]));
    }
  }

  template <class Function, class... Arguments>
  auto check_and_run(Function function, Arguments... arguments) {
    // The trials share the function with the real call, since it need not be copyable.
    const auto shared = std::make_shared<Function>(std::move(function));
    if (first_calls_ != nullptr) {
      const auto trial = [&](detail::Trial& each) {
        run_trial(each, module(), shared, arguments...);
      };
      detail::DataParallelImpl& core = impl("DataParallel");
      detail::check_first_calls(*first_calls_, core, is_training(), detail::CheckedCall(trial));
    }
    return scatter_and_run(shared, arguments...);
  }

  /// Makes the call on a wrapper of its own, for `check_parallel` or LOCKSTEP_CHECK_PARALLEL.
  template <class Function, class... Arguments>
  LOCKSTEP_COLD static void run_trial(detail::Trial& trial, const M& original,
                                      const std::shared_ptr<Function>& function,
                                      Arguments... arguments) {
    [[maybe_unused]] int position = 0;
    (detail::add_values(trial, detail::concat("argument ", ++position), arguments), ...);
    DataParallel net(detail::copy_module(original, detail::deep_copies()),
                     trial.options_for(detail::inventory_of(original)));
    trial.begin(*net.impl_);
    if constexpr (std::is_void_v<decltype(net.scatter_and_run(function, arguments...))>) {
      net.scatter_and_run(function, arguments...);
    } else {
      auto result = net.scatter_and_run(function, arguments...);
      detail::add_values(trial, "the result", result);
    }
    trial.end(detail::inventory_of(net.module()));
  }

  template <class Function, class... Arguments>
  auto scatter_and_run(const std::shared_ptr<Function>& function, Arguments&... arguments) {
    static_assert(std::is_invocable_v<Function&, M&, Arguments&...>,
                  "lockstep: run's function must take the module by reference, then the arguments");
    using Returned = std::decay_t<std::invoke_result_t<Function&, M&, Arguments&...>>;
    using Result = std::conditional_t<std::is_void_v<Returned>, std::monostate,
                                      typename detail::Passed<Returned>::type>;
    // The replicas own what they use, since the caller may give up on one that stalls.
    struct Job {
      std::shared_ptr<Function> function;
      std::shared_ptr<std::vector<M>> replicas;
      std::vector<std::optional<std::tuple<Arguments...>>> shards;
      std::vector<std::optional<Result>> results;
    };
    detail::DataParallelImpl& core = impl("DataParallel");
    core.recover("DataParallel");
    const auto job =
        std::make_shared<Job>(Job{function, replicas_, decltype(Job::shards)(replicas_->size()),
                                  decltype(Job::results)(replicas_->size())});

    const auto split = core.group().reporting_failure([&] {
      detail::BatchInfo batch(core.options().dim);
      [[maybe_unused]] int position = 0;
      (batch.add("argument " + std::to_string(++position), arguments), ...);
      auto planned = core.split(batch);
      for (const int rank : planned->active.ranks) {
        // A NaN in the input is then reported by the replica that uses it, and not by the scatter.
        const detail::Scoped quiet(detail::modes().detect_anomaly, false);
        [[maybe_unused]] const detail::Scatter scatter = core.scatter_to(rank, *planned);
        std::apply([&](auto&... each) { (scatter(each), ...); },
                   job->shards[rank].emplace(arguments...));
      }
      return planned;
    });

    core.run(*split, [job](detail::Replica& replica) {
      M& own = (*job->replicas)[replica.local_rank];
      const detail::ModuleScope scope(own, -1);
      replica.arguments_begin = job->shards.data();
      replica.arguments_end = job->shards.data() + job->shards.size();
      const auto call = [&](auto&... shards) {
        return std::invoke(*job->function, own, shards...);
      };
      if constexpr (std::is_void_v<Returned>) {
        std::apply(call, *job->shards[replica.local_rank]);
      } else {
        job->results[replica.local_rank].emplace(
            std::apply(call, *job->shards[replica.local_rank]));
      }
    });

    if constexpr (!std::is_void_v<Returned>) {
      std::vector<Result*> parts;
      parts.reserve(split->active.ranks.size());
      for (const int rank : split->active.ranks) parts.push_back(&*job->results[rank]);
      const detail::Gather gather(split->active, output_device());
      core.gather([&] { gather.merge("the result", parts); }, gather.shared_uses());
      return Result(std::move(*parts.front()));
    }
  }

  std::shared_ptr<detail::FirstCalls> first_calls_ = detail::first_calls_to_check();
  std::unique_ptr<detail::DataParallelImpl> impl_;
  std::shared_ptr<std::vector<M>> replicas_;
};

}  // namespace lockstep
