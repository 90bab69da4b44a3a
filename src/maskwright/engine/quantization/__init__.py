"""Weights in 4 to 8 bits on a CPU: `--quantization int4` and `int8`, and the blocks of GGUF files."""
