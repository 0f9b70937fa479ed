// Each threadgroup makes one WIDTH x HEIGHT tile of the result. The inputs marked in STAGED lie
// down the tile's columns, and turn in shared memory so that both sides move whole cache lines.
// V divides the width and the height of the plane that the tiles cover.
constexpr int CELLS = WIDTH * (HEIGHT + 1);
MP_SHARED B tile_a[(STAGED & 1) ? CELLS : 1];
MP_SHARED B tile_b[(STAGED & 2) ? CELLS : 1];
MP_SHARED C tile_c[(STAGED & 4) ? CELLS : 1];
const auto corner = mp::locate(plan, group);

if (!usable) {
  for (int index = lane; index < WIDTH * HEIGHT; index += THREADS) {
    const auto spot = mp::at_cell(corner, plan.down, plan.across, mp::cell<WIDTH>(index, 0));
    if (!mp::is_inside(plan, spot)) continue;
    result[spot.at[mp::OUT]] = mp::apply<T, W>(
        in_a[spot.at[mp::IN_A]], in_b[spot.at[mp::IN_B]], in_c[spot.at[mp::IN_C]]);
  }
  return;
}

MP_UNROLL for (int u = 0; u < PACKS; ++u) {
  const auto at = mp::cell<WIDTH>(lane * V, u * THREADS * V);
  const auto spot = mp::at_cell(corner, plan.down, plan.across, at);
  const bool inside = mp::is_inside(plan, spot);
  if (!(STAGED & 1)) xa[u] = mp::load_if<B, V, MODES, mp::IN_A>(inside, in_a, plan, spot, plan.across);
  if (!(STAGED & 2)) xb[u] = mp::load_if<B, V, MODES, mp::IN_B>(inside, in_b, plan, spot, plan.across);
  if (!(STAGED & 4)) xc[u] = mp::load_if<C, V, MODES, mp::IN_C>(inside, in_c, plan, spot, plan.across);
}
if (STAGED & 1) mp::stage<B, V, MODES, mp::IN_A, THREADS, PACKS, HEIGHT>(tile_a, in_a, plan, corner, lane);
if (STAGED & 2) mp::stage<B, V, MODES, mp::IN_B, THREADS, PACKS, HEIGHT>(tile_b, in_b, plan, corner, lane);
if (STAGED & 4) mp::stage<C, V, MODES, mp::IN_C, THREADS, PACKS, HEIGHT>(tile_c, in_c, plan, corner, lane);
MP_BARRIER();

MP_UNROLL for (int u = 0; u < PACKS; ++u) {
  const auto at = mp::cell<WIDTH>(lane * V, u * THREADS * V);
  const auto spot = mp::at_cell(corner, plan.down, plan.across, at);
  mp::Pack<B, V> y;
  MP_UNROLL for (int j = 0; j < V; ++j) {
    // The casts make values, so that no `?:` has its arms in two address spaces.
    const int turned = (at.within + j) * (HEIGHT + 1) + at.line;
    y.v[j] = mp::apply<T, W>((STAGED & 1) ? B(tile_a[turned]) : B(xa[u].v[j]),
                             (STAGED & 2) ? B(tile_b[turned]) : B(xb[u].v[j]),
                             (STAGED & 4) ? C(tile_c[turned]) : C(xc[u].v[j]));
  }
  if (mp::is_inside(plan, spot)) mp::store_wide<B, V>(result + spot.at[mp::OUT], y);
}
