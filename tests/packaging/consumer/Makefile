# The same program without CMake, from an installed lockstep that PKG_CONFIG_PATH leads to.
PACKAGE = lockstep
CXXFLAGS = -std=c++20 $(shell pkg-config --cflags $(PACKAGE))
LDLIBS = $(shell pkg-config --libs $(PACKAGE))

consumer: main.o train.o inputs.o
	$(CXX) $^ $(LDLIBS) -o $@

main.o: main.cu
	$(CXX) $(CXXFLAGS) -x c++ -c $< -o $@
