"""The faults to plant. Each match of a pattern in the CUDA back end becomes one mutant.

In a replacement, MUTANT is an expression that is true while that mutant is the chosen one.
"""

# (description, pattern, replacement)
FAULTS = [
    ("a stream's wait dropped", r"([\w.\[\]>-]+[.>](?:compute|communication|uploads)\.wait\(.*\));", r"MUTANT ? void() : \1;"),
    ("a device switch dropped", r"(DeviceGuard \w+\(|guard_\()(.*?context(?:_|\(\))?)\)",
     r"\1MUTANT ? Driver::instance().current_context() : \2)"),
    ("the switch back dropped", r"Driver::instance\(\)\.restore\(", r"if (!MUTANT) \g<0>"),
    ("a barrier dropped", r"__syncthreads\(\);", r"if (!MUTANT) \g<0>"),
    ("a loop one short", r"(; \w+ < [\w.()]+)(; \w+ \+= [^;]*(?:threads_in_grid|stride))",
     r"\1 - MUTANT\2"),
    ("a loop one long", r"(; \w+ < [\w.()]+(?: - mutant\(\d+\))?)(; \w+ \+= [^;]*(?:threads_in_grid|stride))",
     r"\1 + MUTANT\2"),
    ("a grid stride dropped", r"i \+= threads_in_grid\(\)",
     r"i += MUTANT ? INT32_MAX : threads_in_grid()"),
    ("a tile one wide", r"top \+ lane < rows|left \+ column < columns", r"\g<0> + MUTANT"),
    ("a tile one narrow", r"top \+ row < rows|left \+ lane < columns", r"\g<0> - MUTANT"),
    ("a pack one wide", r"if \(lane < count\) to\[", r"if (lane < count + MUTANT) to["),
    ("an index check one wide", r"value >= 0 && value < size", r"\g<0> + MUTANT"),
    ("a ticket left taken", r"\*ticket = 0;", r"*ticket = MUTANT;"),

    ("an NCCL count one short", r"(output\.data, count_of\(\w+\))", r"\1 - MUTANT"),
    ("an NCCL count one long", r"(output\.data, count_of\(\w+\))", r"\1 + MUTANT"),
    ("a wrong NCCL operator", r"ncclSum", r"MUTANT ? ncclMax : ncclSum"),
    ("a wrong NCCL root", r"[\w.]*root, rank, stream", r"MUTANT ? 0 : \g<0>"),
    ("an NCCL group not awaited", r"poller; is_in_progress", r"poller; !MUTANT && is_in_progress"),
    ("a rank not aborted", r"if \(rank != nullptr\)( static_cast<void>\(ncclCommAbort)",
     r"if (rank != nullptr && !(MUTANT && &rank == &ranks_.back()))\1"),
    ("communicators aborted one at a time", r"if \(is_new && shares_gpu", r"\g<0> && !MUTANT"),
    ("work in flight unbounded", r"(?<=    )keep_pace\(\);", r"if (!MUTANT) \g<0>"),
    ("an abort unseen by a kernel", r"check\.is_aborted\(\)", r"(!MUTANT && \g<0>)"),
    ("a link check dropped", r"links\.check_\w+\(", r"if (!MUTANT) \g<0>"),

    ("swapped strides", r"slice, sizes\[1\] \* sizes\[4\], sizes\[1\]\}",
     r"slice, MUTANT ? sizes[1] : sizes[1] * sizes[4], MUTANT ? sizes[1] * sizes[3] : sizes[1]}"),
    ("height and width swapped", r"\{depth, pair\.height, pair\.width\}",
     r"MUTANT ? ConvProblem::Sides{depth, pair.width, pair.height} : ConvProblem::Sides\g<0>"),
    ("convolution for cross-correlation", r"CUDNN_CROSS_CORRELATION",
     r"MUTANT ? CUDNN_CONVOLUTION : \g<0>"),
    ("TF32 engines unasked", r"problem\.dtype != DType::float32 \|\| problem\.allow_tf32",
     r"MUTANT || \g<0>"),
    ("nondeterministic engines", r"problem\.allow_nondeterministic", r"MUTANT || \g<0>"),
    ("a wrong transpose", r"product\.\w+\.needs_transposing", r"\g<0> != MUTANT"),
    ("a leading dimension ignored", r"size\(outer\) > 1 \?", r"!MUTANT && \g<0>"),
    ("TF32 products unasked", r": product\.allow_tf32", r"\g<0> || MUTANT"),
    ("alignment overstated", r"return (Index\{1\} << std::countr_zero)", r"return MUTANT ? 16 : \1"),
    ("a stale bias pointer", r"if \(is_fused_ && bias", r"if (!MUTANT && is_fused_ && bias"),

    ("pinned memory reused early", r"before_write\(block\);", r"if (!MUTANT) \g<0>"),
    ("pinned memory's copy forgotten", r"pinned_\.note_copy\(host", r"if (!MUTANT) \g<0>"),
    ("device memory reused early", r"(std::move\(\*block\), )gpu_\.compute",
     r"\1(MUTANT ? gpu_.uploads : gpu_.compute)"),
    ("memory freed early", r"(?<= )drain\((.*peers|~)", r"if (!MUTANT) \g<0>"),
    ("a download not awaited", r"(?<=  )wait_for\(end\);", r"if (!MUTANT) \g<0>"),
]

# Mutants that change nothing a GPU could show: (description, file, part of the line or the one
# before) -> why.
HARMLESS = {
    ("a loop one long", "kernels/reduce.hpp", "batch * stride"):
        "read() gives the identity for a term past the end",
    ("a loop one long", "kernels/lines.hpp", "stride"):
        "a pack past the end has no lanes in use",
    ("a device switch dropped", "streams.hpp", "Stream(int device"):
        "its only caller has made the device current",
    ("a device switch dropped", "communicator.hpp", "gpus().front()"):
        "the group makes each rank's context current, and the guard still restores the caller's",
}
