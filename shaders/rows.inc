// Each thread makes PACKS packs of V neighbouring results, with all loads before any store.
// Unless RAGGED, no pack crosses the end of a row.
const I first = (group * (PACKS * THREADS) + lane) * V;

MP_UNROLL for (int u = 0; u < PACKS; ++u) {
  const I index = first + u * THREADS * V;
  if (index >= plan.count) continue;
  auto spot = mp::locate(plan, index);
  if (!RAGGED && index + V <= plan.count) {
    xa[u] = mp::load<B, V>(in_a + spot.at[mp::IN_A], plan.across.at[mp::IN_A]);
    xb[u] = mp::load<B, V>(in_b + spot.at[mp::IN_B], plan.across.at[mp::IN_B]);
    xc[u] = mp::load<C, V>(in_c + spot.at[mp::IN_C], plan.across.at[mp::IN_C]);
  } else {
    MP_UNROLL for (int j = 0; j < V; ++j) {
      if (index + j >= plan.count) continue;
      if (RAGGED && spot.at[mp::COLUMN] == plan.width) spot = mp::locate(plan, I(index + j));
      xa[u].v[j] = in_a[spot.at[mp::IN_A]];
      xb[u].v[j] = in_b[spot.at[mp::IN_B]];
      xc[u].v[j] = in_c[spot.at[mp::IN_C]];
      spot = mp::moved(spot, plan.across, I(1));
    }
  }
}

MP_UNROLL for (int u = 0; u < PACKS; ++u) {
  const I index = first + u * THREADS * V;
  mp::Pack<B, V> y;
  MP_UNROLL for (int j = 0; j < V; ++j) y.v[j] = mp::apply<T, W>(xa[u].v[j], xb[u].v[j], xc[u].v[j]);
  if (index + V <= plan.count) {
    mp::store_wide<B, V>(result + index, y);
  } else {
    MP_UNROLL for (int j = 0; j < V; ++j) if (index + j < plan.count) result[index + j] = y.v[j];
  }
}
