// Brzozowski derivatives of regular expressions.
#pragma once

#include <numeric>

#include "subsumption.hpp"

namespace mw {

class Regexes : public Terms {
  public:
    explicit Regexes(Ledger& ledger)
        : Terms(ledger), subsumption_(ledger, *this), derivatives_(ledger), twins_(ledger), index_of_(ledger),
          indexes_(ledger) {}

    // The derivative of `r` by `c`.
    Id derive(Id r, Id c) {
        if (!facts_[r].first.has(c)) return NOTHING;
        const Words p = parts(r);
        if (kind(r) == SET) return contains(r, c) ? EPSILON : NOTHING;
        if (kind(r) == CAT && kind(p[0]) == SET) return contains(p[0], c) ? p[1] : NOTHING;
        if (r == EVERYTHING) return r;
        ledger_.spend(4);
        return derivatives_.get(r, c, [&] { return subsumption_.reduced(compute_derivative(r, c)); });
    }

    // One regex for `a` or `b` that is no larger than they are, or NONE.
    Id united(Id a, Id b) { return subsumption_.united(a, b); }

    // Adds `word` to `words`, a set built by this function. The regex is shaped as a trie, so insertion is cheap.
    Id with_word(Id words, Words word) {
        std::vector<Id> path{words};
        for (Id c : word) path.push_back(derive(path.back(), c));
        Id grown = either(path.back(), EPSILON);
        for (size_t i = word.size(); i--;) {
            std::vector<Id> options{cat(single(word[i]), grown)};
            const Id replaced = cat(single(word[i]), path[i + 1]);
            for (Id option : kind(path[i]) == ALT ? parts(path[i]) : Words(&path[i], 1))
                if (option != replaced) options.push_back(option);
            grown = alt(options);
        }
        return grown;
    }

    // Appends the character sets that the derivatives of `r` depend on, without duplicates.
    void first_sets(Id r, std::vector<Id>& sets) {
        const Id stamp = ++stamp_;
        std::vector<Id>& open = open_;
        for (open.assign(1, r); !open.empty();) {
            r = open.back(), open.pop_back();
            if (facts_[r].stamp == stamp) continue;
            facts_[r].stamp = stamp;
            ledger_.spend(2);
            const Words p = parts(r);
            switch (kind(r)) {
                case SET: sets.push_back(r); break;
                case CAT: open.insert(open.end(), p.begin(), p.begin() + (facts_[p[0]].min_length ? 1 : 2)); break;
                case ALT:
                case AND:
                case NOT:
                case LOOK: open.insert(open.end(), p.begin(), p.end()); break;
                case REPEAT: open.push_back(p[0]); break;
                case REMAINDER:
                    for (Id digit = '0'; digit <= '9'; ++digit) open.push_back(single(digit));
                    break;
                case SPAN: text_of(r).each_next(p[1], [&](Id c, Id) { open.push_back(single(c)); }); break;
                case VOID:
                case EMPTY: break;
            }
        }
    }

    // A regex that behaves like `r` on all inputs of up to `horizon` characters, without the counts that those cannot
    // reach. Requires that `r` is not `hard`. With `keeps_minimums`, the distance to a match stays the same too.
    Id near_sighted(Id r, Id horizon, bool keeps_minimums) {
        if (!facts_[r].counts || facts_[r].max_length <= horizon) return r;
        const Ledger::Level level(ledger_);
        return twins_.get(r, horizon << 1 | keeps_minimums, [&] {
            const Words p = parts(r);
            auto twin = [&](Id part) { return near_sighted(part, horizon, keeps_minimums); };
            ledger_.spend(4 * p.size());
            if (kind(r) == REPEAT)
                return repeat(twin(p[0]), keeps_minimums ? p[1] : std::min(p[1], horizon + 1),
                              p[2] > horizon ? UNBOUNDED : p[2]);
            if (kind(r) == CAT) return cat(twin(p[0]), twin(p[1]));
            std::vector<Id> options;
            for (Id part : p) options.push_back(twin(part));
            return subsumption_.reduced(alt(options));
        });
    }

  private:
    static constexpr size_t MIN_INDEXED = 32;

