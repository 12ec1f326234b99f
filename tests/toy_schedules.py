"""A user's own module, which the scripts in graph_edits.py import."""

import contextlib

import torch

COEFFICIENT = 1


def coefficient():
    return COEFFICIENT


class Counter:
    count = 0

    def tick(self):
        Counter.count += 1


@contextlib.contextmanager
def tf32(allowed):
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    yield
    torch.set_float32_matmul_precision("highest")
