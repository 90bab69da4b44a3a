// Multiplies one tile of quantized weights with 8-bit activations. Each SIMD lane is one row of the weights, so no
// horizontal sums are needed, and a token's result does not depend on the rest of the batch.
//
// This file is compiled with flags that the CPU may not support. So it uses no inline function with external linkage,
// of which the linker could keep this copy for everyone.
#include "matmul.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")

namespace mw {
namespace {

#if defined(__AVX512VNNI__)
constexpr int LANES = 16, MAX_TOKENS = 8;  // tokens per pass over a tile: as many as the registers hold sums for
#elif defined(__AVX2__)
constexpr int LANES = 8, MAX_TOKENS = 5;
#else
constexpr int LANES = 4, MAX_TOKENS = 4;
#endif
constexpr int VECTORS = 2, TILE_ROWS = VECTORS * LANES;
constexpr int PREFETCH_BYTES = 2048;

using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));
using Shorts = int16_t __attribute__((vector_size(4 * LANES)));
using UnsignedShorts = uint16_t __attribute__((vector_size(4 * LANES)));
using Halves = uint16_t __attribute__((vector_size(2 * LANES)));

template <class T>
INLINE T load(const void* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof(value));
    return value;
}

INLINE Ints broadcast(const void* word) { return load<int32_t>(word) + Ints{}; }

// `Dot` sums the products of four unsigned weight codes and four signed activation codes in each lane.
#if defined(__AVX512VNNI__)

INLINE Floats to_floats(Halves halves) { return Floats(_mm512_cvtph_ps(__m256i(halves))); }

template <int BITS, int GROUP>
struct Dot {
    static INLINE Ints start(const auto& activations) { return broadcast(&activations.start); }
    static INLINE Ints add(Ints sums, Ints weights, Ints inputs) {
        return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(weights), __m512i(inputs)));
    }
    static INLINE Ints finish(Ints sums) { return sums; }
};

#else
#if defined(__AVX2__)

INLINE Floats to_floats(Halves halves) { return Floats(_mm256_cvtph_ps(__m128i(halves))); }

INLINE Shorts pair_products(Ints weights, Ints inputs) {
    return Shorts(_mm256_maddubs_epi16(__m256i(weights), __m256i(inputs)));
}

// Moves the weights' signs to the inputs, since unsigned 8-bit weights would saturate the sum.
INLINE Shorts signed_pair_products(Ints weights, Ints inputs) {
    const __m256i signs = __m256i(weights);
    return pair_products(Ints(_mm256_abs_epi8(signs)), Ints(_mm256_sign_epi8(__m256i(inputs), signs)));
}

INLINE Ints pair_sums(Shorts pairs) { return Ints(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1))); }

// Stops the compiler from reordering a chain of additions into a tree, which would not fit the registers.
INLINE Ints in_order(Ints sums) {
    asm("" : "+x"(sums));
    return sums;
}

#else

