#include <cstdint>
#include <limits>

#include "backend/instruction_sets.hpp"
#include "ops/attention_support.hpp"

namespace lockstep::test::ops::attention {

void check_definition(const Reals& in, const AttentionOptions& options = {}, unsigned wanted = 15) {
  INFO(in[0].shape(), " ", in[1].shape(), " ", in[2].shape());
  const Reals expected = passes_of(by_definition, in, options, wanted, "cpu");
  in_each_form([&] {
    check_all_close(passes_of(computed_in<double>, in, options, wanted), expected, 1e-12);
    check_all_close(passes_of(computed_in<float>, in, options, wanted), expected, 1e-5);
    check_all_close(passes_of(computed_in<bfloat16>, in, options, wanted), expected, 2e-2);
  });
}

TEST_CASE("attention averages the values, weighted by the softmax of the scores") {
  // The scores are 0 and log 3 for the first query, and 0 and log 9 for the second.
  const Real q = reals({1, 1, 1, 1, 2, 2, 2, 2}, {2, 4});
  const Real k = reals({0, 0, 0, 0, 1, 1, 1, 1}, {2, 4}) * (std::log(3) / 2);
  const Real v = reals({20, 40}, {2, 1});
  in_each_form([&] {
    const auto check = [&](const AttentionOptions& options, const Values& expected) {
      check_values(scaled_dot_product_attention(q, k, v, options), {2, 1}, expected);
    };
    check({}, {35, 38});
    check({.is_causal = true}, {20, 38});
    check({.scale = -0.5}, {25, 22});
    check({.attn_mask = reals({std::log(3), 0})}, {30, 35});
    check({.attn_mask = reals({0, 1}) > 0, .is_causal = true}, {0, 40});
    check({.dropout_p = 1}, {0, 0});
  });
}

TEST_CASE("attention broadcasts, and groups its queries") {
  check_definition(inputs_of({5, 3}, {7, 3}, {7, 2}), {.is_causal = true});
  check_definition(inputs_of({2, 1, 4}, {2, 6, 4}, {6, 5}), {.attn_mask = some_of({2, 1, 6})});
  check_definition(inputs_of({2, 1, 3, 7, 3}, {2, 1, 5, 3}, {2, 2, 3, 5, 1}),
                   {.attn_mask = coarse({2, 1, 1, 1, 5}, 4), .is_causal = true});
  check_definition(inputs_of({2, 4, 3, 4}, {2, 2, 5, 4}, {2, 2, 5, 3}),
                   {.attn_mask = coarse({4, 3, 1}, 4), .dropout_p = 0.25, .enable_gqa = true});
  check_definition(inputs_of({2, 12, 3, 2}, {2, 4, 2}, {2, 3, 4, 2}), {.enable_gqa = true});
}

TEST_CASE("attention joins its blocks and tiles") {
  check_definition(inputs_of({260, 3}, {270, 3}, {270, 2}),
                   {.attn_mask = coarse({260, 270}, 4), .dropout_p = 0.25, .is_causal = true});
  check_definition(inputs_of({2, 260, 2}, {1, 9, 2}, {1, 9, 2}),
                   {.attn_mask = some_of({2, 260, 9}), .dropout_p = 0.5, .is_causal = true});
  check_definition(inputs_of({2, 258, 2}, {2, 5, 2}, {2, 5, 2}), {.attn_mask = coarse({5}, 4)});
  check_definition(inputs_of({3, 2}, {300, 2}, {300, 2}), {.scale = 3});
}

TEST_CASE("attention is right with each instruction set") {
  if (!device().is_cpu()) return;
  const Reals in = inputs_of({2, 150, 19}, {1, 141, 19}, {1, 141, 70});
  const AttentionOptions options{.attn_mask = some_of({141}), .dropout_p = 0.1, .is_causal = true};
  const Reals expected = passes_of(by_definition, in, options);
  with_each_instruction_set(
      [&] { check_all_close(passes_of(computed_in<float>, in, options), expected, 1e-5); });
}

TEST_CASE("attention computes only the gradients that are wanted") {
  for (const unsigned wanted : {1U, 2U, 4U, 8U}) {
    check_definition(inputs_of({2, 3, 2}, {2, 4, 2}, {2, 4, 2}),
                     {.attn_mask = coarse({3, 4}, 4), .is_causal = true}, wanted);
  }
}

TEST_CASE("attention reads a packed projection, and its heads join again without a copy") {
  const Reals in = unbind(permute(coarse({2, 5, 3, 2, 4}, 1), {2, 0, 3, 1, 4}), 0);
  check_definition(in, {.is_causal = true});
  in_each_form([&] {
    CHECK(transpose(scaled_dot_product_attention(in[0], in[1], in[2]), 1, 2).is_contiguous());
  });
  // These keys are the filled part of a cache.
  const Real cache = narrow(coarse({2, 2, 9, 4}, 2), 2, 0, 5);
  check_definition({narrow(in[0], 2, 4, 1), cache, cache});
}

TEST_CASE("a row that the mask hides gives zeros and zero gradients") {
  const Reals in = inputs_of({3, 2}, {4, 2}, {4, 2});
  const Tensor<bool> sees = reals({1, 0, 1}, {3, 1}) > 0;
  const Real bias = where(sees, coarse({3, 4}, 4), -infinity);
  for (const AnyTensor& mask : {AnyTensor(sees), AnyTensor(bias)}) {
    check_definition(in, {.attn_mask = mask});
    in_each_form([&] {
      for (const bool create_graph : {false, true}) {
        const Reals all =
            passes_of(computed_in<float>, in, {.attn_mask = mask}, 15, device(), create_graph);
        check_values(select(all[0], 0, 1), {2}, {0, 0}, 0);
        check_values(select(all[1], 0, 1), {2}, {0, 0}, 0);
        if (all.size() > 4) check_values(select(all[4], 0, 1), {4}, {0, 0, 0, 0}, 0);
      }
    });
  }
}

TEST_CASE("a row of the lowest float is uniform, in backward too") {
  const double lowest = std::numeric_limits<float>::lowest();
  check_definition(inputs_of({3, 2}, {4, 2}, {4, 2}), {.attn_mask = reals({0, lowest, 0}, {3, 1})});
}

TEST_CASE("attention takes huge scores, and passes a NaN on") {
  in_each_form([] {
    const Real v = reals({1, 2, 3}, {3, 1});
    const Real k = reals({-1e15, 1e15, 0}, {3, 1});
    const Reals all = passes_of(computed_in<float>, {reals({1e15, -1e15}, {2, 1}), k, v}, {});
    check_values(all[0], {2, 1}, {2, 1});
    check_values(all[1], {2, 1}, {0, 0});
    check_values(
        computed_in<float>(reals({not_a_number, 0}, {2, 1}), k, v, {.attn_mask = reals({0})}),
        {2, 1}, {not_a_number, 2}, 1e-6);
  });
}

TEST_CASE("attention takes empty tensors") {
  const auto check_zeros = [](const Reals& in, const Shape& shape) {
    for (const bool create_graph : {false, true}) {
      const Reals all = passes_of(computed_in<float>, in,
                                  {.attn_mask = reals({0}), .dropout_p = 0.5, .is_causal = true},
                                  15, device(), create_graph);
      CHECK(all[0].shape() == shape);
      for (const Real& x : all) check_values(x, x.shape(), Values(x.numel(), 0));
    }
  };
  check_zeros(inputs_of({0, 3, 2}, {4, 2}, {4, 5}), {0, 3, 5});
  check_zeros(inputs_of({0, 2}, {4, 2}, {4, 5}), {0, 5});
  check_zeros(inputs_of({3, 2}, {0, 2}, {0, 5}), {3, 5});
  check_zeros(inputs_of({3, 2}, {4, 2}, {4, 0}), {3, 0});
  check_definition(inputs_of({3, 0}, {4, 0}, {4, 2}), {.scale = 1});
  check_values(computed_in<float>(coarse({1, 0}, 1), coarse({2, 0}, 2), reals({1, 3}, {2, 1}), {}),
               {1, 1}, {2});
}

TEST_CASE("attention has first and second derivatives") {
  const Reals in{scattered({4, 2, 2}), scattered({2, 3, 2}, 1), scattered({2, 3, 1}, 2)};
  check_gradients(
      [](const Reals& x) {
        manual_seed(3);
        return scaled_dot_product_attention(
            x[0], x[1], x[2],
            {.attn_mask = x[3], .dropout_p = 0.25, .is_causal = true, .enable_gqa = true});
      },
      {in[0], in[1], in[2], scattered({2, 3}, 3)});
  check_gradient(
      [](const Real& x) {
        return scaled_dot_product_attention(x, x, x, {.attn_mask = reals({1, 0, 1}, {3, 1}) > 0});
      },
      scattered({3, 2}));
  const AttentionOptions options{.dropout_p = 0.25, .scale = 0.3, .enable_gqa = true};
  check_all_close(passes_of(computed_in<double>, in, options, 7, device(), true),
                  passes_of(by_definition, in, options), 1e-12);
}

TEST_CASE("the tiled backward can follow a fused forward") {
  const Real x = coarse({2, 5, 3}, 1).requires_grad(true);
  const AttentionOptions options{.dropout_p = 0.25, .is_causal = true};
  manual_seed(5);
  const Real expected = grad(sum(square(by_definition(x, x, x, options))), x);
  manual_seed(5);
  const Real y = scaled_dot_product_attention(x, x, x, options);
  const TiledOnly tiled;
  check_close(grad(sum(square(y)), x), expected, 1e-12);
}

TEST_CASE("attention repeats bit for bit") {
  const Reals in = inputs_of({2, 70, 3}, {1, 20, 3}, {1, 20, 3});
  const AttentionOptions options{.attn_mask = coarse({20}, 4), .dropout_p = 0.25};
  in_each_form([&] {
    check_all_close(passes_of(computed_in<float>, in, options),
                    passes_of(computed_in<float>, in, options), 0);
  });
}

TEST_CASE("attention's memory is linear in the length") {
  const auto peak_for = [](std::int64_t length) {
    const Tensor<float> x = ones({length, 2}, device()).requires_grad(true);
    const std::size_t before = memory_stats(device()).allocated_bytes;
    reset_peak_memory_stats(device());
    const Tensor<float> y = scaled_dot_product_attention(x, x, x, {.is_causal = true});
    // What is kept for backward is the result, and two numbers for each row.
    CHECK(memory_stats(device()).allocated_bytes - before <=
          4 * sizeof(float) * static_cast<std::size_t>(length));
    sum(y).backward();
    return static_cast<double>(memory_stats(device()).peak_allocated_bytes - before);
  };
  in_each_form([&] { CHECK(peak_for(1024) < 2.1 * peak_for(512)); });
}

TEST_CASE("attention explains what it refuses") {
  const auto refuses = [](const Reals& in, const AttentionOptions& options, const char* phrase) {
    check_error([&] { scaled_dot_product_attention(in[0], in[1], in[2], options); },
                {"scaled_dot_product_attention: ", phrase});
  };
  refuses(inputs_of({2}, {4, 2}, {4, 2}), {}, "give each as [..., length, size]");
  refuses(inputs_of({3, 2}, {4, 3}, {4, 2}), {},
          "the key [4, 3] and the value [4, 2]; the query's");
  refuses(inputs_of({3, 2}, {4, 2}, {5, 2}), {}, "must have the same length");
  refuses(inputs_of({4, 3, 2}, {2, 4, 2}, {2, 4, 2}), {}, "set enable_gqa");
  refuses(inputs_of({4, 3, 2}, {2, 4, 2}, {3, 4, 2}), {.enable_gqa = true}, "must divide");
  refuses(inputs_of({4, 1, 3, 2}, {2, 1, 4, 2}, {4, 2}), {}, "must be equal or 1");
  const Reals in = inputs_of({3, 2}, {4, 2}, {4, 2});
  refuses(in, {.enable_gqa = true}, "[..., heads, length, size]");
  refuses(in, {.attn_mask = some_of({4, 3})}, "has shape [4, 3] but the scores have [3, 4]");
  refuses(in, {.attn_mask = some_of({1, 3, 4})}, "has shape [1, 3, 4]");
  refuses(in, {.attn_mask = labels({1})}, "cast<bool>(mask)");
  refuses(in, {.attn_mask = some_of({4}).to(other_device())}, "but attn_mask is on");
  refuses(in, {.dropout_p = 1.5}, "dropout_p is 1.5");
  refuses(in, {.scale = infinity}, "scale is inf");
  check_error([&] { scaled_dot_product_attention(in[0], Real(), in[2]); }, {"undefined"});
}

}  // namespace lockstep::test::ops::attention

// A program that was written before the library had these operations.
namespace older_program {

using lockstep::Tensor;

template <class T>
Tensor<T> scaled_dot_product_attention(const Tensor<T>& q, const Tensor<T>& k, const Tensor<T>& v) {
  return q + k + v;
}
template <class T>
Tensor<T> rms_norm(const Tensor<T>& x, std::int64_t size) {
  return x * size;
}

TEST_CASE("a program's own function template is preferred to an operation of the same name") {
  const auto x = lockstep::ones<double>({1, 2});
  CHECK(sum(scaled_dot_product_attention(x, x, x)).item() == 6);
  CHECK(sum(rms_norm(x, 2)).item() == 4);
}

}  // namespace older_program
