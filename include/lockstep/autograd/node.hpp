#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/saved_mark.hpp"
#include "lockstep/autograd/undo.hpp"
#include "lockstep/backend/array.hpp"
#include "lockstep/core/modes.hpp"
#include "lockstep/replica/context.hpp"

// This folder is the autograd graph and its engine. It knows which replica made a node, but nothing
// of how gradients are summed over replicas: that is in distributed/.
//
// An operation takes and returns `Var`s, and calls `record` to add a `Node` with its derivative.
// All replicas add to one graph. For backward, a `Plan` lists the nodes that the loss depends on,
// and a `GraphTask` runs each on the thread of the replica that made it. The graph ends in leaves
// (`AccumulateGrad`), and each leaf hands its gradient to a `GradientSink`.
namespace lockstep::detail {

class BackwardContext;
struct CollectiveNode;
struct Node;

/// Leads to one result of a node. `node` is null if no gradient is wanted for the value.
struct Edge {
  std::shared_ptr<Node> node{};
  int output = 0;
};

/// A node's place in backward, which runs from the greatest order down. The order does not depend
/// on the timing of threads, so gradients are added in the same order in every run.
struct Order {
  /// The number of the parallel apply, or the node's own if it was made outside one. A leaf has 0.
  std::uint64_t sequence_nr = 0;
  /// 2n + 1 for the parallel apply's collective n, and 2n for the nodes between it and the one
  /// before.
  std::uint32_t segment = 0;
  int rank = 0;
  std::uint64_t index = 0;  ///< Counts the nodes that the replica has made.

  friend auto operator<=>(const Order&, const Order&) = default;
};

/// Supplies a saved value that its node does not hold itself.
class LOCKSTEP_VISIBLE SavedSource {
 public:
  virtual ~SavedSource() = default;

  /// Is called on the thread that runs the node's derivative.
  virtual Array values(bool keeps_graph) = 0;
  /// The derivative has run, in a pass that keeps the graph.
  virtual void after_use() {}
};

/// A value that a node keeps for its derivative.
struct SavedVariable {
  Array array{};
  std::uint64_t version = 0;              ///< The storage's version when it was saved.
  std::shared_ptr<SavedSource> source{};  ///< If set, it takes the place of `array`.
  Edge edge{};                            ///< For second derivatives.
  /// The value is the node's own result `edge.output`. `edge.node` is then null, because a node
  /// that owned itself would never be freed.
  bool is_result = false;
  SavedMark mark{};
};

/// What a gradient must match: the shape, type and device of a node's result.
struct ResultInfo {
  Shape shape{};
  DType dtype = DType::float32;
  Device device{};
};

/// Marks the node through which a per-replica value enters or leaves a parallel apply.
enum class Boundary : std::uint8_t { none, scatter, gather };

struct Derivative {
  virtual ~Derivative() = default;
  virtual void apply(BackwardContext& backward) const = 0;
};

/// One operation in the graph. Its results and the nodes that used them own it.
struct Node : std::enable_shared_from_this<Node> {
  Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  bool is_leaf() const { return order.sequence_nr == 0; }
  int result_count() const { return 1 + static_cast<int>(further_results.size()); }
  const ResultInfo& result(int output = 0) const {
    return output == 0 ? first_result : further_results[output - 1];
  }
  /// Returns an owning pointer, which for a part of a collective node owns all the parts.
  std::shared_ptr<Node> share();
  /// Frees what only a further backward would need.
  void release() {
    saved.clear();
    derivative.reset();
    undo.reset();
  }

  const char* operation = "";
  Order order{};
  std::shared_ptr<const ActiveRanks> active{};  ///< Null if the node was made outside a replica.
  CollectiveNode* collective = nullptr;         ///< Set if the node is one rank's part of it.
  Boundary boundary = Boundary::none;
  bool takes_addend = false;      ///< Its derivative looks at `BackwardContext::take_addend`.
  bool adds_to_gradient = false;  ///< Its derivative looks at `BackwardContext::gradient_so_far`.
  std::vector<Edge> inputs{};
  std::vector<SavedVariable> saved{};
  std::unique_ptr<const Derivative> derivative{};
  std::unique_ptr<const std::string> module{};  ///< The module's name, under DetectAnomaly.
  std::shared_ptr<const Undo> undo{};  ///< Set if the operation changed state that a skip restores.
  /// The first result is held apart, so that the usual node allocates no list.
  ResultInfo first_result{};
  std::vector<ResultInfo> further_results{};
  AbortNumber last_abort = 0;  ///< A later abort voids the saved values.
};

/// The nodes of one collective, with a part for each local rank. Every result depends on every
/// replica's input, so the parts are freed together, and backward runs all of them or none.
struct CollectiveNode : std::enable_shared_from_this<CollectiveNode> {
  explicit CollectiveNode(std::size_t ranks) : parts(ranks) {
    for (Node& part : parts) part.collective = this;
  }

  std::vector<Node> parts;
  std::int64_t number = 0;  ///< The same in all processes that took part, or 0 if only one did.
  std::shared_ptr<Node>
      kept{};  ///< Owns earlier nodes that only another process's graph may reach.
};

// Defaulted here and not in the class, so that `make_shared` does not first fill the node with
// zeros.
inline Node::Node() = default;

inline std::shared_ptr<Node> Node::share() {
  if (collective == nullptr) return shared_from_this();
  return {collective->shared_from_this(), this};
}

/// The edges that the outermost running `~Node` of this thread has still to drop.
LOCKSTEP_VISIBLE inline std::vector<Edge>*& edges_to_drop() {
  static thread_local constinit std::vector<Edge>* edges = nullptr;
  return edges;
}

// A long chain would overflow the stack if each node destroyed the next. So inner destructors hand
// their edges to the outermost one, which drops them in a loop.
inline Node::~Node() {
  std::vector<Edge> own;
  std::vector<Edge>*& pending = edges_to_drop();
  const bool is_outermost = pending == nullptr;
  if (is_outermost) {
    own = std::move(inputs);
    pending = &own;
  } else {
    for (Edge& edge : inputs) pending->push_back(std::move(edge));
  }
  for (SavedVariable& value : saved) {
    if (value.edge.node != nullptr) pending->push_back(std::move(value.edge));
  }
  saved.clear();  // A recomputed function may have captured tensors, and so hold nodes.
  if (!is_outermost) return;
  while (!own.empty()) {
    const Edge last = std::move(own.back());
    own.pop_back();
  }
  pending = nullptr;
}

}  // namespace lockstep::detail
