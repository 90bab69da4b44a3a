// Shrinks an alternation by dropping the options that others subsume, and by joining adjacent repeat counts.
//
// The derivative of `(.{1,200}\n?){1,50}` has an option for each way to split the text so far: up to 10,000. Two of
// them match all that the others do.
#pragma once

#include "terms.hpp"

namespace mw {

// Adds `option` to `kept`, merged with each that `united` gives an id for.
template <class Unite>
void add_united(std::vector<Id>& kept, Id option, Unite united) {
    constexpr size_t MAX_COMPARED = 16;  // or the work would be quadratic
    for (size_t i = kept.size(); i-- && i + MAX_COMPARED >= kept.size();)
        if (const Id both = united(kept[i], option); both != NONE)
            option = both, kept.erase(kept.begin() + i), i = kept.size();
    kept.push_back(option);
}

// Sorts `records`, and merges the last `field` of those that are otherwise equal, where `united(record, a, b)` can.
template <class Record, class Unite>
void unite(std::vector<Record>& records, Id Record::* field, Unite united) {
    sort_unique(records);
    size_t size = 0;
    for (size_t begin = 0, end = 1; begin < records.size(); begin = end++) {
        Record record = records[begin];
        auto is_alike = [&](Record other) { return other.*field = record.*field, other == record; };
        if (end == records.size() || !is_alike(records[end])) {
            records[size++] = record;
            continue;
        }
        std::vector<Id> kept{record.*field};
        for (; end < records.size() && is_alike(records[end]); ++end)
            add_united(kept, records[end].*field, [&](Id a, Id b) { return united(record, a, b); });
        sort_unique(kept);
        for (Id value : kept) record.*field = value, records[size++] = record;
    }
    records.resize(size);
}

class Subsumption {
  public:
    Subsumption(Ledger& ledger, Terms& terms) : ledger_(ledger), terms_(terms), covers_(ledger) {}

    // A regex with the same language as `r`.
    Id reduced(Id r) {
        if (terms_.kind(r) != Terms::ALT || !terms_.facts(r).counts || terms_.parts(r).size() > MAX_OPTIONS) return r;
        std::vector<Id> kept;
        for (Id option : terms_.parts(r)) add_united(kept, option, [&](Id a, Id b) { return united(a, b); });
        return terms_.alt(kept);
    }

    // One regex for `a` or `b` that is no larger than they are, or NONE.
    Id united(Id a, Id b) {
        ledger_.spend(4);
        if (!terms_.facts(a).counts && !terms_.facts(b).counts) return NONE;
        if (covers(a, b)) return a;
        if (covers(b, a)) return b;
        const Repeat x = as_repeat(a), y = as_repeat(b);
        if (x.body == y.body && std::max(x.min, y.min) <= uint64_t(std::min(x.max, y.max)) + 1)
            return terms_.repeat(x.body, std::min(x.min, y.min), std::max(x.max, y.max));
        if (terms_.kind(a) != Terms::CAT || terms_.kind(b) != Terms::CAT) return NONE;
        const Ledger::Level level(ledger_);
        const Words p = terms_.parts(a), q = terms_.parts(b);
        const Id head = p[0] == q[0] ? p[0] : p[1] == q[1] ? united(p[0], q[0]) : NONE;
        const Id tail = p[1] == q[1] ? p[1] : p[0] == q[0] ? united(p[1], q[1]) : NONE;
        return head == NONE || tail == NONE ? NONE : terms_.cat(head, tail);
    }

  private:
    static constexpr size_t MAX_OPTIONS = 64;  // more are a list of words, or past help

    struct Repeat {
        Id body, min, max;
    };

    Repeat as_repeat(Id r) const {
        const Words p = terms_.parts(r);
        return terms_.kind(r) == Terms::REPEAT ? Repeat{p[0], p[1], p[2]} : Repeat{r, 1, 1};
    }

    bool matches_empty(Id r) const { return terms_.nullable(r) && !terms_.facts(r).looks; }

    // Whether `a` provably matches all that `b` does. With `open_ended`, any text may follow each.
    bool covers(Id a, Id b, bool open_ended = false) {
        if (a == b || (matches_empty(a) && (open_ended || b == Terms::EPSILON))) return true;
        const Terms::Facts &f = terms_.facts(a), &g = terms_.facts(b);
        if (f.min_length > g.min_length || (!open_ended && f.max_length < g.max_length) || !g.first.within(f.first))
            return false;
        if (terms_.kind(a) == Terms::SET) return false;
        const Ledger::Level level(ledger_);
        ledger_.spend(8);
        return covers_.get(a, b << 1 | open_ended, [&] { return compare(a, b, open_ended); });
    }

    bool compare(Id a, Id b, bool open_ended) {
        const Words p = terms_.parts(a), q = terms_.parts(b);
        if (terms_.kind(b) == Terms::ALT)
            return std::ranges::all_of(q, [&](Id option) { return covers(a, option, open_ended); });
        switch (terms_.kind(a)) {
            case Terms::ALT: return std::ranges::any_of(p, [&](Id option) { return covers(option, b, open_ended); });
            case Terms::CAT:
                if (terms_.kind(b) == Terms::CAT) {
                    const bool ends_freely =
                        p[1] == Terms::EVERYTHING && !terms_.facts(a).looks && !terms_.facts(b).looks;
                    if (covers(p[0], q[0], ends_freely) && (ends_freely || covers(p[1], q[1], open_ended))) return true;
                }
                return (matches_empty(p[0]) && covers(p[1], b, open_ended)) ||
                       (matches_empty(p[1]) && covers(p[0], b, open_ended));
            case Terms::REPEAT: {
                const Repeat x = as_repeat(a), y = as_repeat(b);
                return x.min <= y.min && (open_ended || x.max >= y.max) && covers(x.body, y.body);
            }
            default: return false;
        }
    }

    Ledger& ledger_;
    Terms& terms_;
    Memo<bool> covers_;
};

}  // namespace mw
