// What g++ needs in order to compile generated CUDA kernels as they are. It takes the place of half.cuh too.
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // One block runs at a time.
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Index { unsigned x; };
extern "C" Index blockIdx, threadIdx;
extern "C" void __syncthreads();

// Including <cmath> would take longer than compiling most kernels.
#define ONE(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define TWO(name) extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
ONE(sqrt) ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(log2) ONE(log10) ONE(erf) ONE(fabs) ONE(floor) ONE(ceil) ONE(rint)
ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh)
TWO(pow) TWO(atan2) TWO(copysign) TWO(nextafter) TWO(fmod)
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
inline float floor(float x) { return floorf(x); }
inline float fmod(float x, float y) { return fmodf(x, y); }
inline float copysign(float x, float y) { return copysignf(x, y); }

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
inline unsigned short to_half(double x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

template <class T> T atomicAdd(T* place, T value) { return (*place += value) - value; }
template <class T> T atomicCAS(T* place, T expected, T value) {
  const T old = *place;
  if (old == expected) *place = value;
  return old;
}
