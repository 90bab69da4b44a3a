// A lazily built byte-level DFA, shared by all lexemes.
//
// A state is the remainder of a lexeme: a regex over characters, bounds on their count, and a decoder state. Any state
// that cannot reach a match is DEAD.
#pragma once

#include <string>

#include "decoder.hpp"
#include "explorer.hpp"

namespace mw {

struct Lexeme {
    Id regex;
    Id min = 0, max = UNBOUNDED;  // characters remaining, including a partial one
    Encoding encoding = Encoding::TEXT;
    Id follow = 0;  // an interned set of the bytes that may follow the lexeme; 0 is any byte
    Decoder decoder = {};
};

class Lexer {
  public:
    static constexpr Id DEAD = 0;
    static constexpr Id TOO_LONG = Id{1} << 30;

    explicit Lexer(Ledger& ledger)
        : regexes(ledger), ledger_(ledger), explorer_(ledger, regexes), states_(ledger, sizeof(State)), steps_(ledger),
          needs_(ledger), twins_(ledger), endings_(ledger), shortest_(ledger), follows_(ledger) {
        intern(Chars::all());
        intern(Lexeme{Regexes::NOTHING});
    }

    Regexes regexes;

    const Lexeme& operator[](Id state) const { return info_[state].lexeme; }
    bool accepts(Id state) const { return info_[state].accepts; }
    const Chars& first(Id state) const { return info_[state].first; }  // a superset of the allowed next bytes

    // Whether the state provably matches infinitely many texts.
    bool is_endless(Id state) const {
        return regexes.facts((*this)[state].regex).endless && (*this)[state].max == UNBOUNDED;
    }

    Id state(Lexeme lexeme) {
        if (lexeme.decoder.phase == Decoder::BROKEN) return DEAD;
        if (lexeme.decoder.inside_char()) return inside_char(lexeme);
        lexeme.regex = hoist_counts(lexeme.regex, lexeme);
        if (!explorer_.can_end(lexeme.regex, lexeme.min, lexeme.max)) return DEAD;
        const Regexes::Facts& facts = regexes.facts(lexeme.regex);
        if (lexeme.min <= facts.min_length) lexeme.min = 0;
        if (lexeme.max >= facts.max_length) lexeme.max = UNBOUNDED;
        return intern(lexeme);
    }

    Id step(Id state, uint8_t byte) {
        const State& info = info_[state];
        if (info.table != NONE && tables_[info.table + byte] != NONE) return tables_[info.table + byte];
        return info.first.has(byte) ? slow_step(state, byte) : DEAD;
    }

    // Whether all bytes of a class lead from `state` to one state. May give false negatives.
    bool is_uniform(Id state, uint8_t byte_class) {
        const Range bytes = BYTE_CLASSES[byte_class];
        const uint8_t bit = uint8_t(1 << byte_class);
        if (!(info_[state].classes_tested & bit)) {
            if (alike(state, bytes.first).last >= bytes.last) info_[state].uniform_classes |= bit;
            info_[state].classes_tested |= bit;
        }
        return info_[state].uniform_classes & bit;
    }

    // Whether the lexeme has no closing quote, and takes enough bytes for thousands of tokens to cross its end.
    bool ends_freely(Id state) const {
        return (*this)[state].encoding == Encoding::TEXT && regexes.facts((*this)[state].regex).wide;
    }

    // The same state, for a lexeme that only `bytes` can follow.
    Id followed_by(Id start, const Chars& bytes) {
        Lexeme lexeme = (*this)[start];
        lexeme.follow = intern(bytes);
        return intern(lexeme);
    }

    Chars follow(const Lexeme& lexeme) const {
        const Words words = follows_[lexeme.follow];
        Chars bytes{{}, bool(words[4])};
        std::memcpy(bytes.ascii, words.data(), sizeof(bytes.ascii));
        return bytes;
    }

    // The state after any non-ASCII character, or NONE if they differ.
    Id after_non_ascii(Id start) {
        Lexeme next = (*this)[start];
        if (!first(start).beyond) return DEAD;
        const Id low = sole_target(next.regex, {0x80, SURROGATES.first - 1});
        if (next.decoder.phase != Decoder::BETWEEN || low == NONE ||
            low != sole_target(next.regex, {SURROGATES.last + 1, LAST_CHAR}))
            return NONE;
        next.regex = low, next.min -= next.min > 0, next.max -= next.max != UNBOUNDED;
        return state(next);
    }

