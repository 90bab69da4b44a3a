// Rounds weights and activations for `matmul.cpp`, and shares a matmul among the threads.
#pragma once

#include <algorithm>
#include <memory>

#include "matmul.hpp"
#include "vectors.hpp"

namespace mw {

// GROUP consecutive numbers of a row.
template <int GROUP>
struct Group {
    static constexpr int VECTORS = GROUP / LANES;
    Floats values[VECTORS];

    // Reads from `row[first]` on, with zeros past `width`. With `column_scales`, applies them and then `hadamard`.
    Group(const float* row, int64_t first, int64_t width, const float* column_scales) {
        if (first + GROUP <= width) std::memcpy(values, row + first, sizeof(values));
        else std::fill_n(values, VECTORS, Floats{}), std::memcpy(values, row + first, (width - first) * sizeof(float));
        if (!column_scales) return;
        for (int v = 0; v < VECTORS; ++v) values[v] *= load(column_scales + first + v * LANES);
        hadamard();
    }

    // The Walsh-Hadamard transform, without normalisation.
    void hadamard() {
        for (Floats& v : values) {
            v = v * Floats{1, -1, 1, -1, 1, -1, 1, -1} + shuffle<1, 0, 3, 2, 5, 4, 7, 6>(v, v);
            v = v * Floats{1, 1, -1, -1, 1, 1, -1, -1} + shuffle<2, 3, 0, 1, 6, 7, 4, 5>(v, v);
            v = v * Floats{1, 1, 1, 1, -1, -1, -1, -1} + shuffle<4, 5, 6, 7, 0, 1, 2, 3>(v, v);
        }
#pragma GCC unroll 8
        for (int half = 1; half < VECTORS; half *= 2)
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; ++v)
                if (!(v & half)) {
                    const Floats a = values[v], b = values[v + half];
                    values[v] = a + b, values[v + half] = a - b;
                }
    }

    // The largest magnitude, or NaN if a value is not finite.
    float peak() const {
        Floats top = {}, poison = {};
        for (const Floats& v : values) top = max(top, Floats(Ints(v) & 0x7FFFFFFF)), poison += 0 * v;
        return largest(top) + sum(poison);
    }

    static void store_bytes(void* to, Ints codes) {
        using Bytes = int8_t __attribute__((vector_size(4 * LANES)));
        const Bytes all_bytes = Bytes(codes);
        const int8_t low[LANES] = {all_bytes[0],  all_bytes[4],  all_bytes[8],  all_bytes[12],
                                   all_bytes[16], all_bytes[20], all_bytes[24], all_bytes[28]};
        std::memcpy(to, low, LANES);
    }
};

template <int GROUP>
inline void round_activations(const Group<GROUP>& group, int bits, Activations<GROUP>& out) {
    const int zero_point = 1 << (bits - 1), top = activation_peak(bits, GROUP);
    const float peak = group.peak(), inverse = peak > 1e-30f ? top / peak : 0;
    Ints totals = {};
    for (int v = 0; v < group.VECTORS; ++v) {
        const Ints codes = __builtin_convertvector(round(group.values[v] * inverse), Ints);
        group.store_bytes(out.codes + v * LANES, codes), totals += codes & (inverse > 0 ? -1 : 0);
    }
    const int32_t low = totals[0] + totals[1] + totals[4] + totals[5];
    const int32_t high = totals[2] + totals[3] + totals[6] + totals[7];
    out.scale = peak / top, out.sum = out.scale * float(low + high), out.start = -zero_point * (low + high);
    out.half_starts[0] = int16_t(-zero_point * low), out.half_starts[1] = int16_t(-zero_point * high);
}

VECTORISED inline void round_token(const Matmul& m, const float* row, int64_t width, const float* column_scales,
                                   void* out) {
    auto each_group = [&]<int GROUP>(Activations<GROUP>* groups) {
        for (int64_t i = 0; i < m.groups; ++i)
            round_activations(Group<GROUP>(row, i * GROUP, width, column_scales), m.bits, groups[i]);
    };
    if (m.group_size == 16) each_group(static_cast<Activations<16>*>(out));
    else if (m.group_size == 32) each_group(static_cast<Activations<32>*>(out));
    else each_group(static_cast<Activations<64>*>(out));
}

// Writes a row's unsigned codes, and a scale for each 64. The weight of the largest magnitude goes to the negative end
// of the codes, which is the longer one. Of a few scales that about do so, the one with the least squared error wins.
VECTORISED inline void round_weights(const float* row, int64_t width, const float* column_scales, int bits,
                                     uint8_t* codes, float* scales) {
    const float zero_point = float(1 << (bits - 1));
    for (int64_t first = 0; first < width; first += 64, ++scales) {
        const Group<64> group(row, first, width, column_scales);
        auto rounded = [&](int v, float inverse) {
            return round(max(all(-zero_point), -max(all(1 - zero_point), group.values[v] * -inverse)));
        };
        const float peak = group.peak();
        Floats top = {};
        for (const Floats& v : group.values) top = max(top, v);
        const float extreme = largest(top) == peak ? peak : -peak;
        float best_inverse = 0, best_fit = 0;
        *scales = peak;  // stays if all weights are 0, or one is not finite
        for (int trial = 0; trial < (bits < 8 ? 8 : 1) && peak > 1e-30f; ++trial) {
            const float inverse = (0.7f - 0.35f * float(trial) - zero_point) / extreme;
            Floats products = {}, squares = {};
            for (int v = 0; v < group.VECTORS; ++v) {
                const Floats levels = rounded(v, inverse);
                products += levels * group.values[v], squares += levels * levels;
            }
            const float scale = sum(products) / sum(squares), fit = scale * sum(products);
            if (fit >= best_fit) best_fit = fit, best_inverse = inverse, *scales = scale;
        }
        for (int v = 0; v < group.VECTORS; ++v)
            group.store_bytes(codes + first + v * LANES,
                              __builtin_convertvector(rounded(v, best_inverse) + zero_point, Ints));
    }
}

// Rounds `tokens` rows of `width` inputs, and multiplies them with the weights.
inline void matmul(const MatmulKernel& kernel, Matmul m, const float* inputs, int64_t tokens, int64_t width,
                   const float* column_scales) {
    constexpr int64_t BLOCK_TOKENS = 120;      // their activations stay in cache while all tiles pass
    constexpr int64_t TASK_WEIGHTS = 1 << 19;  // long enough for the prefetches, and short enough to share out evenly
    if (!tokens) return;
    const int64_t token_bytes = m.groups * (sizeof(Activations<64>) - 64 + m.group_size);
    const std::unique_ptr<char[]> activations(new char[tokens * token_bytes]);
    m.activations = activations.get();
    const int64_t tiles = (m.out_features + kernel.tile_rows - 1) / kernel.tile_rows;
    const int64_t blocks = (tokens + BLOCK_TOKENS - 1) / BLOCK_TOKENS;
    const int64_t task_tiles = std::max<int64_t>(1, TASK_WEIGHTS / (kernel.tile_rows * width * tokens));
#pragma omp parallel for if (tokens >= 8)
    for (int64_t token = 0; token < tokens; ++token)
        round_token(m, inputs + token * width, width, column_scales, &activations[token * token_bytes]);
#pragma omp parallel for schedule(guided, task_tiles) if (blocks * tiles > task_tiles)
    for (int64_t task = 0; task < blocks * tiles; ++task) {
        const int64_t first = task / tiles * BLOCK_TOKENS;
        kernel.multiply(m, task % tiles, first, std::min(tokens, first + BLOCK_TOKENS));
    }
}

}  // namespace mw
