"""Random chains of views and writes, with every alias compared against NumPy after each step."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import mpsarray as mp
from tests.view_steps import repeats_an_address, steps

SHAPES = st.lists(st.integers(1, 6), max_size=4).map(tuple)


class ViewsAndWrites(RuleBasedStateMachine):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.pairs, self.rng = dtype, [], np.random.default_rng(0)

    def fresh(self, shape):
        array = np.array(self.rng.integers(0, 50, shape), self.dtype)
        return mp.tensor(array), array

    def some(self, data):
        return data.draw(st.sampled_from(self.pairs[::-1]))

    @initialize(shape=SHAPES)
    def base(self, shape):
        self.pairs.append(self.fresh(shape))

    @rule(data=st.data(), depth=st.integers(1, 3))
    def view(self, data, depth):
        tensor, array = self.some(data)
        for _ in range(depth):
            if array.size <= 4000:
                step = data.draw(steps(array.shape))
                tensor, array = step(tensor), step.on_array(array)
        self.pairs.append((tensor, array))

    @rule(data=st.data())
    def clone(self, data):
        tensor, array = self.some(data)
        self.pairs.append((tensor.clone(), array.copy()))

    @rule(data=st.data())
    def operand(self, data):
        tensor, array = self.some(data)
        np.testing.assert_array_equal((tensor + tensor).numpy(), array + array, strict=True)

    @rule(data=st.data(), how=st.sampled_from(["fill", "copy", "add", "out"]), alias=st.booleans())
    def write(self, data, how, alias):
        tensor, array = self.some(data)
        if repeats_an_address(array):
            with pytest.raises(RuntimeError, match="single memory location"):
                tensor.fill_(1)
            return
        source, values = self.fresh(array.shape[data.draw(st.integers(0, array.ndim)) :])
        if alias:
            key = (slice(None, None, -1),) * array.ndim + (...,)
            fitting = [pair for pair in self.pairs if pair[1].shape == array.shape]
            source, values = data.draw(st.sampled_from([(tensor[key], array[key]), *fitting]))
        values = values.copy()
        if how == "fill":
            tensor.fill_(7)
            array[...] = 7
        elif how == "copy":
            tensor[...] = source
            array[...] = values
        elif how == "add":
            tensor += source
            array += values
        else:
            mp.sub(source, tensor, out=tensor)
            array[...] = values - array

    @invariant()
    def all_aliases_agree(self):
        for tensor, array in self.pairs:
            np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
def test_every_alias_sees_every_write(path, dtype):
    run_state_machine_as_test(
        lambda: ViewsAndWrites(dtype), settings=settings(max_examples=60, stateful_step_count=20)
    )
