#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/core/modes.hpp"
#include "lockstep/replica/context.hpp"

namespace lockstep::detail {

class BackwardContext;
struct CollectiveNode;
struct Node;

/// Leads to the node that made a value; null if no gradient is wanted for it.
using Edge = std::shared_ptr<Node>;

/// Backward runs nodes from the greatest order down, which is the same in every run.
struct Order {
  std::uint64_t sequence_nr = 0;  ///< Of the call, or of the node outside one. 0 for a leaf.
  std::uint32_t step = 0;  ///< 2n + 1 for a call's joint n, and 2n for the nodes just before it.
  int rank = 0;
  std::uint64_t index = 0;

  friend auto operator<=>(const Order&, const Order&) = default;
};

/// A value kept for backward, as it was then.
struct SavedVariable {
  Array array{};
  Edge edge{};
  std::uint64_t version = 0;
  bool is_result = false;  ///< An edge to the node itself would keep it alive for ever.
};

/// Marks where rows enter or leave a call whose replicas are spread over several processes.
enum class Passage : std::uint8_t { none, rows_in, rows_out };

struct Derivative {
  virtual ~Derivative() = default;
  virtual void apply(BackwardContext& backward) const = 0;
};

/// One operation in the graph, with one result.
struct Node : std::enable_shared_from_this<Node> {
  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  bool is_leaf() const { return order.sequence_nr == 0; }
  Edge share();
  /// Frees what only a further backward would need.
  void release() {
    saved.clear();
    derivative.reset();
  }

  const char* operation = "";
  Order order{};
  std::shared_ptr<const ActiveRanks> active{};  ///< Null outside a replica.
  CollectiveNode* collective = nullptr;
  Passage passage = Passage::none;
  std::vector<Edge> inputs{};
  std::vector<SavedVariable> saved{};
  std::unique_ptr<const Derivative> derivative{};
  std::unique_ptr<const std::string> module{};  ///< Under DetectAnomaly.

  Shape shape{};
  DType dtype = DType::float32;
  Device device{};
  AbortNumber last_abort = 0;  ///< A later one voids what it has saved.
};

/// The nodes of one collective, a part for each rank. Every result depends on every replica's
/// inputs, so the parts live, and run backward, together.
struct CollectiveNode : std::enable_shared_from_this<CollectiveNode> {
  explicit CollectiveNode(const ActiveRanks& active) : parts(active.mesh->size()) {
    for (Node& part : parts) part.collective = this;
  }

  std::vector<Node> parts;
};

inline Edge Node::share() {
  return collective != nullptr ? Edge(collective->shared_from_this(), this) : shared_from_this();
}

/// The edges that the outermost dying node of this thread has still to drop.
LOCKSTEP_VISIBLE inline std::vector<Edge>*& doomed_edges() {
  static thread_local constinit std::vector<Edge>* edges = nullptr;
  return edges;
}

// A long chain would overflow the stack if each node destroyed the next.
inline Node::~Node() {
  std::vector<Edge> own;
  std::vector<Edge>*& doomed = doomed_edges();
  const bool is_outermost = doomed == nullptr;
  if (is_outermost) {
    own = std::move(inputs);
    doomed = &own;
  } else {
    for (Edge& edge : inputs) doomed->push_back(std::move(edge));
  }
  for (SavedVariable& value : saved) {
    if (value.edge != nullptr) doomed->push_back(std::move(value.edge));
  }
  if (!is_outermost) return;
  while (!own.empty()) {
    const Edge last = std::move(own.back());
    own.pop_back();
  }
  doomed = nullptr;
}

}  // namespace lockstep::detail
