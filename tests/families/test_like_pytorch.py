"""The same arguments, in the same order, mean what they do in PyTorch."""

import numpy as np
import pytest

import ferrule as fr

torch = pytest.importorskip("torch", reason="PyTorch is the oracle; it comes with the `bench` extra")


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


LABELS = np.array([[0, 2, -100, 1, 1], [2, 2, 0, -100, 1]])
QKV = draw(2, 3, 4), draw(2, 5, 4), draw(2, 5, 6)
CALLS = [
    ("conv1d", (draw(2, 4, 9), draw(6, 2, 3), draw(6), 2, 1, 2, 2), {}),
    ("conv2d", (draw(2, 3, 6, 7), draw(4, 3, 3, 3), None, 1, "same", (2, 1)), {}),
    ("max_pool2d", (draw(2, 3, 7, 8), (3, 2), 2, 1, 2), {}),
    ("avg_pool2d", (draw(2, 3, 7, 8), 3, 2, 1), {}),
    ("layer_norm", (draw(2, 3, 4), (3, 4), draw(3, 4), None, 0.1), {}),
    ("rms_norm", (draw(2, 4), (4,), draw(4), 0.1), {}),
    ("group_norm", (draw(2, 6, 3), 3, draw(6), draw(6) + 1), {}),
    ("scaled_dot_product_attention", QKV, {"is_causal": True}),
    ("scaled_dot_product_attention", (*QKV, np.tri(3, 5, -1, bool)), {"scale": 2.0}),
    ("cross_entropy", (draw(2, 3, 5), LABELS, abs(draw(3))), {"label_smoothing": 0.2}),
    ("cross_entropy", (draw(2, 3), abs(draw(2, 3)), abs(draw(3))), {"label_smoothing": 0.2}),
    ("binary_cross_entropy_with_logits", (draw(2, 3), np.eye(2, 3), draw(3)), {"pos_weight": abs(draw(3))}),
    ("elu", (np.array([-1.0, 0, 1]), 0.5), {}),
    ("leaky_relu", (np.array([-1.0, 0, 1]), 0.2), {}),
    ("relu6", (np.array([0.0, 3, 6]),), {}),
]


def as_tensor(x):
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


@pytest.mark.parametrize(("name", "args", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_value_and_gradient(name, args, options):
    first, *others = map(as_tensor, args)
    theirs = getattr(torch.nn.functional, name)
    want = theirs(first.requires_grad_(), *others, **{key: as_tensor(x) for key, x in options.items()})
    want.sin().sum().backward()
    got, pullback = fr.vjp(lambda x: getattr(fr.nn, name)(x, *args[1:], **options), args[0])
    np.testing.assert_allclose(got, want.detach().numpy(), 1e-12, 1e-13, strict=True)
    np.testing.assert_allclose(pullback(fr.cos(got))[0], first.grad.numpy(), 1e-11, 1e-13)
