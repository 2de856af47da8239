#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/backend/cpu/vector.hpp"

namespace lockstep::detail::images {

using cpu::Index;

/// Transposes 16 by 16 bytes in registers, by interleaving the two halves of the rows four times.
LOCKSTEP_IN_LOOP inline void transpose_tile(std::uint8_t* to, Index to_step,
                                            const std::uint8_t* from, Index from_step) {
  using Row = cpu::Vector<std::uint8_t, 16>;
  Row rows[2][16];
  cpu::unrolled<16>([&](int i) LOCKSTEP_IN_LOOP { rows[0][i] = Row::load(from + i * from_step); });
  cpu::unrolled<32>([&](int step) LOCKSTEP_IN_LOOP {
    const Row* in = rows[step / 8 % 2] + step % 8;
    Row* out = rows[1 - step / 8 % 2] + 2 * (step % 8);
    out[0] = in[0].zip<0>(in[8], std::make_integer_sequence<int, 16>());
    out[1] = in[0].zip<8>(in[8], std::make_integer_sequence<int, 16>());
  });
  cpu::unrolled<16>([&](int i) LOCKSTEP_IN_LOOP { rows[0][i].store(to + i * to_step); });
}

/// Transposes `rows` rows of `columns` bytes. The steps are the distances from one row to the next.
inline void transpose_bytes(std::uint8_t* to, Index to_step, const std::uint8_t* from,
                            Index from_step, Index rows, Index columns) {
  if (rows < 16 || columns < 16) {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) to[j * to_step + i] = from[i * from_step + j];
    }
    return;
  }
  // Bytes are worth the wider instruction sets here, which only float gets by itself.
  cpu::vectorized_widest<float>([=]() LOCKSTEP_IN_LOOP {
    for (Index column = 0; column < columns; column += 16) {
      for (Index row = 0; row < rows; row += 16) {
        // The last tile overlaps the one before it, so that none is partial.
        const Index i = std::min(row, rows - 16);
        const Index j = std::min(column, columns - 16);
        transpose_tile(to + j * to_step + i, to_step, from + i * from_step + j, from_step);
      }
    }
  });
}

}  // namespace lockstep::detail::images
