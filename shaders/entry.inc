// The start of every kernel: out = apply(a, b, c), on strided inputs and a dense output.
// MLX scans a kernel's body for the names of attributes, so they must be spelled here.
const int lane = int(MP_LANE(thread_position_in_threadgroup));
const I group = I(MP_GROUP(threadgroup_position_in_grid));
const auto plan = mp::read_plan<I, RANK>(words);
const auto in_a = mp::input_bits<B>(a);
const auto in_b = mp::input_bits<B>(b);
const auto in_c = mp::input_bits<C>(c);
const auto result = mp::output_bits<B>(out);
const bool usable = mp::is_usable<B, V, MODES, mp::IN_A>(in_a) &&
                    mp::is_usable<B, V, MODES, mp::IN_B>(in_b) &&
                    mp::is_usable<C, V, MODES, mp::IN_C>(in_c);
mp::Pack<B, V> xa[PACKS] = {};
mp::Pack<B, V> xb[PACKS] = {};
mp::Pack<C, V> xc[PACKS] = {};
