import functools
from dataclasses import replace

import pytest

import ferrule as fr
from ferrule.engines.devices import as_device, queue_for
from ferrule.options import Options


def present(name):
    try:
        return as_device(name)
    except fr.errors.NoDeviceError as error:
        pytest.skip(f"needs {'an NVIDIA GPU' if name == 'cuda' else 'a WebGPU adapter'}: {error.message}")


@pytest.fixture(params=["webgpu", "cuda"])
def device(request):
    return present(request.param)


@pytest.fixture
def queue(device):
    return queue_for(device)


@pytest.fixture
def webgpu():
    return present("webgpu")


@functools.cache
def _lesser_queue(device, **changes):
    from ferrule.engines.webgpu.queue import WebGpuQueue

    return WebGpuQueue(device, Options.from_environment(), replace(queue_for(device).target, **changes))


@pytest.fixture
def lesser(webgpu):
    """Gives a queue on the WebGPU adapter that does without some of its features or limits."""
    return functools.partial(_lesser_queue, webgpu)
