// 8-lane float SIMD in the compiler's vector extensions, so that one source serves x86 and Arm.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>

// Function multiversioning: an AVX2 clone beside the baseline, chosen when the module loads. GCC 11 cannot
// dispatch on x86-64-v3, so its clone lacks FMA. Clang, which reports itself as GCC 4, builds only the baseline.
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
#elif defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ == 11
#define VECTORISED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define VECTORISED
#endif

namespace mw {

constexpr int LANES = 8;
using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));

inline Floats load(const float* from) {
    Floats values;
    std::memcpy(&values, from, sizeof(values));
    return values;
}

// The upper half of a float's bits.
struct BFloat16 {
    uint16_t bits;

    BFloat16& operator=(float value) {  // rounds to nearest even, and keeps NaN
        uint32_t all;
        std::memcpy(&all, &value, sizeof(all));
        bits = value == value ? (all + 0x7FFF + (all >> 16 & 1)) >> 16 : 0x7FC0;
        return *this;
    }
};

inline Floats load(const BFloat16* from) {
    using Halves = uint16_t __attribute__((vector_size(2 * LANES)));
    Halves bits;
    std::memcpy(&bits, from, sizeof(bits));
#if __GNUC__ >= 12  // it would convert each half of the vector separately
    return Floats(Ints(__builtin_shufflevector(bits, Halves{}, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15))
                  << 16);
#else
    return Floats(__builtin_convertvector(bits, Ints) << 16);
#endif
}

inline void store(float* to, Floats values) { std::memcpy(to, &values, sizeof(values)); }

inline Floats all(float value) { return value - Floats{}; }

inline float sum(Floats v) { return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7])); }

// Picks lanes of `a` (0 to 7) and `b` (8 to 15). Clang and GCC 11 have no builtin for it in common.
template <int... LANE>
Floats shuffle(Floats a, Floats b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, LANE...);
#else
    return __builtin_shuffle(a, b, Ints{LANE...});
#endif
}

inline Floats max(Floats a, Floats b) { return a > b ? a : b; }

inline float largest(Floats v) {
    v = max(v, shuffle<4, 5, 6, 7, 0, 1, 2, 3>(v, v)), v = max(v, shuffle<2, 3, 0, 1, 6, 7, 4, 5>(v, v));
    return v[0] > v[1] ? v[0] : v[1];
}

constexpr float ROUNDER = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits

inline Floats round(Floats v) { return v + ROUNDER - ROUNDER; }

inline Floats add_pairs(Floats a, Floats b) {
    return shuffle<0, 2, 8, 10, 4, 6, 12, 14>(a, b) + shuffle<1, 3, 9, 11, 5, 7, 13, 15>(a, b);
}

// The sum of each of eight vectors.
inline Floats sums(const Floats* v) {
    const Floats a = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]));
    const Floats b = add_pairs(add_pairs(v[4], v[5]), add_pairs(v[6], v[7]));
    return shuffle<0, 1, 2, 3, 8, 9, 10, 11>(a, b) + shuffle<4, 5, 6, 7, 12, 13, 14, 15>(a, b);
}

// Computes 2^n times a Taylor series of the remainder, to float precision. NaN propagates. Returns 0 below -64, because
// the subnormal numbers that would follow are a hundred times slower.
inline Floats exp(Floats x) {
    const Floats cut = x > 88 ? all(88) : x < -64 ? all(-64) : x;
    const Floats rounded = cut * 1.44269504f + ROUNDER, n = rounded - ROUNDER;
    const Floats rest = cut - n * 0.693359375f + n * 2.12194440e-4f;
    Floats series = all(1.0f / 5040);
    for (float factorial : {720.0f, 120.0f, 24.0f, 6.0f, 2.0f, 1.0f, 1.0f}) series = series * rest + 1 / factorial;
    return x < -64 ? Floats{} : series * Floats((Ints(rounded) - 0x4B400000 + 127) << 23);
}

inline Floats tanh(Floats x) { return 1 - 2 / (exp(2 * x) + 1); }

}  // namespace mw
