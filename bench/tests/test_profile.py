"""bench/profile.sh: its reading of ncu's CSV, and what it does when ncu cannot run."""

import csv
import io

from sandbox import SandboxCase

COLUMNS = ["ID", "Process ID", "Process Name", "Host Name", "Kernel Name", "Context", "Stream",
           "Block Size", "Grid Size", "Device", "CC", "Section Name", "Metric Name", "Metric Unit",
           "Metric Value"]
CONNECTED = "==PROF== Connected to process 7 (bench_steps)\n"


def table(*launches):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows([COLUMNS] + [
        [i, 7, "bench_steps", "127.0.0.1", name, 1, 13, "(256, 1, 1)", "(528, 1, 1)", 0, "9.0",
         "Command line profiler metrics", "gpu__time_duration.sum", unit, value]
        for i, (name, unit, value) in enumerate(launches)])
    return CONNECTED + text.getvalue()


class Profile(SandboxCase):
    def profile(self, log, options="", **settings):
        (self.root / "ncu.log").write_text(log)
        return self.call("profile.sh", options, ncu=str(self.root / "ncu.log"), **settings)

    def lines(self):
        return [" ".join(line.split()) for line in self.output.splitlines()]

    def assert_traced_instead(self, reason):
        self.assertIn("The profiler could not run", self.output)
        self.assertIn(reason, self.output)
        self.assertIn("2.500 backward (replica 0)", self.lines())

    def test_kernels_are_summed_by_body_and_sorted(self):
        norm = ("void lockstep::detail::cuda::run_kernel<lockstep::detail::cuda::Norm<"
                "lockstep::bfloat16, (int)8>>(T1)")
        log = table(("void run_kernel<Map<FunctionList<Add, Sub, Mul>>>(T1)", "ns", "500,000"),
                    (norm, "nsecond", "1,000,000"), ("sm90_xmma_fprop", "us", "1,500.00"),
                    (norm, "ms", "2"))
        self.assertEqual(self.profile(log, "--devices cuda", gpus=2), 0)
        first = self.lines().index("share ms launches kernel") + 1
        self.assertEqual(self.lines()[first:], [
            "60.0% 3.000 2 lockstep: Norm<bfloat16, (int)8>", "30.0% 1.500 1 sm90_xmma_fprop",
            "10.0% 0.500 1 lockstep: Map<FunctionList<Add, ...>>", "",
            "70.0% 3.500 3 all of lockstep's own", "30.0% 1.500 1 all of cuDNN's and cuBLASLt's"])
        line = self.started("--csv")[0]["line"]
        self.assertIn("--clock-control none", line)
        self.assertTrue(line.endswith("bench_steps cuda:0 resnet50 bf16 256 wrapped --profile"), line)

    def test_without_counters_it_says_so_and_traces(self):
        refusal = "==ERROR== Failed to initialize the profiler: LibraryNotLoaded.\n"
        self.assertEqual(self.profile(CONNECTED + refusal, ncu_status=1), 1)
        self.assert_traced_instead("LibraryNotLoaded")

    def test_an_empty_or_unreadable_profile_is_no_success(self):
        self.assertEqual(self.profile(CONNECTED + "==WARNING== No kernels were profiled.\n"), 1)
        self.assert_traced_instead("No kernels were profiled")
        self.assertEqual(self.profile(table(("sm90_xmma_fprop", "", "n/a"))), 1)
        self.assert_traced_instead("'n/a ' as the time of sm90_xmma_fprop")

    def test_a_profiler_that_hangs_keeps_to_the_budget(self):
        self.assertEqual(self.profile(CONNECTED, "--budget 8", faults={"--csv": "hang"}), 1)
        self.assert_kept_to(8)
        self.assert_traced_instead("did not end in")

    def test_the_cpu_is_refused(self):
        self.assertEqual(self.profile("", "--devices cpu:0"), 2)
        self.assertEqual(self.profile("", gpus=0), 1)
        self.assertIn("needs a GPU", self.output)
        self.assertEqual(self.started(), [])
