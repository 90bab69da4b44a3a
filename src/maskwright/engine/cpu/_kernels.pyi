from collections.abc import Callable

# `module.cpp` has the arguments: addresses, sizes and factors.
add_and_norm: Callable[..., None]
rotate: Callable[..., None]
silu_gate: Callable[..., None]
spread: Callable[..., None]
store_and_attend: Callable[..., None]
