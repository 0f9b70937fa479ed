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

template <typename I> MP_FN Spot<I> either(bool condition, Spot<I> yes, Spot<I> no) {
  MP_UNROLL for (int k = 0; k < TRACKS; ++k) no.at[k] = condition ? yes.at[k] : no.at[k];
  return no;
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

// How an operand lies along a pack. MODES holds two bits of this for each input.
enum { STRIDED, WIDE, REPEATED, UNIFORM };

template <int MODES, int K> struct Mode { enum { is = MODES >> 2 * K & 3 }; };

// A plan knows offsets but not where an array starts, which may be inside another's buffer.
template <typename B, int V, int MODES, int K, typename P> MP_FN bool is_usable(P p) {
  return int(Mode<MODES, K>::is) != WIDE || is_wide<B, V>(p);
}

// Input K at `spot`.
template <typename B, int MODES, int K, typename P, typename I, int RANK>
MP_FN B element(P p, Plan<I, RANK> plan, Spot<I> spot) {
  return p[int(Mode<MODES, K>::is) == UNIFORM ? plan.origin.at[K] : spot.at[K]];
}

// V elements of input K, from `spot` on in the direction of `step`.
template <typename B, int V, int MODES, int K, typename P, typename I, int RANK>
MP_FN Pack<B, V> load(P p, Plan<I, RANK> plan, Spot<I> spot, Spot<I> step) {
  constexpr int mode = Mode<MODES, K>::is;
  if (mode == WIDE) return load_wide<B, V>(p + spot.at[K]);
  Pack<B, V> pack;
  MP_UNROLL for (int j = 0; j < V; ++j) {
    pack.v[j] = element<B, MODES, K>(p, plan, moved(spot, step, I(mode == STRIDED ? j : 0)));
  }
  return pack;
}

// `load`, or the first pack of the input for a cell past the edge: cheaper than a branch.
template <typename B, int V, int MODES, int K, typename P, typename I, int RANK>
MP_FN Pack<B, V> load_if(bool inside, P p, Plan<I, RANK> plan, Spot<I> spot, Spot<I> step) {
  return load<B, V, MODES, K>(p, plan, either(inside, spot, plan.origin), step);
}

template <typename I, int RANK> MP_FN bool is_inside(Plan<I, RANK> plan, Spot<I> spot) {
  return spot.at[COLUMN] < plan.width && spot.at[ROW] < plan.height;
}

// Cell `first + later` of a tile whose lines have SIDE cells. `later` is a constant multiple of
// a power of two above `first`, so each part splits alone and the first part is computed once.
struct Cell { int line, within; };

template <int SIDE> MP_FN Cell cell(unsigned int first, unsigned int later) {
  return {int(first / SIDE + later / SIDE), int(first % SIDE + later % SIDE)};
}

template <typename I> MP_FN Spot<I> at_cell(Spot<I> corner, Spot<I> lines, Spot<I> along, Cell c) {
  return moved(moved(corner, lines, I(c.line)), along, I(c.within));
}

// Copies input K's part of a tile to `tile[column][row]`, reading down the columns.
template <typename B, int V, int MODES, int K, int THREADS, int PACKS, int HEIGHT,
          typename S, typename P, typename I, int RANK>
MP_FN void stage(S tile, P p, Plan<I, RANK> plan, Spot<I> corner, int lane) {
  Pack<B, V> packs[PACKS];
  MP_UNROLL for (int u = 0; u < PACKS; ++u) {
    const Cell c = cell<HEIGHT>(lane * V, u * THREADS * V);
    const Spot<I> spot = at_cell(corner, plan.across, plan.down, c);
    packs[u] = load_if<B, V, MODES, K>(is_inside(plan, spot), p, plan, spot, plan.down);
  }
  MP_UNROLL for (int u = 0; u < PACKS; ++u) {
    const Cell c = cell<HEIGHT>(lane * V, u * THREADS * V);
    // A spare element after each column spreads a row over the memory banks.
    MP_UNROLL for (int j = 0; j < V; ++j) tile[c.line * (HEIGHT + 1) + c.within + j] = packs[u].v[j];
  }
}

}  // namespace mp
