"""Checks that the code can produce each message that the README or the manual quotes.

A quotation is a ```text block, a code span that is only words, or one in the first column of a table
that is headed "says". Its values are `…`, the words with a digit, and the names `Net` and `Body`.
In each clause, the words between the values must come in that order in the strings of one statement,
or else be made of whole strings, as when several functions each add a piece.
"""

import functools
import pathlib
import re
import sys

ROOT = pathlib.Path(__file__).resolve().parents[2]
SOURCES = ["include/**/*.hpp", "examples/**/*.?pp", "tests/sim/simulator/*.?pp", "tests/gpu/*.sh", "bench/*.py"]
STRING = r'"((?:\\.|[^"\\\n])*)"'
# Comments and character literals are matched too, so that nothing in them is taken for a string.
TOKEN = re.compile(rf"//.*|'\\?.'|;|((?:{STRING}[\s,]*)+)")
VALUE = re.compile(r"…|\b(?:Net|Body)\b|\[?[\w:]*\d(?:[\w.]*\w)?\]?")


def words(text):
    return " " + "".join(f"{word} " for word in re.findall(r"\w+|\S", text))


def read_code():
    """Returns the strings, and a line for each statement. Strings that only commas part are joined."""
    strings, statements = set(), []
    for path in (path for pattern in SOURCES for path in ROOT.glob(pattern)):
        for token in TOKEN.finditer(path.read_text(encoding="utf-8") + "\n;"):
            pieces = [re.sub(r"\\(.)", r"\1", piece.replace("\\n", " "))
                      for piece in re.findall(STRING, token[1] or "")]
            strings.update(map(words, pieces))
            statements.append("\n" if token[0] == ";" else words("".join(pieces)))
    return strings - {" "}, "".join(statements)


def quotations(text):
    yield from re.findall(r"(?ms)^ *```text\n(.*?)^ *```", text)
    text = re.sub(r"(?ms)^ *```.*?^ *```", "", text)
    for table in re.findall(r"(?m)^\|[^|\n]* says \|.*\n((?:\|.*\n)+)", text):
        yield from re.findall(r"`([^`]+)`", " ".join(row.split("|")[1] for row in table.splitlines()))
    for span in re.findall(r"`([^`]+)`", text):
        is_code = re.match(r"(const|using|template|class|struct|extern) ", span)
        if re.fullmatch(r"[\w'…]+:?( [\w'…]+[:,;]?)+ ?", span) and not is_code:
            yield span


def main():
    strings, statements = read_code()

    @functools.cache
    def is_composed(text):
        ends = (match.end() for match in re.finditer(" ", text))
        return text == " " or any(text[:end] in strings and is_composed(text[end - 1:]) for end in ends)

    def strays(quotation):
        for clause in re.split(r"[.:;]\s", quotation):
            parts = [words(part) for part in VALUE.split(clause) if part.strip()]
            if not re.search(".*".join(map(re.escape, parts)), statements) and not all(map(is_composed, parts)):
                yield " ".join(clause.split())

    for quotation, is_wrong in [("the replicas disagree", False), ("the replicas disagreed", True),
                                ("label … is out of range", False), ("a second backward … is out of range", True)]:
        if any(strays(quotation)) != is_wrong:
            sys.exit(f"The search for strings no longer works: it misjudges '{quotation}'.")
    found = [(page, quotation) for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
             for quotation in dict.fromkeys(quotations(page.read_text(encoding="utf-8")))]
    wrong = [f"{page.relative_to(ROOT)}: the code does not say '{part}'" for page, quotation in found
             for part in strays(quotation)]
    print(f"The manual has {len(found)} quotations.")
    sys.exit("\n".join(wrong) or 0)


if __name__ == "__main__":
    main()
