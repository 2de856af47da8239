// expect: load_checkpoint writes into its arguments
#include "lockstep/io/checkpoint.hpp"

int main() { lockstep::load_checkpoint("run.safetensors", lockstep::named("epoch", 0)); }
