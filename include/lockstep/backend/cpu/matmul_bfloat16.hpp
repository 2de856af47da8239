#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/blas.hpp"
#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/product.hpp"
#include "lockstep/core/bfloat16.hpp"

// The matrix product with AVX512-BF16. Its instruction `vdpbf16ps` reads each 32-bit lane as a pair
// of bfloat16, and adds the dot product of two pairs to a sum in float. So neighbours along the
// inner dimension are joined in the bits of one float, and the product of half the depth goes
// through the packing and the tiles of float. The instruction takes subnormal numbers as zero.
namespace lockstep::detail::cpu {

/// Whether `vdpbf16ps` is worth using. Zen 4 and Zen 5 issue it as often as a multiply-add of
/// floats, which doubles their rate. On Intel's cores it has half the rate of floats.
inline bool has_fast_bfloat16_products() {
#ifdef __x86_64__
  return instruction_set() == InstructionSet::avx512 && __builtin_cpu_supports("avx512bf16") &&
         __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// The step of `multiply_tile` for pairs. It is assembly because the intrinsic would need a third
/// target for the loops, and <immintrin.h> in every file that includes the library.
struct DotProductOfPairs {
  using V = Vector<float, 16>;

  template <class T, class Body>
  static void run(const Body& body) {
    run_avx512(WithLanes<Body, 16>{body});
  }

  LOCKSTEP_AVX512 static void add([[maybe_unused]] V& sums, [[maybe_unused]] float pair,
                                  [[maybe_unused]] const V& pairs) {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
    const V::Native repeated = {pair, pair, pair, pair, pair, pair, pair, pair,
                                pair, pair, pair, pair, pair, pair, pair, pair};
    // Under -O0 with AddressSanitizer, g++ can miscompile an operand that is a struct's member.
    const V::Native factors = pairs.lanes;
    V::Native sum = sums.lanes;
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(repeated), "v"(factors));
    sums.lanes = sum;
#endif
  }
};

/// Copies `matrix` to `to`, in its own order, with each two columns joined into one. An odd last
/// column is joined with zeros. Returns the copy.
inline Matrix<float> pair_columns(float* to, const Matrix<bfloat16>& matrix) {
  const Index pairs = divide_up(matrix.columns, 2);
  if (matrix.column_step == 1) {
    for (Index i = 0; i < matrix.rows; ++i) {
      to[(i + 1) * pairs - 1] = 0;
      std::memcpy(to + i * pairs, matrix.data + i * matrix.row_step,
                  static_cast<std::size_t>(matrix.columns) * sizeof(bfloat16));
    }
    return {to, matrix.rows, pairs, pairs, 1};
  }
  run_avx512([=]() LOCKSTEP_IN_LOOP {
    for (Index j = 0; j < matrix.columns; j += 2) {
      const bool is_whole = j + 1 < matrix.columns;
      const bfloat16* low = matrix.data + j * matrix.column_step;
      const bfloat16* high = is_whole ? low + matrix.column_step : low;
      const std::uint32_t kept = is_whole ? ~0U : 0xffffU;
      float* column = to + j / 2 * matrix.rows;
      for_each_lane(matrix.rows, [&](Index i) {
        column[i] = std::bit_cast<float>((low[i].bits | std::uint32_t{high[i].bits} << 16U) & kept);
      });
    }
  });
  return {to, matrix.rows, pairs, 1, matrix.rows};
}

/// Computes the row-major `c = a * b`, where `c` holds bfloat16 or float. It finishes one block of
/// `c` at a time in float, and rounds it while it is in the cache.
inline void bfloat16_matmul(const View& c, const Matrix<bfloat16>& a, const Matrix<bfloat16>& b,
                            const float* bias, bool relu) {
  constexpr Index block_rows = Index{16} * tile_rows;
  constexpr Index block_columns = 256;
  const Index pairs = divide_up(a.columns, 2);
  const Index block_pairs = divide_up(pairs, divide_up(pairs, max_depth));
  const Scratch<float> paired(block_columns * block_pairs);
  const Scratch<float> sums(block_rows * block_columns);
  const Mover round = mover(c.dtype, DType::float32);
  const auto pair_block = [&](const Matrix<bfloat16>& matrix, Index row, Index rows, Index k) {
    return pair_columns(paired.data(), matrix.block(row, 2 * k, rows,
                                                    std::min(2 * block_pairs, a.columns - 2 * k)));
  };

  for (Index column = 0; column < b.columns; column += block_columns) {
    const Index columns = std::min(block_columns, b.columns - column);
    PackedPanels<float> packed(pairs, columns);
    for (Index k = 0; k < pairs; k += block_pairs) {
      const Matrix<float> right = pair_block(b.transposed(), column, columns, k).transposed();
      packed.pack(k, right.rows, right.data, right.row_step, right.column_step);
    }
    const Offsets sum_rows(block_rows, columns);
    for (Index row = 0; row < a.rows; row += block_rows) {
      const Index rows = std::min(block_rows, a.rows - row);
      for (Index k = 0; k < pairs; k += block_pairs) {
        const Matrix<float> left = pair_block(a, row, rows, k);
        const Offsets left_rows(rows, left.row_step);
        const Offsets left_columns(left.columns, left.column_step);
        multiply<float, DotProductOfPairs>({.rows = rows,
                                            .columns = columns,
                                            .depth = left.columns,
                                            .a = {left.data, left_rows.data(), left_columns.data()},
                                            .b = packed.panels(k),
                                            .c = sums.data(),
                                            .c_rows = sum_rows.data(),
                                            .accumulate = k > 0,
                                            .bias = bias != nullptr ? bias + column : nullptr,
                                            .relu = relu && k + left.columns == pairs});
      }
      for (Index i = 0; i < rows; ++i) {
        round(element_at(c, (row + i) * b.columns + column), 1, &sums[i * columns], 1, columns);
      }
    }
  }
}

}  // namespace lockstep::detail::cpu
