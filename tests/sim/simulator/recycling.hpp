#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

// For an allocator that hands memory out again without the runtime's knowledge. Poison takes effect
// in the order of `owner`, the stream that the memory belongs to.
namespace lockstep::sim {

/// Whether this request is to fail, as a call of the function "block".
bool refuses_block();
/// Poisons the block, and makes a guard of its slack up to the next multiple of 256 bytes.
void note_reuse(cudaStream_t owner, void* block, std::size_t bytes);
/// Requires that the guard is intact, and poisons the block again.
void note_release(cudaStream_t owner, void* block);

}  // namespace lockstep::sim
