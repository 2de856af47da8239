// Answers peer.py: each line of input asks for one request, and each line of output says how it
// went.

#include <algorithm>
#include <iostream>
#include <string>

#include "pytorch/request.hpp"

template <class T>
void answer(const std::string& name, const std::string& folder) {
  peer::Typed<T> request(folder + "/request");
  peer::handlers_for<T>().at(name)(request);
  request.answer(folder + "/reply");
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  for (std::string name, type; std::cin >> name >> type;) {
    try {
      const lockstep::AllowTF32 rounding(type == "tf32");
      (type == "double"     ? answer<double>
       : type == "bfloat16" ? answer<lockstep::bfloat16>
       : type == "float16"  ? answer<lockstep::float16>
                            : answer<float>)(name, argv[1]);
      std::cout << "done\n" << std::flush;
    } catch (const lockstep::Error& error) {
      std::string message = error.what();
      std::replace(message.begin(), message.end(), '\n', ' ');
      std::cout << "refused " << message << '\n' << std::flush;
    }
  }
}
