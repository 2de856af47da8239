#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::sample_norm_test {

using namespace arrays;

/// An element's group among those of all samples, its channel, and its number in that group.
struct Place {
  Index group;
  Index channel;
  Index number;
};

Place place_of(const GroupLayout& layout, Index offset) {
  const Index channels = layout.groups * layout.width;
  const Index within = offset % (channels * layout.positions);
  const Index channel = layout.is_channels_last ? within % channels : within / layout.positions;
  const Index position = layout.is_channels_last ? within / channels : within % layout.positions;
  return {offset / (channels * layout.positions) * layout.groups + channel / layout.width, channel,
          layout.is_channels_last ? position * layout.width + channel % layout.width
                                  : channel % layout.width * layout.positions + position};
}

struct Problem {
  SampleNorm norm;
  DType dtype;
  Values x = sample(norm.layout.samples * norm.layout.sample_size(), dtype, 1);
  bool is_affine = true;
  Index shift = 0;  ///< How far every array is from an aligned address.
  Values grad = sample(x.size(), dtype, 2);
  Values weight = sample(norm.layout.channels(), dtype, 3);
  Values bias = sample(norm.layout.channels(), dtype, 4);
};

/// The textbook's loops. Each group is taken in units of its greatest element, and relative to its
/// first, so that double suffices for any input.
struct Reference {
  Values y;
  Values dx;         ///< Times the deviation, so that it is about 1 for any input.
  Values deviation;  ///< That of each element's group.
  Values dweight;
  Values dbias;

  explicit Reference(const Problem& p)
      : y(p.x), dx(p.x), deviation(p.x), dweight(p.weight.size()), dbias(p.weight.size()) {
    std::vector<std::vector<Index>> groups(p.norm.layout.samples * p.norm.layout.groups);
    for (Index i = 0; i < std::ssize(p.x); ++i)
      groups[place_of(p.norm.layout, i).group].push_back(i);
    for (const std::vector<Index>& group : groups) add_group(p, group);
  }

  void add_group(const Problem& p, const std::vector<Index>& group) {
    const auto mean_of = [&](const auto& term) {
      long double sum = 0;
      for (const Index i : group) sum += term(i);
      return static_cast<double>(sum / group.size());
    };
    double unit = 0;
    for (const Index i : group) unit = std::max(unit, std::exp2(std::logb(p.x[i])));
    const double origin = p.norm.centres ? p.x[group[0]] / unit : 0;
    const auto moved = [&](Index i) { return p.x[i] / unit - origin; };
    const double mean = p.norm.centres ? mean_of(moved) : 0;
    const double variance = mean_of([&](Index i) { return std::pow(moved(i) - mean, 2); });
    const double spread = std::hypot(std::sqrt(variance), std::sqrt(p.norm.eps) / unit);
    const auto normalised = [&](Index i) { return (moved(i) - mean) / spread; };
    const auto channel = [&](Index i) { return place_of(p.norm.layout, i).channel; };
    const auto weight = [&](Index i) { return p.is_affine ? p.weight[channel(i)] : 1; };
    const auto weighted = [&](Index i) { return p.grad[i] * weight(i); };
    const double level = p.norm.centres ? mean_of(weighted) : 0;
    const double slope = mean_of([&](Index i) { return weighted(i) * normalised(i); });
    for (const Index i : group) {
      y[i] = normalised(i) * weight(i) + (p.is_affine ? p.bias[channel(i)] : 0);
      dx[i] = weighted(i) - level - normalised(i) * slope;
      deviation[i] = spread * unit;
      dweight[channel(i)] += p.grad[i] * normalised(i);
      dbias[channel(i)] += p.grad[i];
    }
  }
};

