"""Plug-ins that put the native guide inside another server, the host. docs/vllm-and-sglang.md describes them."""
