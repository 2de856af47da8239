#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/diagonal.hpp"
#include "lockstep/ops/einsum.hpp"
#include "lockstep/ops/einsum_equation.hpp"
#include "lockstep/ops/matmul.hpp"

namespace lockstep::detail {

/// A tensor with a distinct subscript for each of its dimensions.
struct Subscripted {
  Var value;
  std::string subscripts;

  /// Takes the diagonals of an operand, and drops the dimensions that are broadcast.
  static Subscripted of(Var x, std::string subscripts, const Equation& equation) {
    for (int d = x.dims() - 1; d >= 0; --d) {
      const auto first = static_cast<int>(subscripts.find(subscripts[d]));
      if (first == d && x.shape()[d] == equation.size_of(subscripts[d])) continue;
      Shape shape = x.shape();
      shape.erase(d);
      x = first < d ? diagonal_of(x, first, d, 0) : reshaped("einsum", x, shape);
      subscripts.erase(d, 1);
    }
    return {x, subscripts};
  }

  /// Returns those subscripts that are among `others`, or those that are not.
  std::string among(const std::string& others, bool is_among = true) const {
    std::string found;
    for (const char subscript : subscripts) {
      if (has_subscript(others, subscript) == is_among) found += subscript;
    }
    return found;
  }

  /// Sums over the subscripts that are not `wanted`.
  Subscripted keeping(const std::string& wanted) const {
    Shape dims;
    for (const char subscript : among(wanted, false)) dims.push_back(place_of(subscript));
    return {dims.empty() ? value : sum(value, dims), among(wanted)};
  }

  /// Returns a view with the dimensions in the order of `all`, and size 1 for those that it lacks.
  Var arranged(const std::string& all) const {
    Shape order;
    Shape shape;
    for (const char subscript : all) {
      const bool is_own = has_subscript(subscripts, subscript);
      if (is_own) order.push_back(place_of(subscript));
      shape.push_back(is_own ? value.shape()[order.back()] : 1);
    }
    Var view = permuted("einsum", value, order);
    return view.shape() == shape ? view : reshaped("einsum", view, shape);
  }

  int place_of(char subscript) const { return static_cast<int>(subscripts.find(subscript)); }
};

/// Multiplies two operands, and sums over the subscripts that are not `needed` afterwards.
inline Subscripted contracted(const Subscripted& a, const Subscripted& b, const std::string& needed,
                              const Equation& equation) {
  const Subscripted left = a.keeping(needed + b.subscripts);
  const Subscripted right = b.keeping(needed + a.subscripts);
  const std::string rows = left.among(right.subscripts, false);
  const std::string columns = right.among(left.subscripts, false);
  const std::string inner = left.among(needed, false);
  const std::string batch = left.among(rows + inner, false);
  const std::string result = batch + rows + columns;
  const auto shape_of = [&](const std::string& subscripts) {
    Shape shape;
    for (const char subscript : subscripts) shape.push_back(equation.size_of(subscript));
    return shape;
  };
  // A product of matrices gains nothing where there is no sum, or where each matrix is a vector.
  if (inner.empty() || (rows.empty() && columns.empty())) {
    const std::string all = inner.empty() ? result : left.subscripts;
    return Subscripted{mul(left.arranged(all), right.arranged(all)), all}.keeping(needed);
  }
  const auto matrices = [&](const Subscripted& x, const std::string& down,
                            const std::string& across) {
    return reshaped("einsum", x.arranged(batch + down + across),
                    {shape_of(batch).numel(), shape_of(down).numel(), shape_of(across).numel()});
  };
  const Var first = matrices(left, rows, inner);
  const Var product = matrix_product(first, matrices(right, inner, columns));
  return {reshaped("einsum", product, shape_of(result)), result};
}

LOCKSTEP_INLINE Var einsum(std::string_view text, Vars operands) {
  const Equation equation = EquationParser(text, operands).parse();
  for (const Var& operand : operands) {
    check_same_device("einsum",
                      {{"the first operand", operands.front()}, {"a later one", operand}});
  }
  const Sharding sharding = einsum_sharding(equation, specs_of(operands));
  const Composite composite("einsum");
  Subscripted total = Subscripted::of(operands[0], equation.inputs[0], equation);
  for (std::size_t i = 1; i < operands.size(); ++i) {
    std::string needed = equation.output;
    for (std::size_t later = i + 1; later < operands.size(); ++later)
      needed += equation.inputs[later];
    total = contracted(total, Subscripted::of(operands[i], equation.inputs[i], equation), needed,
                       equation);
  }
  Var y = total.keeping(equation.output).arranged(equation.output);
  const bool is_view = y.array().storage == operands[0].array().storage;
  return is_view ? with_sharding(std::move(y), sharding) : as_new_tensor(std::move(y), sharding);
}

}  // namespace lockstep::detail
