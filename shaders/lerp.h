// lerp on the bits of elements of type T and of a weight of type W, computed in float.
// It must agree with kernels/formula.py.

namespace mp {

struct Complex { float re, im; };

MP_FN Complex operator+(Complex x, Complex y) { return {x.re + y.re, x.im + y.im}; }
MP_FN Complex operator-(Complex x, Complex y) { return {x.re - y.re, x.im - y.im}; }
MP_FN Complex operator-(Complex x, float y) { return {x.re - y, x.im}; }
MP_FN Complex operator*(Complex x, float y) { return {x.re * y, x.im * y}; }
MP_FN Complex operator*(Complex x, Complex y) {
  return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

MP_FN bool is_small(float w) { return magnitude(w) < 0.5f; }
MP_FN bool is_small(Complex w) { return w.re * w.re + w.im * w.im < 0.25f; }

MP_FN bool is_finite(float x) { return magnitude(x) <= 3.402823466e38f; }
MP_FN bool is_finite(Complex z) { return is_finite(z.re) && is_finite(z.im); }

// Steps from the nearer end, so that weights 0 and 1 are exact.
template <typename R> MP_FN R blend(R start, R end, R weight) {
  const bool small = is_small(weight);
  const R base = small ? start : end;
  // Both arms of a `?:` are named, since a temporary struct may be in another address space.
  const R from_end = weight - 1.0f, factor = small ? weight : from_end;
  const R span = end - start;
  // The span between finite ends can overflow; half of it cannot.
  const R half_step = factor * (end * 0.5f - start * 0.5f);
  const R whole = base + factor * span, halved = base + half_step + half_step;
  return is_finite(span) ? whole : halved;
}

// Chosen by size, since targets differ in which built-in type a 64-bit integer is.
template <int N> struct Bytes {};

template <typename T, typename B, int N> MP_FN float decode(B bits, Bytes<N>) {
  return float(bit_cast<T>(bits));
}
template <typename T, typename B> MP_FN Complex decode(B bits, Bytes<8>) {
  return {bit_cast<float>(static_cast<unsigned int>(bits)),
          bit_cast<float>(static_cast<unsigned int>(bits >> 32))};
}

template <typename T, typename B> MP_FN B encode(float x) { return bit_cast<B>(T(x)); }
template <typename T, typename B> MP_FN B encode(Complex z) {
  return B(bit_cast<unsigned int>(z.re)) | B(bit_cast<unsigned int>(z.im)) << 32;
}

template <typename T, typename W, typename B, typename C> MP_FN B apply(B start, B end, C weight) {
  const Bytes<sizeof(B)> size = {};
  const Bytes<sizeof(C)> weight_size = {};
  return encode<T, B>(
      blend(decode<T>(start, size), decode<T>(end, size), decode<W>(weight, weight_size)));
}

}  // namespace mp
