// Causal attention that reads keys and values from their pages, in place.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "vectors.hpp"

namespace mw {

// A query token: its index in the batch, its position, and where its sequence starts in the block table.
struct Query {
    int64_t row, position, first_page;
};

// `Stored` is the KV cache's element type.
template <class Stored>
struct Attention {
    const float* queries;
    const Stored *keys, *values;  // [slot, kv_head, width]
    const int64_t* block_table;
    uint32_t page_size;
    int64_t query_stride, heads, kv_heads;
    int64_t key_width, value_width;  // multiples of LANES
    int64_t window, chunk_size;      // 0 disables either, as does a softcap of 0
    float softcap, scale;
    const float* sinks;  // [head], or null
    bool is_latent;      // absorbed MLA: a query's last `value_width` numbers are multiplied with the values

    int64_t query_width() const { return key_width + (is_latent ? value_width : 0); }

    int64_t slot(const Query& query, uint32_t position) const {
        return block_table[query.first_page + position / page_size] * page_size + position % page_size;
    }

    int64_t first_key(const Query& query) const {
        if (chunk_size) return query.position - query.position % chunk_size;
        return window ? std::max<int64_t>(0, query.position + 1 - window) : 0;
    }
};

// Online softmax state for one query over a range of its keys. Per head it stores the weighted sum of the values, the
// maximum score (which the weights are relative to) and the sum of the weights.
template <class Stored>
class Partial {
  public:
    Partial(const Attention<Stored>& attention, float* memory) : a_(attention), memory_(memory) {}

    static int64_t size(const Attention<Stored>& a) { return a.heads * (a.value_width + 2); }

    // Only one part of a query's keys may have `sinks`, which count as one more key whose value is zero.
    void attend(const Query& query, int64_t first, int64_t end, const float* sinks) {
        std::fill_n(memory_, size(a_), 0.0f);
        for (int64_t head = 0; head < a_.heads; ++head)
            best(head) = sinks ? sinks[head] : -INFINITY, weight(head) = sinks ? 1 : 0;
        for (; first < end; first += BLOCK) {
            const int count = int(std::min<int64_t>(BLOCK, end - first));
            // Padding repeats the last key: a slot that was never written may hold NaN.
            int64_t key_offsets[BLOCK], value_offsets[BLOCK];
            for (int i = 0; i < BLOCK; ++i) {
                const int64_t row = a_.slot(query, first + std::min(i, count - 1)) * a_.kv_heads;
                key_offsets[i] = row * a_.key_width, value_offsets[i] = row * a_.value_width;
            }
            for (int64_t head = 0; head < a_.heads; ++head) {
                for (int64_t key = first + BLOCK + head; key < std::min(first + 2 * BLOCK, end); key += a_.heads)
                    prefetch(a_.slot(query, key));
                const int64_t kv_head = head / (a_.heads / a_.kv_heads);
                const Block keys{a_.keys + kv_head * a_.key_width, key_offsets, a_.key_width},
                    values{a_.values + kv_head * a_.value_width, value_offsets, a_.value_width};
                float weights[BLOCK];
                score(a_.queries + query.row * a_.query_stride + head * a_.query_width(), keys, values, count, weights);
                const float kept = weigh(head, count, weights);
                int64_t at = 0;
                for (; at + 8 * LANES <= values.width; at += 8 * LANES)
                    mix<8>(sum_of(head) + at, kept, values.data + at, value_offsets, count, weights);
                for (; at < values.width; at += LANES)
                    mix<1>(sum_of(head) + at, kept, values.data + at, value_offsets, count, weights);
            }
        }
    }

    // Merges `count` consecutive partials, starting with this one, and writes the attention output.
    void finish(int64_t count, float* out) {
        for (int64_t head = 0; head < a_.heads; ++head, out += a_.value_width) {
            float top = best(head), total = 0;
            for (int64_t i = 1; i < count; ++i) top = std::max(top, later(i).best(head));
            std::fill_n(out, a_.value_width, 0.0f);
            for (int64_t i = 0; i < count; ++i) {
                const float share = exp(all(later(i).best(head) - top))[0];
                total += share * later(i).weight(head);
                for (int64_t at = 0; at < a_.value_width; ++at) out[at] += share * later(i).sum_of(head)[at];
            }
            for (int64_t at = 0; at < a_.value_width; ++at) out[at] /= total;
        }
    }

  private:
    static constexpr int BLOCK = 32;  // keys per block, small enough to stay in L1 across all heads

    // One head's keys or values for a block of positions.
    struct Block {
        const Stored* data;
        const int64_t* offsets;
        int64_t width;

