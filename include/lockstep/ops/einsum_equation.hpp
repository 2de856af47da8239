#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/autograd/var.hpp"
#include "lockstep/sharding/einsum.hpp"

namespace lockstep::detail {

/// Reads an equation of `einsum`, and checks it against the operands' shapes.
class EquationParser {
 public:
  EquationParser(std::string_view text, Vars operands) : text_(text), operands_(operands) {}

  Equation parse() {
    const std::size_t arrow = text_.find("->");
    const std::string_view inputs = text_.substr(0, arrow);
    const auto count = static_cast<std::size_t>(std::ranges::count(inputs, ',')) + 1;
    if (count != operands_.size()) {
      refuse("lists ", count, " operands, but ", operands_.size(),
             " were given; the two must be equal");
    }
    std::ranges::fill(equation_.sizes, 1);
    std::size_t start = 0;
    for (const Var& operand : operands_) {
      const std::size_t end = std::min(inputs.find(',', start), inputs.size());
      add_input(subscripts_of(inputs.substr(start, end - start)), operand.shape());
      start = end + 1;
    }
    set_output(arrow != std::string_view::npos ? subscripts_of(text_.substr(arrow + 2))
                                               : implicit_output());
    return equation_;
  }

 private:
  static constexpr std::string_view letters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<ShapeError>("einsum: '", text_, "' ", parts...);
  }

  /// Returns the letters of one term, with a single dot for its ellipsis.
  std::string subscripts_of(std::string_view term) const {
    std::string subscripts;
    for (std::size_t i = 0; i < term.size(); ++i) {
      if (term[i] == ' ') continue;
      const bool is_ellipsis = term.substr(i, 3) == "..." && !has_subscript(subscripts, '.');
      if (!is_ellipsis && letters.find(term[i]) == std::string_view::npos) {
        refuse("has a stray '", term[i], "' in '", term,
               "'; a term holds letters and at most one '...'");
      }
      subscripts += term[i];
      if (is_ellipsis) i += 2;
    }
    return subscripts;
  }

  /// Replaces an ellipsis by `count` digits. They count down, since broadcasting aligns the last.
  static void spell_out(std::string& subscripts, int count) {
    if (!has_subscript(subscripts, '.')) return;
    subscripts.replace(subscripts.find('.'), 1,
                       std::string_view("76543210").substr(max_dims - count));
  }

  void add_input(std::string subscripts, const Shape& shape) {
    const bool has_ellipsis = has_subscript(subscripts, '.');
    const auto named = std::ssize(subscripts) - (has_ellipsis ? 1 : 0);
    const std::size_t number = equation_.inputs.size();
    if (has_ellipsis ? named > shape.dims() : named != shape.dims()) {
      refuse("gives ", named, " subscripts to operand ", number, ", of shape ", shape,
             "; give one for each dimension, or '...' for the rest");
    }
    const int unnamed = shape.dims() - static_cast<int>(named);
    ellipsis_dims_ = std::max(ellipsis_dims_, unnamed);
    spell_out(subscripts, unnamed);
    for (int d = 0; d < shape.dims(); ++d) {
      std::int64_t& size = equation_.sizes[static_cast<unsigned char>(subscripts[d])];
      const std::int64_t first = shape[static_cast<int>(subscripts.find(subscripts[d]))];
      if (size == 1) size = first;
      if (shape[d] != first || (first != size && first != 1)) {
        refuse("pairs dimension ", d, " of operand ", number, ", of shape ", shape,
               ", with a size of ", shape[d] != first ? first : size,
               "; the sizes of a subscript must be equal, or 1 in one of two operands");
      }
    }
    used_ += subscripts;
    equation_.inputs.push_back(subscripts);
  }

  std::string implicit_output() const {
    std::string subscripts = ".";
    for (const char letter : letters) {
      if (std::ranges::count(used_, letter) == 1) subscripts += letter;
    }
    return subscripts;
  }

  void set_output(std::string subscripts) {
    spell_out(subscripts, ellipsis_dims_);
    for (const char subscript : subscripts) {
      if (has_subscript(used_, subscript) && std::ranges::count(subscripts, subscript) == 1)
        continue;
      refuse("cannot give the output subscript '", subscript,
             "'; it must appear in an operand, and only once in the output");
    }
    equation_.output = subscripts;
  }

  std::string_view text_;
  Vars operands_;
  Equation equation_;
  std::string used_;  ///< The subscripts of all operands so far.
  int ellipsis_dims_ = 0;
};

}  // namespace lockstep::detail
