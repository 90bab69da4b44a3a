// Per-token kernels that run between matmuls.
#pragma once

#include <algorithm>
#include <cmath>

#include "vectors.hpp"

namespace mw {

// Adds `change`, if any, to `hidden`, and writes the RMS norm of that.
VECTORISED inline void add_and_norm(float* hidden, const float* change, const float* weight, float epsilon,
                                    int64_t width, float* out) {
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < width; ++i) {
        if (change) hidden[i] += change[i];
        squares += hidden[i] * hidden[i];
    }
    const float scale = 1 / std::sqrt(squares / float(width) + epsilon);
    for (int64_t i = 0; i < width; ++i) out[i] = hidden[i] * scale * weight[i];
}

// Applies RoPE: multiplies each head, as complex numbers, by `freqs_cis`. With `norms`, RMS-normalizes it first.
VECTORISED inline void rotate(float* heads, int64_t count, int64_t width, const float* freqs_cis, const float* norms,
                              float epsilon) {
    for (int64_t head = 0; head < count; ++head, heads += width) {
        if (norms) add_and_norm(heads, nullptr, norms + head * width, epsilon, width, heads);
        for (int64_t i = 0; i < width; i += 2) {
            const float real = heads[i], imaginary = heads[i + 1];
            heads[i] = real * freqs_cis[i] - imaginary * freqs_cis[i + 1];
            heads[i + 1] = real * freqs_cis[i + 1] + imaginary * freqs_cis[i];
        }
    }
}

// The SiLU of a row's first half, times its second.
VECTORISED inline void silu_gate(const float* gate, int64_t width, float* out) {
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES)
        store(out + i, load(gate + i) / (1 + exp(-load(gate + i))) * load(gate + width + i));
    for (; i < width; ++i) out[i] = gate[i] / (1 + std::exp(-gate[i])) * gate[width + i];
}

}  // namespace mw
