// Makes the draws that draws.py asks for, on one device.

#include "pytorch/ports/trial.hpp"

namespace peer::ports {

/// With equal scores and the identity as values, attention's result is its dropout mask.
Real attention_mask(const Real& weights, double p) {
  const std::int64_t keys = weights.size(3);
  const Real values = expand(eye<double>(keys, keys, weights.device()),
                             {weights.size(0), weights.size(1), keys, keys});
  return keys * scaled_dot_product_attention(zeros_like(weights), values, values, {.dropout_p = p});
}

template <class T>
void add_port_draws(Handlers<T>& handlers) {
  handlers["draw.seed"] = [](Typed<T>&) { manual_seed(0); };
  OPERATION(draw.randn_like, randn_like(a.x()));
  OPERATION(draw.randint_rows, randint_rows(a.x(), a.n(1), a.n(2)));
  OPERATION(draw.randint, randint(a.n(0), a.list(1), test::device()));
  OPERATION(draw.randperm_rows, randperm_rows(a.x()));
  OPERATION(draw.multinomial, multinomial(a.x(), a.n(1)));
  OPERATION(draw.beta, distributions::Beta<T>(a.real(0), a.real(1)).sample());
  OPERATION(draw.dropout, dropout(ones_like(a.x()), a.real(1), true));
  OPERATION(draw.dropout2d, dropout2d(ones_like(a.x()), a.real(1), true));
  OPERATION(draw.stochastic_depth, stochastic_depth(ones_like(a.x()), a.real(1), "row", true));
  OPERATION(draw.attention, attention_mask(a.x(), a.real(1)));
}

const bool port_draws_added = (add_port_draws(handlers_for<double>()), true);

}  // namespace peer::ports
