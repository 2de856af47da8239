"""How the scripts deal with missing packages, against a stand-in for apt-get."""

import os
import pathlib
import pty
import subprocess
import tempfile
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]

# "Installs" a package as a program of that name, and knows no package called "unknown".
APT_GET = """#!/bin/bash
[[ $* == *install* ]] || exit 0
[[ $* == *unknown* ]] && exit 100
for word; do [[ $word == tool-* ]] && install /dev/null "${0%/*}/$word"; done
exit 0
"""
SUDO = '#!/bin/bash\n[[ $1 == -n ]] && shift\nexec "$@"\n'


class Packages(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.bin = pathlib.Path(scratch.name)
        for name, text in {"apt-get": APT_GET, "sudo": SUDO}.items():
            (self.bin / name).write_text(text)
            (self.bin / name).chmod(0o755)

    def ensure(self, *packages, typed=None):
        stdin = subprocess.DEVNULL
        if typed is not None:
            keyboard, stdin = pty.openpty()
            self.addCleanup(os.close, keyboard)
            self.addCleanup(os.close, stdin)
            os.write(keyboard, typed.encode())
        return subprocess.run(
            ["bash", "-euc", 'source "$0"; ensure_packages "$@"', ROOT / "cmake/setup.sh", *packages],
            env={"PATH": f"{self.bin}:{os.defpath}"}, stdin=stdin,
            capture_output=True, text=True, timeout=60)

    def installed(self):
        return sorted(path.name for path in self.bin.glob("tool-*"))

    def test_says_nothing_when_nothing_is_missing(self):
        result = self.ensure("bash", "--", "sed")
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_installs_what_it_can_and_goes_on_without_an_optional_package(self):
        result = self.ensure("bash", "tool-a", "--", "tool-unknown", "tool-b")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("Missing packages: tool-a tool-unknown tool-b", result.stderr)
        self.assertIn("Going on without tool-unknown", result.stderr)
        self.assertEqual(self.installed(), ["tool-a", "tool-b"])

    def test_asks_at_a_terminal(self):
        refused = self.ensure("tool-a", typed="n\n")
        self.assertEqual((refused.returncode, self.installed()), (1, []))
        self.assertIn("sudo apt-get install tool-a", refused.stderr)
        accepted = self.ensure("tool-a", typed="\n")
        self.assertEqual((accepted.returncode, self.installed()), (0, ["tool-a"]))


if __name__ == "__main__":
    unittest.main()
