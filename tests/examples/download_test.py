"""The download of Fashion-MNIST, against a server on the loopback interface."""

import gzip
import http.server
import os
import pathlib
import subprocess
import tempfile
import threading
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]
DATA = pathlib.Path("/usr/share/datasets/fashion-mnist")
LABELS = "train-labels-idx1-ubyte"


@unittest.skipUnless(DATA.is_dir(), "dataset-fashion-mnist is not installed")
class Download(unittest.TestCase):
    def setUp(self):
        self.served = {path.name: path.read_bytes() for path in DATA.glob("*.gz")}
        self.requests = []
        test = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                name = self.path.lstrip("/")
                test.requests.append(name)
                self.send_response(200 if name in test.served else 404)
                self.end_headers()
                self.wfile.write(test.served.get(name, b""))

            def log_message(self, *_):
                pass

        self.server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.01,)).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name) / "fashion mnist"

    def fetch(self):
        url = f"http://127.0.0.1:{self.server.server_port}"
        return subprocess.run(
            ["bash", ROOT / "examples/support/fetch_fashion_mnist.sh", self.folder],
            env={**os.environ, "FASHION_MNIST_URL": url, "no_proxy": "127.0.0.1",
                 "LOCKSTEP_NO_INSTALL": "1"},
            capture_output=True, text=True, timeout=120)

    def assert_labels_refused(self, cause):
        result = self.fetch()
        self.assertNotEqual(result.returncode, 0)
        self.assertRegex(result.stderr, f"error: .*{cause}")
        self.assertEqual(os.listdir(self.folder), ["train-images-idx3-ubyte"])

    def test_fetches_each_file_once_and_unpacks_it(self):
        for _ in range(2):
            result = self.fetch()
            self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(sorted(self.requests), sorted(self.served))
        self.assertEqual(len(os.listdir(self.folder)), 4)
        self.assertEqual((self.folder / LABELS).read_bytes(),
                         gzip.decompress(self.served[f"{LABELS}.gz"]))

    def test_refuses_a_changed_file(self):
        labels = bytearray(gzip.decompress(self.served[f"{LABELS}.gz"]))
        labels[100] ^= 1
        self.served[f"{LABELS}.gz"] = gzip.compress(labels)
        self.assert_labels_refused("wrong checksum")

    def test_refuses_a_page_of_html(self):
        self.served[f"{LABELS}.gz"] = b"<html>Sign in to continue</html>"
        self.assert_labels_refused("not a whole gzip file")

    def test_names_a_file_that_the_server_lacks(self):
        del self.served[f"{LABELS}.gz"]
        self.assert_labels_refused(f"could not download .*{LABELS}")


if __name__ == "__main__":
    unittest.main()
