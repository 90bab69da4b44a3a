// The data of a quantized matmul. `quantization/matrix.py` describes the weights' layout.
#pragma once

#include <cstdint>

namespace mw {

// GROUP activations of one token, rounded to at most `activation_peak`.
template <int GROUP>
struct Activations {
    int8_t codes[GROUP];
    float scale, sum;
    // Weight codes are unsigned, so each dot product starts at -zero_point * sum(codes). `half_starts` is the same for
    // two 16-bit lanes, which take bytes 0-1 and 2-3 of each word.
    int32_t start;
    int16_t half_starts[2];
};

// The largest activation code. Rotated activations have no outliers, and can spare a bit beside 8-bit weights. Then
// AVX2's sum of two products cannot saturate, which makes the matmul a third faster.
constexpr int activation_peak(int bits, int group_size) { return bits == 8 && group_size == 64 ? 63 : 127; }

struct Matmul {
    int bits, group_size;
    int64_t out_features, groups;
    const int32_t* codes;
    const uint16_t *scales, *offsets;  // float16; `offsets` may be null
    const void* activations;           // [token, group]
    float* out;
    int64_t out_stride;
};

// `matmul.cpp` is compiled once for each instruction set, and defines one of these each time.
struct MatmulKernel {
    int tile_rows;
    void (*multiply)(const Matmul&, int64_t tile, int64_t first_token, int64_t end_token);
};

extern const MatmulKernel portable_matmul, avx2_matmul, avx512_vnni_matmul;

}  // namespace mw
