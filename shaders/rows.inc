// Each thread makes PACKS packs of V neighbouring results, with all loads before any store.
const I start = group * (PACKS * THREADS * V);
const I stop = start + PACKS * THREADS * V;

if (!usable || stop > plan.count) {
  for (I index = start + lane; index < stop && index < plan.count; index += THREADS) {
    const auto spot = mp::locate(plan, index);
    result[index] = mp::apply<T, W>(
        in_a[spot.at[mp::IN_A]], in_b[spot.at[mp::IN_B]], in_c[spot.at[mp::IN_C]]);
  }
  return;
}

MP_UNROLL for (int u = 0; u < PACKS; ++u) {
  const I index = start + (u * THREADS + lane) * V;
  const auto first = mp::locate(plan, index);
  if (CROSSINGS == 0) {
    xa[u] = mp::load<B, V, MODES, mp::IN_A>(in_a, plan, first, plan.across);
    xb[u] = mp::load<B, V, MODES, mp::IN_B>(in_b, plan, first, plan.across);
    xc[u] = mp::load<C, V, MODES, mp::IN_C>(in_c, plan, first, plan.across);
    continue;
  }
  // With one crossing, each element is in the row of the pack's first or in that of its last.
  const auto last = mp::moved(mp::locate(plan, I(index + V - 1)), plan.across, I(1 - V));
  MP_UNROLL for (int j = 0; j < V; ++j) {
    const bool crossed = first.at[mp::COLUMN] + j >= plan.width;
    const auto spot = CROSSINGS == 1 ? mp::moved(mp::either(crossed, last, first), plan.across, I(j))
                                     : mp::locate(plan, I(index + j));
    xa[u].v[j] = mp::element<B, MODES, mp::IN_A>(in_a, plan, spot);
    xb[u].v[j] = mp::element<B, MODES, mp::IN_B>(in_b, plan, spot);
    xc[u].v[j] = mp::element<C, MODES, mp::IN_C>(in_c, plan, spot);
  }
}

MP_UNROLL for (int u = 0; u < PACKS; ++u) {
  mp::Pack<B, V> y;
  MP_UNROLL for (int j = 0; j < V; ++j) y.v[j] = mp::apply<T, W>(xa[u].v[j], xb[u].v[j], xc[u].v[j]);
  mp::store_wide<B, V>(result + start + (u * THREADS + lane) * V, y);
}
