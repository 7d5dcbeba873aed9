"""State that goes into checkpoints."""

from copy import deepcopy
from typing import Any, ClassVar


class Stateful:
    """Saves and restores the attributes named in `stateful`.

    Each holds tensors and plain containers, or has a `state_dict` of its own. Tensors come back
    on the CPU, so their owner moves them to the device where it uses them.
    """

    stateful: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.stateful}
        return {
            name: value.state_dict() if hasattr(value, "state_dict") else value
            for name, value in values.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.stateful:
            owner = getattr(self, name)
            saved = deepcopy(state[name])
            if hasattr(owner, "load_state_dict"):
                owner.load_state_dict(saved)
            else:
                setattr(self, name, saved)
