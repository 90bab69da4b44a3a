// The state of a Members list within an Earley item: the keys used so far, and which members may come next.
#pragma once

#include "grammar.hpp"

namespace mw {

class Progress {
  public:
    Progress(const Members& list, Words words) : list_(list), words_(words) {}

    static std::vector<Id> start(const Members& list) {
        std::vector<Id> words(TAKEN + (list.named - list.ordered + 31) / 32, 0);
        words[REQUIRED_LEFT] = Id(list.required.size());
        words[NAMED_LEFT] = list.named;
        words[OPEN_LEFT] = list.open_supply;
        words[OPEN_KEYS] = Regexes::NOTHING;
        return words;
    }

    Id count() const { return words_[COUNT]; }
    Id missing() const { return list_.min - std::min(list_.min, count()); }
    Id open_keys() const { return words_[OPEN_KEYS]; }  // the open keys already used, as a regex
    bool can_close() const { return !words_[REQUIRED_LEFT] && !missing(); }

    bool is_left(Id index) const {
        if (index < list_.ordered) return index >= words_[NEXT];
        const Id bit = index - list_.ordered;
        return index >= list_.named || !(words_[TAKEN + bit / 32] >> (bit % 32) & 1);
    }

    // Calls `offer` for each member after which the list can still be closed, until it returns false.
    template <class Offer>
    void offer(Offer offer) const {
        for (Id index = words_[NEXT]; index < list_.members.size(); ++index) {
            if (!is_left(index)) continue;
            const bool required = list_.members[index].required;
            const uint64_t fewest = uint64_t(count()) + 1 + words_[REQUIRED_LEFT] - required;
            const uint64_t most = uint64_t(count()) + words_[NAMED_LEFT] - skipped(index) + words_[OPEN_LEFT];
            if (fewest <= list_.max && most >= list_.min && !offer(index)) return;
            if (required && (index < list_.ordered || list_.waits_for_required)) return;
        }
    }

    std::vector<Id> after(Id index, Id open_keys) const {
        std::vector<Id> words(words_.begin(), words_.end());
        // Counters saturate once they no longer matter, so that long lists reuse the same states.
        words[COUNT] += list_.max != UNBOUNDED || count() < std::max<Id>(list_.min, 1);
        words[REQUIRED_LEFT] -= list_.members[index].required;
        words[NAMED_LEFT] -= skipped(index) + (index < list_.named);
        words[NEXT] = std::min(index + 1, list_.ordered);
        words[OPEN_KEYS] = open_keys;
        if (index >= list_.named) words[OPEN_LEFT] -= words[OPEN_LEFT] > 0;
        else if (index >= list_.ordered)
            words[TAKEN + (index - list_.ordered) / 32] |= Id{1} << ((index - list_.ordered) % 32);
        if (words[COUNT] >= list_.min) words[OPEN_LEFT] = 0;
        return words;
    }

  private:
    enum Field { NEXT, COUNT, REQUIRED_LEFT, NAMED_LEFT, OPEN_LEFT, OPEN_KEYS, TAKEN };

    // The number of ordered members that taking `index` skips.
    Id skipped(Id index) const { return std::min(index, list_.ordered) - words_[NEXT]; }

    const Members& list_;
    Words words_;
};

}  // namespace mw
