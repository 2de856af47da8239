#pragma once

#include <algorithm>
#include <cstddef>
#include <queue>
#include <span>
#include <vector>

#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// One node's part in a backward pass.
struct NodeTask {
  Node* node = nullptr;
  int first_input = 0;     ///< Into `Plan::links`.
  int contributions = 0;   ///< The roots and edges that lead here.
  bool is_target = false;  ///< Its gradient is a result of the pass.
  bool runs = false;       ///< Its derivative lies on the way to a target.
  Var grad{};

  bool is_wanted() const { return is_target || runs; }
};

/// The nodes that some roots reach, in the order in which backward visits them. Nodes are only read
/// here, so several threads may plan over shared parts of a graph.
class Plan {
 public:
  /// With no `targets`, every leaf is one. Both lists may hold null.
  Plan(std::vector<Edge> roots, std::span<const Node* const> targets) : roots_(std::move(roots)) {
    explore();
    for (NodeTask& task : tasks) task.is_target = targets.empty() && task.node->is_leaf();
    for (const Node* target : targets) {
      if (const int index = find(target); index >= 0) tasks[index].is_target = true;
    }
    mark_paths();
  }

  int size() const { return static_cast<int>(tasks.size()); }
  /// These give a task's index, or -1 if there is none.
  int root(std::size_t index) const { return links_[index]; }
  int input(const NodeTask& task, std::size_t index) const {
    return links_[task.first_input + index];
  }
  int find(const Node* node) const {
    if (node == nullptr) return -1;
    const auto found = std::partition_point(tasks.begin(), tasks.end(), [&](const NodeTask& task) {
      return task.node->order > node->order;
    });
    return found != tasks.end() && found->node == node ? static_cast<int>(found - tasks.begin())
                                                       : -1;
  }

  /// The tasks [first, last) that run as one: the parts of a joint, or a lone task.
  std::pair<int, int> group_of(int index) const {
    const CollectiveNode* collective = tasks[index].node->collective;
    int first = index;
    int last = index + 1;
    while (collective != nullptr && first > 0 && tasks[first - 1].node->collective == collective)
      --first;
    while (collective != nullptr && last < size() && tasks[last].node->collective == collective)
      ++last;
    return {first, last};
  }

  bool wants_input(const NodeTask& task, std::size_t index) const {
    const int source = input(task, index);
    return source >= 0 && tasks[source].is_wanted();
  }

  /// Refuses, before anything has changed, a pass that could not finish.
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
      if (task.runs) queue_of(task.node->device).throw_if_aborted(task.node->last_abort);
    }
  }

  std::vector<NodeTask> tasks;

 private:
  struct Visit {
    Order order;
    Node* node;
    int link;  ///< To fill in with the node's task; -1 if none.

    bool operator<(const Visit& other) const { return order < other.order; }
  };

  // Edges lead to lesser orders, so taking the greatest first both sorts the nodes and brings the
  // visits to one node together.
  void explore() {
    std::priority_queue<Visit> frontier;
    const auto follow = [&](const Edge& edge) {
      const int link = static_cast<int>(links_.size());
      links_.push_back(-1);
      if (edge == nullptr) return;
      frontier.push({edge->order, edge.get(), link});
      if (edge->collective == nullptr) return;
      for (Node& part : edge->collective->parts) {
        if (part.active != nullptr) frontier.push({part.order, &part, -1});
      }
    };
    for (const Edge& edge : roots_) follow(edge);
    while (!frontier.empty()) {
      const Visit visit = frontier.top();
      frontier.pop();
      if (tasks.empty() || tasks.back().node != visit.node) {
        tasks.push_back({.node = visit.node, .first_input = static_cast<int>(links_.size())});
        for (const Edge& edge : visit.node->inputs) {
          if (edge != nullptr) check_direction(*visit.node, *edge);
          follow(edge);
        }
      }
      if (visit.link < 0) continue;
      links_[visit.link] = size() - 1;
      ++tasks.back().contributions;
    }
  }

  static void check_direction(const Node& user, const Node& source) {
    const Order& a = user.order;
    const Order& b = source.order;
    if (b.sequence_nr < a.sequence_nr || (b.sequence_nr == a.sequence_nr && b.rank == a.rank))
      return;
    fail("backward: ", user.operation, " used a result of ", source.operation, " that another ",
         "thread made during the same call; pass tensors to a replica as arguments");
  }

  void mark_paths() {
    for (int end = size(); end > 0;) {
      const auto [first, last] = group_of(end - 1);
      bool runs = false;
      for (int index = first; index < last; ++index) {
        for (std::size_t i = 0; i < tasks[index].node->inputs.size(); ++i) {
          runs = runs || wants_input(tasks[index], i);
        }
      }
      for (int index = first; index < last; ++index) tasks[index].runs = runs;
      end = first;
    }
  }

  std::vector<Edge> roots_;
  std::vector<int> links_;  ///< The task that each root, then each task's each input, leads to.
};

}  // namespace lockstep::detail
