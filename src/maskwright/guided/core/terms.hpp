// Hash-consed regular expressions: their constructors, and the facts known of each.
//
// A lexeme is a regex over Unicode scalar values; a rule body is a regex over grammar symbols. Constructors simplify,
// so that equivalent regexes tend to share an id, and so that a regex without intersection, complement, look-ahead or
// remainder matches nothing only if it is NOTHING.
#pragma once

#include "substrings.hpp"

namespace mw {

struct Range {
    Id first, last;
    auto operator<=>(const Range&) const = default;
};

constexpr Id LAST_CHAR = 0x10FFFF;
constexpr Range SURROGATES{0xD800, 0xDFFF};

// What a JSON string takes as it is.
constexpr Chars UNESCAPED{{~0ull << 0x20 & ~(1ull << '"'), ~(1ull << ('\\' - 64))}, true};

class Terms {
  public:
    enum Kind : Id { VOID, EMPTY, SET, CAT, ALT, AND, NOT, REPEAT, LOOK, REMAINDER, SPAN };
    static constexpr Id NOTHING = 0, EPSILON = 1, ANY_CHAR = 2, EVERYTHING = 3;

    struct Facts {
        Chars first;                // a superset of the characters that a match can start with
        Id min_length, max_length;  // bounds on a match; min_length is exact unless `hard`
        bool nullable;              // matches the empty string at the end of the text
        bool hard = false;          // may match nothing although it is not NOTHING
        bool looks = false;         // contains a look-ahead
        bool endless = false;       // provably matches infinitely many texts
        bool counts = false;        // contains a repeat with a bound above 1
        bool has_sets = false;      // contains a complement or a set of several characters
        bool wide = false;          // contains a complement or a large set
        bool has_ascii = false,
             has_unescaped = false;  // not `hard`, and each of its sets has such a one-byte character
        Id stamp = 0;
    };

    explicit Terms(Ledger& ledger) : ledger_(ledger), nodes_(ledger, sizeof(Facts)) {
        make({VOID}), make({EMPTY});
        set({{0, SURROGATES.first - 1}, {SURROGATES.last + 1, LAST_CHAR}});
        repeat(ANY_CHAR, 0, UNBOUNDED);
    }

    Id size() const { return nodes_.size(); }
    Kind kind(Id r) const { return Kind(nodes_[r][0]); }
    Words parts(Id r) const { return nodes_[r].subspan(1); }
    std::span<const Range> ranges(Id set) const { return as_records<Range>(parts(set)); }
    const Facts& facts(Id r) const { return facts_[r]; }
    bool nullable(Id r) const { return facts_[r].nullable; }
    bool is_run(Id r) const { return kind(r) == REPEAT && kind(parts(r)[0]) == SET; }
    const Substrings& text_of(Id span) const { return texts_[parts(span)[0]]; }
    bool is_cofinite(Id r) const { return kind(r) == NOT && facts_[parts(r)[0]].max_length != UNBOUNDED; }

    // Within its bounds.
    bool has_every_length(Id r) const { return is_run(r) || (kind(r) == SPAN && text_of(r).ends_anywhere()); }

    Id single(Id c) {
        if (c >= 256) return make({SET, c, c});
        return singles_[c] ? singles_[c] : singles_[c] = make({SET, c, c});
    }

    Id set(std::vector<Range> ranges) {
        std::ranges::sort(ranges);
        std::vector<Id> words{SET};
        for (Range range : ranges) {
            if (words.size() > 1 && range.first <= words.back() + 1) words.back() = std::max(words.back(), range.last);
            else words.insert(words.end(), {range.first, range.last});
        }
        return ranges.empty() ? NOTHING : make(words);
    }

    Id cat(Id a, Id b) {
        if (a == NOTHING || b == NOTHING) return NOTHING;
        if (a == EPSILON || b == EPSILON) return a == EPSILON ? b : a;
        if (b == EVERYTHING && nullable(a) && !facts_[a].looks) return EVERYTHING;
        if (kind(a) == LOOK && kind(b) == CAT && kind(parts(b)[0]) == LOOK)  // merge, or they grow without bound
            return cat(look(both(parts(a)[0], parts(parts(b)[0])[0])), parts(b)[1]);
        return make({CAT, a, b});
    }

