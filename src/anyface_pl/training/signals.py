"""Handling of Ctrl-C, preemption and time-limit signals. This module does not import torch."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class Interrupted(BaseException):
    """A signal stopped the run. Like KeyboardInterrupt, `except Exception` does not catch it."""

    def __init__(self, signum: int) -> None:
        super().__init__(signal.Signals(signum).name)
        self.signum = signum
        self.exit_status = 128 + signum


class SignalHandler:
    """Raises `Interrupted` on a stop signal, or defers it until a checkpoint can be written.

    Attributes:
        received_signal: the number of the first stop signal, or 0.
        defer_signals: only record a signal, for the training loop to handle between steps. A
            second SIGINT always raises.
    """

    def __init__(self) -> None:
        self.received_signal = 0
        self.defer_signals = False
        self._owner_pid = os.getpid()

    def raise_if_signaled(self) -> None:
        """Raise `Interrupted` if a stop signal was received."""
        if self.received_signal:
            raise Interrupted(self.received_signal)

    def _handle_signal(self, signum: int, frame: FrameType | None) -> None:
        if os.getpid() != self._owner_pid:  # a forked child inherits the handler
            return
        is_first_signal = not self.received_signal
        is_repeated_sigint = self.received_signal == signum == signal.SIGINT
        self.received_signal = self.received_signal or signum
        if is_repeated_sigint or (is_first_signal and not self.defer_signals):
            self.raise_if_signaled()

    @classmethod
    @contextmanager
    def install(cls) -> Iterator[SignalHandler]:
        """Handle `STOP_SIGNALS` inside the context, and restore the previous handlers after it."""
        handler = cls()
        previous_handlers = {
            signum: signal.signal(signum, handler._handle_signal) for signum in STOP_SIGNALS
        }
        try:
            yield handler
        finally:
            for signum, previous_handler in previous_handlers.items():
                signal.signal(signum, previous_handler)


def ignore_signals_in_worker(worker_id: int) -> None:
    """Make a DataLoader worker ignore signals sent to the whole job, so that the step can finish.

    The worker still exits on a SIGTERM from its parent, which is how a DataLoader shuts it down.
    """
    parent_pid = os.getppid()
    for signum in set(STOP_SIGNALS) - {signal.SIGTERM}:
        signal.signal(signum, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return

    def exit_on_parent_sigterm() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent_pid:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=exit_on_parent_sigterm, daemon=True).start()
