// The linear recurrence of `Scan` in `models/states.py`, which describes the tensors.
#pragma once

#include <vector>

#include "vectors.hpp"

namespace mw {

struct Scan {
    static constexpr int64_t DISCARD = -2;

    const float *queries, *keys, *values, *decays;
    const float *betas, *rates;  // either may be null
    float *states, *outputs;
    const int64_t *sources, *targets;  // a negative slot counts from the end
    int64_t slots, heads, key_heads, key_width, value_width;

    // Columns of a state are independent, so a task scans one sequence, one head and a few vectors of columns. Their
    // state stays in L1 for the whole chunk.
    template <int VECTORS>
    void columns(int64_t first, int64_t count, int64_t head, int64_t column) const {
        constexpr int WIDTH = VECTORS * LANES;
        std::vector<float> own(key_width * WIDTH);
        const float* before = state(sources[first], head) + column;
        int64_t stride = value_width;
        for (int64_t token = first; token < first + count; ++token) {
            const int64_t row = token * heads + head, at = row * value_width + column;
            const int64_t shared = (token * key_heads + head / (heads / key_heads)) * key_width;
            const float *query = queries + shared, *key = keys + shared;
            auto decayed = [&](int64_t k, int v) {
                const Floats old = load(before + k * stride + v * LANES);
                if (!rates) return old * decays[row * key_width + k];
                return old * exp(load(decays + at + v * LANES) * load(rates + k * value_width + column + v * LANES));
            };
            Floats value[VECTORS], output[VECTORS] = {};
            for (int v = 0; v < VECTORS; ++v) value[v] = load(values + at + v * LANES);
            if (betas) {
                for (int64_t k = 0; k < key_width; ++k)
                    for (int v = 0; v < VECTORS; ++v) value[v] -= key[k] * decayed(k, v);
                for (int v = 0; v < VECTORS; ++v) value[v] *= betas[row];
            }
            // A state that is saved is written straight to its slot, and the next token reads it from there.
            const bool is_saved = targets[token] != DISCARD;
            float* after = is_saved ? state(targets[token], head) + column : own.data();
            const int64_t next_stride = is_saved ? value_width : WIDTH;
            for (int64_t k = 0; k < key_width; ++k)
                for (int v = 0; v < VECTORS; ++v) {
                    const Floats updated = decayed(k, v) + key[k] * value[v];
                    store(after + k * next_stride + v * LANES, updated), output[v] += query[k] * updated;
                }
            for (int v = 0; v < VECTORS; ++v) store(outputs + at + v * LANES, output[v]);
            before = after, stride = next_stride;
        }
    }

    float* state(int64_t slot, int64_t head) const {
        return states + ((slot < 0 ? slot + slots : slot) * heads + head) * key_width * value_width;
    }
};

VECTORISED inline void scan_columns(const Scan scan, const int64_t* span, int64_t head, int64_t column, bool is_wide) {
    if (is_wide) scan.columns<4>(span[0], span[1], head, column);
    else scan.columns<1>(span[0], span[1], head, column);
}

// `spans` holds each of `count` chunks' first token and token count.
inline void scan_chunks(const Scan& scan, const int64_t* spans, int64_t count) {
    const bool is_wide = scan.value_width % (4 * LANES) == 0;
    const int64_t width = is_wide ? 4 * LANES : LANES, blocks = scan.value_width / width, tasks = scan.heads * blocks;
#pragma omp parallel for schedule(dynamic)
    for (int64_t task = 0; task < count * tasks; ++task)
        scan_columns(scan, spans + task / tasks * 2, task % tasks / blocks, task % blocks * width, is_wide);
}

}  // namespace mw
