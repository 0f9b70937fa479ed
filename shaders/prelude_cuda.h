// What the shared shader code needs from CUDA.

#define MP_FN __device__ __forceinline__
#define MP_SHARED __shared__
#define MP_UNROLL _Pragma("unroll")
#define MP_BARRIER() __syncthreads()
#define MP_LANE(position) threadIdx.x
#define MP_GROUP(position) blockIdx.x

namespace mp {

template <typename To, typename From> MP_FN To bit_cast(From value) {
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

MP_FN float magnitude(float x) { return fabsf(x); }
MP_FN unsigned int high_product(unsigned int x, unsigned int y) { return __umulhi(x, y); }

// Elements as unsigned integers of their size.
template <typename B, typename T> MP_FN const B* input_bits(const T* p) {
  return reinterpret_cast<const B*>(p);
}
template <typename B, typename T> MP_FN B* output_bits(T* p) { return reinterpret_cast<B*>(p); }

// V neighbouring elements, moved by instructions of up to 16 bytes that need that alignment.
template <typename B, int V> struct alignas(sizeof(B) * V < 16 ? sizeof(B) * V : 16) Pack {
  B v[V];
};

template <typename B, int V> MP_FN bool is_wide(const B* p) {
  return reinterpret_cast<unsigned long>(p) % alignof(Pack<B, V>) == 0;
}

template <typename B, int V> MP_FN Pack<B, V> load_wide(const B* p) {
  return *reinterpret_cast<const Pack<B, V>*>(p);
}

// Outputs are new allocations, and plans store only at multiples of V.
template <typename B, int V> MP_FN void store_wide(B* p, Pack<B, V> pack) {
  *reinterpret_cast<Pack<B, V>*>(p) = pack;
}

}  // namespace mp
