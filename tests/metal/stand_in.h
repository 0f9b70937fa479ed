// What a shader sees of Metal's headers and of MLX's utils.h, as far as these shaders need them.

#define device __attribute__((address_space(1)))
#define constant const __attribute__((address_space(2)))
#define threadgroup __attribute__((address_space(3)))
#define thread

// Metal's sizes on any host: its 64-bit integer is `long`.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t, uchar;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long uint64_t, ulong, size_t;
typedef _Float16 half, float16_t;
typedef __bf16 bfloat, bfloat16_t;
typedef uint uint2 __attribute__((ext_vector_type(2)));
typedef uint uint3 __attribute__((ext_vector_type(3)));
typedef uint uint4 __attribute__((ext_vector_type(4)));

struct complex64_t { float real, imag; };

// Like Metal's, this refuses types of different sizes.
template <typename To, typename From> To as_type(From value) {
  return __builtin_bit_cast(To, value);
}

extern "C" void emulated_barrier(int line, bool orders_shared);

namespace metal {

enum class mem_flags { mem_none, mem_device, mem_threadgroup };

inline void threadgroup_barrier(mem_flags flags, int line = __builtin_LINE()) {
  emulated_barrier(line, flags == mem_flags::mem_threadgroup);
}

inline float fabs(float x) { return __builtin_fabsf(x); }
inline bool isfinite(float x) { return __builtin_isfinite(x); }
template <typename T> T min(T x, T y) { return y < x ? y : x; }
template <typename T> T max(T x, T y) { return x < y ? y : x; }
inline uint mulhi(uint x, uint y) { return uint(ulong(x) * y >> 32); }

}  // namespace metal

using namespace metal;

// What C++ has and Metal lacks (its specification, 1.5.4 and 2.1), and the words that Metal keeps for itself.
#pragma GCC poison double goto new delete virtual try throw typeid dynamic_cast register
#pragma GCC poison thread_local noexcept asm std memcpy kernel vertex fragment
#pragma GCC poison threadgroup_imageblock ray_data object_data
