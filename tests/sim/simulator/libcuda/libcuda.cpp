// A stand-in for the driver's library, libcuda.so.1, with which the real cuDNN can plan the engines
// that it compiles at run time. It pretends to load their kernels, and has no device otherwise.

namespace {

constexpr int success = 0;
constexpr int no_device = 100;

int give_handle(void** handle) {
  static int anything = 0;
  *handle = &anything;
  return success;
}

int give_text(const char** text) {
  *text = "the simulator's driver has no device";
  return success;
}

}  // namespace

// The callers pass more arguments, which the C calling convention lets these functions ignore.
#define LOCKSTEP_SIM_EXPORT extern "C" __attribute__((visibility("default"))) int
#define LOCKSTEP_SIM_FAILS(name) \
  LOCKSTEP_SIM_EXPORT name() { return no_device; }

// NOLINTBEGIN(readability-identifier-naming)
LOCKSTEP_SIM_EXPORT cuLibraryLoadData(void** library) { return give_handle(library); }
LOCKSTEP_SIM_EXPORT cuLibraryGetKernel(void** kernel) { return give_handle(kernel); }
LOCKSTEP_SIM_EXPORT cuLibraryUnload() { return success; }
LOCKSTEP_SIM_EXPORT cuGetErrorString(int /*error*/, const char** text) { return give_text(text); }
LOCKSTEP_SIM_EXPORT cuGetErrorName(int /*error*/, const char** text) { return give_text(text); }
// NOLINTEND(readability-identifier-naming)

// cuDNN offers no such engine unless it finds all of these.
LOCKSTEP_SIM_FAILS(cuInit)
LOCKSTEP_SIM_FAILS(cuDriverGetVersion)
LOCKSTEP_SIM_FAILS(cuDeviceGet)
LOCKSTEP_SIM_FAILS(cuDeviceGetCount)
LOCKSTEP_SIM_FAILS(cuCtxGetCurrent)
LOCKSTEP_SIM_FAILS(cuCtxGetLimit)
LOCKSTEP_SIM_FAILS(cuCtxPushCurrent)
LOCKSTEP_SIM_FAILS(cuCtxPopCurrent)
LOCKSTEP_SIM_FAILS(cuStreamGetCtx)
LOCKSTEP_SIM_FAILS(cuLinkCreate)
LOCKSTEP_SIM_FAILS(cuLinkAddData)
LOCKSTEP_SIM_FAILS(cuLinkComplete)
LOCKSTEP_SIM_FAILS(cuLinkDestroy)
LOCKSTEP_SIM_FAILS(cuLaunchKernel)
LOCKSTEP_SIM_FAILS(cuLaunchKernelEx)
LOCKSTEP_SIM_FAILS(cuLaunchCooperativeKernel)
LOCKSTEP_SIM_FAILS(cuLibraryLoadFromFile)
LOCKSTEP_SIM_FAILS(cuKernelGetAttribute)
LOCKSTEP_SIM_FAILS(cuKernelSetAttribute)
LOCKSTEP_SIM_FAILS(cuOccupancyMaxPotentialClusterSize)
