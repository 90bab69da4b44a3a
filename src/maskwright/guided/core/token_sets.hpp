// Interned token sets, and masks as interned unions of them.
//
// A mask is not stored as a bitmask. Most are one large shared set plus a few small ones, and writing those out is
// faster than reading a 16 KB bitmask that misses the CPU caches.
#pragma once

#include "trie.hpp"

namespace mw {

inline void add_span(std::vector<Span>& spans, Id begin, Id end) {
    if (!spans.empty() && spans.back().end == begin) spans.back().end = end;
    else if (begin < end) spans.push_back({begin, end});
}

// A token set, filtered to the tokens that start at most `max_chars` characters.
struct Part {
    Id set, max_chars = UNBOUNDED;
    auto operator<=>(const Part&) const = default;
};

class TokenSets {
  public:
    static constexpr Id EMPTY = 0;  // the id of both the empty set and the empty mask

    TokenSets(Ledger& ledger, const Trie& trie)
        : ledger_(ledger), trie_(trie), sets_(ledger, sizeof(Id*)), masks_(ledger) {
        set({}), masks_.intern({});
        stops = {set({{0, trie.stop_count}})};
    }

    Part stops;

    Id set(const std::vector<Span>& spans) {
        const Id id = sets_.intern(as_words(spans));
        if (id < rows_.size()) return id;
        size_t count = 0;
        for (Span span : spans) count += span.end - span.begin;
        rows_.emplace_back();
        if (count > 16 + trie_.mask_words / 8) {  // above this size, OR-ing a bitmask beats setting single bits
            ledger_.hold(trie_.mask_words * sizeof(Id));
            auto row = std::make_unique<Id[]>(trie_.mask_words);
            for (Span span : spans) trie_.add_tokens(span, row.get());
            rows_[id] = std::move(row);
        }
        return id;
    }

    Id mask(std::vector<Part>& parts) {
        std::erase_if(parts, [](Part part) { return part.set == EMPTY; });
        sort_unique(parts);
        return masks_.intern(as_words(parts));
    }

    Id mask_of(const std::vector<Span>& spans) {
        return spans.empty() ? EMPTY : masks_.intern(words_of({set(spans), UNBOUNDED}));
    }

    std::span<const Part> parts(Id mask) const { return as_records<Part>(masks_[mask]); }

    void write(Id mask, Id* __restrict out) const {
        const size_t words = trie_.mask_words;
        bool blank = true;
        for (Part part : parts(mask)) {
            const Id* __restrict row = rows_[part.set].get();
            if (!row) continue;
            const Id* __restrict fitting = part.max_chars == UNBOUNDED ? row : trie_.up_to(part.max_chars);
            if (blank && fitting == row) std::memcpy(out, row, words * sizeof(Id));
            else if (blank)
                for (size_t i = 0; i < words; ++i) out[i] = row[i] & fitting[i];
            else
                for (size_t i = 0; i < words; ++i) out[i] |= row[i] & fitting[i];
            blank = false;
        }
        if (blank) std::memset(out, 0, words * sizeof(Id));
        for (Part part : parts(mask))
            if (!rows_[part.set]) scatter(part, out);
    }

    // The tokens in a mask's small sets, without the stop tokens.
    std::vector<Id> few_tokens(Id mask) const {
        std::vector<Id> tokens;
        for (Part part : parts(mask))
            if (!rows_[part.set] && part != stops) each_token(part, [&](Id token) { tokens.push_back(token); });
        sort_unique(tokens);
        return tokens;
    }

  private:
    template <class Visit>
    void each_token(Part part, Visit visit) const {
        const Id* order = trie_.order.data();
        for (Span span : as_records<Span>(sets_[part.set]))
            for (Id at = span.begin; at < span.end; ++at)
                if (part.max_chars == UNBOUNDED || trie_.chars[order[at]] <= part.max_chars) visit(order[at]);
    }

    void scatter(Part part, Id* row) const {
        each_token(part, [row](Id token) { set_bit(row, token); });
    }

    Ledger& ledger_;
    const Trie& trie_;
    Interner sets_, masks_;
    std::vector<std::unique_ptr<Id[]>> rows_;  // each set's bitmask; null for a small set
};

}  // namespace mw
