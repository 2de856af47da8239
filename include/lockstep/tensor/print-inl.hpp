#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "lockstep/tensor/print.hpp"

namespace lockstep {
namespace detail {

/// Formats a tensor as nested lists, with all numbers padded to one width. For a large tensor it
/// copies to the host and prints only the first and last few entries of each dimension.
class TensorPrinter {
 public:
  TensorPrinter(const Array& array, std::streamsize precision)
      : is_abridged_(array.numel() > 1000), precision_(precision) {
    collect(array, 0);
  }

  void write(std::ostream& out) const {
    for (const Piece& piece : pieces_) {
      if (piece.is_number) out << std::string(width_ - piece.text.size(), ' ');
      out << piece.text;
    }
  }

 private:
  struct Piece {
    std::string text;
    bool is_number = false;
  };
  static constexpr std::int64_t edge_items = 3;

  void collect(const Array& block, int dim) {
    if (dim == block.dims()) return add_numbers(block);
    const std::int64_t size = block.shape[dim];
    const bool has_gap = is_abridged_ && size > 2 * edge_items;
    const int inner_dims = block.dims() - dim - 1;
    const std::string separator =
        inner_dims == 0 ? ", " : "," + std::string(inner_dims, '\n') + std::string(8 + dim, ' ');
    const auto add_range = [&](std::int64_t start, std::int64_t length) {
      if (inner_dims == 0) return add_numbers(narrowed(block, dim, start, length));
      for (std::int64_t i = 0; i < length; ++i) {
        if (i > 0) pieces_.push_back({separator});
        collect(narrowed(block, dim, start + i, 1), dim + 1);
      }
    };
    pieces_.push_back({"["});
    if (block.numel() > 0) add_range(0, has_gap ? edge_items : size);
    if (block.numel() > 0 && has_gap) {
      pieces_.push_back({separator + "..." + separator});
      add_range(size - edge_items, edge_items);
    }
    pieces_.push_back({"]"});
  }

  void add_numbers(const Array& row) {
    const DType shown = is_floating(row.dtype) ? DType::float64 : DType::int64;
    const Array host = transferred(converted(row, row_major_strides(row.shape), shown), Device());
    for (std::int64_t i = 0; i < host.numel(); ++i) {
      std::ostringstream text;
      text.precision(precision_);
      if (shown == DType::float64) {
        text << host.as<double>()[i];
      } else if (row.dtype == DType::boolean) {
        text << (host.as<std::int64_t>()[i] != 0 ? "true" : "false");
      } else {
        text << host.as<std::int64_t>()[i];
      }
      if (i > 0) pieces_.push_back({", "});
      pieces_.push_back({text.str(), true});
      width_ = std::max(width_, pieces_.back().text.size());
    }
  }

  bool is_abridged_;
  std::streamsize precision_;
  std::vector<Piece> pieces_;
  std::size_t width_ = 0;
};

}  // namespace detail

LOCKSTEP_INLINE std::ostream& operator<<(std::ostream& out, const AnyTensor& tensor) {
  if (!tensor.defined()) return out << "tensor(undefined)";
  out << "tensor(";
  detail::TensorPrinter(detail::var(tensor).array(), out.precision()).write(out);
  out << ", shape=" << tensor.shape() << ", dtype=" << tensor.dtype()
      << ", device=" << tensor.device();
  return out << (tensor.requires_grad() ? ", requires_grad=true)" : ")");
}

}  // namespace lockstep
