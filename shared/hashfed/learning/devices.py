"""Where training runs, and the process-wide state that it borrows."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController

from hashfed.errors import HashfedError

# Torch has one random generator for all threads, so fits that overlapped could not be repeated.
_ONE_FIT = threading.RLock()
# Limits that overlapped could be lifted in the wrong order, which would leave one in force.
_ONE_LIMIT = threading.Lock()


def resolve_device(name: str | torch.device) -> torch.device:
    """`auto` is the GPU where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(name).partition(":")
    if str(name) == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or (number and not number.isdecimal()):
        raise HashfedError(f"device is {name!r}. Use auto, cpu, cuda, or cuda:N for one of several GPUs.")
    if int(number or 0) >= (count := torch.cuda.device_count()):
        raise HashfedError(
            f"device is {name!r}, but torch {torch.__version__} finds {count} GPUs. "
            "Use auto or cpu, or install a CUDA build of torch and its driver."
        )
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


def trains_in_bf16(device: torch.device) -> bool:
    """GPUs have bf16 from compute capability 8, the A100's, onwards."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators that `device` uses, and no others."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Train repeatably, and leave the caller's random state as it was."""
    gpus = [device] if device.type == "cuda" else []
    with _ONE_FIT, torch.random.fork_rng(gpus), torch.inference_mode(False), torch.enable_grad():
        seed_torch(seed, device)
        # Adam's moments for idle units decay into denormal numbers, which many CPUs handle slowly.
        torch.set_flush_denormal(True)
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise HashfedError(
                f"Training ran out of memory on {device}. Lower training.width or training.batch_size, "
                "or set device to cpu."
            ) from error
        finally:
            torch.set_flush_denormal(False)


@contextmanager
def cores_for_torch() -> Iterator[None]:
    """Keep numpy's matrix products to one thread, for work that goes back and forth between it and torch.

    Each has threads that spin while they wait for more, and so would take the cores from the other's.
    """
    if not _ONE_LIMIT.acquire(blocking=False):
        yield
        return
    try:
        with ThreadpoolController().select(threading_layer="pthreads").limit(limits=1):
            yield
    finally:
        _ONE_LIMIT.release()
