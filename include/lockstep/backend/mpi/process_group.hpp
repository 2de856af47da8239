#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/mpi/communicator.hpp"
#include "lockstep/backend/process_group.hpp"

// This folder connects processes through MPI. `ProcessGroupMpi` is what the rest of the library
// sees, and <lockstep/mpi.hpp> makes it.
// - `Library` starts and ends MPI, and lets one thread at a time call it.
// - `Link` sends point-to-point messages with a deadline. When one is missed, `FailureExchange`
//   finds out which processes are to blame.
// - `all_gather` exchanges byte strings over a link, which is all that a rendezvous needs.
// - `MpiCommunicator` runs the collectives of CPU devices over the same link.
//
// The collectives of GPUs go through NCCL, and MPI carries only its unique id and the rendezvous.
namespace lockstep::detail::mpi {

class ProcessGroupMpi final : public ProcessGroupImpl {
 public:
  ProcessGroupMpi(std::shared_ptr<Link> link, Seconds timeout)
      : link_(std::move(link)), timeout_(timeout) {}

  int rank() const override { return link_->rank(); }
  int size() const override { return link_->size(); }
  Seconds timeout() const override { return timeout_; }

  std::vector<std::string> exchange(const std::string& message, Seconds timeout) override {
    for (const Communicator* gpus : attached_) gpus->throw_if_broken();
    try {
      const auto lock = link_->acquire();
      return all_gather(*link_, Channel::rendezvous, message, timeout);
    } catch (const DeviceError& error) {
      // Without an abort, NCCL's kernels would spin until their own deadline, waiting for a process
      // that will never come.
      if (link_->is_broken()) {
        for (Communicator* gpus : attached_) gpus->abort(error.what());
      }
      throw;
    }
  }

  void attach(Communicator& gpus) override { attached_.push_back(&gpus); }
  std::string broadcast_abort(const std::string& report) override {
    return link_->broadcast_abort(report);
  }

  std::unique_ptr<Communicator> connect(std::span<const Device> devices, Seconds timeout) override {
    return std::make_unique<MpiCommunicator>(link_, backend_of(Device()).connect(devices, timeout));
  }

  Link& link() const { return *link_; }

 private:
  std::shared_ptr<Link> link_;
  Seconds timeout_;
  std::vector<Communicator*> attached_;
};

}  // namespace lockstep::detail::mpi
