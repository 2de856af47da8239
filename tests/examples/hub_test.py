"""The download of a published model's file, against a server on the loopback interface."""

import functools
import hashlib
import http.server
import os
import pathlib
import shutil
import subprocess
import tempfile
import threading
import unittest

CLIENT = pathlib.Path(os.environ["LOCKSTEP_EXAMPLES_DIR"]) / "hub_client"
CONTENT = bytes(range(256)) * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def serve(test, root):
    """Serves a folder until the test ends, and returns the variables that make it the hub."""
    handler = functools.partial(QuietFiles, directory=root)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    test.addCleanup(server.server_close)
    test.addCleanup(server.shutdown)
    return {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}


@unittest.skipUnless(CLIENT.exists() and shutil.which("curl"), "it needs nlohmann-json3-dev and curl")
class Hub(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        self.served = self.folder / "hub/owner/model/resolve/abc123/weights"
        self.served.parent.mkdir(parents=True)
        self.served.write_bytes(CONTENT)
        # A relative path that looks like an option, with characters that are special to a shell
        # and to sha256sum.
        cache = "-a $(cache) 'of\\mine\n"
        self.cached = self.folder / cache / "lockstep/models/owner/model/abc123/weights"
        self.environment = {**os.environ, **serve(self, self.folder / "hub"), "XDG_CACHE_HOME": cache}

    def fetch(self, revision="abc123", status=0):
        result = subprocess.run([CLIENT, "owner/model", revision, "weights", SHA256], cwd=self.folder,
                                env=self.environment, capture_output=True, text=True, timeout=120)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr if status else result.stdout

    def test_downloads_a_revision_once(self):
        self.assertIn("Downloading", self.fetch())
        self.assertEqual(os.listdir(self.cached.parent), ["weights"])
        self.assertEqual(self.cached.read_bytes(), CONTENT)
        self.served.unlink()
        self.assertEqual(self.fetch(), f"{self.cached.relative_to(self.folder)}\n")
        self.assertRegex(self.fetch("def456", status=1), "cannot download .*/resolve/def456/weights")

    def test_keeps_no_corrupted_download_and_tries_again(self):
        for content in (CONTENT[:-1] + b"\0", CONTENT[:-1], b"", b"<html>Sign in</html>"):
            self.served.write_bytes(content)
            self.assertRegex(self.fetch(status=1),
                             f"wrong checksum.*{hashlib.sha256(content).hexdigest()}, not {SHA256}")
            self.assertEqual(os.listdir(self.cached.parent), [])
        self.served.write_bytes(CONTENT)
        self.fetch()
        self.assertEqual(self.cached.read_bytes(), CONTENT)

    def test_keeps_no_download_that_it_cannot_check(self):
        (self.folder / "curl").symlink_to(shutil.which("curl"))
        self.environment["PATH"] = str(self.folder)
        self.assertRegex(self.fetch(status=1), "cannot check .* with sha256sum")
        self.assertEqual(os.listdir(self.cached.parent), [])


if __name__ == "__main__":
    unittest.main()
