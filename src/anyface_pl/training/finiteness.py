"""Detection of non-finite losses, gradients and weights."""

from collections.abc import Mapping

import torch
from torch import Tensor

from anyface_pl.core.errors import UserError

_REMEDY = "Use a lower optim.lr, or trainer.precision=32-true."


class FinitenessMonitor:
    """Records on the device which values were non-finite first, and at which step.

    Only `raise_if_non_finite` synchronizes with the host.
    """

    def __init__(self) -> None:
        self._failure_step: Tensor | None = None  # -1 while every value was finite
        self._failure_masks: dict[tuple[str, ...], Tensor] = {}

    def update(self, values: Mapping[str, Tensor], step: int) -> None:
        """Check named scalars of the zero-based `step`."""
        is_non_finite = ~torch.stack([value.detach() for value in values.values()]).isfinite()
        if self._failure_step is None:
            self._failure_step = torch.full((), -1, device=is_non_finite.device)
        first_failures = is_non_finite & (self._failure_step < 0)
        names = tuple(values)
        self._failure_masks[names] = first_failures | self._failure_masks.get(names, False)
        self._failure_step = self._failure_step.masked_fill(first_failures.any(), step)

    @property
    def has_failed(self) -> Tensor:
        """A boolean scalar on the device. True once any value has been non-finite."""
        return torch.tensor(False) if self._failure_step is None else self._failure_step >= 0

    def raise_if_non_finite(self) -> None:
        """Raise a UserError that names the first non-finite values and their step."""
        if self._failure_step is None or (step := int(self._failure_step)) < 0:
            return
        failed_names = [
            name
            for names, mask in self._failure_masks.items()
            for name, has_failed in zip(names, mask.tolist(), strict=True)
            if has_failed
        ]
        raise UserError(
            f"The loss is not finite at step {step}, in: {', '.join(failed_names)}. No weight was "
            f"changed by that step. {_REMEDY}"
        )


def require_finite_weights(state_dict: Mapping[str, Tensor], step: int) -> None:
    """Raise a UserError if a tensor of `state_dict` contains NaN or infinity."""
    for name, tensor in state_dict.items():
        if tensor.is_floating_point() and not tensor.isfinite().all():
            raise UserError(
                f"The weight {name} is not finite after step {step}, so no checkpoint was "
                f"written. {_REMEDY}"
            )
