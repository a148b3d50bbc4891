"""Finding the adapters, and what each says that it can do."""

from __future__ import annotations

import functools
import os
import tempfile
from typing import Any

from ferrule.engines.webgpu.target import Target
from ferrule.errors import ForkedDeviceError, NoDeviceError

_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_INT64, _FLOAT64, _ATOMICS64 = FEATURES = ("shader-int64", "shader-f64", "shader-int64-atomic-all-ops")
#: So that a word's index, and a byte's, fits 32 bits.
_MAX_BUFFER_BYTES = 1 << 32


def adapters() -> list[Any]:
    process, found = _enumerate()
    if process != os.getpid():
        message = "WebGPU's drivers were loaded before this process was forked, and they don't survive that"
        fix = 'start workers with multiprocessing.get_context("spawn")'
        raise ForkedDeviceError(message, device="webgpu", fix=fix)
    return found


@functools.cache
def _enumerate() -> tuple[int, list[Any]]:
    """The fastest kind first. OpenGL is left out: it would list each GPU a second time."""
    try:
        import wgpu
    except ImportError as error:
        fix = "pip install 'ferrule[webgpu]'"
        raise NoDeviceError("WebGPU needs the package wgpu", device="webgpu", fix=fix) from error
    # Mesa looks for a display there, and complains on standard error if it isn't set, as on a server.
    unset = "XDG_RUNTIME_DIR" not in os.environ
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())
    try:
        found = [a for a in wgpu.gpu.enumerate_adapters_sync() if "OpenGL" not in a.info["backend_type"]]
    finally:
        if unset:
            del os.environ["XDG_RUNTIME_DIR"]
    if not found:
        fix = "install your GPU's driver, or Mesa's software one (mesa-vulkan-drivers on Debian)"
        raise NoDeviceError("wgpu finds no Vulkan, Metal or Direct3D adapter", device="webgpu", fix=fix)
    return os.getpid(), sorted(found, key=lambda adapter: _PREFERENCE.index(adapter.info["adapter_type"]))


def declared_target(adapter: Any) -> Target:
    features, limits = adapter.features, adapter.limits
    largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], _MAX_BUFFER_BYTES - 1)
    return Target(
        int64=_INT64 in features,
        float64={_INT64, _FLOAT64} <= features,  # its bits are an integer
        atomics64={_INT64, _ATOMICS64} <= features,
        invocations=min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
        ),
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        storage_buffers=min(
            limits["max-storage-buffers-per-shader-stage"], limits["max-bindings-per-bind-group"] - 1
        ),
        buffer_bytes=largest // 16 * 16,
        groups_an_axis=min(limits["max-compute-workgroups-per-dimension"], 65535),
    )
