from collections.abc import Callable

# See `module.cpp` for the arguments: raw addresses, sizes and scalars.
add_and_norm: Callable[..., None]
rotate: Callable[..., None]
scan: Callable[..., None]
silu_gate: Callable[..., None]
spread: Callable[..., None]
store_and_attend: Callable[..., None]
