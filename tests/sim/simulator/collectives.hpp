#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "machine.hpp"
#include "network.hpp"
#include "streams.hpp"

namespace lockstep::sim {

/// One rank's call.
struct Call {
  enum class Kind : std::uint8_t { all_reduce, broadcast, all_gather, reduce_scatter };

  Kind kind = Kind::all_reduce;
  const void* from = nullptr;
  void* to = nullptr;
  std::size_t count = 0;  ///< The elements of the smaller buffer, as NCCL counts them.
  ncclDataType_t type = ncclFloat;
  ncclRedOp_t reduction = ncclSum;
  int root = 0;
  cudaStream_t stream = nullptr;
  int ranks = 1;  ///< The size of the communicator.
};

/// Returns the size of the buffer that `rank` sends. In a broadcast only the root sends.
std::size_t sent_bytes(const Call& call, int rank);
void check_buffers(const Call& call, int rank, int device);

/// The ranks of one communicator. The nth call of each is matched with the nth of the others.
class Clique {
 public:
  Clique(std::uint64_t id, int size)
      : network_(id), devices_(size, no_device), issued_(size), is_aborted_(size) {}

  int size() const { return static_cast<int>(devices_.size()); }
  int device_of(int rank) const { return devices_[rank]; }
  void join(int rank, int device);
  bool is_complete() const;

  void check(int rank, const Call& call) const;
  void launch(int rank, const Call& call);
  /// Its collectives leave their streams with no result. That strands the other ranks of this
  /// process, while those of other processes finish on stale data.
  void abort(int rank);
  /// Whether all of this process's ranks have been aborted.
  bool is_aborted_here() const;

 private:
  struct Collective {
    std::shared_ptr<Rendezvous> rendezvous;
    std::shared_ptr<std::vector<Call>> calls;
  };

  Collective begin_collective(const Call& call);

  Network network_;
  mutable bool has_seen_remote_ranks_ = false;
  std::vector<int> devices_;
  std::vector<std::size_t> issued_;
  std::vector<bool> is_aborted_;
  std::size_t forgotten_ = 0;
  std::deque<Collective> open_;
};

}  // namespace lockstep::sim
