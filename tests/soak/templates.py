"""The lines that programs are made of, by kind. Each is an f-string over `generator.Draw`.

`a` is a tensor, `s` its shape, `d` one of its dimensions and `k` a small size. `b` broadcasts with
`a`, `c` broadcasts to it, and `like(*shape)` has its dtype. A template that assigns, or calls an
in-place op, writes to `a`; any other gives a new tensor. A prefix limits `a` to some dtypes: bool,
int, float or complex.
"""


def _each(pattern, names):
    return "\n".join(pattern.replace("$", name) for name in names.split())


_VIEWS = """
{a}[{key()}]
{a}[{key()}]
{a}[{key()}]
{a}.permute({order()})
{a}.transpose({d}, {dim()})
{a}.movedim({d}, {dim()})
{shaped(2, 3, 4, 5)}.mT
{a}.expand({expanded()})
{a}.unsqueeze({d}).expand({(*s[:d], k, *s[d:]) if d >= 0 else (-1,) * len(s) + (1,)})
{a}.unsqueeze({dim()})
{a}.squeeze({one(d, "")})
{a}.narrow({d}, {one(0, "n")}, {max(s[d] - 1, 0)})
{a}.select({d}, {position(s[d])})
{a}.unfold({d}, {min(k, s[d])}, {one(1, 2, 3)})
{a}.diagonal({one(0, 0, 1, -1)}, {d}, {d - 1})
{a}.detach().{one("chunk", "split", "tensor_split")}({max(2, s[d] // 3)}, {d})[{one(0, -1)}]
{a}.detach()
c: {a}.{one("real", "imag")}
c: xp.view_as_real({a})
"""
_LAYOUTS = """
{a}.reshape({factors()})
{a}.view({factors()})
{a}.flatten({one("", d)})
{a}.contiguous()
{a}.detach().as_strided({(min(size, 2), min(size // 2, k))}, {(one(0, 1), one(0, 1))})
i: {shaped(1, 2, 3)}.view(xp.{one("int8", "int16", "int32")})
"""
_EXACT = """
{a} {one("+", "*")} {b}
{a} {one("+", "*")} {like(*s)}
ifc: {a} - {like(*s)}
ifc: {a} {one("+", "-", "*")} {number()}
ifc: {number()} {one("+", "-", "*")} {a}
ifc: xp.{one("add", "sub")}({a}, {like(*s)}, alpha={one(2, -1, "n + 1")})
ifc: {one("-", "xp.square")}({a})
c: {a}.conj_physical()
ifc: xp.addcmul({a}, {like(*s)}, {like(*s[1:])}, value={one(1, 2)})
fc: xp.lerp({a}, {like(*s)}, {one(0, 0.25, 0.5, 1, "0.25 + n / 2")})
fc: xp.lerp({a}, {like(*part())}, {like(*part())})
xp.where({mask(*part())}, {a}, {one(b, number())})
{a}.masked_fill({mask(*part())}, {fill()})
{a}.clone()
{a}.{one("chunk", "split")}({max(2, s[d] // 3)}, {d})[{one(0, -1)}].clone()
moved({a})
xp.{one("zeros_like", "ones_like")}({a})
xp.{one("diag", "diag_embed")}({shaped(1)}[:5])
xp.take_along_dim({a}, {between(resized(k), 0, s[d])}, {d})
ifc: xp.outer({shaped(1)}, {like(k)})
ifc: xp.baddbmm({like(k)}, {shaped(3)}, {like(s[0], s[2], k)})
ifc: {a} @ {a}.mT if {s[-2]} < 300 else {a}.mT @ {a}
f: F.unfold({shaped(4)}, {min(2, *s[2:])}, 1, {one(0, 1)})
bif: {a}.to(xp.{dtype()}, copy=True)
c: {a}.to(xp.{one("complex64", "complex128")}, copy=True)
bif: {a} * {scalar()}.item()
{a}.reshape({factors()}).clone()
{a}.sum({dims()})
{a}.sum({dims()})
bif: {a}.nansum({dims()})
{a}.cumsum({d})
ifc: {a}.diff(dim={d})
{a}.flip({one((d,), tuple(range(len(s))))})
{a}.roll({one(1, -2, "n")}, {d})
{a}.{one("tril", "triu")}({one(0, 1, -1)})
{a}.repeat({tuple(one(1, 1, 2) for _ in range(len(s) + 1))})
{a}.repeat_interleave({one(2, between((s[d],), 0, 3))}, {d})
xp.cat([{a}, {like(*resized(k))}, {one(a, tensor(s))}], {d})
xp.stack([{a}, {one(like(*s), tensor(s))}], {d})
{a}[{picks()}]
{a}[{picks()}]
{a}[{mask(*s[:k])}]
{a}[..., {mask(s[-1])}]
{a}.masked_select({mask(*part())})
{a}.index_select({d}, {index((k,), s[d])})
{a}.gather({d}, {index(resized(k), s[d])})
{a}.take({index((k, 2), size)})
{a}.scatter({d}, {distinct(resized(min(k, s[d])))}, {like(*resized(min(k, s[d])))})
{a}.scatter_add({d}, {index(resized(k), s[d])}, {like(*resized(k))})
{a}.index_add({d}, {index((k,), s[d])}, {like(*resized(k))})
{a}.index_put(({index((k,), s[0])},), {like(k, *s[1:])}, accumulate=True)
ifc: {a} @ {like(*one((s[-1],), (s[-1], k), (*s[:-2], s[-1], k)))}
ifc: {like(*one((s[-2],), (k, s[-2])))} @ {a}
ifc: xp.addmm({like(k)}, {shaped(2)}, {like(s[1], k)}, beta={one(1, 2, 0)}, alpha={one(1, -1)})
ifc: xp.einsum("...i,ji->j...", {a}, {like(k, s[-1])}).clone(memory_format=xp.contiguous_format)
ifc: xp.tensordot({a}, {like(k, s[d])}, ([{d}], [1]))
fc: xp.linalg.vecdot({a}, {like(*s)}, dim={d})
f: F.linear({a}, {like(k, s[-1])}, {one(None, like(k))})
f: F.linear({a}, {like(k, s[-1])}, {like(k)})
f: F.embedding({index((k, 2), s[0])}, {shaped(2)}, {one(None, 0)})
f: F.pad({a}, {one((1, 0), (2, 1), (0, -1))}, value={one(0, 1.5)})
f: F.pad({shaped(2, 3)}, (1, 1), {one("reflect", "replicate", "circular")!r})
f: F.conv1d({shaped(3)}, {like(k, s[1], min(2, s[2]))}, {one(None, like(k))}, {window()})
f: F.conv2d({shaped(4)}, {like(k, s[1], min(3, s[2]), min(2, s[3]))}, {like(k)}, {window()})
f: F.conv2d({shaped(3, 4)}, {like(s[-3], 1, 1, min(2, s[-1]))}, None, {window()}, 1, {s[-3]})
f: F.conv_transpose1d({shaped(3)}, {like(s[1], k, 3)}, {like(k)}, {window()})
f: F.interpolate({shaped(3, 4)}, scale_factor=2)
f: F.nll_loss({shaped(2)}, {index(s[:1], s[1])}, reduction={one("sum", "none")!r})
f: F.mse_loss({a}, {like(*s)}, reduction={one("sum", "none")!r})
"""
_EXACT_WRITES = """
{a}.copy_({c})
{a}.copy_({like(*s)})
{a}[{key()}] = {fill()}
{a}[{(chosen := key())}] = {like(*shape_of(chosen))}
{a}[{(chosen := key())}] += {like(*shape_of(chosen))}
{a}[{(chosen := picks(once=True))}] = {like(*shape_of(chosen)[one(0, 0, 1):])}
{a}[{(chosen := picks(once=True))}] {one("+=", "*=")} {like(*shape_of(chosen))}
{a}[{picks()}] = {fill()}
{a}[{mask(*s[:k])}] {one("=", "*=")} {fill()}
{a}[{(chosen := mask(*s))}] = {like(*s)}[{chosen}]
{a} {one("+=", "*=")} {one(c, c, like(*s), number())}
ifc: {a}.{one("add_", "sub_")}({like(*part())}, alpha={one(1, 2, "n + 1")})
ifc: {a}.addcmul_({like(*s)}, {like(*part())}, value=2)
ifc: {a}.neg_()
f: xp._foreach_{one("add", "mul", "copy")}_([{a}, {spare()}], [{like(*s)}, {spare()}])
f: xp._foreach_lerp_([{a}], [{like(*s)}], 0.25)
f: {shaped(2)}.addmm_({like(s[0], k)}, {like(k, s[1])}, beta={one(0, 1, 2)})
{shaped(2)}.fill_diagonal_({fill()})
fc: {a}.lerp_({like(*part())}, {one(0.25, 0.75, "n / 2", like(*part()))})
{a}.{one("zero_()", f"fill_({fill()})")}
{a}.masked_fill_({mask(*part())}, {fill()})
{a}.masked_scatter_({mask(*s)}, {like(size)})
{a}.{one("tril_", "triu_")}()
ifc: {a}.cumsum_({d})
{a}.index_add_({d}, {index((k,), s[d])}, {like(*resized(k))})
{a}.index_fill_({d}, {between((k,), 0, s[d])}, {fill()})
{a}.index_copy_({d}, {distinct((min(k, s[d]),), s[d], 0)}, {like(*resized(min(k, s[d])))})
{a}.index_put_(({index((k,), s[0])},), {like(k, *s[1:])}, accumulate=True)
{a}.scatter_({d}, {distinct(resized(min(k, s[d])))}, {one(fill(), like(*resized(min(k, s[d]))))})
{a}.scatter_add_({d}, {index(resized(k), s[d])}, {like(*resized(k))})
xp.{one("add", "mul")}({tensor(s)}, {c}, out={a})
fc: xp.lerp({like(*s)}, {like(*part())}, 0.25, out={a})
ifc: xp.sum({like(k, *s)}, 0, out={a})
f: xp.mm({like(s[0], k)}, {like(k, s[1])}, out={shaped(2)})
"""
_CHANGING = """
ifc: {a} * (n + 2)
ifc: xp.add({like(*s)}, {a}, alpha=n + 2)
fc: xp.lerp({a}, {like(*s)}, 0.25 + n / 2)
fc: {a} / (2 * n + 2)
{a}.narrow({d}, n, {s[d] - 1}).clone()
{a}.select({d}, n).clone()
f: {a}.mul_(n - 0.5)
{a}[n] = {like(*s[1:])}
"""
"""What a compiled program must not take for a constant, in its graph or in its backward pass."""
_JUMPS = (
    f"""
{_each("bif: {a} $ {one(real(), real(), fill())}", "< >= == !=")}
{_each("bif: xp.$({a}, {real()})", "maximum minimum logical_and logical_xor")}
{_each("if: xp.$({a}, {one(real(), 2, 3, 1.5)})", "remainder fmod")}
{_each("f: {a}.$()", "floor ceil round trunc frac")}
{_each("if: {a}.$()", "abs relu")}
{_each("bif: {a}.$({dims()})", "amax amin any all")}
{_each("bif: {a}.$({d})[{one(0, 0, 1)}]", "max min cummax cummin")}
"""
    + """
bi: {a} {one("&", "|", "^")} {like(*part())}
bi: ~{a}
i: xp.bincount({a}.flatten().long() % 7)
i: {a}.unique_consecutive()
if: xp.{one("fmax", "fmin")}({a}, {like(*part())})
if: {a}.aminmax(dim={d})[{one(0, 1)}].detach()
if: {a}.argsort(dim={d}, stable=True)
f: {a}.abs().sum({d})
f: F.adaptive_max_pool1d({shaped(2, 3)}, {k})
i: {a} {one("<<", ">>")} {one(1, 3, "n")}
i: {a} // {one(like(*part()), 2, 3)}
if: xp.div({a}, {one(2, 4)}, rounding_mode={one("floor", "trunc")!r})
if: {a} ** {one(2, 3)}
if: {a}.clamp({one("0, 2", "None, 1", "1", like(*part()))})
f: {a}.nan_to_num(1, 2, -2)
bif: {a}.{one("max", "min", "isnan", "isfinite", "count_nonzero", "nonzero", "logical_not")}()
if: {a}.{one("argmax", "argmin")}({one(d, "")})
bif: {a}.sort(dim={d}, descending={flag()}, stable=True)[{one(0, 1)}]
if: {a}.detach().topk({min(k, s[d])}, {d}, {flag()})[0]
if: {a}.detach().clone().{one(f"median({d})", f"kthvalue(1, {d})")}[0]
i: {a}.unique(return_inverse=True, return_counts=True)[{one(0, 1, 2)}]
i: xp.searchsorted({like(k)}.sort()[0], {a}, right={flag()})
i: xp.isin({a}, {like(k)})
i: F.one_hot({a}.long() % 3, 3)
if: {a}.scatter_reduce({d}, {index(resized(k), s[d])}, {like(*resized(k))}, {reduction()})
bif: {a} + 1 if {scalar()} > 0 else {a} * 2
f: F.{one("relu", "relu6", "hardtanh", "hardshrink", "softshrink")}({a})
f: F.leaky_relu({a}, 0.25)
f: F.max_pool1d({shaped(2, 3)}, 2, {window()})
f: F.max_pool2d({shaped(3, 4)}, 2, {window()}, ceil_mode={flag()})
f: F.{one("l1_loss", "smooth_l1_loss", "huber_loss")}({a}, {like(*s)}, reduction="none")
if: {a}.clamp_({one("0, 2", "None, 1", "1")})
if: {a}.{one("abs_", "relu_")}()
f: {a}.{one("floor_", "ceil_", "round_", "trunc_", "frac_", "square_")}()
if: {a}.{one("lt_", "ge_", "eq_")}({like(*part())}.detach())
b: xp.{one("lt", "ne", "logical_or")}({real(s)}, {real()}, out={a})
bi: {a}.{one("bitwise_not_", "logical_not_")}()
if: xp.{one("neg", "abs")}({like(*s)}, out={a})
if: xp.clamp({like(*s)}, 0, 2, out={a})
bi: {a} {one("&=", "|=", "^=")} {like(*part())}
if: {a} %= 3
bif: xp.maximum({like(*s)}, {like(*part())}, out={a})
"""
)
_ROUNDS = (
    f"""
{_each("bif: {a}.$()", "tanh sigmoid sin cos atan erf asinh")}
{_each("if: {a}.tanh().$()", "exp expm1 sinh tan exp2")}
{_each("f: ({a} * {a} + 1).$()", "log sqrt rsqrt reciprocal log1p log2")}
{_each("f: F.$({a})", "gelu silu softplus mish logsigmoid")}
{_each("f: {a}.$({d})", "softmax log_softmax logsumexp logcumsumexp")}
"""
    + """
bif: {a} / {one(real(), 3, "(n + 1.5)")}
c: {a} / {b}
c: {a}.{one("exp", "sin", "abs")}()
fc: {a}.mean({dims()})
ifc: {a}.{one("prod", "cumprod")}({short()})
f: {a}.{one("var", "std")}({d}, correction={one(0, 1)}, keepdim={flag()})
f: xp.linalg.vector_norm({a}, dim={d})
f: xp.{one("logaddexp", "hypot")}({a}, {like(*part())})
f: {a}.sigmoid() ** {one(0.5, -1, like(*part()))}
fc: xp.lerp({a}, {like(*s)}, 0.3)
f: xp.fft.{one("fft", "rfft", "ifft")}({a}, dim={d})
f: F.gelu({a}, approximate="tanh")
f: F.gelu(F.linear({a}, {like(k, s[-1])}, {like(k)}))
f: F.layer_norm({a}, {s[-1:]}, {one(None, like(s[-1]))}, {one(None, like(s[-1]))}, 0.125)
f: F.rms_norm({a}, {s[-1:]}, {one(None, like(s[-1]))}, 0.125)
f: F.group_norm({shaped(2, 3, 4)}, {one(1, s[1])}, {like(s[1])}, {like(s[1])}, 0.125)
f: F.batch_norm({shaped(2, 3, 4)}, None, None, {like(s[1])}, {like(s[1])}, True, eps=0.125)
f: F.avg_pool2d({shaped(3, 4)}, 2, {window()})
f: F.adaptive_avg_pool1d({shaped(2, 3)}, {k})
f: F.interpolate({shaped(3)}, {k + 1}, mode="linear", align_corners={flag()})
f: F.cross_entropy({a}, {index(s[:1] + s[2:], s[1])}, {loss()})
f: F.cross_entropy({shaped(2)}, {between(s[:1], 0, s[1])})
f: F.binary_cross_entropy_with_logits({a}, {like(*s)}.sigmoid())
f: F.mse_loss({a}, {like(*s)})
f: F.{one("glu", "softmin")}({a}, {d})
f: F.normalize({a} * {a} + 1, dim={d})
f: F.kl_div({a}, {like(*s)}.sigmoid(), reduction="sum")
f: F.batch_norm({shaped(2, 3, 4)}, {like(s[1])}.detach(), {like(s[1])}.detach().exp(), {like(s[1])})
f: F.interpolate({shaped(4)}, {(k, 3)}, mode={one("bilinear", "bicubic", "area")!r})
f: xp.atan2({a}, {like(*part())}.exp())
f: xp.linalg.{one("inv", "det")}({square()})
f: xp.linalg.solve({square()}, {like(*s)})
f: xp.{one("var_mean", "std_mean")}({a})[{one(0, 1)}]
f: F.scaled_dot_product_attention({a}, {attended()})
f: {a}.{one("tanh_", "sigmoid_", "sin_", "cos_", "erf_", "atan_", "exp_", "expm1_")}()
f: xp.{one("sqrt", "rsqrt", "log", "reciprocal")}({like(*s)}.sigmoid(), out={a})
f: F.silu({a}, inplace=True)
fc: {a} /= {one(3, "n + 1.5")}
f: {a}.addcdiv_({like(*s)}, {like(*part())}.exp(), value=0.1)
f: xp.{one("tanh", "sigmoid")}({like(*s)}, out={a})
"""
)

