#pragma once

#include <cstdint>

#include "lockstep/dlpack.hpp"

namespace lockstep::test {

#ifdef DLPACK_MAJOR_VERSION
using VersionedTensor = DLManagedTensorVersioned;
#else
/// The layout of DLPack 1's `DLManagedTensorVersioned`, which the installed header is too old for.
struct VersionedTensor {
  struct {
    std::uint32_t major;
    std::uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

}  // namespace lockstep::test
