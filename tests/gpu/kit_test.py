"""pack.sh and the run.sh that it writes, against stand-ins for the GPU, CMake and the programs."""

import gzip
import os
import pathlib
import signal
import subprocess
import tempfile
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]
DEBIAN_JSON = pathlib.Path("/usr/include/nlohmann/json.hpp")
DEBIAN_DATA = pathlib.Path("/usr/share/datasets/fashion-mnist")
DATA_FILES = [f"{split}-{kind}-ubyte" for split in ("train", "t10k")
              for kind in ("images-idx3", "labels-idx1")]
PARTS = ["smoke", "tests", "nccl", "sanitizers", "bench", "profile"]

# Lists two tests unless the pattern is "nothing", and otherwise does what the test gives it.
CTEST = """if [[ " $* " == *" -N "* ]]; then
  [[ " $* " == *" -R nothing "* ]] && echo "Total Tests: 0" || echo "Total Tests: 2"
  exit
fi
"""


def run(*command, **arguments):
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          timeout=120, **arguments)


def pack(*arguments, **environment):
    return run("bash", ROOT / "tests/gpu/pack.sh", *arguments,
               env={**os.environ, "LOCKSTEP_NO_INSTALL": "1", **environment})


def is_alive(process):
    try:
        return ") Z " not in pathlib.Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return False


