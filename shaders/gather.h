// gather: the result is the first operand. The loads of the other two compile away.

namespace mp {

template <typename T, typename W, typename B, typename C> MP_FN B apply(B value, B, C) {
  return value;
}

}  // namespace mp
