#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/data/epoch_plan.hpp"
#include "lockstep/data/sample_weights.hpp"
#include "lockstep/io/state.hpp"
#include "lockstep/replica/process_rendezvous.hpp"

namespace lockstep::detail {

/// The hashes by which a loader tells that another process, or a saved run, has other data. Each is
/// 0 if there is nothing to compare.
struct LoaderFingerprints {
  std::uint64_t dataset = 0;
  std::uint64_t sampler = 0;

  static LoaderFingerprints of(std::uint64_t samples, const data::LoaderOptions& options) {
    return {samples, options.sampler ? sample_weights_of(*options.sampler)->fingerprint() : 0};
  }

  /// Throws unless these, which are of `process`, equal the first process's.
  void check_process(std::size_t process, const LoaderFingerprints& first) const {
    if (dataset != first.dataset) {
      fail<GroupError>("Loader: process ", process,
                       " has another split or other data than process 0 (with ", "fingerprints ",
                       dataset, " and ", first.dataset, "); give all the same files and ",
                       "indices, and random_split the same .seed");
    }
    if (sampler != first.sampler) {
      fail<GroupError>("Loader: process ", process,
                       " has another sampler than process 0 (with fingerprints ", sampler, " and ",
                       first.sampler, "); give all the same weights, num_samples and ",
                       "replacement");
    }
  }

  void store(State& state) const {
    if (dataset != 0) state.set("dataset", dataset);
    if (sampler != 0) state.set("sampler", sampler);
  }

  /// Throws unless a run that was saved at `position` can go on with these. Another split is
  /// refused even between epochs, since it would train on what the saved run held out.
  void check_resume(const State& state, data::Position position) const {
    const auto saved = [&](const char* name) {
      return state.contains(name) ? state.get<std::uint64_t>(name) : 0;
    };
    const auto compare = [&](std::uint64_t before, std::uint64_t now, const char* what,
                             const char* cure) {
      if (before == now || (position.samples == 0 && (before == 0 || now == 0))) return;
      fail<CheckpointError>("Loader: the state was saved with ", what, " (with fingerprint ",
                            before, ", and now ", now, "); ", cure, ", or load the checkpoint ",
                            "without the loader and call seek({", position.epoch, ", 0})");
    };
    // A state without a data set's fingerprint may be from before there were any.
    if (saved("dataset") != 0) {
      compare(saved("dataset"), dataset, "another split or other data",
              "resume with the same files, indices and .seed of random_split");
    }
    compare(saved("sampler"), sampler, "another sampler",
            "resume with the same weights, num_samples and replacement");
  }
};

}  // namespace lockstep::detail