    struct Texts {
        Id regex = Regexes::NOTHING, count = 0, most_bytes = 0;
    };

    // Up to `count` of the state's texts: those that `ending` would give in turn, were each excluded after its use.
    Texts shortest_texts(Id start, Id count) {
        return shortest_.get(start, count, [&] {
            Texts texts;
            for (Id left; texts.count < count && (left = without(start, texts.regex)) != DEAD;) {
                const std::string bytes = ending(left);
                texts = {regexes.with_word(texts.regex, decode(left, bytes)), texts.count + 1,
                         std::max(texts.most_bytes, Id(bytes.size()))};
            }
            return texts;
        });
    }

    // Drops the maximum length if no input of `horizon` characters, and no ending after it, can reach that.
    Id without_distant_max(Id start, Id horizon) {
        Lexeme lexeme = (*this)[start];
        if (lexeme.max == UNBOUNDED || lexeme.decoder.inside_char()) return start;
        if (lexeme.max <= uint64_t(horizon) + explorer_.farthest(lexeme.regex, lexeme.min)) return start;
        lexeme.max = UNBOUNDED;
        return state(lexeme);
    }

    // One state for the texts of two that differ only in their counts, or NONE.
    Id united(Id first, Id second) {
        Lexeme a = (*this)[first];
        const Lexeme b = (*this)[second];
        if (a.decoder != b.decoder) return NONE;
        if (a.regex == b.regex && std::max(a.min, b.min) <= uint64_t(std::min(a.max, b.max)) + 1)
            a.min = std::min(a.min, b.min), a.max = std::max(a.max, b.max);
        else if (a.min != b.min || a.max != b.max || (a.regex = regexes.united(a.regex, b.regex)) == NONE) return NONE;
        return state(a);
    }

    // The state that matches the same texts except `words`.
    Id without(Id start, Id words) {
        Lexeme lexeme = (*this)[start];
        lexeme.regex = regexes.both(lexeme.regex, regexes.negate(words));
        return words == Regexes::NOTHING ? start : state(lexeme);
    }

    // A state that behaves like `start` for up to `horizon` characters, and that other counts share.
    Id near_sighted(Id start, Id horizon, bool keeps_minimums = false) {
        if (!info_[start].has_twins) return start;
        horizon = std::bit_ceil(horizon + (*this)[start].decoder.inside_char());
        return twins_.get(start, horizon << 1 | keeps_minimums, [&] {
            Lexeme twin = (*this)[start];
            twin.regex = regexes.near_sighted(twin.regex, horizon, keeps_minimums);
            return twin.regex == (*this)[start].regex ? start : state(twin);
        });
    }

    // Decodes `bytes` to code points, starting in `start`.
    std::vector<Id> decode(Id start, std::string_view bytes) const {
        Lexeme lexeme = (*this)[start];
        std::vector<Id> text;
        for (uint8_t byte : bytes)
            if (const Id c = lexeme.decoder.feed(lexeme.encoding, byte); c != NONE) text.push_back(c);
        return text;
    }

    // Whether every string over `chars` keeps `state` alive inside the lexeme. May give false negatives.
    bool survives(Id state, const Chars& chars) const { return chars.within(info_[state].harmless); }

    // Whether each of `chars` is a self-loop of `state`. Always false until the state has a transition table.
    bool loops_on(Id state, const Chars& chars) {
        if (info_[state].table == NONE) return false;
        if (info_[state].loops == NONE) {
            Chars found;
            for (Id byte = 0; byte < 128; ++byte)
                if (step(state, uint8_t(byte)) == state) found.add(byte);
            found.beyond = after_non_ascii(state) == state;
            info_[state].loops = Id(loop_sets_.size());
            loop_sets_.push_back(found);
        }
        return chars.within(loop_sets_[info_[state].loops]);
    }

    // The minimum number of characters needed to reach a match, not counting a partial one.
    Id chars_needed(Id state) {
        const Lexeme lexeme = (*this)[state];
        if (!lexeme.decoder.inside_char()) return explorer_.distance(lexeme.regex, lexeme.min);
        return needs_.get(state, 0, [&] {
            Id fewest = NONE;
            any_target(lexeme, [&](Id target) {
                fewest = std::min(fewest, explorer_.distance(target, lexeme.min - (lexeme.min > 0)));
                return false;
            });
            return fewest;
        });
    }