    Id either(Id a, Id b) { return a == NOTHING || a == b ? b : b == NOTHING ? a : alt(words_of({a, b})); }
    Id both(Id a, Id b) { return a == EVERYTHING ? b : b == EVERYTHING ? a : all_of(words_of({a, b})); }
    Id alt(Words options) { return join(ALT, options, NOTHING, EVERYTHING); }
    Id all_of(Words terms) { return join(AND, terms, EVERYTHING, NOTHING); }

    Id negate(Id r) {
        if (r == NOTHING || r == EVERYTHING) return r == NOTHING ? EVERYTHING : NOTHING;
        return kind(r) == NOT ? parts(r)[0] : make({NOT, r});
    }

    Id repeat(Id r, Id min, Id max) {
        if (min > max) return NOTHING;
        if (max == 0 || r == EPSILON) return EPSILON;
        if (r == NOTHING) return min ? NOTHING : EPSILON;
        if (nullable(r) && !facts_[r].looks) min = 0;
        if (min == 1 && max == 1) return r;
        if (kind(r) == REPEAT && parts(r)[1] <= 1 && parts(r)[2] == UNBOUNDED && min <= 1)
            return repeat(parts(r)[0], min & parts(r)[1], UNBOUNDED);
        return make({REPEAT, r, min, max});
    }

    // A zero-width look-ahead: the whole remaining text must match `rest`.
    Id look(Id rest) { return rest == NOTHING ? NOTHING : rest == EVERYTHING ? EPSILON : make({LOOK, rest}); }

    // Texts whose digits, written after `so_far` and read as one number, are a multiple of `modulus`.
    Id remainder(Id modulus, Id so_far) { return modulus == 1 ? EVERYTHING : make({REMAINDER, modulus, so_far}); }

    // The non-empty substrings of `text` that start and end where its symbols allow.
    Id spans(Words text) {
        texts_.emplace_back(ledger_, text);
        return texts_.back().longest(Substrings::START) ? make({SPAN, Id(texts_.size() - 1), Substrings::START})
                                                        : NOTHING;
    }

    // Returns a set S such that every string over S is a prefix of some match. Here `beyond` means all non-ASCII
    // characters.
    Chars opening_loop(Id r, int depth = 4) const {
        const Words p = parts(r);
        if (facts_[r].max_length != UNBOUNDED || facts_[r].hard || !depth) return {};
        if (kind(r) == CAT) return opening_loop(p[0], depth - 1);
        if (is_run(r)) {
            const auto all = ranges(p[0]);
            Chars chars = facts_[r].first;
            chars.beyond = all.size() > 1 && all.back() == ranges(ANY_CHAR).back() &&
                           all[all.size() - 2].first <= 0x80 && all[all.size() - 2].last == SURROGATES.first - 1;
            return chars;
        }
        Chars widest;
        if (kind(r) == ALT)
            for (Id part : p)
                if (const Chars chars = opening_loop(part, depth - 1); widest.within(chars)) widest = chars;
        return widest;
    }

  protected:
    static constexpr Id WIDE_SET = 20;  // characters; low enough that [a-z] is wide

    static Id capped(uint64_t length) { return Id(std::min<uint64_t>(length, UNBOUNDED - 1)); }

    Id make(std::initializer_list<Id> words) { return make(words_of(words)); }

    Id make(Words words) {
        const Id r = nodes_.intern(words);
        if (r == facts_.size()) facts_.push_back(find_facts(r)), note_contents(r);
        return r;
    }

    // Sets the facts that say what a regex contains.
    void note_contents(Id r) {
        const Words p = parts(r);
        Facts& f = facts_[r];
        f.counts = kind(r) == REPEAT && (p[1] > 1 || (p[2] > 1 && p[2] != UNBOUNDED));
        uint64_t chars = 0;
        if (kind(r) == SET)
            for (Range range : ranges(r)) chars += range.last - range.first + 1;
        f.wide = kind(r) == NOT || chars > WIDE_SET;
        f.has_sets = kind(r) == NOT || chars > 1;
        const bool has_operands =
            kind(r) == CAT || kind(r) == ALT || kind(r) == AND || kind(r) == NOT || kind(r) == LOOK;
        f.has_ascii = kind(r) == SET ? (f.first & ~Chars::of("\\\x80")).any() : !f.hard && kind(r) != SPAN;
        f.has_unescaped = f.has_ascii && (kind(r) != SET || (f.first & UNESCAPED & ~Chars::of("\x80")).any());
        for (Id part : p.first(has_operands ? p.size() : kind(r) == REPEAT)) {
            const Facts& g = facts_[part];
            f.counts |= g.counts, f.wide |= g.wide, f.has_sets |= g.has_sets;
            f.has_ascii &= g.has_ascii, f.has_unescaped &= g.has_unescaped;
        }
    }

