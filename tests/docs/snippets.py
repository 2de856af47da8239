"""usage: snippets.py OUTPUT_FOLDER [--mpi] [--nvcc NVCC] -- COMPILER [FLAG...]

Compiles every ```cpp block of the README and of docs/, where the reference has those of the headers'
comments. A block may mix declarations with statements, and may use the names of given.hpp and of the
blocks before it on its page. A page with a kernel goes to nvcc, and is left out without it; likewise
one that needs MPI.
"""

import argparse
import pathlib
import re
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^ *```(?:cpp|cuda)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
COMMENT_OR_STRING = re.compile(r'//.*|"(?:\\.|[^"\\])*"')
DECLARATION = re.compile(
    r"(namespace|using|struct|class|enum|template|inline|__global__)\b"
    r"|(?!(for|if|else|while|switch|try|do)\b)[\w:<>,&* ]+ \w+\([^;{]*\) *(-> [^;{]+)?\{")


def pieces(block):
    """The block's outermost declarations and statements, each with its first line's offset."""
    lines, code, depth = [], "", 0
    for offset, line in enumerate(block.splitlines(keepends=True)):
        lines.append(line)
        bare = COMMENT_OR_STRING.sub("", line).strip()
        code = f"{code} {bare}".strip()
        depth += sum(map(bare.count, "({")) - sum(map(bare.count, ")}"))
        if code.startswith("#") or (depth == 0 and code.endswith((";", "}"))):
            yield offset + 1 - len(lines), code, "".join(lines)
            lines, code = [], ""
    if code:
        yield offset + 1 - len(lines), code, "".join(lines)


def translate(page, number):
    """The page's includes, and its code: each block in a namespace and a scope within the last."""
    text = page.read_text()
    includes, declarations, statements, blocks = "", "", "", 0
    for blocks, match in enumerate(BLOCK.finditer(text), 1):
        first_line = text.count("\n", 0, match.start(1)) + 1
        declarations += f"namespace page_{number}_block_{blocks} {{\n"
        statements += "{\n"
        for offset, code, source in pieces(match[1]):
            located = f'#line {first_line + offset} "{page}"\n{source}'
            if code.startswith("#"):
                includes += located
            elif DECLARATION.match(code):
                declarations += located
            else:
                statements += located
    ends = "}" * blocks
    return includes, f"{declarations}void page_{number}() {{\n{statements}{ends}}}\n{ends}\n"


def compiles(pages, source, command):
    includes, bodies = zip(*(translate(page, number) for number, page in enumerate(pages)))
    source.write_text(f'#include "{ROOT}/tests/docs/given.hpp"\n{"".join(includes)}'
                      f'namespace given {{\n{"".join(bodies)}}}\n')
    print(source.name, "holds", *(page.name for page in pages), flush=True)
    return subprocess.run([*command, "-std=c++20", source]).returncode == 0


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("output", type=pathlib.Path)
    parser.add_argument("--mpi", action="store_true")
    parser.add_argument("--nvcc")
    split = sys.argv.index("--")
    arguments, (compiler, *flags) = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1:]

    host_pages, cuda_pages = [], []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        code = "".join(BLOCK.findall(page.read_text()))
        needs_cuda = re.search(r"__global__|<<<|\bcuda[A-Z]", code)
        if (needs_cuda and not arguments.nvcc) or ("mpi::" in code and not arguments.mpi):
            print("Left out:", page.name)
        elif code:
            (cuda_pages if needs_cuda else host_pages).append(page)

    passed = compiles(host_pages, arguments.output / "snippets.cpp",
                      [compiler, "-fsyntax-only", *flags])
    if cuda_pages:
        passed &= compiles(cuda_pages, arguments.output / "snippets.cu",
                           [arguments.nvcc, "--cuda", "-o", arguments.output / "snippets.ii", *flags])
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
