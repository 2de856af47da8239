#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/autograd/backward_context.hpp"

namespace lockstep::detail {

/// The gradient of one result of a node, while the contributions to it arrive.
struct InputBuffer {
  Var grad{};
  Contribution held{};    ///< A term that is not yet in `grad`; see held_gradient.hpp.
  int contributions = 0;  ///< The number of roots and edges that lead to the result.
  // The rest is kept only for a result of reduced precision.
  int arrived = 0;
  /// While every term is a slice that lies wholly before the previous one, these are the slices'
  /// dimension and the latest one's start. Otherwise `sliced_dim` is -1.
  int sliced_dim = -1;
  std::int64_t sliced_from = 0;
};

/// One node's part in a backward pass.
struct NodeTask {
  Node* node = nullptr;
  int first_input = 0;     ///< Where its inputs' links start in the plan.
  int first_buffer = 0;    ///< Where its results' buffers start in the plan.
  bool is_target = false;  ///< Its gradient is a result of the pass.
  bool runs = false;       ///< Its derivative lies on the way to a target.
  /// For a part of a collective node, a bit for each input whose gradient another process needs.
  std::uint32_t needed_remotely = 0;

  bool is_wanted() const { return is_target || runs; }
};

/// The nodes that some roots depend on, in the order in which backward visits them, with the leaves
/// last. Planning only reads the nodes, so several threads may plan over shared parts of a graph.
class Plan {
 public:
  /// An edge within the plan: the index of a task, which is -1 if there is none, and of its result.
  struct Link {
    int task = -1;
    int output = 0;
  };

  /// A collective node that another process's pass reaches, with a bit for each input it needs.
  struct RemoteUse {
    std::shared_ptr<CollectiveNode> collective;
    std::uint32_t inputs = 0;
  };

  /// With no `targets`, every leaf is one. Both lists may have null entries.
  Plan(std::vector<Edge> roots, std::span<const Node* const> targets,
       std::vector<RemoteUse> remote_uses = {})
      : roots_(std::move(roots)), remote_uses_(std::move(remote_uses)) {
    explore();
    for (NodeTask& task : tasks) task.is_target = targets.empty() && task.node->is_leaf();
    for (const Node* target : targets) {
      if (const int index = find(target); index >= 0) tasks[index].is_target = true;
    }
    for (const RemoteUse& use : remote_uses_) {
      for (const Node& part : use.collective->parts) {
        if (const int index = find(&part); index >= 0) tasks[index].needed_remotely = use.inputs;
      }
    }
    mark_paths();
  }

  int size() const { return static_cast<int>(tasks.size()); }
  /// The tasks from this index on are those of leaves.
  int first_leaf() const { return first_leaf_; }
  AccumulateGrad& leaf(int task) const { return static_cast<AccumulateGrad&>(*tasks[task].node); }
  const std::vector<Edge>& roots() const { return roots_; }
  Link root(std::size_t index) const { return links_[index]; }
  Link input(const NodeTask& task, std::size_t index) const {
    return links_[task.first_input + index];
  }
  InputBuffer& buffer(Link link) { return buffers_[tasks[link.task].first_buffer + link.output]; }

  /// Returns the index of a node's task, or -1.
  int find(const Node* node) const {
    if (node == nullptr) return -1;
    const auto found = std::partition_point(tasks.begin(), tasks.end(), [&](const NodeTask& task) {
      return task.node->order > node->order;
    });
    return found != tasks.end() && found->node == node ? static_cast<int>(found - tasks.begin())
                                                       : -1;
  }

  /// Returns the tasks [first, last) that run together with this one: all parts of its collective
  /// node, or the task alone.
  std::pair<int, int> parts_of(int index) const {
    const CollectiveNode* collective = tasks[index].node->collective;
    if (collective == nullptr) return {index, index + 1};
    int first = index;
    int last = index + 1;
    while (first > 0 && tasks[first - 1].node->collective == collective) --first;
    while (last < size() && tasks[last].node->collective == collective) ++last;
    return {first, last};
  }

  bool wants_input(const NodeTask& task, std::size_t index) const {
    const int source = input(task, index).task;
    return source >= 0 && tasks[source].is_wanted();
  }