class WithKit(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = pathlib.Path(scratch.name)
        self.data = self.scratch / "the data"
        self.data.mkdir()
        for name in DATA_FILES:
            (self.data / name).write_text(name)
        self.kit = self.scratch / "a $(kit)"
        result = pack("--data", self.data, self.kit)
        self.assertEqual(result.returncode, 0, result.stderr)


class Packing(WithKit):
    def test_holds_sources_headers_and_data(self):
        self.assertIn("CLI11_VERSION", (self.kit / "include/CLI/Version.hpp").read_text())
        self.assertIn("DOCTEST_VERSION_MAJOR", (self.kit / "doctest.h").read_text())
        for name in DATA_FILES:
            packed = (self.kit / "fashion-mnist" / f"{name}.gz").read_bytes()
            self.assertEqual(gzip.decompress(packed), name.encode())
        for path in ("CMakePresets.json", "include/lockstep/lockstep.hpp", "bench/run.sh", "COMMIT"):
            self.assertGreater((self.kit / "lockstep" / path).stat().st_size, 0)

    @unittest.skipUnless(DEBIAN_JSON.exists(), "needs nlohmann-json3-dev")
    def test_holds_a_whole_json_parser(self):
        headers = run("c++", "-M", "-I.", "nlohmann/json.hpp", cwd=self.kit / "include", check=True)
        self.assertNotIn(str(DEBIAN_JSON.parent), headers.stdout)

    def test_keeps_the_headers_if_the_compiler_finds_the_packed_ones(self):
        before = sorted((self.kit / "include").rglob("*"))
        result = pack("--data", self.data, self.kit, CPLUS_INCLUDE_PATH=str(self.kit / "include"))
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(sorted((self.kit / "include").rglob("*")), before)

    @unittest.skipUnless(DEBIAN_DATA.is_dir(), "needs dataset-fashion-mnist")
    def test_the_whole_data_set_fits(self):
        self.assertEqual(pack(self.kit).returncode, 0)
        size = sum(path.stat().st_size for path in self.kit.rglob("*"))
        self.assertTrue(29 << 20 < size <= 48 << 20, size)

    def test_refuses_to_grow_past_its_size(self):
        with open(self.kit / "extra", "wb") as extra:
            extra.truncate(48 << 20)
        result = pack("--data", self.data, self.kit)
        self.assertEqual(result.returncode, 1)
        self.assertIn("more than 48", result.stderr)

    def test_leaves_a_folder_of_other_files_alone(self):
        result = pack("--data", self.data, self.data)
        self.assertEqual(result.returncode, 1)
        self.assertIn("holds other files", result.stderr)
        self.assertCountEqual(os.listdir(self.data), DATA_FILES)


class Running(WithKit):
    def setUp(self):
        super().setUp()
        self.bin = self.scratch / "bin"
        self.calls = self.scratch / "calls"
        self.reports = self.scratch / "my reports"
        self.quickstart = self.kit / "lockstep/build/release/examples/quickstart"
        self.environment = {**os.environ, "PATH": f"{self.bin}:{os.environ['PATH']}",
                            "CALLS": str(self.calls), "SCRATCH": str(self.scratch)}
        self.stand_in(self.bin / "nvidia-smi", "echo 'GPU 0: a stand-in'")
        self.stand_in(self.bin / "ctest", CTEST)
        self.stand_in(self.quickstart, "echo test accuracy 0.9100")
        for path in (self.bin / "cmake", self.bin / "apt-get", self.kit / "lockstep/bench/run.sh",
                     self.kit / "lockstep/bench/profile.sh"):
            self.stand_in(path)

    def stand_in(self, path, body=""):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/bash\necho "${{0##*/}} $*" >>"$CALLS"\n{body}\n')
        path.chmod(0o755)

    def command(self, *arguments):
        return [self.kit / "run.sh", "--reports", self.reports, *arguments]

    def start(self, *arguments):
        return run(*self.command(*arguments), env=self.environment)

    def report(self, name="summary"):
        return (self.reports / f"{name}.txt").read_text()

    def calls_of(self, program):
        return [line for line in self.calls.read_text().splitlines() if line.startswith(program)]

    def test_lists_its_parts_but_runs_none_without_a_gpu(self):
        self.stand_in(self.bin / "nvidia-smi", "exit 9")
        self.assertEqual([line.split()[0] for line in self.start("--list").stdout.splitlines()], PARTS)
        result = self.start()
        self.assertEqual(result.returncode, 1)
        self.assertIn("there is no GPU", result.stderr)
        self.assertEqual(self.calls_of(""), ["nvidia-smi -L"])

    def test_refuses_what_it_does_not_know(self):
        for arguments, text in {("smok",): "no part 'smok'", ("--limit=1m",): "whole number",
                                ("--tests",): "needs a value", ("--all",): "unknown option"}.items():
            result = self.start(*arguments)
            self.assertEqual(result.returncode, 1)
            self.assertIn(text, result.stderr)

    def test_every_part_asks_for_gpus_and_leaves_a_report(self):
        result = self.start("-DLOCKSTEP_CUDA=OFF")
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertCountEqual(os.listdir(self.reports), [f"{name}.txt" for name in PARTS + ["summary"]])
        for part in PARTS:
            self.assertRegex(self.report(), f"(?m)^{part} +passed")
        for program in ("quickstart", "run.sh", "profile.sh"):
            self.assertTrue(self.calls_of(program))
            for call in self.calls_of(program):
                self.assertRegex(call, "--devices[ =]cuda")
        configured = [call for call in self.calls_of("cmake") if "LOCKSTEP_CUDA" in call]
        self.assertEqual([call.split()[-1] for call in configured], ["-DLOCKSTEP_CUDA=ON"] * len(PARTS))
        self.assertEqual(self.calls_of("apt-get"), [])
        unpacked = self.kit / "lockstep/build/gpu/fashion-mnist" / DATA_FILES[0]
        self.assertEqual(unpacked.read_text(), DATA_FILES[0])

    def test_the_compiler_finds_the_packed_cli11(self):
        self.stand_in(self.bin / "cmake",
                      """echo '#include <CLI/CLI.hpp>' | c++ -x c++ -E - >"$SCRATCH/headers" """)
        self.assertEqual(self.start("smoke").returncode, 0)
        headers = (self.scratch / "headers").read_text()
        self.assertTrue(f'"{self.kit.resolve()}/include/CLI/App.hpp"' in headers)

    def test_a_crash_or_a_low_accuracy_hides_nothing(self):
        self.stand_in(self.quickstart, """case $* in
            *bf16*) echo test accuracy 0.9000 ;;
            *cuda:0,cuda:0*) echo test accuracy 0.8999 ;;
            *) kill -SEGV $$ ;;
            esac""")
        self.assertEqual(self.start("smoke", "nccl").returncode, 1)
        self.assertRegex(self.report(), r"FAILED +quickstart: status 139.*\n.*FAILED .* is 0\.8999.*\n"
                                        r".*passed +quickstart in bf16(.|\n)*nccl +passed")

    def test_a_hang_is_ended_with_its_children_and_hides_nothing(self):
        self.stand_in(self.kit / "lockstep/bench/run.sh",
                      """(trap '' TERM; exec sleep 100) & echo $! >"$SCRATCH/child"
                      echo a first row; sleep 100""")
        self.assertEqual(self.start("--limit", "5", "bench", "profile").returncode, 1)
        self.assertRegex(self.report(), r"bench +FAILED .*stopped at its limit(.|\n)*profile +passed")
        self.assertIn("a first row", self.report("bench"))
        self.assertFalse(is_alive((self.scratch / "child").read_text().strip()))

    def test_the_report_is_there_before_the_part_ends(self):
        self.stand_in(self.bin / "ctest", CTEST + 'echo $$ >"$SCRATCH/child"; echo so far; sleep 100')
        with subprocess.Popen(self.command("tests"), env=self.environment, text=True,
                              stdout=subprocess.PIPE) as process:
            self.assertIn("so far\n", process.stdout)
            self.assertIn("so far", self.report("tests"))
            process.send_signal(signal.SIGTERM)
            self.assertEqual(process.wait(20), 143)
        self.assertIn("interrupted", self.report())
        self.assertFalse(is_alive((self.scratch / "child").read_text().strip()))

    def test_a_failed_build_runs_no_stale_program(self):
        self.stand_in(self.bin / "cmake", '[[ $* != *"--target quickstart"* ]]')
        self.assertEqual(self.start("smoke", "tests").returncode, 1)
        self.assertEqual(self.calls_of("quickstart"), [])
        self.assertRegex(self.report(), r"smoke +FAILED +build(.|\n)*tests +passed")

    def test_a_pattern_reaches_ctest_as_text_and_must_match(self):
        pattern = "conv|$(norm) *"
        self.assertEqual(self.start("--tests", pattern).returncode, 0)
        self.assertEqual(len([call for call in self.calls_of("ctest") if f"-R {pattern} " in call]), 6)
        self.assertEqual(self.calls_of("quickstart"), [])
        result = self.start("--tests", "nothing")
        self.assertEqual(result.returncode, 1)
        self.assertIn("no test matches 'nothing'", result.stdout)

    def test_skipped_tests_do_not_pass(self):
        self.stand_in(self.bin / "ctest", CTEST + r"printf '%s - a test (Skipped)\n' 1 2")
        self.assertEqual(self.start("sanitizers").returncode, 1)
        self.assertNotIn("passed", self.report())

    def test_tests_that_time_left_no_room_for_do_not_pass(self):
        self.stand_in(self.bin / "ctest", CTEST + "echo The stop time has been passed. >&2")
        self.assertEqual(self.start("tests").returncode, 1)
        self.assertRegex(self.report(), "tests +FAILED .*before all had run")

    def test_the_gpu_suite_takes_a_pattern_and_keeps_its_one_report(self):
        report = self.scratch / "one report.txt"
        result = run("bash", self.kit / "lockstep/tests/run.sh", "gpu", "-DA=b", "pool",
                     env={**self.environment, "LOCKSTEP_GPU_REPORT": str(report)})
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertRegex(report.read_text(), r"tests +passed(.|\n)*sanitizers +passed")
        self.assertIn("-R pool", self.calls_of("ctest")[0])
        self.assertIn("-DA=b", self.calls_of("cmake")[0])


if __name__ == "__main__":
    unittest.main()