_NUMPY_VIEWS = """
{a}[{key()}]
{a}[{key()}]
{a}[{key()}]
{a}[::-1]
{a}.swapaxes({d}, {dim()})
"""
_NUMPY_EXACT = """
ifc: {a} {one("+", "-", "*")} {one(like(*part()), 2)}
xp.where({mask(*part())}, {a}, {like(*s)})
xp.concatenate([{a}, {like(*resized(k))}], {d})
xp.stack([{a}, {like(*s)}], {d})
xp.roll({a}, 1, {d})
xp.broadcast_to({a}, {(2, *s)}) * {like(*s)}
ifc: {a}.sum({d}, dtype={a}.dtype)
ifc: {a}.cumsum({d % len(s)}, dtype={a}.dtype)
ifc: {a} @ {like(s[-1], k)}
{a}[{between((k,), -s[0], s[0])}]
{a}[{mask(*s[:k])}]
{a}[...] = {like(*part())}
{a}[...] = {a}[::-1]
{a}[1:] = {a}[:-1]
{a}[{(chosen := key())}] = {like(*shape_of(chosen))}
{a}[{distinct((min(k, s[0]),), s[0], 0)}] = {like(*s[1:])}
{a}[{mask(*s)}] = 1
ifc: {a} {one("+=", "-=", "*=")} {like(*part())}
ifc: {a} {one("+=", "-=", "*=")} {a}[..., ::-1]
ifc: {a}[..., :-1] += {a}[..., 1:]
ifc: xp.add({like(*s)}, {a}[::-1], out={a})
"""
_NUMPY_JUMPS = """
bif: {a} {one("<", ">=", "==")} {like(*part())}
bif: xp.{one("maximum", "minimum")}({a}, {like(*part())})
bif: xp.{one("amax", "amin", "argmax", "argmin")}({a}, {d})
bif: xp.argsort({a}, {d % len(s)}, stable=True)
bi: {a} {one("&", "|", "^")} {like(*part())}
i: {a} {one("//", "%")} ({like(*part())} | 1)
i: {a} {one("<<", ">>")} {one(1, 3)}
bi: {a} ^= {a}[::-1]
"""

OPTIMIZERS = [
    '"SGD"',
    '"SGD", momentum=0.5, nesterov=True, weight_decay=0.25',
    # A large `eps` keeps the update continuous where a gradient is nearly zero.
    '"Adam", eps=0.25, amsgrad=True',
    '"AdamW", eps=0.25',
    '"RMSprop", eps=0.25, momentum=0.5',
    '"Adagrad", eps=0.25',
]

TORCH = [
    ("view", 22, _VIEWS),
    ("layout", 5, _LAYOUTS),
    ("exact", 26, _EXACT),
    ("exact", 20, _EXACT_WRITES),
    ("exact", 5, _CHANGING),
    ("jumps", 13, _JUMPS),
    ("rounds", 14, _ROUNDS),
]
"""Each group's kind, its share of the lines, and its templates."""
NUMPY = [("view", 35, _NUMPY_VIEWS), ("exact", 50, _NUMPY_EXACT), ("jumps", 15, _NUMPY_JUMPS)]
"""For what PyTorch refuses: spelled so that NumPy gives them the same meaning."""
