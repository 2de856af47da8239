// lockstep's side of test_dlpack.py, which loads it into Python with ctypes.

#include <cstddef>
#include <string>

#include "lockstep/lockstep.hpp"
#include "support/dlpack.hpp"

namespace lockstep::test {

/// Takes over a managed tensor, and lends one that shares its memory with the dimensions reversed.
template <class M>
M* reversed_view(M* managed, DType dtype) {
  return detail::with_element(dtype, [&]<class T>() {
    const Tensor<T> x = from_dlpack<T>(managed);
    Shape dims;
    for (int d = 0; d < x.dim(); ++d) dims.insert(0, d);
    return to_dlpack<M>(permute(x, dims));
  });
}

extern "C" {

/// Returns null after an error, whose text goes to `message`.
void* exchange_reversed(void* managed, bool is_versioned, DType dtype, char* message,
                        std::size_t room) {
  try {
    if (is_versioned) return reversed_view(static_cast<VersionedTensor*>(managed), dtype);
    return reversed_view(static_cast<DLManagedTensor*>(managed), dtype);
  } catch (const Error& error) {
    std::string(error.what()).copy(message, room);
    return nullptr;
  }
}

/// Lends the numbers from 0 to 5, in a matrix of two rows that nothing else holds.
void* exchange_own_matrix() { return to_dlpack(reshape(arange<float>(6), {2, 3})); }

std::size_t exchange_allocated_bytes() { return memory_stats("cpu").allocated_bytes; }
}

}  // namespace lockstep::test