  /// Returns a bit for each input of a collective node whose gradient any replica needs.
  std::uint32_t needed_by_any_part(int index) const {
    std::uint32_t needed = tasks[index].needed_remotely;
    const auto [first, last] = parts_of(index);
    for (int part = first; part < last; ++part) {
      for (std::size_t i = 0; i < tasks[part].node->inputs.size(); ++i) {
        if (wants_input(tasks[part], i)) needed |= 1U << i;
      }
    }
    return needed;
  }

  /// Throws if an earlier backward has freed a node that this one needs. Call it before any
  /// node runs.
  void check_not_freed(const char* operation) const {
    for (const NodeTask& task : tasks) {
      if (!task.runs || task.node->derivative != nullptr) continue;
      fail(
          operation, ": a second backward reached ", task.node->operation, ", whose graph the ",
          "first has freed; pass {.retain_graph = true} to the first, compute the value again, or ",
          "detach() what is carried from step to step");
    }
  }

  /// Throws the error of an abort that has voided a part of the forward pass.
  void check_not_aborted() const {
    if (latest_abort() == 0) return;
    for (const NodeTask& task : tasks) {
      if (task.runs) queue_of(task.node->result().device).throw_if_aborted(task.node->last_abort);
    }
  }

  std::vector<NodeTask> tasks;

 private:
  struct Visit {
    Order order;
    Node* node;
    int link;  ///< The link that is to get the node's task, or -1.

    bool operator<(const Visit& other) const { return order < other.order; }
  };

  // Edges lead to lesser orders, so taking the greatest first both sorts the nodes and brings all
  // visits to one node together.
  void explore() {
    std::priority_queue<Visit> frontier;
    const auto visit_parts = [&](CollectiveNode& collective) {
      for (Node& part : collective.parts) {
        if (part.active != nullptr) frontier.push({part.order, &part, -1});
      }
    };
    const auto follow = [&](const Edge& edge) {
      const int link = static_cast<int>(links_.size());
      links_.push_back({-1, edge.output});
      if (edge.node == nullptr) return;
      frontier.push({edge.node->order, edge.node.get(), link});
      if (edge.node->collective != nullptr) visit_parts(*edge.node->collective);
    };
    for (const Edge& edge : roots_) follow(edge);
    for (const RemoteUse& use : remote_uses_) visit_parts(*use.collective);
    int buffer_count = 0;
    while (!frontier.empty()) {
      const Visit visit = frontier.top();
      frontier.pop();
      if (tasks.empty() || tasks.back().node != visit.node) {
        tasks.push_back({.node = visit.node,
                         .first_input = static_cast<int>(links_.size()),
                         .first_buffer = buffer_count});
        buffer_count += visit.node->result_count();
        if (!visit.node->is_leaf()) first_leaf_ = size();
        for (const Edge& edge : visit.node->inputs) {
          if (edge.node != nullptr) check_direction(*visit.node, *edge.node);
          follow(edge);
        }
      }
      if (visit.link >= 0) links_[visit.link].task = size() - 1;
    }
    buffers_.resize(buffer_count);
    for (const Link link : links_) {
      if (link.task >= 0) ++buffer(link).contributions;
    }
  }

  /// Within a parallel apply, only a collective may connect the nodes of two replicas.
  static void check_direction(const Node& user, const Node& source) {
    const Order& a = user.order;
    const Order& b = source.order;
    if (b.sequence_nr < a.sequence_nr || (b.sequence_nr == a.sequence_nr && b.rank == a.rank))
      return;
    fail("backward: ", user.operation, " used a result of ", source.operation, " that another ",
         "thread made during the same call; pass tensors to a replica as arguments");
  }

  /// Decides, from the leaves up, which derivatives lie on the way to a target.
  void mark_paths() {
    for (int end = size(); end > 0;) {
      const auto [first, last] = parts_of(end - 1);
      bool runs = tasks[first].needed_remotely != 0;
      for (int index = first; index < last; ++index) {
        for (std::size_t i = 0; i < tasks[index].node->inputs.size(); ++i) {
          runs = runs || wants_input(tasks[index], i);
        }
      }
      for (int index = first; index < last; ++index) tasks[index].runs = runs;
      end = first;
    }
  }

  // These two keep every node of the plan alive.
  std::vector<Edge> roots_;
  std::vector<RemoteUse> remote_uses_;
  std::vector<Link> links_;  ///< For each root, and then for each input of each task.
  std::vector<InputBuffer> buffers_;
  int first_leaf_ = 0;
};

}  // namespace lockstep::detail
