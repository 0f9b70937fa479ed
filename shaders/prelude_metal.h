// What the shared shader code needs from Metal.

#define MP_FN inline
#define MP_SHARED threadgroup
#define MP_UNROLL _Pragma("clang loop unroll(full)")
#define MP_BARRIER() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup)
#define MP_LANE(position) (position).x
#define MP_GROUP(position) (position).x

namespace mp {

template <typename To, typename From> MP_FN To bit_cast(From value) { return as_type<To>(value); }

MP_FN float magnitude(float x) { return metal::fabs(x); }
MP_FN unsigned int high_product(unsigned int x, unsigned int y) { return metal::mulhi(x, y); }

// Elements as unsigned integers of their size. MLX puts inputs under 8 elements in `constant`.
template <typename B, typename T> MP_FN const device B* input_bits(const device T* p) {
  return reinterpret_cast<const device B*>(p);
}
template <typename B, typename T> MP_FN const constant B* input_bits(const constant T* p) {
  return reinterpret_cast<const constant B*>(p);
}
template <typename B, typename T> MP_FN device B* output_bits(device T* p) {
  return reinterpret_cast<device B*>(p);
}

// V neighbouring elements. Only element alignment is assured, so widening is the compiler's job.
template <typename B, int V> struct Pack { B v[V]; };

template <typename B, int V, typename P> MP_FN bool is_wide(P) { return true; }

template <typename B, int V, typename P> MP_FN Pack<B, V> load_wide(P p) {
  Pack<B, V> pack;
  MP_UNROLL for (int j = 0; j < V; ++j) pack.v[j] = p[j];
  return pack;
}

template <typename B, int V> MP_FN void store_wide(device B* p, Pack<B, V> pack) {
  MP_UNROLL for (int j = 0; j < V; ++j) p[j] = pack.v[j];
}

}  // namespace mp
