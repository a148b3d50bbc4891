import networks
import numpy as np
import pytest
from network_shapes import NETWORKS


@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_has_a_value_that_an_error_would_show_in(name):
    rng = np.random.default_rng(0)
    net = NETWORKS[name](rng)
    value = networks.fr.einsum(networks.subscripts(net), *net.arrays(rng))
    assert 1e-20 < np.abs(np.asarray(value)).max() < 1e20


def test_a_wrong_answer_has_no_time():
    ours, theirs = ({"net": networks.Result(np.ones(2), 1.0, time)} for time in (1.0, 2.0))
    assert networks.report(ours, theirs) == {"net": {"compile": 1.0, "ferrule": 1.0, "torch": 2.0}}
    with pytest.raises(SystemExit, match="WRONG"):
        networks.report({"net": networks.Result(np.array([1, 1.001]), 1.0, 1.0)}, theirs)
