#include "operations/table.hpp"

namespace timed {
namespace {

const Table norms{
    {"layer_norm",
     [] { return passes([](X x) { return layer_norm(x, 256); }, reals({2048, 256})); }},
    {"rms_norm", [] { return passes([](X x) { return rms_norm(x, 256); }, reals({2048, 256})); }},
    {"group_norm",
     [] { return passes([](X x) { return group_norm(x, 8); }, reals({16, 64, 32, 32})); }},
};

}  // namespace
}  // namespace timed
