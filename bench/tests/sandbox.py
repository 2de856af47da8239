"""A copy of the benchmarks' scripts, with stubs for the build, the GPU and every worker."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent


class SandboxCase(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        shutil.copytree(HERE.parent, self.root / "bench")
        (self.root / "cmake").mkdir()
        shutil.copy(HERE.parents[1] / "cmake/setup.sh", self.root / "cmake")
        (self.root / "log").touch()
        python = shlex.quote(sys.executable)
        self.write_script("bin/python3", f'exec {python} "$@"')
        for path in ("bin/cmake", "bin/ncu", "bin/torch", "build/release/bench/bench_steps",
                     "build/release/bench/bench_micro"):
            self.write_script(path, f'exec {python} -S {shlex.quote(str(HERE / "stubs.py"))} '
                                    f'{Path(path).name} "$@"')

    def write_script(self, name, command):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{command}\n")
        path.chmod(0o755)

    def start(self, script, options, **settings):
        settings.setdefault("gpus", 1)
        self.write_script("bin/nvidia-smi", "echo GPU 0: a stub" if settings["gpus"] else "exit 9")
        environment = {**os.environ, "PATH": f"{self.root / 'bin'}:{os.environ['PATH']}",
                       "LOCKSTEP_NO_INSTALL": "1", "STUB_SETTINGS": json.dumps(settings),
                       "STUB_LOG": str(self.root / "log")}
        environment.pop("NCCL_COMM_BLOCKING", None)
        return subprocess.Popen(["bash", self.root / "bench" / script, *options.split()], text=True,
                                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                stderr=subprocess.STDOUT, env=environment, cwd=self.root)

    def call(self, script, options, **settings):
        """Returns the exit status, and leaves `output` and `seconds`."""
        began = time.monotonic()
        with self.start(script, options, **settings) as process:
            self.output = process.communicate()[0]
        self.seconds = time.monotonic() - began
        self.assertNotIn("Traceback", self.output)
        self.assert_no_stub_is_left()
        return process.returncode

    def started(self, piece=""):
        """The stubs whose command lines held this piece, in the order of their starts."""
        entries = map(json.loads, (self.root / "log").read_text().splitlines())
        return [entry for entry in entries if piece in entry["line"]]

    def assert_kept_to(self, budget):
        """A busy machine may take a second more to end the processes. A stub hangs for minutes."""
        self.assertLess(self.seconds, budget + 1)

    def assert_no_stub_is_left(self):
        self.assertEqual([each for each in self.started() if Path(f"/proc/{each['pid']}").exists()], [])
