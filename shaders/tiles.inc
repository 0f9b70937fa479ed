// Each threadgroup makes one WIDTH x HEIGHT tile of the result. The inputs marked in STAGED lie
// down the tile's columns, and turn in shared memory so that both sides move whole cache lines.
// V divides the width and the height of the plane that the tiles cover.
constexpr int CELLS = WIDTH * (HEIGHT + 1);
MP_SHARED B tile_a[(STAGED & 1) ? CELLS : 1];
MP_SHARED B tile_b[(STAGED & 2) ? CELLS : 1];
MP_SHARED C tile_c[(STAGED & 4) ? CELLS : 1];
const auto corner = mp::locate(plan, group);

MP_UNROLL for (int u = 0; u < PACKS; ++u) {
  const int cell = (u * THREADS + lane) * V;
  const auto left = mp::moved(corner, plan.down, I(cell / WIDTH));
  const auto spot = mp::moved(left, plan.across, I(cell % WIDTH));
  if (!mp::is_inside(plan, spot)) continue;
  if (!(STAGED & 1)) xa[u] = mp::load<B, V>(in_a + spot.at[mp::IN_A], plan.across.at[mp::IN_A]);
  if (!(STAGED & 2)) xb[u] = mp::load<B, V>(in_b + spot.at[mp::IN_B], plan.across.at[mp::IN_B]);
  if (!(STAGED & 4)) xc[u] = mp::load<C, V>(in_c + spot.at[mp::IN_C], plan.across.at[mp::IN_C]);
}
if (STAGED & 1) mp::stage<B, mp::IN_A, V, THREADS, WIDTH, HEIGHT>(tile_a, in_a, plan, corner, lane);
if (STAGED & 2) mp::stage<B, mp::IN_B, V, THREADS, WIDTH, HEIGHT>(tile_b, in_b, plan, corner, lane);
if (STAGED & 4) mp::stage<C, mp::IN_C, V, THREADS, WIDTH, HEIGHT>(tile_c, in_c, plan, corner, lane);
MP_BARRIER();

MP_UNROLL for (int u = 0; u < PACKS; ++u) {
  const int cell = (u * THREADS + lane) * V;
  const auto left = mp::moved(corner, plan.down, I(cell / WIDTH));
  const auto spot = mp::moved(left, plan.across, I(cell % WIDTH));
  if (!mp::is_inside(plan, spot)) continue;
  mp::Pack<B, V> y;
  MP_UNROLL for (int j = 0; j < V; ++j) {
    const int turned = (cell % WIDTH + j) * (HEIGHT + 1) + cell / WIDTH;
    y.v[j] = mp::apply<T, W>((STAGED & 1) ? tile_a[turned] : xa[u].v[j],
                             (STAGED & 2) ? tile_b[turned] : xb[u].v[j],
                             (STAGED & 4) ? tile_c[turned] : xc[u].v[j]);
  }
  mp::store_wide<B, V>(result + spot.at[mp::OUT], y);
}
