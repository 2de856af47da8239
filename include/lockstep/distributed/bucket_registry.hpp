#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "lockstep/replica/process_rendezvous.hpp"

// After a reduce-scatter, no process has a whole gradient, yet one of them alone may ask for it, as
// when the first prints it. That process brings a request to the next rendezvous. The others,
// whatever they came for, first all-gather the bucket with it. This gives the right values because
// nothing changes a scattered gradient without a rendezvous before it.
namespace lockstep::detail {

/// What a request needs of a `GradBucket`.
class Gatherable {
 public:
  virtual ~Gatherable() = default;

  /// Returns the number of elements in each buffer, or 0 if the buffers have been freed.
  virtual std::int64_t buffer_length() const = 0;
  /// Gives every rank the whole sums. All processes must call it together.
  virtual void all_gather() = 0;
};

/// The buckets of one process group's wrappers. The processes make them in the same order, so an
/// index names a bucket to the others.
class BucketRegistry final : public RequestServer {
 public:
  static BucketRegistry& of(ProcessGroupImpl& group) {
    if (group.server == nullptr) group.server = std::make_unique<BucketRegistry>();
    return static_cast<BucketRegistry&>(*group.server);
  }

  std::int64_t add(const std::shared_ptr<Gatherable>& bucket) {
    buckets_.push_back(bucket);
    return std::ssize(buckets_) - 1;
  }

  /// Returns null if the bucket is gone.
  std::shared_ptr<Gatherable> find(std::int64_t index) const {
    return index < std::ssize(buckets_) ? buckets_[index].lock() : nullptr;
  }

  /// Makes a bucket outlive its wrapper until the next rendezvous, since a process that is behind
  /// this one may still ask for its gradients.
  void keep(std::int64_t index) { kept_.insert(find(index)); }

  void on_agreement() override {
    std::erase_if(kept_, [](const auto& bucket) { return bucket.use_count() == 1; });
  }

  /// A request lists gradients, each as its bucket's index and its slot.
  bool serve(ProcessGroupImpl& group, std::span<const Numbers> requests, Seconds timeout) override {
    std::set<std::int64_t> indices;
    for (const Numbers& request : requests) {
      for (std::size_t i = 0; i < request.size(); i += 2) indices.insert(request[i]);
    }
    std::vector<std::shared_ptr<Gatherable>> wanted;
    Numbers lengths;
    for (const std::int64_t index : indices) {
      wanted.push_back(find(index));
      lengths.push_back(wanted.back() != nullptr ? wanted.back()->buffer_length() : 0);
    }
    const std::span<char> bytes = bytes_of(lengths);
    const std::vector<std::string> all = group.exchange({bytes.begin(), bytes.end()}, timeout);
    if (std::ranges::count(all, all.front()) != std::ssize(all)) return false;
    if (std::ranges::count(lengths, 0) > 0) return false;
    for (const std::shared_ptr<Gatherable>& bucket : wanted) bucket->all_gather();
    return true;
  }

 private:
  std::vector<std::weak_ptr<Gatherable>> buckets_;
  std::set<std::shared_ptr<Gatherable>> kept_;
};

}  // namespace lockstep::detail
