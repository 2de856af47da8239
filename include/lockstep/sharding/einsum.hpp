#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/sharding/reduction.hpp"

namespace lockstep::detail {

/// An equation of `einsum` that has been checked against its operands. Each string has one
/// character for each dimension, and digits stand for the dimensions of an ellipsis.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;
  std::int64_t sizes[128] = {};  ///< By character, after broadcasting.

  std::int64_t size_of(char subscript) const {
    return sizes[static_cast<unsigned char>(subscript)];
  }
};

inline bool has_subscript(const std::string& subscripts, char subscript) {
  return subscripts.find(subscript) != std::string::npos;
}

/// The rule for operands without rows. A sum over a subscript may depend on the split if every
/// operand that has it is `is_expanded`, since its size may then be this replica's number of rows.
/// As in `matmul`, any other operand with that subscript shows that the size is the same on any
/// split.
inline Sharding einsum_sharding_without_rows(const Equation& equation, TensorSpecs operands) {
  Sharding sharding = sharding_without_rows("einsum", Linearity::product, operands);
  std::string unsummed = equation.output;
  for (std::size_t i = 0; sharding.is_shared() && i < operands.size(); ++i) {
    if (operands[i].sharding().is_expanded) {
      sharding.is_expanded = true;
    } else {
      unsummed += equation.inputs[i];
    }
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    for (int d = 0; d < operands[i].dims(); ++d) {
      if (!has_subscript(unsummed, equation.inputs[i][d]))
        note_reduced_dim(sharding, operands[i], d);
    }
  }
  return sharding;
}

/// All rows must have one subscript, along which the other operands broadcast as they would in a
/// product of elements. If the output lacks that subscript, the result is a partial sum.
inline Sharding einsum_sharding(const Equation& equation, TensorSpecs operands) {
  if (!tracks_sharding()) return {};
  Sharding rows;
  char subscript = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Sharding& own = operands[i].sharding();
    if (own.kind != Sharding::shard) continue;
    const std::string& input = equation.inputs[i];
    if (subscript == 0) {
      rows = own;
      subscript = input[own.dim];
    }
    if (input[own.dim] != subscript || own.stretches != rows.stretches ||
        input.find(subscript) != input.rfind(subscript)) {
      return own.mixed_by("einsum",
                          "give all rows one subscript, once in each operand; to compare "
                          "all pairs of rows, apply all_gather to one operand");
    }
    rows.is_regular = rows.is_regular || own.is_regular;
    rows.is_inferred = rows.is_inferred && own.is_inferred;
  }
  if (subscript == 0) return einsum_sharding_without_rows(equation, operands);
  const auto place_in = [subscript](const std::string& subscripts) {
    return has_subscript(subscripts, subscript) ? static_cast<int>(subscripts.find(subscript)) : -1;
  };
  for (std::size_t i = 0; i < operands.size(); ++i) {
    check_broadcast_to_rows("einsum", operands[i], place_in(equation.inputs[i]),
                            equation.size_of(subscript));
  }
  const int dim = place_in(equation.output);
  return dim >= 0 ? rows.moved_to(dim) : partial_sum_of("einsum", rows);
}

}  // namespace lockstep::detail