INLINE Floats to_floats(Halves halves) {
    const Ints bits = __builtin_convertvector(halves, Ints), is_special = (bits & 0x7C00) == 0x7C00;
    return Floats((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | (is_special & 0x7F800000)) * 0x1p112f;
}

INLINE Shorts signed_pair_products(Ints weights, Ints inputs) {
    const Shorts a = Shorts(weights), b = Shorts(inputs);
    return (a << 8 >> 8) * (b << 8 >> 8) + (a >> 8) * (b >> 8);
}

INLINE Shorts pair_products(Ints weights, Ints inputs) {
    const Shorts a = Shorts(weights), b = Shorts(inputs);
    return (a & 255) * (b << 8 >> 8) + (a >> 8 & 255) * (b >> 8);
}

INLINE Ints pair_sums(Shorts pairs) { return (Ints(pairs) << 16 >> 16) + (Ints(pairs) >> 16); }

INLINE Ints in_order(Ints sums) { return sums; }

#endif

// Below 8 bits, a whole group is summed in 16-bit lanes. They may wrap around on the way, but the result fits.
template <int BITS, int GROUP>
struct Dot {
    static INLINE Ints start(const auto& activations) {
        static_assert(GROUP / 2 * 127 << (BITS - 1) < 1 << 15);
        return broadcast(activations.half_starts);
    }
    static INLINE Ints add(Ints sums, Ints weights, Ints inputs) {
        return in_order(Ints(UnsignedShorts(sums) + UnsignedShorts(pair_products(weights, inputs))));
    }
    static INLINE Ints finish(Ints sums) { return pair_sums(Shorts(sums)); }
};

template <int GROUP>
struct Dot<8, GROUP> {
    static constexpr bool MAY_SATURATE = 2 * 255 * activation_peak(8, GROUP) >= 1 << 15;

    static INLINE Ints start(const auto& activations) { return MAY_SATURATE ? Ints{} : broadcast(&activations.start); }
    static INLINE Ints add(Ints sums, Ints weights, Ints inputs) {
        if (!MAY_SATURATE) return in_order(sums + pair_sums(pair_products(weights, inputs)));
        return in_order(sums + pair_sums(signed_pair_products(weights ^ int32_t(0x80808080), inputs)));
    }
    static INLINE Ints finish(Ints sums) { return sums; }
};

#endif

// Codes `4 * step` to `4 * step + 3` of each row, counted from the block of 32 at `words`.
template <int BITS>
INLINE Ints unpack(const int32_t* words, int step) {
    words += step / 8 * BITS * TILE_ROWS, step %= 8;
    if (BITS == 8) return load<Ints>(words + step * TILE_ROWS);
    const Ints low = load<Ints>(words + step % 4 * TILE_ROWS) >> step / 4 * 4 & 0x0F0F0F0F;
    if (BITS == 4) return low;
    const int at = step * (BITS - 4);
    const Ints high = load<Ints>(words + (4 + at / 8) * TILE_ROWS) >> at % 8 & ((1 << (BITS - 4)) - 1) * 0x01010101;
    return low | high << 4;
}

template <int BITS, int GROUP, int TOKENS>
void multiply_tokens(const Matmul& m, int64_t tile, int64_t token) {
    constexpr int GROUPS_AT_ONCE = GROUP < 32 ? 32 / GROUP : 1, STEPS = GROUP / 4;
    constexpr int WORDS = GROUPS_AT_ONCE * GROUP * BITS / 32 * TILE_ROWS;
    const int64_t groups = m.groups, first_scale = tile * groups * TILE_ROWS;
    const auto* inputs = static_cast<const Activations<GROUP>*>(m.activations) + token * groups;
    const int32_t* words = m.codes + tile * (groups / GROUPS_AT_ONCE) * WORDS;
    Floats results[TOKENS][VECTORS] = {};
    for (int64_t first = 0; first < groups; first += GROUPS_AT_ONCE, words += WORDS) {
        UNROLLED for (int at = 0; at < WORDS; at += 16) __builtin_prefetch(words + at + PREFETCH_BYTES / 4);
        UNROLLED for (int part = 0; part < GROUPS_AT_ONCE; ++part) {
            const Activations<GROUP>* group = inputs + first + part;
            Ints sums[TOKENS][VECTORS];
            UNROLLED for (int t = 0; t < TOKENS; ++t) {
                UNROLLED for (int v = 0; v < VECTORS; ++v) sums[t][v] = Dot<BITS, GROUP>::start(group[t * groups]);
            }
            UNROLLED for (int index = 0; index < STEPS; ++index) {
                // Steps that share a word follow each other.
                const int step = STEPS < 8 ? index : index / 8 * 8 + index % 8 / 2 + index % 2 * 4;
                Ints weights[VECTORS];
                UNROLLED for (int v = 0; v < VECTORS; ++v) {
                    weights[v] = unpack<BITS>(words + v * LANES, part * STEPS + step);
                }
                UNROLLED for (int t = 0; t < TOKENS; ++t) {
                    const Ints codes = broadcast(group[t * groups].codes + 4 * step);
                    UNROLLED for (int v = 0; v < VECTORS; ++v) sums[t][v] =
                        Dot<BITS, GROUP>::add(sums[t][v], weights[v], codes);
                }
            }
            const uint16_t* scales = m.scales + first_scale + (first + part) * TILE_ROWS;
            __builtin_prefetch(scales + PREFETCH_BYTES / 8);
            UNROLLED for (int v = 0; v < VECTORS; ++v) {
                const Floats scale = to_floats(load<Halves>(scales + v * LANES));
                UNROLLED for (int t = 0; t < TOKENS; ++t) {
                    const Floats dot = __builtin_convertvector(Dot<BITS, GROUP>::finish(sums[t][v]), Floats);
                    results[t][v] += dot * (scale * group[t * groups].scale);
                }
            }
        }
    }
    for (int64_t group = 0; group < groups && m.offsets; ++group) {
        const uint16_t* offsets = m.offsets + first_scale + group * TILE_ROWS;
        __builtin_prefetch(offsets + groups * TILE_ROWS);
        UNROLLED for (int v = 0; v < VECTORS; ++v) {
            const Floats offset = to_floats(load<Halves>(offsets + v * LANES));
            UNROLLED for (int t = 0; t < TOKENS; ++t) results[t][v] += offset * inputs[t * groups + group].sum;
        }
    }
    const int64_t rows = m.out_features - tile * TILE_ROWS;
    UNROLLED for (int t = 0; t < TOKENS; ++t) {
        const Floats row[VECTORS] = {results[t][0], results[t][1]};
        float* out = m.out + (token + t) * m.out_stride + tile * TILE_ROWS;
        if (rows >= TILE_ROWS) __builtin_memcpy(out, row, sizeof(row));
        else __builtin_memcpy(out, row, rows * sizeof(float));
    }
}

template <int BITS, int GROUP, int TOKENS = MAX_TOKENS>
void multiply_tile(const Matmul& m, int64_t tile, int64_t token, int64_t end) {
    for (; token + TOKENS <= end; token += TOKENS) multiply_tokens<BITS, GROUP, TOKENS>(m, tile, token);
    if constexpr (TOKENS > 1) multiply_tile<BITS, GROUP, TOKENS - 1>(m, tile, token, end);
}

void multiply(const Matmul& m, int64_t tile, int64_t token, int64_t end) {
    if (m.bits == 5) multiply_tile<5, 32>(m, tile, token, end);
    else if (m.bits == 6) multiply_tile<6, 16>(m, tile, token, end);
    else if (m.bits == 4) (m.group_size == 64 ? multiply_tile<4, 64> : multiply_tile<4, 32>)(m, tile, token, end);
    else (m.group_size == 64 ? multiply_tile<8, 64> : multiply_tile<8, 32>)(m, tile, token, end);
}

}  // namespace

const MatmulKernel MATMUL_KERNEL{TILE_ROWS, multiply};

}  // namespace mw
