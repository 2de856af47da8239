#include "lockstep/backend/cpu/cores.hpp"

#include <doctest.h>
#include <sched.h>

#include <filesystem>
#include <string>
#include <thread>

#include "io/files.hpp"
#include "lockstep/backend/devices.hpp"

namespace lockstep::test::cores_test {

using detail::cpu::no_quota;

/// The files that the kernel shows a process, in a folder of their own.
struct Machine : ScratchFolder {
  void put(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(*this / name).parent_path());
    write(name, text + "\n");
  }
  int quota() const { return detail::cpu::quota_cores(path()); }
};

TEST_CASE_FIXTURE(Machine, "a container's quota in cgroup v2 is rounded up to whole cores") {
  CHECK(quota() == no_quota);
  put("proc/self/cgroup", "0::/");
  put("proc/self/mountinfo",
      "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
      "30 21 0:26 / /sys/fs/cgroup ro,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  CHECK(quota() == no_quota);
  for (const auto& [text, cores] : {std::pair{"max 100000", no_quota},
                                    {"200000 100000", 2},
                                    {"250000 100000", 3},
                                    {"1000 100000", 1},
                                    {"200000 50000", 4},
                                    {"200000 0", no_quota},
                                    {"", no_quota}}) {
    put("sys/fs/cgroup/cpu.max", text);
    CHECK_MESSAGE(quota() == cores, text);
  }
}

TEST_CASE_FIXTURE(Machine, "the lowest quota above a process counts, and no other group's") {
  put("proc/self/cgroup", "0::/pods/pod:1/job");
  put("proc/self/mountinfo", "30 21 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
  put("sys/fs/cgroup/pods/cpu.max", "800000 100000");
  put("sys/fs/cgroup/pods/pod:1/cpu.max", "300000 100000");
  put("sys/fs/cgroup/pods/pod:1/job/cpu.max", "max 100000");
  put("sys/fs/cgroup/pods/pod:2/cpu.max", "100000 100000");
  CHECK(quota() == 3);
  put("sys/fs/cgroup/pods/pod:1/job/cpu.max", "200000 100000");
  CHECK(quota() == 2);
}

TEST_CASE_FIXTURE(Machine, "cgroup v1 is read where a container has only its own group mounted") {
  put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/ab\n0::/");
  put("proc/self/mountinfo",
      "31 30 0:27 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
      "32 30 0:28 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup "
      "rw,cpu,cpuacct\n"
      "33 30 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  CHECK(quota() == no_quota);
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000");
  CHECK(quota() == 2);
  put("proc/self/cgroup", "4:cpu,cpuacct:/docker/abc");
  CHECK(quota() == no_quota);
}

TEST_CASE("there is a CPU device for each allowed core, within the quota") {
  const auto count = [] { return std::ssize(detail::all_devices(DeviceKind::cpu)); };
  cpu_set_t allowed;
  REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  CHECK(count() == std::min(CPU_COUNT(&allowed), detail::cpu::quota_cores()));
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(count() == 1);
  }).join();
}

}  // namespace lockstep::test::cores_test