/// `slack` is how many roundings' worth may cancel in the wide type.
void check_problem(const Problem& p, double slack = 4) {
  const GroupLayout& layout = p.norm.layout;
  INFO(p.dtype, ", ", layout.samples, " x ", layout.groups, " x ", layout.width, " x ",
       layout.positions, ", channels-last ", layout.is_channels_last, ", centres ", p.norm.centres);
  const Shape shape{layout.samples, layout.sample_size()};
  const auto matrix = [&](const Values& values) {
    return input(values, shape, p.dtype, Layout::row_major, p.shift);
  };
  const auto vector = [&](const Values& values, DType dtype) {
    return input(values, layout.channels(), dtype, Layout::row_major, p.shift);
  };
  const Array x = matrix(p.x);
  const Array weight = vector(p.weight, p.dtype);
  const Array bias = vector(p.bias, p.dtype);
  const SampleNormInputs in{p.norm, &x, p.is_affine ? &weight : nullptr,
                            p.is_affine ? &bias : nullptr};
  FusedKernels& kernels = queue().fused();
  REQUIRE(kernels.accepts_sample_norm(p.norm, p.dtype));

  const Reference expected(p);
  const double scale = slack * tolerance(wide(p.dtype)) / tolerance(p.dtype);
  const Array y = matrix({});
  const Array statistics = output({layout.samples, layout.groups, SampleNorm::statistics_per_group},
                                  wide(p.dtype), Layout::row_major, p.shift);
  kernels.sample_norm(y, statistics, in);
  check_close(y, expected.y, scale);
  read(statistics);

  const Array grad = matrix(p.grad);
  const Array dx = matrix({});
  const Array dweight = vector({}, wide(p.dtype));
  const Array dbias = vector({}, wide(p.dtype));
  kernels.sample_norm_backward({&dx, &dweight, &dbias}, grad, statistics, in);
  Values found = read(dx);
  // The gradient of a wide group is subnormal in float16, where rounding moves it by up to 2^-25.
  const double underflow = p.dtype == DType::float16 ? 0x1p-25 : 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    found[i] *= expected.deviation[i];
    const double reach = underflow * expected.deviation[i];
    if (reach > 0) found[i] += std::clamp(expected.dx[i] - found[i], -reach, reach);
  }
  check_within(found, expected.dx, tolerance(p.dtype), scale);
  const double terms = slack * std::sqrt(static_cast<double>(layout.samples * layout.positions));
  check_close(dweight, expected.dweight, terms);
  check_close(dbias, expected.dbias, terms);

  // Each gradient has the same bits when it is computed alone, and the input's also in place.
  const Array alone = vector({}, wide(p.dtype));
  kernels.sample_norm_backward({nullptr, &alone}, grad, statistics, {p.norm, &x});
  check_equal(alone, read(dweight));
  kernels.sample_norm_backward({&grad}, grad, statistics, in);
  check_equal(grad, read(dx));
}

LOCKSTEP_KERNEL_TEST("the fused layer norm and RMS norm match plain loops") {
  // On a GPU these rows take one thread, part of a warp, a warp, several warps, and several blocks.
  const Pair sizes[] = {{0, 5}, {300, 3}, {37, 40}, {35, 296}, {3, 1203}, {2, 6152}, {0, 6152}};
  for (const DType dtype : real_types) {
    int turn = static_cast<int>(dtype);
    for (const auto [rows, width] : sizes) {
      Problem p{{{rows, 1, width}, ++turn % 2 == 0, 0.01}, dtype};
      p.is_affine = turn % 3 != 0;
      check_problem(p);
    }
    Problem shifted{{{5, 1, 64}, true, 0.01}, dtype};
    shifted.shift = 1;
    check_problem(shifted);
  }
}

LOCKSTEP_KERNEL_TEST("the fused group norm matches plain loops in both layouts") {
  const GroupLayout layouts[] = {{0, 2, 2, 3},   {3, 3, 5, 1},   {2, 3, 3, 7},
                                 {2, 2, 12, 16}, {1, 4, 2, 301}, {1, 1, 2, 4200}};
  for (const DType dtype : real_types) {
    int turn = static_cast<int>(dtype);
    for (GroupLayout layout : layouts) {
      for (const bool is_channels_last : {false, true}) {
        layout.is_channels_last = is_channels_last && layout.positions > 1;
        Problem p{{layout, true, 0.01}, dtype};
        p.is_affine = ++turn % 3 != 0;
        p.shift = turn % 5 == 0 ? 1 : 0;
        check_problem(p);
      }
    }
  }
}

/// Neighbouring groups get different kinds of values, so that some need more passes than others.
void make_extreme(Problem& p) {
  const bool is_double = p.dtype == DType::float64;
  const double huge = is_double ? 1e300 : p.dtype == DType::float16 ? 256 : 1e32;
  const Index size = p.norm.layout.group_size();
  for (Index i = 0; i < std::ssize(p.x); ++i) {
    const Place at = place_of(p.norm.layout, i);
    // The elements from which a kernel guesses the origin are all outliers.
    const bool is_probe = at.number == size * 53 / 257 || at.number == size * 137 / 257 ||
                          at.number == size * 211 / 257;
    const double value = p.x[i];
    const double kinds[] = {value,
                            value * huge,
                            value / huge,
                            value + (is_double                   ? 1e14
                                     : p.dtype == DType::float32 ? 1e6
                                                                 : 100),
                            is_probe ? 1000 : value,
                            (is_probe ? 100 : value / 10) * huge,
                            p.norm.eps > 0 ? -3 * huge : value};
    p.x[i] = rounded(kinds[at.group % std::ssize(kinds)], p.dtype);
  }
}

LOCKSTEP_KERNEL_TEST("the fused norms are accurate for huge, tiny, offset and constant groups") {
  const SampleNorm norms[] = {
      {{7, 1, 100}}, {{7, 1, 100}, false}, {{7, 1, 1000}}, {{1, 7, 2, 301}}, {{1, 7, 3, 50, true}}};
  for (const DType dtype : real_types) {
    for (SampleNorm norm : norms) {
      for (const double eps : {0.0, 0.25}) {
        INFO("eps ", eps);
        norm.eps = eps;
        Problem p{norm, dtype};
        make_extreme(p);
        check_problem(p, 16);
      }
    }
  }
}

}  // namespace lockstep::test::sample_norm_test