    Id join(Kind joint, Words operands, Id neutral, Id absorbing) {
        std::vector<Id>& words = joined_;
        words.clear();
        for (Id r : operands) {
            if (r == absorbing) return absorbing;
            if (kind(r) == joint) words.insert(words.end(), parts(r).begin(), parts(r).end());
            else if (r != neutral) words.push_back(r);
        }
        sort_unique(words);
        if (words.size() < 2) return words.empty() ? neutral : words[0];
        words.insert(words.begin(), joint);
        const Id r = make(words);
        return facts_[r].min_length > facts_[r].max_length ? NOTHING : r;
    }

    Facts find_facts(Id r) const {
        const Words p = parts(r);
        switch (kind(r)) {
            case VOID: return {{}, UNBOUNDED, 0, false};
            case EMPTY: return {{}, 0, 0, true};
            case SET: {
                Facts f{{}, 1, 1, false};
                for (Range range : ranges(r)) {
                    for (Id c = range.first; c <= range.last && c < 128; ++c) f.first.add(c);
                    f.first.add(range.last);
                }
                return f;
            }
            case CAT: {
                const Facts &a = facts_[p[0]], &b = facts_[p[1]];
                const bool unbounded = a.max_length == UNBOUNDED || b.max_length == UNBOUNDED, hard = a.hard || b.hard;
                return {a.min_length ? a.first : a.first | b.first,
                        capped(uint64_t(a.min_length) + b.min_length),
                        unbounded ? UNBOUNDED : capped(uint64_t(a.max_length) + b.max_length),
                        a.nullable && b.nullable,
                        hard,
                        a.looks || b.looks,
                        unbounded && !hard};
            }
            case ALT: {
                Facts f{{}, UNBOUNDED, 0, false};
                for (Id part : p) {
                    const Facts& g = facts_[part];
                    f = {f.first | g.first,
                         std::min(f.min_length, g.min_length),
                         std::max(f.max_length, g.max_length),
                         f.nullable || g.nullable,
                         f.hard || g.hard,
                         f.looks || g.looks,
                         f.endless || g.endless};
                }
                return f;
            }
            case AND: {
                Facts f{Chars::all(), 0, UNBOUNDED, true, true, false, true};
                int open_terms = 0;  // an infinite language stays infinite when intersected with cofinite ones
                for (Id part : p) {
                    const Facts& g = facts_[part];
                    open_terms += !is_cofinite(part);
                    f = {f.first & g.first,
                         std::max(f.min_length, g.min_length),
                         std::min(f.max_length, g.max_length),
                         f.nullable && g.nullable,
                         true,
                         f.looks || g.looks,
                         f.endless && g.endless && open_terms < 2};
                }
                return f;
            }
            case NOT: {
                const Facts& a = facts_[p[0]];
                return {Chars::all(), a.nullable && !a.looks, UNBOUNDED, !a.nullable, true, a.looks, is_cofinite(r)};
            }
            case REPEAT: {
                const Facts& a = facts_[p[0]];
                const bool unbounded = a.max_length == UNBOUNDED || p[2] == UNBOUNDED;
                return {a.first,
                        capped(uint64_t(a.min_length) * p[1]),
                        unbounded ? UNBOUNDED : capped(uint64_t(a.max_length) * p[2]),
                        a.nullable || !p[1],
                        a.hard,
                        a.looks,
                        unbounded && !a.hard};
            }
            case LOOK: return {{}, 0, 0, facts_[p[0]].nullable, true, true};
            case SPAN: {
                const Substrings& text = text_of(r);
                Facts f{{}, text.shortest(p[1]), text.longest(p[1]), text.shortest(p[1]) == 0};
                text.each_next(p[1], [&](Id c, Id) { f.first.add(c); });
                return f;
            }
            case REMAINDER: break;
        }
        return {Chars::all(), p[1] != 0, UNBOUNDED, p[1] == 0, true};
    }

    Ledger& ledger_;
    Interner nodes_;
    std::vector<Facts> facts_;
    std::vector<Substrings> texts_;
    Id singles_[256] = {};
    std::vector<Id> joined_;  // scratch
};

}  // namespace mw
