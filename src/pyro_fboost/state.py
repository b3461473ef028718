"""torch's and Pyro's global state, which is always put back as it was."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyro
import torch
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode


@contextmanager
def without_validation() -> Iterator[None]:
    """Pyro's own context would leave torch's flag at the value of Pyro's."""
    before = Distribution._validate_args
    try:
        with pyro.validation_enabled(False):
            yield
    finally:
        Distribution.set_default_validate_args(before)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Only generators that are saved are seeded: `torch.manual_seed` reaches every device."""
    kinds = {device.type, *["cuda"] * torch.cuda.is_initialized()} - {"cpu"}
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([]))
        torch.default_generator.manual_seed(seed)
        for kind in kinds:
            module = getattr(torch, kind)
            devices = range(module.device_count())
            stack.enter_context(torch.random.fork_rng(devices, device_type=kind))
            getattr(module, "manual_seed_all", module.manual_seed)(seed)
        yield


class _Ordinary(TorchFunctionMode):
    """Copies tensors that were made in inference mode, which autograd may not keep."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = [one.clone() if torch.is_tensor(one) and one.is_inference() else one for one in args]
        return function(*args, **(kwargs or {}))


@contextmanager
def with_autograd() -> Iterator[None]:
    """Even under `no_grad` or `inference_mode`."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(_Ordinary())
        stack.enter_context(torch.enable_grad())
        yield
