// Finds and loads the elements of strided operands, as told by a plan from kernels/plans.py.

namespace mp {

// The things that move as an index counts up: four addresses and two coordinates.
enum { IN_A, IN_B, IN_C, OUT, COLUMN, ROW, TRACKS };

template <typename I> struct Spot { I at[TRACKS]; };

template <typename I, int RANK> struct Plan {
  I count, width, height;
  Spot<I> origin, across, down;
  // Per dimension, the innermost first. `magic` and `shift` divide by `size`.
  I size[RANK], magic[RANK], shift[RANK];
  Spot<I> step[RANK];
};

template <typename I, int RANK, typename P> MP_FN Plan<I, RANK> read_plan(P words) {
  Plan<I, RANK> plan;
  plan.count = words[0];
  plan.width = words[1];
  plan.height = words[2];
  MP_UNROLL for (int k = 0; k < TRACKS; ++k) {
    plan.origin.at[k] = words[3 + k];
    plan.across.at[k] = words[3 + TRACKS + k];
    plan.down.at[k] = words[3 + 2 * TRACKS + k];
  }
  MP_UNROLL for (int d = 0; d < RANK; ++d) {
    const int record = 3 + 3 * TRACKS + d * (3 + TRACKS);
    plan.size[d] = words[record];
    plan.magic[d] = words[record + 1];
    plan.shift[d] = words[record + 2];
    MP_UNROLL for (int k = 0; k < TRACKS; ++k) plan.step[d].at[k] = words[record + 3 + k];
  }
  return plan;
}

template <typename I> MP_FN I quotient(I index, I size, I magic, I shift) {
  if (sizeof(I) == 8) return index / size;
  const unsigned int n = static_cast<unsigned int>(index);
  return I((high_product(n, static_cast<unsigned int>(magic)) + n) >> shift);
}

template <typename I> MP_FN Spot<I> moved(Spot<I> spot, Spot<I> step, I times) {
  MP_UNROLL for (int k = 0; k < TRACKS; ++k) spot.at[k] += step.at[k] * times;
  return spot;
}

template <typename I, int RANK> MP_FN Spot<I> locate(Plan<I, RANK> plan, I index) {
  Spot<I> spot = plan.origin;
  MP_UNROLL for (int d = 0; d < RANK - 1; ++d) {
    const I rest = quotient(index, plan.size[d], plan.magic[d], plan.shift[d]);
    spot = moved(spot, plan.step[d], I(index - rest * plan.size[d]));
    index = rest;
  }
  return moved(spot, plan.step[RANK - 1], index);
}

// V elements, `step` apart from `p` on.
template <typename B, int V, typename P, typename I> MP_FN Pack<B, V> load(P p, I step) {
  if (V == 1 || (step == 1 && is_wide<B, V>(p))) return load_wide<B, V>(p);
  Pack<B, V> pack;
  if (step == 0) {
    const B value = p[0];
    MP_UNROLL for (int j = 0; j < V; ++j) pack.v[j] = value;
  } else {
    MP_UNROLL for (int j = 0; j < V; ++j) pack.v[j] = p[j * step];
  }
  return pack;
}

template <typename I, int RANK> MP_FN bool is_inside(Plan<I, RANK> plan, Spot<I> spot) {
  return spot.at[COLUMN] < plan.width && spot.at[ROW] < plan.height;
}

// Copies operand K's part of a tile to `tile[column][row]`, reading down the columns.
template <typename B, int K, int V, int THREADS, int WIDTH, int HEIGHT,
          typename S, typename P, typename I, int RANK>
MP_FN void stage(S tile, P p, Plan<I, RANK> plan, Spot<I> corner, int lane) {
  constexpr int PACKS = WIDTH * HEIGHT / (THREADS * V);
  Pack<B, V> packs[PACKS] = {};
  MP_UNROLL for (int u = 0; u < PACKS; ++u) {
    const int cell = (u * THREADS + lane) * V;
    const Spot<I> top = moved(corner, plan.across, I(cell / HEIGHT));
    const Spot<I> spot = moved(top, plan.down, I(cell % HEIGHT));
    if (is_inside(plan, spot)) packs[u] = load<B, V>(p + spot.at[K], plan.down.at[K]);
  }
  MP_UNROLL for (int u = 0; u < PACKS; ++u) {
    const int cell = (u * THREADS + lane) * V;
    // A spare element after each column spreads a row over the memory banks.
    MP_UNROLL for (int j = 0; j < V; ++j) tile[cell + cell / HEIGHT + j] = packs[u].v[j];
  }
}

}  // namespace mp
