#pragma once

// Training across processes and machines. This is the only public header that needs MPI.

#include <algorithm>
#include <cstddef>
#include <exception>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "lockstep/backend/builtin.hpp"
#include "lockstep/backend/default_group.hpp"
#include "lockstep/backend/mpi/process_group.hpp"
#include "lockstep/backend/sharing.hpp"
#include "lockstep/core/modes.hpp"
#include "lockstep/replica/process_rendezvous.hpp"

namespace lockstep::mpi {

/// The options of `mpi::Group`.
struct GroupOptions {
  /// How long to wait for the others when the group or a loader of it is made, and when the group
  /// is destroyed.
  Seconds timeout = detail::default_timeout;
};

/// The processes that train together, for the `.group` of a DataParallel or a Loader. Every process
/// makes it, and keeps it for as long as those are in use. It needs the CMake target
/// `lockstep::mpi`. See docs/multi-node.md.
class Group {
 public:
  /// Joins all processes that the launcher started. Without a launcher, this process is alone. If
  /// the program has not initialised MPI, this does, and then also finalises it at exit.
  Group() : Group(MPI_COMM_WORLD) {}
  explicit Group(const GroupOptions& options) : Group(MPI_COMM_WORLD, options) {}

  /// Joins the processes of `communicator`. The group uses duplicates of it, so the program's own
  /// messages are not disturbed.
  explicit Group(MPI_Comm communicator, const GroupOptions& options = {})
      : timeout_(options.timeout), process_group_(open(communicator, timeout_)) {
    try {
      share_devices();
    } catch (...) {
      detail::report_failure(process_group_.get(), timeout_);
      leave();
      throw;
    }
  }

  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  /// Waits until every process destroys its group. One that is still training gets an error at
  /// once.
  ~Group() { leave(); }

  /// Returns this process's place in the group, from 0.
  int rank() const { return process_group_->rank(); }
  /// Returns the number of processes.
  int size() const { return process_group_->size(); }

  /// Returns this process's share of the GPUs that it can see, or without any, a CPU device for
  /// each core of its share. Processes can take turns on a core, but each needs a GPU of its own.
  std::vector<Device> devices() const {
    if (!devices_.empty()) return devices_;
    detail::fail<DeviceError>("mpi::Group: no GPU is left for process ", rank(), ", one of ",
                              neighbours_, " on its machine, since others have all ",
                              detail::all_devices(DeviceKind::cuda).size(),
                              " that it can see; start at most one process for each GPU");
  }

  /// Lets the group be passed as a `.group` option.
  operator ProcessGroup() const { return ProcessGroup(process_group_); }

 private:
  static std::shared_ptr<detail::mpi::ProcessGroupMpi> open(MPI_Comm communicator,
                                                            Seconds timeout) {
    if (!(timeout.count() > 0)) {
      detail::fail("mpi::Group: the timeout is ", timeout.count(), " s; it must be above 0");
    }
    if (communicator == MPI_COMM_NULL) {
      detail::fail("mpi::Group: the communicator is MPI_COMM_NULL; only its members make a group");
    }
    detail::mpi::Library::instance().start();
    return std::make_shared<detail::mpi::ProcessGroupMpi>(
        detail::mpi::Link::open(communicator, timeout), timeout);
  }

  /// Divides each machine's devices among its processes. The constructor does this, so that
  /// `devices` needs no communication.
  void share_devices() {
    char name[MPI_MAX_PROCESSOR_NAME] = "";
    int length = 0;
    detail::mpi::call("MPI_Get_processor_name", MPI_Get_processor_name, name, &length);
    const std::string machine = std::string(name) + '\n';
    std::string own = machine;
    for (const std::string& unit : detail::own_claim()) own += unit + '\n';

    const std::vector<std::string> all = detail::process_rendezvous(
        process_group_.get(), {detail::RendezvousKind::new_group}, timeout_, own);
    std::vector<detail::Claim> claims(all.size());
    for (std::size_t process = 0; process < all.size(); ++process) {
      if (!all[process].starts_with(machine)) continue;
      ++neighbours_;
      std::istringstream lines(all[process].substr(machine.size()));
      for (std::string unit; std::getline(lines, unit);) claims[process].push_back(unit);
    }
    const std::vector<int> share = detail::share_out(claims)[rank()];
    const std::vector<Device> visible = detail::best_devices();
    if (visible.front().is_cuda()) {
      for (const int index : share) devices_.push_back(visible[index]);
    } else {
      devices_ = visible;
      devices_.resize(std::clamp<std::size_t>(share.size(), 1, visible.size()));
    }
  }

  void leave() noexcept {
    if (!detail::mpi::Library::instance().is_usable()) return;
    const detail::Scoped unheard(detail::drops_errors(), true);
    try {
      detail::leave_group(*process_group_, timeout_);
      process_group_->link().close(
          "mpi: the Group has been destroyed; keep it for as long as its wrappers are in use");
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): MPI is left unfinalized.
    }
  }

  Seconds timeout_;
  std::shared_ptr<detail::mpi::ProcessGroupMpi> process_group_;
  std::vector<Device> devices_;
  int neighbours_ = 0;
  detail::DefaultGroup as_default_{ProcessGroup(process_group_)};
};

}  // namespace lockstep::mpi