    // Whether `byte` begins a character in `state`, given that it is allowed there.
    bool begins_char(Id state, uint8_t byte) const {
        const Lexeme& lexeme = (*this)[state];
        return lexeme.decoder.phase == Decoder::BETWEEN && (byte != '"' || lexeme.encoding == Encoding::TEXT);
    }

    // Returns the bytes of a completion of the lexeme that has the fewest characters.
    std::string ending(Id state) {
        std::string bytes;
        for (; !accepts(state); state = step(state, bytes.back())) bytes += char(first_of_ending(state).byte);
        return bytes;
    }

    // The byte length of `ending(state)`. Computing it walks the ending, so one that needs more than LONGEST_ENDING
    // characters is reported as TOO_LONG.
    Id ending_length(Id state) {
        const Lexeme& lexeme = (*this)[state];
        if (std::max(lexeme.min, regexes.facts(lexeme.regex).min_length) > LONGEST_ENDING) return TOO_LONG;
        return accepts(state) ? 0 : first_of_ending(state).length;
    }

    // An upper bound on `ending_length` after any input.
    double longest_ending(Id state) {
        const Lexeme lexeme = (*this)[state];
        const Regexes::Facts& facts = regexes.facts(lexeme.regex);
        const bool is_plain = lexeme.encoding == Encoding::TEXT ? facts.has_ascii : facts.has_unescaped;
        return most_bytes(lexeme, explorer_.farthest(lexeme.regex, lexeme.min), is_plain);
    }

    // An upper bound on `ending_length` once up to `excluded` of the state's texts are excluded.
    double longest_fresh_text(Id state, Id excluded) {
        if (excluded <= MAX_LISTED_TEXTS && ending_length(state) <= MAX_LISTED_TEXTS)
            return shortest_texts(state, excluded + 1).most_bytes;
        const Lexeme lexeme = (*this)[state];
        const bool is_free = lexeme.regex == Regexes::EVERYTHING || regexes.is_cofinite(lexeme.regex);
        return most_bytes(
            lexeme, is_free ? std::max(lexeme.min, Explorer::MAX_FRESH_WORD) : regexes.facts(lexeme.regex).max_length,
            false);
    }

  private:
    // Includes the quotes, and the rest of a partial character. The longest character is two `\uXXXX` escapes.
    static double most_bytes(const Lexeme& lexeme, Id chars, bool is_plain) {
        const double widest = has_escapes(lexeme.encoding) ? 12 : 4;
        return std::min(chars, lexeme.max) * (is_plain ? 1 : widest) + widest + 1;
    }

    struct State {
        Chars first, harmless;
        Id table = NONE, loops = NONE;
        uint8_t misses = 0, classes_tested = 0, uniform_classes = 0;
        bool accepts, has_twins;
        Lexeme lexeme;
    };

    struct Ending {
        Id byte, length;
    };

    // A 256-entry transition table costs 1 KB, so only frequently visited states get one.
    static constexpr uint8_t MISSES_BEFORE_TABLE = 4;

    static constexpr Id LONGEST_ENDING = 100'000, MAX_LISTED_TEXTS = 2000;

    // Moves the counts of runs that span the whole text to the lexeme's bounds, so that states which differ only in
    // those share a walk. In `(?!.*--).{1,500}`, the look-ahead makes an intersection with such a run.
    Id hoist_counts(Id r, Lexeme& lexeme) {
        const Words p = regexes.parts(r);
        if (regexes.is_run(r)) {
            lexeme.min = std::max(lexeme.min, p[1]), lexeme.max = std::min(lexeme.max, p[2]);
            return p[1] || p[2] != UNBOUNDED ? regexes.repeat(p[0], 0, UNBOUNDED) : r;
        }
        if (!regexes.facts(r).counts || !regexes.facts(r).hard) return r;
        const Ledger::Level level(ledger_);
        if (regexes.kind(r) == Regexes::CAT && regexes.kind(p[0]) == Regexes::LOOK)
            return regexes.both(hoist_counts(regexes.parts(p[0])[0], lexeme), hoist_counts(p[1], lexeme));
        if (regexes.kind(r) != Regexes::AND) return r;
        std::vector<Id> terms;
        for (Id term : p) terms.push_back(hoist_counts(term, lexeme));
        return regexes.all_of(terms);
    }

