#include "collectives.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "elements.hpp"
#include "machine.hpp"
#include "memory.hpp"
#include "remote_ranks.hpp"

namespace lockstep::sim {
namespace {

std::size_t element_bytes(ncclDataType_t type) {
  switch (type) {
    case ncclInt8:
    case ncclUint8: return 1;
    case ncclFloat16:
    case ncclBfloat16: return 2;
    case ncclFloat32: return 4;
    case ncclInt64:
    case ncclFloat64: return 8;
    default: violate("type ", type, " is not simulated");
  }
}

Real real_type(ncclDataType_t type) {
  switch (type) {
    case ncclFloat16: return Real::float16;
    case ncclBfloat16: return Real::bfloat16;
    case ncclFloat32: return Real::float32;
    case ncclFloat64: return Real::float64;
    default: violate("a reduction of type ", type, " is not simulated");
  }
}

const char* name_of(const Call& call) {
  constexpr const char* names[] = {"ncclAllReduce", "ncclBroadcast", "ncclAllGather",
                                   "ncclReduceScatter"};
  return names[static_cast<int>(call.kind)];
}

std::size_t block_bytes(const Call& call) { return call.count * element_bytes(call.type); }

std::size_t received_bytes(const Call& call) {
  return block_bytes(call) * (call.kind == Call::Kind::all_gather ? call.ranks : 1);
}

/// The size of the larger buffer.
std::size_t bytes_of(const Call& call) {
  return std::max(sent_bytes(call, call.root), received_bytes(call));
}

/// NCCL works in place only where the smaller buffer is the rank's own block of the larger one. Its
/// kernels would race on buffers that overlap in any other way.
void check_overlap(const Call& call, int rank) {
  const auto from = reinterpret_cast<std::uintptr_t>(call.from);
  const auto to = reinterpret_cast<std::uintptr_t>(call.to);
  if (from >= to + received_bytes(call) || to >= from + sent_bytes(call, rank)) return;
  const std::size_t own_block = rank * block_bytes(call);
  require(from + (call.kind == Call::Kind::reduce_scatter ? own_block : 0) ==
              to + (call.kind == Call::Kind::all_gather ? own_block : 0),
          "the buffers of rank ", rank, " overlap, but are not in place");
}

template <class T>
T combine(ncclRedOp_t reduction, T a, T b) {
  if (reduction == ncclSum) return a + b;
  require(reduction == ncclMax, "reduction ", reduction, " is not simulated");
  return std::max(a, b);
}

/// As a ring does, this rounds after each rank.
void reduce_into(void* total, const Call& call) {
  const auto count = static_cast<std::int64_t>(bytes_of(call) / element_bytes(call.type));
  if (call.type == ncclInt64) {
    auto* sums = static_cast<std::int64_t*>(total);
    const auto* terms = static_cast<const std::int64_t*>(call.from);
    for (std::int64_t i = 0; i < count; ++i) sums[i] = combine(call.reduction, sums[i], terms[i]);
    return;
  }
  if (call.type == ncclFloat32 && call.reduction == ncclSum) {
    auto* sums = static_cast<float*>(total);
    std::transform(sums, sums + count, static_cast<const float*>(call.from), sums, std::plus());
    return;
  }
  require(element_bytes(call.type) > 1, "reducing bytes is not simulated");
  const auto type = real_type(call.type);
  for (std::int64_t i = 0; i < count; ++i) {
    store(type, total, i, combine(call.reduction, load(type, total, i), load(type, call.from, i)));
  }
}

void run(const std::vector<Call>& calls, const std::vector<int>& devices, int garbled_device) {
  const int ranks = static_cast<int>(calls.size());
  for (int rank = 0; rank < ranks; ++rank) check_buffers(calls[rank], rank, devices[rank]);
  const Call& first = calls[0];
  if (first.count == 0 || is_left_unwritten(first.to)) return;
  const bool scatters = first.kind == Call::Kind::reduce_scatter;
  const bool reduces = scatters || first.kind == Call::Kind::all_reduce;
  std::vector<std::byte> result;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto* source = static_cast<const std::byte*>(calls[rank].from);
    if (reduces && rank > 0) {
      reduce_into(result.data(), calls[rank]);
    } else {
      result.insert(result.end(), source, source + sent_bytes(first, rank));
    }
  }
  const std::size_t bytes = received_bytes(first);
  for (int rank = 0; rank < ranks; ++rank) {
    if (devices[rank] == no_device) continue;
    std::memcpy(calls[rank].to, result.data() + (scatters ? rank * bytes : 0), bytes);
    if (devices[rank] == garbled_device) garble(calls[rank].to, bytes);
  }
}

}  // namespace

std::size_t sent_bytes(const Call& call, int rank) {
  if (call.kind == Call::Kind::broadcast && rank != call.root) return 0;
  return block_bytes(call) * (call.kind == Call::Kind::reduce_scatter ? call.ranks : 1);
}

