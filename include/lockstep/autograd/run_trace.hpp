#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lockstep/autograd/outer_state.hpp"
#include "lockstep/autograd/recompute_observer.hpp"
#include "lockstep/core/hash.hpp"

// How both runs of a recomputed function describe their operations, so that they can be compared.
namespace lockstep::detail {

inline std::ptrdiff_t byte_offset(const Array& array) {
  return array.as<std::byte>() - static_cast<std::byte*>(array.storage->data());
}

/// One entry of a run's log: an operation, a write in place, an assignment or a collective. In the
/// code for `recompute`, "step" means such an entry and never an optimizer's step.
struct RunStep {
  const char* operation = "";
  Shape shape{};  ///< The result's, if there is one.
  /// A hash of where each operand came from, how often it has been written, and how it is laid out.
  std::uint64_t operands = 0;
  std::uint64_t numbers = 0;  ///< A hash of the host numbers since the step before.
  std::uint64_t values = 0;   ///< A hash of the bits that are compared, if there are any.
};

/// Where a run has a saved value at hand: in a step's result, or among the values that it saves.
struct ValuePlace {
  static constexpr int result = -1;

  std::int64_t step = -1;  ///< Negative if the place is not yet known.
  int saved = result;
};

/// What a run knows of a block of memory. The weak pointer tells it from a later one at its
/// address.
struct TracedBlock {
  std::weak_ptr<Storage> storage{};
  std::uint64_t name = 0;     ///< The same in both runs, although the address may differ.
  std::uint64_t version = 0;  ///< When it got that name.
  ValuePlace place{};
  std::uint64_t version_at_place = 0;
};
using TracedBlocks = std::unordered_map<const Storage*, TracedBlock>;

/// Says which tensors' contents a rerun compares with the first run's. `raw` covers only those that
/// the function itself has put in CPU memory through a pointer, as with `from_blob` or in a custom
/// operation. No logged operation made those, so only their contents can show that they differ.
enum class ComparedValues : std::uint8_t { none, raw, all };

/// What the first run leaves for the reruns.
struct RunLog {
  ComparedValues compared = ComparedValues::none;
  std::vector<RunStep> steps{};
  std::vector<std::uint64_t> replayed{};
  std::vector<std::shared_ptr<KeptResult>> results{};
  TracedBlocks outer_blocks{};  ///< Those that it read, and that are older than the run.
  OuterState outer_state{};
};

class RunTrace : public RecomputeObserver {
 public:
  void on_number(double number) override {
    numbers_ = hash_combine(numbers_, std::bit_cast<std::uint64_t>(number));
  }

  void on_read(Vars tensors) override {
    for (const Var& x : tensors) operands_ = hash_combine(operands_, x.defined() ? hash_of(x) : 0);
  }

  // A rerun has stand-ins for the arguments, but would change the graph of any other older tensor.
  void on_graph_write(const char* operation, const Var& target) override {
    if (is_inner(target.array()) || std::ranges::count(roots_, target.root().identity()) > 0)
      return;
    fail(operation, ": this write inside recompute has a gradient, but the tensor, of shape ",
         target.shape(), ", is captured or a member; pass it as an argument, or return the value");
  }

 protected:
  RunTrace(bool repeats, ComparedValues compared)
      : RecomputeObserver(repeats), compared_(compared) {}

  /// Returns the name of an older block, when this run first reads it.
  virtual std::uint64_t name_of_outer(const Var& x) = 0;

  /// Views are no steps. Their layout shows in the steps that read them, and whether the library
  /// makes one may depend on who else holds a handle.
  static bool is_step(const Var& result, Vars saved) {
    return !result.defined() || !result->is_view || std::ranges::any_of(saved, &Var::defined);
  }
  bool is_inner(const Array& array) const { return array.storage->epoch >= epoch_; }

  TracedBlock& name_block(const Array& array, std::uint64_t name) {
    return blocks_[array.storage.get()] =
               TracedBlock{array.storage, name, array.storage->version()};
  }
  TracedBlock& block_of(const Var& x) {
    const auto found = blocks_.find(x.array().storage.get());
    if (found != blocks_.end() && !found->second.storage.expired()) return found->second;
    return name_block(x.array(), is_inner(x.array()) ? 0 : name_of_outer(x));
  }
  void add_argument(const Var& x) { roots_.push_back(x.root().identity()); }

  RunStep next_step(const char* operation, const Var& result, Vars inputs, Vars saved) {
    RunTrace::on_read(inputs);
    RunTrace::on_read(saved);
    RunStep step{.operation = public_name(operation),
                 .operands = std::exchange(operands_, 0),
                 .numbers = std::exchange(numbers_, 0)};
    step.operands = hash_combine(step.operands, std::hash<std::string_view>()(operation));
    ++steps_;
    if (!result.defined()) return step;
    step.shape = result.shape();
    step.operands = hash_combine(step.operands, hash_of_layout(result.array()));
    for (const Var& x : inputs) {
      if (is_raw(x)) step.values = hash_combine(step.values, hash_of_values(x.array()));
    }
    const bool is_new = !result->is_view && is_inner(result.array());
    if (is_raw(result) || (is_new && compared_ == ComparedValues::all)) {
      step.values = hash_combine(step.values, hash_of_values(result.array()));
    }
    if (is_new) name_block(result.array(), static_cast<std::uint64_t>(steps_));
    return step;
  }
  std::int64_t steps() const { return steps_; }

 private:
  static std::uint64_t hash_of_layout(const Array& array) {
    std::uint64_t hash = hash_combine(array.storage->bytes(), static_cast<int>(array.dtype));
    if (array.numel() > 0) hash = hash_combine(hash, byte_offset(array));
    for (int d = 0; d < array.dims(); ++d) {
      hash = hash_combine(hash_combine(hash, array.shape[d]), array.strides[d]);
    }
    return hash;
  }

  bool is_raw(const Var& x) {
    return compared_ != ComparedValues::none && x.defined() && x.array().storage->is_exposed() &&
           x.device().is_cpu() && is_inner(x.array()) && block_of(x).name == 0;
  }

  /// This waits for a GPU.
  static std::uint64_t hash_of_values(const Array& array) {
    if (array.numel() == 0) return 0;
    const Array dense = as_row_major(array);
    if (dense.device().is_cpu()) {
      return std::hash<std::string_view>()({dense.as<char>(), extent_bytes(dense)});
    }
    std::string bytes(extent_bytes(dense), '\0');
    dense.queue().download(bytes.data(), dense.data, bytes.size());
    return std::hash<std::string>()(bytes);
  }

  std::uint64_t hash_of(const Var& x) {
    const TracedBlock& block = block_of(x);
    const std::uint64_t writes = x.array().storage->version() - block.version;
    return hash_combine(hash_combine(block.name, writes), hash_of_layout(x.array()));
  }

  const ComparedValues compared_;
  const std::uint64_t epoch_ = ++storage_epoch();
  std::int64_t steps_ = 0;
  std::uint64_t operands_ = 0;
  std::uint64_t numbers_ = 0;
  TracedBlocks blocks_;
  std::vector<const Variable*> roots_;  ///< Of the arguments.
};

}  // namespace lockstep::detail
