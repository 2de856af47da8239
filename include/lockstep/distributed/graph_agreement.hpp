#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/autograd/plan.hpp"
#include "lockstep/replica/parallel_apply.hpp"

// Every result of a collective depends on every replica's input, so if one replica runs its
// derivative, all must. Within a process the parts of a `CollectiveNode` see to that. But each
// process has a graph of its own, and these may differ: only the first seeds a replicated output in
// `grad`, and a loop over samples does nothing in a process that has none. So collective nodes have
// numbers that all processes share, and before a pass the processes agree on those that it runs.
namespace lockstep::detail {

/// Keeps these nodes alive for as long as any later collective node of the parallel apply, through
/// which another process may reach its own copies of them. Call it in a rendezvous's action.
inline void keep_for_other_processes(ParallelApply& apply, std::vector<Edge> edges) {
  // The owner is a node that no plan visits, because a node frees a long chain without recursion.
  const auto owner = std::make_shared<Node>();
  owner->inputs = std::move(edges);
  owner->inputs.push_back({std::static_pointer_cast<Node>(apply.kept_nodes)});
  apply.kept_nodes = owner;
}

/// Lets the other processes ask for a new collective node by its number. Call it in the
/// collective's rendezvous.
inline void share_with_processes(const std::shared_ptr<CollectiveNode>& collective,
                                 std::int64_t number, const Replica& replica) {
  auto& known = replica.active->mesh->collective_nodes;
  // Sweeping at each power of two keeps the map within twice the most nodes that were ever alive.
  if (std::has_single_bit(known.size())) {
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  }
  known[number] = collective;
  collective->number = number;
  collective->kept = std::static_pointer_cast<Node>(replica.apply->kept_nodes);
  // Another process may need this node even if this one drops the result. That is expected in a
  // process without samples, and in one that runs the derivatives of an output that it did not
  // seed, so those keep the node alive. No other process does, so that a detached branch is freed.
  const bool has_no_samples = replica.batch.size == 0 && replica.batch.whole > 0;
  if (has_no_samples || (replica.phase == Phase::backward && collective->kept != nullptr)) {
    keep_for_other_processes(*replica.apply, {{collective->parts.front().share()}});
  }
}

/// Lists each collective node that the plan reaches and the mesh's processes share, as its number
/// and the mask of the inputs whose gradients are needed.
inline Numbers encode_collectives(const Plan& plan, const DeviceMesh& mesh) {
  Numbers numbers;
  for (int task = 0; task < plan.first_leaf(); task = plan.parts_of(task).second) {
    const Node& node = *plan.tasks[task].node;
    if (node.collective == nullptr || node.collective->number == 0 || node.active->mesh != &mesh) {
      continue;
    }
    numbers.push_back(node.collective->number);
    numbers.push_back(plan.needed_by_any_part(task));
  }
  return numbers;
}

inline std::shared_ptr<CollectiveNode> find_collective(const char* operation,
                                                       const DeviceMesh& mesh,
                                                       std::int64_t number) {
  if (const auto entry = mesh.collective_nodes.find(number); entry != mesh.collective_nodes.end()) {
    auto collective = std::static_pointer_cast<CollectiveNode>(entry->second.lock());
    const auto is_recorded = [](const Node& part) { return part.active != nullptr; };
    if (collective != nullptr && std::ranges::any_of(collective->parts, is_recorded)) {
      return collective;
    }
  }
  fail(operation, ": another process needs the gradient of a crossing operation, such as ",
       "batch_sum, whose result this one did not use and has freed; choose with where() in place ",
       "of a branch on the samples, or return that result too and keep it until then, also from an "
       "earlier call");
}

/// Extends `plan` until it has the same collective nodes in all processes, with the same inputs
/// needed, and returns whether it was made anew. Equal graphs take one exchange. Others take more,
/// since a node that one process adds may lead it to nodes that the rest have not reached.
inline bool agree_on_collectives(const char* operation, Plan& plan,
                                 std::span<const Node* const> targets, const DeviceMesh& mesh,
                                 const CollectiveFingerprint& fingerprint, Seconds timeout) {
  if (mesh.process_group() == nullptr) return false;
  for (bool is_new = false;; is_new = true) {
    const std::vector<Numbers> all = process_rendezvous(mesh.process_group(), fingerprint, timeout,
                                                        encode_collectives(plan, mesh));
    std::map<std::int64_t, std::uint32_t> needed;
    for (const Numbers& theirs : all) {
      for (std::size_t i = 0; i < theirs.size(); i += 2) {
        needed[theirs[i]] |= static_cast<std::uint32_t>(theirs[i + 1]);
      }
    }
    if (std::ranges::count(all, all.front()) == std::ssize(all)) return is_new;
    std::vector<Plan::RemoteUse> uses;
    uses.reserve(needed.size());
    for (const auto& [number, inputs] : needed) {
      uses.push_back({find_collective(operation, mesh, number), inputs});
    }
    plan = Plan(plan.roots(), targets, std::move(uses));
  }
}

}  // namespace lockstep::detail
