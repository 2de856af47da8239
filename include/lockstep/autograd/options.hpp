#pragma once

#include <optional>

namespace lockstep {

/// The options of `Tensor::backward`.
struct BackwardOptions {
  bool retain_graph = false;  ///< Keeps the graph for a further backward.
};

/// The options of `grad`.
struct GradOptions {
  std::optional<bool> retain_graph{};  ///< Defaults to the value of `create_graph`.
  bool create_graph = false;           ///< Makes the gradients differentiable.
  bool allow_unused = false;           ///< An input that `y` does not use gets an undefined tensor.
};

}  // namespace lockstep
