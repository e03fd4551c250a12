"""Applying ``torch.set_num_threads`` to the threads that livetrain starts."""

import torch


def keep_to_thread_limit() -> None:
    """Apply the limit to this thread now, by asking for it.

    torch would wait for the thread's first large elementwise op. Until then matrix products
    use every core, and on a busy machine those threads spin for longer than they compute.
    """
    torch.get_num_threads()