        // Adds the lane-wise products of `query` with LANES rows, from `first` on.
        void multiply(const float* query, int first, Floats* products) const {
            for (int64_t at = 0; at < width; at += LANES)
                for (int i = 0; i < LANES; ++i) products[i] += load(query + at) * load(data + offsets[first + i] + at);
        }
    };

    float* sum_of(int64_t head) { return memory_ + head * (a_.value_width + 2); }
    float& best(int64_t head) { return sum_of(head)[a_.value_width]; }
    float& weight(int64_t head) { return sum_of(head)[a_.value_width + 1]; }
    Partial later(int64_t count) { return {a_, memory_ + count * size(a_)}; }

    // Each head reads only part of a slot, a pattern that the hardware prefetcher misses.
    void prefetch(int64_t slot) const {
        prefetch(a_.keys, slot, a_.kv_heads * a_.key_width), prefetch(a_.values, slot, a_.kv_heads * a_.value_width);
    }

    static void prefetch(const Stored* cache, int64_t slot, int64_t size) {
        for (int64_t at = slot * size; at < (slot + 1) * size; at += 64 / sizeof(Stored))
            __builtin_prefetch(cache + at, 0, 2);
    }

    void score(const float* query, const Block& keys, const Block& values, int count, float* scores) const {
        for (int first = 0; first < count; first += LANES) {
            Floats products[LANES] = {};
            keys.multiply(query, first, products);
            if (a_.is_latent) values.multiply(query + keys.width, first, products);
            const Floats scaled = sums(products) * a_.scale;
            store(scores + first, a_.softcap ? tanh(scaled / a_.softcap) * a_.softcap : scaled);
        }
        std::fill(scores + count, scores + BLOCK, -INFINITY);
    }

    // Converts scores to softmax weights. Returns the factor that rescales the earlier keys' weights.
    float weigh(int64_t head, int count, float* scores) {
        Floats tops = all(best(head)), total = {};
        for (int at = 0; at < count; at += LANES) tops = load(scores + at) > tops ? load(scores + at) : tops;
        float top = tops[0];
        for (int i = 1; i < LANES; ++i) top = std::max(top, tops[i]);
        for (int at = 0; at < count; at += LANES)
            store(scores + at, exp(load(scores + at) - top)), total += load(scores + at);
        const float kept = top == best(head) ? 1 : exp(all(best(head) - top))[0];
        best(head) = top, weight(head) = weight(head) * kept + sum(total);
        return kept;
    }

    template <int VECTORS>
    static void mix(float* into, float kept, const Stored* values, const int64_t* offsets, int count,
                    const float* weights) {
        Floats mixed[VECTORS];
        for (int v = 0; v < VECTORS; ++v) mixed[v] = load(into + v * LANES) * kept;
        for (int i = 0; i < count; ++i)
            for (int v = 0; v < VECTORS; ++v) mixed[v] += weights[i] * load(values + offsets[i] + v * LANES);
        for (int v = 0; v < VECTORS; ++v) store(into + v * LANES, mixed[v]);
    }

    const Attention<Stored>& a_;
    float* memory_;
};

// Compiles `work`, with all that it calls, for each instruction set.
template <class Work>
VECTORISED void vectorised(Work work) {
    work();
}

// Writes `out[row]` for each query. With too few queries to occupy the threads, splits each one's keys (split-KV).
template <class Stored>
void attend(const Attention<Stored>& a, const Query* queries, int64_t count, float* out, int threads) {
    int64_t keys = 0;
    for (int64_t i = 0; i < count; ++i) keys += queries[i].position + 1 - a.first_key(queries[i]);
    const int64_t parts = std::clamp<int64_t>(keys / count / 32, 1, (2 * threads + count - 1) / count),
                  size = Partial<Stored>::size(a);
    std::vector<float> memory(count * parts * size);
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (count * parts > 1)
    for (int64_t task = 0; task < count * parts; ++task) {
        const Query& query = queries[task / parts];
        const int64_t first = a.first_key(query), length = query.position + 1 - first, part = task % parts;
        Partial partial(a, &memory[task * size]);
        vectorised([&] {
            partial.attend(query, first + length * part / parts, first + length * (part + 1) / parts,
                           part ? nullptr : a.sinks);
            if (parts == 1) partial.finish(1, out + query.row * a.heads * a.value_width);
        });
    }
    for (int64_t i = 0; i < count && parts > 1; ++i)
        vectorised([&] {
            Partial(a, &memory[i * parts * size]).finish(parts, out + queries[i].row * a.heads * a.value_width);
        });
}

}  // namespace mw
