"""Model runners: paged attention, fused layers, packed weights, the fallback and tensor parallelism."""
