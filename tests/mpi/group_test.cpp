#include <algorithm>
#include <optional>

#include "mpi/world.hpp"

namespace lockstep::test::processes::group {

using Shares = std::vector<std::vector<int>>;

TEST_CASE("what processes can see is shared out in runs, and as evenly as it allows") {
  const detail::Claim four{"a", "b", "c", "d"};
  CHECK(detail::share_out({four, four}) == Shares{{0, 1}, {2, 3}});
  CHECK(detail::share_out({four, four, four}) == Shares{{0, 1}, {2}, {3}});
  CHECK(detail::share_out({{"a", "b"}, {}, {"c"}}) == Shares{{0, 1}, {}, {0}});
  CHECK(detail::share_out({{"a", "b"}, {"b", "a"}}) == Shares{{0}, {0}});
  CHECK(detail::share_out({{"a", "b"}, {"b"}}) == Shares{{0}, {0}});
  CHECK(detail::share_out({four, {"a", "b"}}) == Shares{{2, 3}, {0, 1}});
  CHECK(detail::share_out({{"a"}, {"a"}}) == Shares{{0}, {}});
}

TEST_CASE("the processes of a machine divide its GPUs or cores") {
  const std::vector<Device> own = world().devices();
  REQUIRE(!own.empty());
  const std::size_t all = devices("auto").size();
  const auto processes = static_cast<std::size_t>(world().size());
  const std::size_t share = all / processes + (static_cast<std::size_t>(rank()) < all % processes);
  CHECK(own.size() == std::max<std::size_t>(share, 1));
  // A GPU that two of them had would be refused here.
  const mpi::Group fresh;
  Twins({.devices = own, .group = fresh}).step(0);
}

TEST_CASE("messages of any length and content arrive in the order of the ranks") {
  const auto message = [](int process) {
    return std::string(static_cast<std::size_t>(process % 3) * 100'000,
                       static_cast<char>(process - 1));
  };
  const std::vector<std::string> all = from_all(message(rank()));
  REQUIRE(std::ssize(all) == world().size());
  for (int process = 0; process <= last_rank(); ++process) {
    CHECK((all[process] == message(process)));
  }
}

/// Each device holds 0, 1, 2, ... modulo 7, times its process's rank plus 1.
template <class T>
void check_collectives(detail::Communicator& link, std::int64_t length) {
  const auto multiples = [&](int factor) {
    std::vector<double> values(length);
    for (std::int64_t i = 0; i < length; ++i) values[i] = static_cast<double>(i % 7 * factor);
    return cast<T>(tensor<double>(values, length));
  };
  const auto check = [&](const auto& collective, int factor) {
    const Tensor<T> tensors[] = {multiples(rank() + 1), multiples(rank() + 1)};
    const detail::View views[] = {detail::var(tensors[0]).array(), detail::var(tensors[1]).array()};
    collective(views);
    for (const Tensor<T>& got : tensors) CHECK(sum(got != multiples(factor)).item() == 0);
  };
  check([&](const auto& views) { link.all_reduce(views, detail::Overlap::no, patience); },
        world().size() * (world().size() + 1));
  check([&](const auto& views) { link.broadcast(views, 0, patience); }, 1);
}

TEST_CASE("CPU devices sum and broadcast buffers of any length and type") {
  const std::vector<Device> two = devices("cpu:0,cpu:1");
  const auto link = impl_of(ProcessGroup(world()))->connect(two, patience);
  for (const std::int64_t length : {1, 1000, 20'011, 196'609}) {
    check_collectives<double>(*link, length);
    check_collectives<bfloat16>(*link, length);
    check_collectives<std::int64_t>(*link, length);

    manual_seed(rank());
    const Tensor<double> noise = randn<double>({length});
    const detail::View views[] = {detail::var(noise).array()};
    link->all_reduce(views, detail::Overlap::no, patience);
    check_same_on_all(bits_of(noise));
  }
}

TEST_CASE("a group can be made of a communicator, whose own messages it leaves alone") {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank() % 2, rank(), &half);
  {
    const mpi::Group group(half);
    CHECK(group.rank() == rank() / 2);
    int letter = 0;
    MPI_Request pending = MPI_REQUEST_NULL;
    MPI_Irecv(&letter, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &pending);

    DataParallel net(nn::Linear<double>(1, 1), {.devices = own_devices(), .group = group});
    const auto total = [](auto&, const Tensor<double>& x) { return batch_sum(x); };
    const int partner = (rank() + 2) % 4;
    CHECK(net.run(total, full<double>({1}, rank())).item() ==
          rank() + (partner <= last_rank() ? partner : 0));

    const int sent = 42;
    MPI_Send(&sent, 1, MPI_INT, group.rank(), 0, half);
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    CHECK(letter == sent);
  }
  MPI_Comm_free(&half);
  check_error([] { const mpi::Group none(MPI_COMM_NULL); }, {"MPI_COMM_NULL"});
}

TEST_CASE("a process that leaves early is named at once, and a destroyed group is refused") {
  std::optional<mpi::Group> group(std::in_place);
  Twins twins({.devices = own_devices(), .group = *group});
  twins.step(0);
  const Batch batch = batch_of(splits[0].total(), 0);
  for (int attempt = 0; attempt < 2 && rank() != last_rank(); ++attempt) {
    check_error([&] { group_loss(twins.wrapped, batch); },
                {"process " + std::to_string(last_rank()) + " has left the group"});
  }
  group.reset();
  check_error([&] { group_loss(twins.wrapped, batch); }, {"the Group has been destroyed"});
}

}  // namespace lockstep::test::processes::group
