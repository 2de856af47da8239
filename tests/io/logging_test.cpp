#include <doctest.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>
#include <limits>

#include "io/files.hpp"
#include "lockstep/backend/default_group.hpp"
#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"
#include "support/warnings.hpp"

// tests/pytorch/test_logging.py has the real TensorBoard read what the writer writes.
namespace lockstep::test::logging_test {

constexpr double no_number = std::numeric_limits<double>::quiet_NaN();

Tensor<double> reals(const std::vector<double>& values, int index = 0) {
  return tensor<double>(values).to(device(index));
}

struct Scores {
  Parameter<double> scale = ones<double>({1});
  LOCKSTEP_MODULE(scale)
  Tensor<double> forward(const Tensor<double>& x) const { return x * scale; }
};

TEST_CASE("a running mean weights numbers and tensors of any type and device") {
  MeanMetric metric;
  CHECK(std::isnan(metric.compute()));
  const Tensor<double> changed = reals({3});
  metric.update(1, 2);
  metric.update(changed);
  changed.fill_(100);
  metric.update(reals({4, 6}, 1).requires_grad(true), 0.5);
  metric.update(reals({1, 0, 7}) > 0, tensor<std::int64_t>({1, 1, 2}));
  metric.update(reals({no_number}), 0);
  metric.update(reals({no_number, 3}), reals({0, 1}, 1));
  metric.update(reals({}));
  CHECK(metric.compute() == (2 + 3 + 5 + 3 + 3) / 9.0);
  metric.update(no_number);
  CHECK(std::isnan(metric.compute()));

  metric.reset();
  for (const float term : {0x1p30F, 1.0F, -0x1p30F, 1.0F}) metric.update(full({}, term, device()));
  CHECK(metric.compute() == 0.5);  // A float would lose the first 1.

  MeanMetric tolerant({.nan_strategy = "ignore"});
  tolerant.update(reals({no_number, 1, 2}), 3);
  CHECK(tolerant.compute() == 1.5);

  check_error([] { MeanMetric({.nan_strategy = "warn"}); }, {"'warn'", "'ignore'"});
  check_error([&] { metric.update(1, -1); }, {"MeanMetric::update", "-1"});
  check_error<ShapeError>([&] { metric.update(1, reals({1, 2})); }, {"MeanMetric::update", "[2]"});
  CHECK(metric.compute() == 0.5);
}

TEST_CASE("a running mean keeps neither a value nor its graph") {
  MeanMetric metric;
  metric.update(reals({1}));
  const auto before = memory_stats(device()).allocated_bytes;
  metric.update(sum(exp(zeros<double>({4096}, device()).requires_grad(true))));
  CHECK(memory_stats(device()).allocated_bytes == before);
}

TEST_CASE("a running mean goes on from a checkpoint") {
  const ScratchFolder folder;
  MeanMetric saved, resumed;
  saved.update(reals({0.1}), 3);
  save_checkpoint(folder / "run", named("loss", saved));
  resumed.update(reals({50}));
  load_checkpoint(folder / "run", named("loss", resumed));
  resumed.update(reals({2}));
  CHECK(resumed.compute() == (0.1 * 3 + 2) / 4);
}

TEST_CASE("top-k accuracy ranks NaN first and ties by class, on any number of devices") {
  const Tensor<double> logits =
      reshape(reals({1, 3, 2, 5, 5, 5, 9, no_number, 0, no_number, 1, no_number, 1, 2, 3, 1, 2, 3}),
              {6, 3});
  // The labels are third, second, first and second in their rows, no class, and ignored.
  const auto labels = tensor<std::int64_t>({0, 1, 1, 2, 3, -100}).to(device());
  DataParallel net(Scores{}, {.devices = replicas(4)});
  for (const auto& [top_k, right] : {std::pair(1, 1), {2, 3}, {3, 4}, {7, 4}}) {
    const AccuracyOptions options{.top_k = top_k};
    const auto measure = [&](Scores& m, auto x, auto y) { return accuracy(m(x), y, options); };
    CHECK(accuracy(logits, labels, options).item() == right / 5.0);
    CHECK(net.run(measure, logits, labels).item() == right / 5.0);
  }
  check_error([&] { accuracy(logits, labels, {.top_k = 0}); }, {"accuracy: top_k is 0"});
}

TEST_CASE("logs, metrics and bars are refused inside a replica") {
  const ScratchFolder folder;
  SummaryWriter writer(folder.path());
  MeanMetric metric;
  ProgressBar bar("", 1);
  DataParallel net(Scores{}, {.devices = replicas(1)});
  const auto check = [&](const char* name, const std::function<void()>& action) {
    check_error([&] { net.run([&](Scores&) { action(); }); }, {name, "inside a replica"});
  };
  check("add_scalar", [&] { writer.add_scalar("a", 1, 0); });
  check("MeanMetric::update", [&] { metric.update(1); });
  check("ProgressBar::step", [&] { bar.step(); });
}

/// The second of two processes, of which the first does the same.
struct SecondTwin final : detail::ProcessGroupImpl {
  int rank() const override { return 1; }
  int size() const override { return 2; }
  std::vector<std::string> exchange(const std::string& message, Seconds) override {
    return {message, message};
  }
  std::unique_ptr<detail::Communicator> connect(std::span<const Device>, Seconds) override {
    return nullptr;
  }
};

TEST_CASE("a log, a metric and a bar that were made before the group belong to it") {
  const ScratchFolder logs, printed;
  std::FILE* file = std::fopen((printed / "out").c_str(), "w");
  SummaryWriter writer(logs.path());
  MeanMetric metric, alone({.group = ProcessGroup()});
  ProgressBar bar("", 1, {.file = file});
  const detail::DefaultGroup group{ProcessGroup(std::make_shared<SecondTwin>())};
  writer.add_scalar("a", 1, 0);
  bar.step();
  for (MeanMetric* each : {&metric, &alone}) each->update(1, 3);
  std::fclose(file);
  CHECK(logs.names().empty());
  CHECK(contents_of(printed / "out").empty());
  CHECK(metric.state_dict().get<double>("weight") == 6);
  CHECK(alone.state_dict().get<double>("weight") == 3);
}

/// Returns a bar's output, with each digit of its rates and times as 0, and a rate as one digit.
std::string untimed(const std::string& output) {
  std::string text = output;
  for (std::size_t end = 0; (end = text.find(" rows/s", end)) != std::string::npos; end += 7) {
    const std::size_t start = text.find_last_not_of(' ', text.rfind(' ', end - 1)) + 1;
    text.replace(start, end - start, "  0");
    end = start + 3;
  }
  for (std::size_t at = 0; (at = text.find(':', at)) != std::string::npos; ++at) {
    text.replace(at - 1, 4, "0:00");
  }
  return text;
}

TEST_CASE("a progress bar gives a file a line for each tenth that remains") {
  const ScratchFolder folder;
  std::FILE* file = std::fopen((folder / "out").c_str(), "w");
  MeanMetric metric;
  ProgressBar bar("épo\nch", 20, {.file = file, .maxinterval = 1e9, .unit = "rows", .initial = 15});
  ProgressBar endless("all", 0, {.file = file, .maxinterval = 0, .unit = "rows"});
  for (int step = 16; step <= 21; ++step) {
    metric.update(step);
    bar.step(8, {{"loss", reals({0.25})}, {"mean", metric}, {"lr", 3e-5}});
  }
  endless.step(1, {{"tokens", 123456}});
  ProgressBar("silent", 1, {.file = file, .disable = true}).step();
  check_error<ShapeError>([&] { bar.step(1, {{"loss", reals({1, 2})}}); }, {"'loss'", "[2]"});
  check_error([] { ProgressBar("", -1); }, {"ProgressBar", "-1"});
  std::fclose(file);
  CHECK(untimed(contents_of(folder / "out")) ==
        "épo ch   80%  loss 0.2500  mean 16.0000  lr 3e-05  0 rows/s  0:00 left\n"
        "épo ch   90%  loss 0.2500  mean 17.0000  lr 3e-05  0 rows/s  0:00 left\n"
        "épo ch  100%  loss 0.2500  mean 18.0000  lr 3e-05  0 rows/s  0:00 left\n"
        "all  step 1  tokens 123456  0 rows/s  0:00 so far\n");
}

TEST_CASE("a progress bar leaves out what a terminal has no room for") {
  const int screen = ::posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((::grantpt(screen) == 0 && ::unlockpt(screen) == 0));
  std::FILE* file = ::fdopen(::open(::ptsname(screen), O_WRONLY | O_NOCTTY), "w");
  const auto shown = [&](unsigned short columns) {
    const winsize size{24, columns, 0, 0};
    ::ioctl(screen, TIOCSWINSZ, &size);
    ProgressBar("訓練", 4, {.file = file, .unit = "rows"}).step(1, {{"a", 1}, {"b", 2}});
    std::fflush(file);
    std::string text;
    for (char c = 0; c != '\n' && ::read(screen, &c, 1) == 1;) text += c;
    return untimed(text);
  };
  CHECK(shown(80) == "\r訓練 [####............]  25%  a 1  b 2  0 rows/s  0:00 left\033[K\r\n");
  CHECK(shown(60) == "\r訓練  25%  a 1  b 2  0 rows/s  0:00 left\033[K\r\n");
  CHECK(shown(30) == "\r訓練  25%  a 1  0:00 left\033[K\r\n");
  CHECK(shown(6) == "\r  25%\033[K\r\n");
  std::fclose(file);
  ::close(screen);
}

TEST_CASE("a log holds each scalar as it was when added, and a tag's points in order") {
  const ScratchFolder folder;
  SummaryWriter writer(folder.path(), {.max_queue = 2, .flush_secs = 1e9});
  const Tensor<double> value = reals({0});
  for (int step = 1; step <= 3; ++step) writer.add_scalar("é/\"t", value.fill_(step), step);
  writer.add_scalar("é/\"t", 4, 4);
  writer.add_scalar("é/\"t", cast<std::uint8_t>(reals({5}, 1)), 5);
  writer.flush();
  const std::string bytes = contents_of(folder / folder.names().at(0));
  std::size_t at = 0;
  for (const float number : {1.0F, 2.0F, 3.0F, 4.0F, 5.0F}) {
    at = bytes.find("é/\"t\x15" + bytes_of<float>({number}), at);
    CHECK(at != std::string::npos);
  }
}

TEST_CASE("a log's file sorts after those of earlier runs, whatever their clocks said") {
  const ScratchFolder folder;
  folder.write("events.out.tfevents.9000000000.zebra.1", "");
  SummaryWriter writer(folder.path(), {.filename_suffix = ".a"});
  writer.close();
  writer.add_scalar("again", 1, 0);
  CHECK(folder.names() == std::vector<std::string>{"events.out.tfevents.9000000000.zebra.1",
                                                   "events.out.tfevents.9000000001.lockstep.a",
                                                   "events.out.tfevents.9000000002.lockstep.a"});
}

TEST_CASE("a log refuses bad input and reports a full disk, and its file stays whole") {
  const ScratchFolder folder;
  SummaryWriter writer(folder.path());
  const std::string path = folder / folder.names().at(0), before = contents_of(path);
  check_error([&] { SummaryWriter(path + "/a"); }, {"SummaryWriter", path, "cannot make"});
  check_error([&] { SummaryWriter(path, {.max_queue = 0}); }, {"max_queue is 0"});
  check_error([&] { writer.add_scalar("", 1, 0); }, {"add_scalar", "empty"});
  check_error([&] { writer.add_scalar("caf\xe9", 1, 0); }, {"'caf'", "UTF-8"});
  check_error<ShapeError>([&] { writer.add_scalar("a", reals({1, 2}), 0); }, {"'a'", "[2]"});
  check_error<ShapeError>([&] { writer.add_image("a", zeros({8, 8}), 0); }, {"[8, 8]", "'CHW'"});
  check_error<ShapeError>([&] { writer.add_image("a", zeros({8, 8, 3}), 0); }, {"8 channels"});
  check_error<ShapeError>([&] { writer.add_images("a", expand(zeros({1}), {1 << 30, 1, 1, 1})); },
                          {"add_images", "fewer"});
  check_error<ShapeError>([&] { writer.add_histogram("a", reals({}), 0); }, {"at least one"});
  check_error([&] { writer.add_histogram("a", reals({1}), 0, {.bins = {2, 1}}); }, {"ascending"});
  check_error([&] { writer.add_histogram("a", reals({1}), 0, {.bins = "fd"}); }, {"'fd'"});

  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{before.size() + 10, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  check_error([&] { writer.add_scalar("a", 1, 0); }, {"add_scalar", folder.path(), "make room"});
  ::setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);
  CHECK((contents_of(path) == before));

  const std::string warning =
      warnings_from([&] { writer.add_histogram("w", reals({1, no_number}), 0); });
  CHECK(warning.find("'w' has NaN") != std::string::npos);
}

}  // namespace lockstep::test::logging_test