    bool contains(Id set, Id c) const {
        const auto all = ranges(set);
        const auto found = std::ranges::lower_bound(all, c, {}, &Range::last);
        return found != all.end() && found->first <= c;
    }

    // The options of an alternation that may start with `c`. A long list of words is indexed by its first characters.
    Words options_for(Id r, Id c) {
        const Words all = parts(r);
        if (all.size() < MIN_INDEXED || c >= 128) return all;
        const Id found = index_of_.get(r, 0, [&] {
            std::vector<Id> index(129, 0);  // where the options of each character begin, and then the options
            for (Id option : all) facts_[option].first.each_ascii([&](uint8_t first) { ++index[first]; });
            index[0] += 129;
            std::partial_sum(index.begin(), index.end(), index.begin());
            ledger_.spend(index.back());
            if (index.back() > 129 + 4 * all.size()) return NONE;
            index.resize(index.back());
            for (Id option : all)
                facts_[option].first.each_ascii([&](uint8_t first) { index[--index[first]] = option; });
            return indexes_.intern(index);
        });
        if (found == NONE) return all;
        const Words index = indexes_[found];
        return index.subspan(index[c], index[c + 1] - index[c]);
    }

    Id compute_derivative(Id r, Id c) {
        const Ledger::Level level(ledger_);
        const Words p = parts(r);
        switch (kind(r)) {
            case CAT: {
                const Id inside = cat(derive(p[0], c), p[1]), skip = skipping(p[0], c);
                return skip == NOTHING ? inside : either(inside, cat(skip, derive(p[1], c)));
            }
            case ALT:
            case AND: {
                const Words parts = kind(r) == ALT ? options_for(r, c) : p;
                ledger_.spend(parts.size());
                std::vector<Id> derived;
                for (Id part : parts)
                    if (const Id d = derive(part, c); d != NOTHING) derived.push_back(d);
                    else if (kind(r) == AND) return NOTHING;
                return kind(r) == ALT ? alt(derived) : all_of(derived);
            }
            case NOT: return negate(derive(p[0], c));
            case REPEAT: {
                const Id d = derive(p[0], c), max = p[2] - (p[2] != UNBOUNDED);
                const Id plain = cat(d, repeat(p[0], p[1] - (p[1] > 0), max));
                if (p[1] < 2 || !facts_[p[0]].looks) return plain;
                return either(plain, cat(skipping(p[0], c), cat(d, repeat(p[0], 0, max))));  // empty repeats count too
            }
            case REMAINDER: return c < '0' || c > '9' ? r : remainder(p[0], Id((p[1] * 10ull + c - '0') % p[0]));
            case SPAN: {
                Id next = NOTHING;
                text_of(r).each_target(p[1], c, [&](Id state) { next = either(next, make({SPAN, p[0], state})); });
                return next;
            }
            default: return NOTHING;
        }
    }

    // The look-ahead that remains when `r` matches the empty string and `c` comes next.
    Id skipping(Id r, Id c) {
        if (!facts_[r].looks) return nullable(r) ? EPSILON : NOTHING;
        return look(derive(empty_when(r), c));
    }

    // Returns the regex of remaining texts before which `r` can match the empty string.
    Id empty_when(Id r) {
        if (!facts_[r].looks || facts_[r].min_length) return nullable(r) ? EVERYTHING : NOTHING;
        const Ledger::Level level(ledger_);
        const Words p = parts(r);
        return derivatives_.get(r, NONE, [&] {
            if (kind(r) == LOOK) return p[0];
            if (kind(r) == NOT) return negate(empty_when(p[0]));
            if (kind(r) == REPEAT) return p[1] ? empty_when(p[0]) : EVERYTHING;
            std::vector<Id> conditions;
            for (Id part : p) conditions.push_back(empty_when(part));
            return kind(r) == ALT ? alt(conditions) : all_of(conditions);
        });
    }

    Subsumption subsumption_;
    Memo<> derivatives_, twins_, index_of_;
    Interner indexes_;
    Id stamp_ = 0;
    std::vector<Id> open_;  // scratch
};

}  // namespace mw