    Id intern(const Chars& bytes) {
        const auto halves = std::bit_cast<std::array<Id, 4>>(bytes.ascii);
        return follows_.intern(words_of({halves[0], halves[1], halves[2], halves[3], bytes.beyond}));
    }

    Id intern(const Lexeme& lexeme) {
        const Decoder& decoder = lexeme.decoder;
        const Id flags = Id(lexeme.encoding) | decoder.phase << 16 | decoder.left << 24;
        const Id state =
            states_.intern(words_of({lexeme.regex, lexeme.min, lexeme.max, decoder.value, flags, lexeme.follow}));
        if (state < info_.size()) return state;

        const Regexes::Facts& facts = regexes.facts(lexeme.regex);
        const bool matched = facts.nullable && !lexeme.min, quoted = lexeme.encoding != Encoding::TEXT;
        Chars first;
        if (decoder.inside_char()) first = decoder.next_bytes();
        if (decoder.phase == Decoder::BETWEEN && lexeme.max) first = facts.first;
        if (decoder.phase == Decoder::BETWEEN && first.any() && has_escapes(lexeme.encoding)) first.add('\\');
        if (decoder.phase == Decoder::OPENING || (decoder.phase == Decoder::BETWEEN && quoted && matched))
            first.add('"');
        const bool accepts = decoder.phase == (quoted ? Decoder::CLOSED : Decoder::BETWEEN) && matched;
        Chars harmless;
        if (decoder.phase == Decoder::BETWEEN && lexeme.max == UNBOUNDED)
            harmless = regexes.opening_loop(lexeme.regex) & (quoted ? UNESCAPED : ~follow(lexeme));
        const bool is_in_text = decoder.phase == Decoder::BETWEEN || decoder.phase == Decoder::UTF8;
        const bool has_twins = facts.counts && !facts.hard && is_in_text && !lexeme.min && lexeme.max == UNBOUNDED;
        info_.push_back(
            {.first = first, .harmless = harmless, .accepts = accepts, .has_twins = has_twins, .lexeme = lexeme});
        return state;
    }

    Id slow_step(Id state, uint8_t byte) {
        if (info_[state].table == NONE &&
            (info_[state].first.count() < MISSES_BEFORE_TABLE || ++info_[state].misses < MISSES_BEFORE_TABLE))
            return steps_.get(state, byte, [&] { return compute_step(state, byte); });
        if (info_[state].table == NONE) {
            info_[state].table = Id(tables_.size());
            tables_.resize(tables_.size() + 256, NONE);
            ledger_.hold(256 * sizeof(Id));
        }
        const Range bytes = alike(state, byte);
        const Id next = compute_step(state, uint8_t(bytes.first));  // the derivative that the explorer has memoised
        std::fill_n(&tables_[info_[state].table + bytes.first], bytes.last - bytes.first + 1, next);
        return next;
    }

    Id compute_step(Id from, uint8_t byte) {
        ledger_.spend(16);
        Lexeme next = (*this)[from];
        if (const Id c = next.decoder.feed(next.encoding, byte); c != NONE) {
            if (!next.max) return DEAD;
            next.regex = regexes.derive(next.regex, c);
            next.min -= next.min > 0, next.max -= next.max != UNBOUNDED;
        } else if (next.decoder.phase == Decoder::CLOSED) {
            if (next.min || !regexes.nullable(next.regex)) return DEAD;
            next.regex = Regexes::EPSILON, next.max = UNBOUNDED;
        }
        return state(next);
    }

    // A range of bytes around `byte` that all lead from `state` to one state.
    Range alike(Id state, Id byte) {
        const Lexeme lexeme = (*this)[state];
        const Decoder::Phase phase = lexeme.decoder.phase;
        if (phase != Decoder::BETWEEN && phase != Decoder::UTF8) return {byte, byte};
        if (byte < 0x80) {
            const Range own = lexeme.encoding == Encoding::TEXT ? Range{0, 0x7F} : unescaped_run(byte);
            const Range chars = explorer_.alike(lexeme.regex, byte);
            return {std::max(own.first, chars.first), std::min(own.last, chars.last)};
        }
        auto chars_after = [&](Id next) {
            Decoder decoder = lexeme.decoder;
            const Id c = decoder.feed(lexeme.encoding, uint8_t(next));
            return c != NONE ? Range{c, c} : decoder.phase == Decoder::UTF8 ? decoder.block() : Range{NONE, NONE};
        };
        const Range bytes = BYTE_CLASSES[class_of(uint8_t(byte))];
        const Range chars{chars_after(bytes.first).first, chars_after(bytes.last).last};
        const bool is_valid = class_of(uint8_t(byte)) && chars.first != NONE && chars.last != NONE;
        return is_valid && explorer_.alike(lexeme.regex, chars.first).last >= chars.last ? bytes : Range{byte, byte};
    }

