// Tries a grammar's masks on random texts, to refuse one that would stall a batch.
//
// It counts steps, not time, and starts from empty tables and a fixed seed. So every process reaches the same verdict.
#pragma once

#include "matcher.hpp"

namespace mw {

struct Probe {
    int64_t tokens;   // in the first text; a few short ones follow, which may take other branches
    bool is_closing;  // the budget is that many tokens more than a shortest text; otherwise it is a typical one
    int64_t max_work, text_work, mask_work;  // limits for the whole probe, for each text, and for each mask

    // Returns the work done, or throws TooMuchWork past a limit.
    int64_t run(std::shared_ptr<Store> owner, nb::object rules) const {
        Store& store = *owner;
        const Store::Lock lock(store);
        const Store::Scratch scratch(store);
        const int64_t before = store.ledger.spent();
        const Guide guide(owner, rules, max_work);
        Machine& machine = guide.machine();
        const bool has_budget = is_closing || machine.closer().bound(machine.start) <= BUDGET / 2;
        walk(guide, has_budget, before + max_work);
        return store.ledger.spent() - before;
    }

  private:
    static constexpr int64_t TEXTS = 5, BUDGET = 2048;
    static constexpr size_t COMMON_WORDS = 32;  // of a bitmask: low ids are the short tokens, such as punctuation

    void walk(const Guide& guide, bool has_budget, int64_t probe_end) const {
        Store& store = *guide.store;
        std::vector<Id> row(store.trie.mask_words);
        uint64_t random = 0;
        for (int64_t text = 0; text < TEXTS; ++text) {
            Matcher matcher(guide, {});
            const int64_t text_end = std::min(probe_end, store.ledger.spent() + text_work);
            store.ledger.cap(text_end);
            int64_t budget = is_closing ? int64_t(matcher.finishing_tokens().size()) + tokens : BUDGET;
            Id token = NONE;
            for (int64_t left = text ? tokens / 8 : tokens; left > 0; --left) {
                store.ledger.cap(std::min(text_end, store.ledger.spent() + mask_work));
                if (token != NONE) matcher.advance(token);
                matcher.write(matcher.mask(has_budget ? std::optional(budget--) : std::nullopt), row.data());
                if (matcher.is_overworked()) throw NamedRefusal("TooMuchWork");
                for (Id stop : store.vocabulary.stop_ids) clear_bit(row.data(), stop);
                if ((token = any_token(row, random = mix(random + 1))) == NONE) break;
            }
        }
    }

    static Id any_token(const std::vector<Id>& row, uint64_t random) {
        const size_t start = (random >> 8) % (random % 3 ? row.size() : COMMON_WORDS);
        const int turn = int(random >> 3 & 31);
        for (size_t i = 0; i < row.size(); ++i)
            if (const size_t word = (start + i) % row.size(); row[word])
                return Id(32 * word + (std::countr_zero(std::rotr(row[word], turn)) + turn) % 32);
        return NONE;
    }
};

}  // namespace mw