void check_buffers(const Call& call, int rank, int device) {
  if (device == no_device) return;
  const std::size_t alignment = element_bytes(call.type);
  require_on_device("the send buffer", call.from, sent_bytes(call, rank), device, alignment);
  require_on_device("the receive buffer", call.to, received_bytes(call), device, alignment);
  if (sent_bytes(call, rank) > 0) check_overlap(call, rank);
}

void Clique::join(int rank, int device) {
  require(rank >= 0 && rank < size() && devices_[rank] < 0, "rank ", rank, " is not free");
  require(std::ranges::count(devices_, device) == 0, "device ", device, " has two ranks");
  devices_[rank] = device;
  if (has_network()) announce_rank(network_, rank, device);
}

bool Clique::is_complete() const {
  if (!has_network()) return std::ranges::count(devices_, no_device) == 0;
  has_seen_remote_ranks_ = has_seen_remote_ranks_ || are_all_announced(network_, size());
  return has_seen_remote_ranks_;
}

void Clique::check(int rank, const Call& call) const {
  require(call.root >= 0 && call.root < size(), "there is no root ", call.root);
  stream_on(devices_[rank], call.stream);
  check_buffers(call, rank, devices_[rank]);
}

Clique::Collective Clique::begin_collective(const Call& call) {
  Machine& state = machine();
  Collective collective{std::make_shared<Rendezvous>(),
                        std::make_shared<std::vector<Call>>(size(), call)};
  Rendezvous& rendezvous = *collective.rendezvous;
  rendezvous.arrivals.resize(size());
  rendezvous.is_aborted = is_aborted_;
  const bool is_large = bytes_of(call) >= state.faults.least_garbled_bytes;
  rendezvous.run = [calls = collective.calls, devices = devices_,
                    garbled = is_large ? state.faults.garbled_collectives_to : max_gpus] {
    run(*calls, devices, garbled);
  };
  if (std::ranges::count(devices_, no_device) > 0) {
    include_remote_ranks(network_, forgotten_ + open_.size(), devices_, collective.calls,
                         collective.rendezvous);
  }
  const std::int64_t silent_from = state.faults.silent_from_collective;
  rendezvous.is_silenced = ++state.collectives_seen >= silent_from && silent_from > 0;
  if (rendezvous.is_silenced) ++state.faults_struck;
  ++state.counters.collectives;
  state.counters.bytes_in_collectives += static_cast<std::int64_t>(bytes_of(call));
  return collective;
}

void Clique::launch(int rank, const Call& call) {
  for (; !open_.empty() && open_.front().rendezvous->is_done &&
         open_.front().rendezvous->is_issued_everywhere();
       ++forgotten_) {
    open_.pop_front();
  }
  const std::size_t index = issued_[rank] - forgotten_;
  // NCCL's queues hold some hundreds. When they are full it spins, and ignores an abort.
  constexpr std::size_t queue_length = 256;
  require(index < queue_length || !open_.front().rendezvous->is_silenced,
          "deadlock: NCCL's queue is full behind a collective whose peer is silent");
  if (index == open_.size()) open_.push_back(begin_collective(call));
  const auto& [rendezvous, calls] = open_[index];
  Call& expected = (*calls)[rank];
  require(call.kind == expected.kind && call.count == expected.count &&
              call.type == expected.type && call.reduction == expected.reduction &&
              call.root == expected.root,
          "the ranks disagree: rank ", rank, " has ", name_of(call), " of ", call.count,
          " elements, another ", name_of(expected), " of ", expected.count,
          ", and type, operator and root must match too");
  expected = call;
  ++issued_[rank];

  Stream& stream = stream_on(devices_[rank], call.stream);
  // NCCL runs a communicator's collectives in order, even on different streams.
  if (index > 0) {
    Point after = *open_[index - 1].rendezvous->arrivals[rank];
    ++after.position;
    if (after.stream != &stream) enqueue(stream, {.name = "wait", .after = after});
  }
  rendezvous->arrivals[rank] = stream.end();
  enqueue(stream, {.name = name_of(call), .rendezvous = rendezvous, .rank = rank});
  record({.kind = Queued::Kind::collective,
          .name = name_of(call),
          .gpu = stream.device,
          .stream = call.stream,
          .bytes = bytes_of(call)});
  // With this set, a launch returns only when its kernel has ended.
  const char* launches_block = std::getenv("CUDA_LAUNCH_BLOCKING");
  if (launches_block != nullptr && std::string_view(launches_block) == "1") {
    require_no_half_issued_collective(stream.device);
  }
}

void Clique::abort(int rank) {
  is_aborted_[rank] = true;
  for (const Collective& collective : open_) collective.rendezvous->is_aborted[rank] = true;
}

bool Clique::is_aborted_here() const {
  for (int rank = 0; rank < size(); ++rank) {
    if (devices_[rank] != no_device && !is_aborted_[rank]) return false;
  }
  return true;
}

}  // namespace lockstep::sim
