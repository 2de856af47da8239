"""What a user waits for after editing a small model's file, and what the program weighs."""

import time

import processes


def run(build, folder, budget):
    (build / "bench/rebuild.cpp").touch()
    start = time.perf_counter()
    processes.output_of(["cmake", "--build", build, "--target", "bench_rebuild"], budget,
                        environment={"CCACHE_DISABLE": "1"})
    seconds = time.perf_counter() - start
    processes.output_of(["strip", "-o", folder / "stripped", build / "bench/bench_rebuild"], budget)
    size = (folder / "stripped").stat().st_size
    print(f"\nrebuild of the README's model: {seconds:.1f} s; stripped: {size / 1e6:.1f} MB")
    return {"seconds": seconds, "stripped_bytes": size}
