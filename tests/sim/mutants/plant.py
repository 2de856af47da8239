"""plant.py SOURCE TARGET: copies the CUDA back end's headers with every fault planted.

One build then serves all mutants: LOCKSTEP_MUTANT chooses one by its place in mutants.json.
"""

import json
import re
import sys
from pathlib import Path

from faults import FAULTS

BACK_END = "lockstep/backend/cuda"
SWITCH = """#pragma once
#include <cstdlib>
inline bool mutant(int number) {
  static const char* const text = std::getenv("LOCKSTEP_MUTANT");
  static const int chosen = text != nullptr ? std::atoi(text) : -1;
  return number == chosen;
}
"""


def plant(name, lines, index, mutants):
    """Returns a line with its faults, and adds them to `mutants`."""
    line = lines[index]
    if line.lstrip().startswith("//"):
        return line
    text = " ".join(part.strip() for part in lines[index - 1:index + 1])
    for description, pattern, replacement in FAULTS:
        def mutate(match):
            mutants.append({"description": description, "file": name, "line": index + 1, "text": text})
            return match.expand(replacement.replace("MUTANT", f"mutant({len(mutants) - 1})"))
        line = re.sub(pattern, mutate, line)
    return line


def main(source, target):
    mutants = []
    for header in sorted((source / BACK_END).rglob("*.hpp")):
        name = str(header.relative_to(source / BACK_END))
        original = header.read_text().splitlines()
        lines = [plant(name, original, index, mutants) for index in range(len(original))]
        copy = target / BACK_END / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text("\n".join(lines) + "\n")
    planted = {mutant["description"] for mutant in mutants}
    if missing := [description for description, _, _ in FAULTS if description not in planted]:
        sys.exit(f"faults.py no longer matches the back end for: {', '.join(missing)}")
    (target / "mutants.json").write_text(json.dumps(mutants, indent=1))
    (target / "mutant.hpp").write_text(SWITCH)


main(Path(sys.argv[1]), Path(sys.argv[2]))
