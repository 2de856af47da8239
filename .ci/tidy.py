#!/usr/bin/env python3
"""usage: .ci/tidy.py BUILD_FOLDER [UNIT...]

Runs clang-tidy over every header and source file, which also shows that clang compiles them without
a warning. Most of its time goes into the standard headers and ours, so files are joined into a few
large units, which pay for those once each.
"""

import concurrent.futures
import json
import os
import pathlib
import re
import shlex
import subprocess
import sys
import time

ROOT = pathlib.Path(__file__).resolve().parents[1]
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wno-unknown-pragmas"]

# A file belongs to the first unit whose pattern its path matches. The simulator's files include
# little and have private names in common, so each of them is a unit.
UNITS = {
    # clang 19 predates CUDA 13.
    None: r"tests/compile_fail/|tests/support/main\.cpp|cmake/backends/(core|images)|.*\.cu$",
    "simulator": r"tests/sim/(simulator|include)/",
    "cuda": r"include/lockstep/backend/cuda/|tests/sim/",
    "cpu": r"include/lockstep/backend/cpu/|cmake/backends/cpu",
    "tests": r"include/|tests/support/|tests/(?!mpi/).*_test\.cpp$",
    "programs": r"",
}
OWN_FLAGS = {
    "cuda": ["-DNVTX_NO_IMPL="],  # A test replaces a weak symbol that NVTX defines.
    "programs": ["-Wno-return-type"],  # Only the real main may leave out its return.
}
ENTRY_POINT = re.compile(r"^(?:extern \"C\" )?int (main|LLVMFuzzerTestOneInput)\(", re.MULTILINE)
INCLUDE = re.compile(r"^#include ([<\"])(.+?)[>\"]", re.MULTILINE)


def files_by_unit():
    listing = subprocess.check_output(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.hpp", "*.cpp", "*.cu"],
        cwd=ROOT, text=True)
    units = {name: [] for name in UNITS}
    for path in listing.splitlines():
        name = next(name for name, pattern in UNITS.items() if re.match(pattern, path))
        # Outside the library, a header is checked with the sources that include it.
        if path.startswith("include/") or not path.endswith(".hpp"):
            units[name].append(ROOT / path)
    del units[None]
    units.update({f"simulator.{path.stem}": [path] for path in units.pop("simulator")})
    return units


def build_flags(build):
    """The include folders and macros of all the build's C++ commands together."""
    # tests/ comes first, since examples/ has a support/ too, which its files find beside them.
    flags = {flag: flag for flag in (f"-I{ROOT / folder}" for folder in ("tests", "bench"))}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"]) if entry["file"].endswith(".cpp") else []
        for word, following in zip(words, words[1:]):
            if word == "-isystem":
                flags.setdefault(following, word + following)
            elif word.startswith(("-I", "-D")):
                flags.setdefault(word.split("=")[0], word)
    return list(flags.values())


def include(path):
    return f'#include "{path}"  // NOLINT(bugprone-suspicious-include)\n'


def unit_source(files):
    """A whole program goes into a namespace of its own, after the headers that it includes."""
    text = ""
    # bench/ comes last, since OpenBLAS's header declares a global bfloat16.
    sources = sorted((path for path in files if path.suffix == ".cpp"),
                     key=lambda path: path.is_relative_to(ROOT / "bench"))
    for number, path in enumerate(sources + [path for path in files if path not in sources]):
        code = path.read_text()
        entry = ENTRY_POINT.search(code)
        if not entry:
            text += include(path)
            continue
        for bracket, header in INCLUDE.findall(code):
            beside = path.parent / header
            text += include(beside) if bracket == '"' and beside.exists() else (
                f"#include <{header}>  // NOLINT(readability-duplicate-include)\n")
        text += (f"#define {entry[1]} entry_{number}\nnamespace program_{number} {{\n"
                 f"{include(path)}}}\n#undef {entry[1]}\n")
    return text


def check(name, files, build, flags):
    source = build / "tidy" / f"{name}.cpp"
    source.parent.mkdir(exist_ok=True)
    source.write_text(unit_source(files))
    if not name.startswith(("simulator", "cuda")):
        flags = [flag for flag in flags if not flag.endswith("tests/sim/include")]
    start = time.monotonic()
    result = subprocess.run(
        ["clang-tidy-19", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", source,
         "--", "-std=c++20", *WARNINGS, *flags, *OWN_FLAGS.get(name, [])],
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    passed = result.returncode == 0
    print(f"{'' if passed else result.stdout}{name}: {len(files)} files, "
          f"{time.monotonic() - start:.0f} s, {'clean' if passed else 'FAILED'}", flush=True)
    return passed


def main(folder, *names):
    build = pathlib.Path(folder).resolve()
    flags = build_flags(build)
    units = files_by_unit()
    largest_first = sorted(names or units, key=lambda name: -len(units[name]))
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda name: check(name, units[name], build, flags), largest_first))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