    // The ASCII bytes around `byte` that a JSON string takes as they are, or just `byte`.
    static Range unescaped_run(Id byte) {
        if (!UNESCAPED.has(byte)) return {byte, byte};
        return byte < '"' ? Range{' ', '"' - 1} : byte < '\\' ? Range{'"' + 1, '\\' - 1} : Range{'\\' + 1, 0x7F};
    }

    Id inside_char(Lexeme lexeme) {
        const Id min = lexeme.min - (lexeme.min > 0), max = lexeme.max - (lexeme.max != UNBOUNDED);
        if (!lexeme.max || !any_target(lexeme, [&](Id target) { return explorer_.can_end(target, min, max); }))
            return DEAD;
        // Merge equivalent partial characters, or each of the thousand or so in a vocabulary would be its own state.
        const Id target = sole_target(lexeme.regex, lexeme.decoder.block());
        if (target != NONE && lexeme.decoder.forget(lexeme.encoding))
            lexeme.regex = regexes.cat(Regexes::ANY_CHAR, target);
        return intern(lexeme);
    }

    // Whether `test` holds for the derivative by some code point that the partial character can become.
    template <class Test>
    bool any_target(const Lexeme& lexeme, Test test) {
        const auto edges = explorer_.edges(lexeme.regex);
        for (Range range : lexeme.decoder.candidates(lexeme.encoding)) {
            if (range.first > range.last) continue;
            auto edge = std::ranges::lower_bound(edges, range.first, {}, &Explorer::Edge::last);
            for (; edge != edges.end() && edge->first <= range.last; ++edge)
                if (test(edge->target)) return true;
        }
        return false;
    }

    // The derivative shared by all characters of `range`, or NONE if there is no single live one.
    Id sole_target(Id regex, Range range) {
        const auto edges = explorer_.edges(regex);
        const auto edge = std::ranges::lower_bound(edges, range.first, {}, &Explorer::Edge::last);
        return edge != edges.end() && edge->first <= range.first && edge->last >= range.last ? edge->target : NONE;
    }

    Ending first_of_ending(Id start) {
        std::vector<std::pair<Id, uint8_t>> path;
        Id state = start;
        while (!accepts(state) && !endings_.find(state, 0)) {
            path.emplace_back(state, closing_byte(state));
            state = step(state, path.back().second);
        }
        Id length = accepts(state) ? 0 : endings_.find(state, 0)->length;
        for (size_t i = path.size(); i--;) endings_.put(path[i].first, 0, {path[i].second, ++length});
        return *endings_.find(start, 0);
    }

    uint8_t closing_byte(Id state) {
        // Prefer spaces as padding: they carry no meaning and merge into long tokens. `\u` is the last resort.
        static const std::string preference = [] {
            std::string order = "\" abcdefghijklmnopqrstvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
            for (int i = '0'; i < '0' + 128; ++i)
                if (const char byte = char(i % 128); byte != 'u' && byte != '\\' && order.find(byte) == order.npos)
                    order += byte;
            order += 'u';
            for (int byte = 128; byte < 256; ++byte) order += char(byte);
            return order + '\\';
        }();
        const Id needed = chars_needed(state);
        for (uint8_t byte : preference) {
            const Id next = step(state, byte);
            if (next != DEAD && chars_needed(next) + begins_char(state, byte) == needed) return byte;
        }
        throw Refusal("the shortest text of the constraint is longer than the limit");
    }

    Ledger& ledger_;
    Explorer explorer_;
    Interner states_;
    std::vector<State> info_;
    std::vector<Id> tables_;
    std::vector<Chars> loop_sets_;
    Memo<> steps_, needs_, twins_;
    Memo<Ending> endings_;
    Memo<Texts> shortest_;
    Interner follows_;
};

}  // namespace mw
