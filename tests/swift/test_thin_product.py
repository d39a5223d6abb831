import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from swift.kernels.cpu.lanes import padded
from swift.kernels.cpu.thin_product import thin_product


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    rows=st.integers(1, 20),
    inner=st.integers(1, 20),
    width=st.integers(1, 150),
    transposed=st.booleans(),
    add=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_a_thin_product_is_numpys_and_touches_only_its_rows(rows, inner, width, transposed, add, dtype):
    random, width = np.random.default_rng(0), padded(width, dtype)
    a, b, out = (random.random(shape).astype(dtype) for shape in ((21, 23), (22, width), (27, width)))
    expected = out.copy()
    expected[:rows] = add * out[:rows] + (a.T if transposed else a)[:rows, :inner] @ b[:inner]
    thin_product(a, transposed, rows, inner, b, out, add)
    np.testing.assert_allclose(out, expected, rtol=20 * np.finfo(dtype).eps)
