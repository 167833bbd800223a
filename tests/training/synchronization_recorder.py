"""Detection of host synchronization on the CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class HostSynchronizationRecorder(TorchDispatchMode):
    """Records the operations for which the host must read a tensor's values."""

    def __init__(self):
        super().__init__()
        self.operation_names = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if "index" in operation.__name__ and isinstance(arguments[1], list | tuple):
            reads_values = any(
                index is not None and index.dtype == torch.bool for index in arguments[1]
            )
        else:
            tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
            reads_values = bool(tags & set(operation.tags))
        if reads_values:
            self.operation_names.append(operation.__name__)
        return operation(*arguments, **(options or {}))
