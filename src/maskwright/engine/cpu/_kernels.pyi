from collections.abc import Callable

class MatmulKernel:
    tile_rows: int

def matmul_kernels() -> dict[str, MatmulKernel]: ...

# See `module.cpp` for the arguments: raw addresses, sizes and scalars.
add_and_norm: Callable[..., None]
matmul: Callable[..., None]
rotate: Callable[..., None]
round_weights: Callable[..., None]
sample: Callable[..., None]
scan: Callable[..., None]
silu_gate: Callable[..., None]
store_and_attend: Callable[..., None]
