// NCCL's communicators and groups. A non-blocking communicator is as lazy as it may be: nothing is
// on a stream until its caller has polled it to success. An abort blocks in either mode.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

#include "collectives.hpp"
#include "machine.hpp"

using namespace lockstep::sim;

namespace {

struct Launch {
  ncclComm_t comm = nullptr;
  Call call{};
};

/// A group that has ended, and that NCCL's background thread has yet to get to.
struct Job {
  std::vector<Launch> launches{};
  int polls = 0;
  bool is_done = false;
  std::chrono::steady_clock::time_point due =
      std::chrono::steady_clock::now() + machine().faults.nccl_delay;
};

}  // namespace

struct ncclComm {
  std::shared_ptr<Clique> clique;
  int rank = 0;
  bool is_blocking = true;
  bool never_starts = false;
  bool has_failed = false;
  bool has_thread_inside = false;
  std::shared_ptr<Job> job;
};

namespace {

struct Library {
  std::map<ncclComm_t, std::unique_ptr<ncclComm>> comms;
  std::map<std::uint64_t, std::weak_ptr<Clique>> cliques;
  std::uint64_t first_id = static_cast<std::uint64_t>(getpid()) << 32U;
  std::uint64_t ids = first_id;
};

Library& library() { return immortal<Library>(); }

/// The calling thread's open group.
struct Group {
  int depth = 0;
  bool has_failed = false;
  std::vector<ncclComm_t> starting{};
  std::vector<Launch> launches{};
  std::vector<ncclComm_t> aborting{};
};

Group& group() {
  thread_local Group open;
  return open;
}

/// The frame of the functions that call the CUDA runtime. Opening a group, raising an abort's flag
/// and asking for errors do not.
template <class Body>
ncclResult_t nccl_call(const char* function, const Body& body) {
  return vendor_call(function, ncclSystemError, [&] {
    current_device();  // NCCL calls the runtime, which starts a context if the thread has none.
    return body();
  });
}

ncclComm& comm_of(ncclComm_t comm) {
  require(library().comms.contains(comm), "the communicator does not exist");
  require(!comm->has_thread_inside, "another thread is inside NCCL with this communicator");
  return *comm;
}

bool is_in_progress(const ncclComm& comm) {
  return comm.never_starts || !comm.clique->is_complete() || (comm.job && !comm.job->is_done);
}

ncclComm& ready_comm(ncclComm_t handle) {
  ncclComm& comm = comm_of(handle);
  require(!comm.has_failed, "the communicator has failed, and can only be aborted");
  require(!is_in_progress(comm), "the communicator's last call is still in progress");
  return comm;
}

void run(Job& job) {
  const std::vector<Launch> launches = std::exchange(job.launches, {});
  for (const Launch& launch : launches) {
    launch.comm->clique->launch(launch.comm->rank, launch.call);
    if (const auto intrude = machine().faults.between_launches) {
      const Unlocked unlocked;
      intrude();
    }
  }
  job.is_done = true;
}

/// The second half of an abort. The last of a process's ranks frees the memory of them all, which
/// waits for every kernel on their GPUs, those of other communicators too.
void reclaim(ncclComm_t comm) {
  current_device();
  block_if_asked("ncclCommAbort");
  const std::shared_ptr<Clique> clique = comm->clique;
  for (int rank = 0; rank < clique->size() && clique->is_aborted_here(); ++rank) {
    if (clique->device_of(rank) != no_device) block_until_idle(clique->device_of(rank));
  }
  --machine().gpus[clique->device_of(comm->rank)].communicators;
  library().comms.erase(comm);
}

/// A blocking group does its work on the caller's thread, where nothing can interrupt it.
void run_blocking(Job& job, const std::vector<ncclComm_t>& members) {
  for (ncclComm_t comm : members) comm->has_thread_inside = true;
  block_while([&] { return std::chrono::steady_clock::now() < job.due; });
  if (!job.launches.empty()) block_if_asked("ncclGroupEnd");
  for (ncclComm_t comm : members) {
    block_while([comm] {
      comm->never_starts = comm->never_starts && machine().faults.silent_at_start;
      return is_in_progress(*comm);
    });
  }
  for (ncclComm_t comm : members) comm->has_thread_inside = false;
  run(job);
}

ncclResult_t end_group() {
  Group ended = std::exchange(group(), {});
  require(ended.starting.empty() || ended.launches.empty(),
          "a group both starts communicators and uses them");
  for (ncclComm_t comm : ended.aborting) reclaim(comm);
  std::vector<ncclComm_t> members = ended.starting;
  for (const Launch& launch : ended.launches) members.push_back(launch.comm);
  if (ended.has_failed || (!members.empty() && is_struck("ncclGroupEnd"))) {
    for (ncclComm_t comm : members) comm->has_failed = true;
    return ncclSystemError;
  }
  const auto job = std::make_shared<Job>(Job{.launches = std::move(ended.launches)});
  if (std::ranges::all_of(members, &ncclComm::is_blocking)) {
    run_blocking(*job, members);
    return ncclSuccess;
  }
  ++machine().counters.nccl_threads;
  for (ncclComm_t comm : members) comm->job = job;
  return ncclInProgress;
}

/// Any failure inside a group spoils the whole of it. A call outside one is a group of its own.
template <class Body>
ncclResult_t grouped_call(const char* function, const Body& body) {
  const ncclResult_t status = nccl_call(function, [&] {
    body();
    return group().depth == 0 ? end_group() : ncclSuccess;
  });
  if (group().depth > 0 && status != ncclSuccess) group().has_failed = true;
  return status;
}

ncclResult_t issue(const char* function, ncclComm_t handle, Call call) {
  return grouped_call(function, [&] {
    const ncclComm& comm = ready_comm(handle);
    call.ranks = comm.clique->size();
    comm.clique->check(comm.rank, call);
    group().launches.push_back({handle, call});
  });
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "simulated failure"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call(__func__, [&] {
    *id = {};
    std::memcpy(id->internal, &++library().ids, sizeof library().ids);
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return grouped_call(__func__, [&] {
    std::uint64_t key = 0;
    std::memcpy(&key, id.internal, sizeof key);
    const bool is_own = key > library().first_id && key <= library().ids;
    require(is_own || (has_network() && key != 0), "the id is not from ncclGetUniqueId");
    require_no_half_issued_collective(current_device());
    auto comm = std::make_unique<ncclComm>();
    comm->clique = library().cliques[key].lock();
    if (!comm->clique) library().cliques[key] = comm->clique = std::make_shared<Clique>(key, size);
    require(comm->clique->size() == size, "the ranks disagree on their number");
    comm->clique->join(rank, current_device());
    comm->rank = rank;
    const char* mode = std::getenv("NCCL_COMM_BLOCKING");  // It overrides the program's choice.
    comm->is_blocking = mode != nullptr ? *mode != '0' : config == nullptr || config->blocking != 0;
    comm->never_starts = machine().faults.silent_at_start;
    ++machine().gpus[current_device()].communicators;
    *handle = comm.get();
    group().starting.push_back(*handle);
    library().comms[*handle] = std::move(comm);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return vendor_call(__func__, ncclSystemError, [&] {
    ncclComm& comm = comm_of(handle);
    const auto job = comm.job;
    if (job && std::chrono::steady_clock::now() >= job->due && ++job->polls == 2) run(*job);
    if (is_struck("asynchronous NCCL error")) comm.has_failed = true;
    *state = comm.has_failed        ? ncclRemoteError
             : is_in_progress(comm) ? ncclInProgress
                                    : ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  // Under another name, since the flag rises even in an abort that is to block.
  return vendor_call("the start of an NCCL abort", ncclSystemError, [&] {
    const ncclComm& comm = comm_of(handle);
    if (comm.job) comm.job->launches.clear();
    comm.clique->abort(comm.rank);
    group().aborting.push_back(handle);
    return group().depth == 0 ? end_group() : ncclSuccess;
  });
}

ncclResult_t ncclGroupStart() {
  return vendor_call(__func__, ncclSystemError, [] { ++group().depth; });
}

ncclResult_t ncclGroupEnd() {
  // The group closes even when it fails, so `end_group` asks for its own faults.
  return nccl_call("the end of an NCCL group", [] {
    require(group().depth > 0, "no group is open");
    return --group().depth == 0 ? end_group() : ncclSuccess;
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, comm,
               {Call::Kind::all_reduce, from, to, count, type, reduction, /*root=*/0, stream});
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, comm,
               {Call::Kind::broadcast, from, to, count, type, ncclSum, root, stream});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, comm,
               {Call::Kind::all_gather, from, to, count, type, ncclSum, /*root=*/0, stream});
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, comm,
               {Call::Kind::reduce_scatter, from, to, count, type, reduction, /*root=*/0, stream});
}
