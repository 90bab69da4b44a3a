// Masks, filters and samples one row of logits. The torch reference is `scores` in `sampling/sampler.py`.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "vectors.hpp"

namespace mw {

// A row of `_settings` in `sampling/sampler.py`.
struct SamplingSettings {
    double temperature;  // 0 is greedy
    double top_k, top_p, min_p, key;
};

class Sampler {
  public:
    static constexpr int64_t NOT_FINITE = -1;

    VECTORISED int64_t sample(const float* logits, int64_t width, const uint8_t* mask,
                              const SamplingSettings& settings) {
        const float peak = read(logits, width, mask);
        if (!std::isfinite(peak)) return NOT_FINITE;
        if (!settings.temperature) return std::find(scores_.begin(), scores_.end(), peak) - scores_.begin();
        const float temperature = float(settings.temperature);
        for (float& score : scores_) score = (score - peak) / temperature;
        float cutoff = settings.min_p ? float(std::log(settings.min_p)) : -INFINITY, kth = -INFINITY;
        if (settings.top_k) kth = kth_largest(size_t(settings.top_k));
        cutoff = std::max(cutoff, settings.top_p < 1 ? nucleus(kth, settings.top_p) : kth);
        return race(cutoff, uint32_t(settings.key));
    }

  private:
    using Bits = uint32_t __attribute__((vector_size(4 * LANES)));
    static constexpr Bits LANE{0, 1, 2, 3, 4, 5, 6, 7}, LANE_BIT{1, 2, 4, 8, 16, 32, 64, 128};

    // Keeps the allowed logits, and returns the largest. Returns NaN if any logit is not finite, allowed or not.
    float read(const float* logits, int64_t width, const uint8_t* mask) {
        scores_.assign(logits, logits + width), scores_.resize((width + LANES - 1) / LANES * LANES);
        Floats peaks = all(-INFINITY), poison = {};
        for (int64_t at = 0; at < width; at += LANES) {
            const uint32_t allowed = mask[at / LANES] & 0xFF >> std::max<int64_t>(0, at + LANES - width);
            const Floats values = load(&scores_[at]), kept = Ints(allowed & LANE_BIT) != 0 ? values : all(-INFINITY);
            store(&scores_[at], kept), peaks = max(peaks, kept), poison += 0 * values;
        }
        return largest(peaks) + sum(poison);
    }

    void collect(float lowest) {
        candidates_.resize(scores_.size());
        size_t count = 0;
        for (float score : scores_) candidates_[count] = score, count += score >= lowest;
        candidates_.resize(count);
    }

    float kth_largest(size_t k) {
        for (float lowest = -8; lowest > -INFINITY; lowest *= lowest < -100 ? 1e36f : 2) {  // widens until k are in
            if (collect(lowest); candidates_.size() >= k) break;
        }
        if (candidates_.size() < k) return -INFINITY;
        std::nth_element(candidates_.begin(), candidates_.begin() + (k - 1), candidates_.end(), std::greater());
        return candidates_[k - 1];
    }

    static double mass(const float* first, const float* end, float lowest = -INFINITY) {
        Floats totals = {};
        for (; first < end; first += LANES) {
            Floats scores = all(-INFINITY);
            if (first + LANES <= end) scores = load(first);
            else std::memcpy(&scores, first, (end - first) * sizeof(float));
            totals += scores >= lowest ? exp(scores) : Floats{};
        }
        return sum(totals);
    }

    // The highest score such that those from it up hold `top_p` of the mass of those from `lowest` up. It is found by
    // quickselect, among the scores that are not too small to matter even all together.
    float nucleus(float lowest, double top_p) {
        const double total = mass(scores_.data(), scores_.data() + scores_.size(), lowest);
        collect(std::max(lowest, float(std::log((1 - top_p) * total / double(scores_.size()))) - 1));
        double missing = top_p * total;
        float *first = candidates_.data(), *end = first + candidates_.size();
        while (end - first > 1) {
            float* middle = first + (end - first) / 2;
            std::nth_element(first, middle, end, std::greater());
            if (const double upper = mass(first, middle); upper >= missing) end = middle;
            else missing -= upper, first = middle;
        }
        return *first;
    }

    static Bits fmix32(Bits bits) {
        bits = (bits ^ bits >> 16) * 0x85EBCA6B, bits = (bits ^ bits >> 13) * 0xC2B2AE35;
        return bits ^ bits >> 16;
    }

    // The argmax of score plus Gumbel noise. The noise is below -log(uniform), so few tokens need their logarithms.
    int64_t race(float cutoff, uint32_t key) {
        int64_t winner = 0;
        float best = -INFINITY;
        for (size_t at = 0; at < scores_.size(); at += LANES) {
            const Floats scores = load(&scores_[at]);
            if (largest(scores) < std::max(cutoff, -32.0f)) continue;  // the noise spans less than 32
            const Ints bits = Ints(fmix32(fmix32(uint32_t(at) + LANE) ^ key) & 0x7FFFFFFF);
            const Floats uniform = (__builtin_convertvector(bits, Floats) + 0.5f) * 0x1p-31f;
            const Floats margin = scores >= cutoff ? 1.001f * exp(scores - std::max(best, -32.0f)) - uniform : all(-1);
            if (largest(margin) < 0) continue;
            for (int lane = 0; lane < LANES; ++lane) {
                if (margin[lane] < 0) continue;
                const float noisy = scores[lane] - std::log(-std::log1p(-std::min(uniform[lane], 1 - 0x1p-24f)));
                if (noisy > best) best = noisy, winner = at + lane;
            }
        }
        return winner;
    }

    std::vector<float> scores_, candidates_;
};

}  // namespace mw
