// expect: give another class state_dict() const and load_state_dict(const State&)
#include "lockstep/io/checkpoint.hpp"

struct Progress {
  int epoch = 0;
};

int main() { lockstep::save_checkpoint("run.safetensors", Progress{}); }
