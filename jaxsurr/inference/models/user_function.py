"""A cheap function of the user's, held by the fitted state but never stored in a file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxsurr.io.serialization import register_type


@register_type("UserFunction")
@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class UserFunction:
    """A pytree with no leaves. It hashes by identity, so no run reuses another's trace of it.

    Attributes:
        name: The keyword under which the user passed it.
        function: None in a result that was loaded from a file.
    """

    name: str
    function: Callable[..., Any] | None = field(default=None, metadata={"saved": False})

    def __call__(self, *arguments: Any) -> Any:
        if self.function is None:
            raise ValueError(
                f"this needs the function that was passed as {self.name}=, which a saved file "
                "cannot hold; use the stored samples, or repeat the run with its checkpoint"
            )
        return self.function(*arguments)
